for (const heading of document.querySelectorAll("th")) {
  heading.onclick = () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    const getText = row => row.cells[heading.cellIndex].textContent;
    const parseNumber = text => parseFloat(text.replaceAll(",", ""));
    const compare = heading.classList.contains("number")
      ? (a, b) => parseNumber(a) - parseNumber(b)
      : (a, b) => a.localeCompare(b);
    // Empty cells go last, in either direction.
    body.append(...[...body.rows].sort(
      (a, b) => !getText(a) - !getText(b) || sign * compare(getText(a), getText(b))
    ));
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
  };
}

for (const examples of document.querySelectorAll(".examples")) {
  const cards = [...examples.querySelectorAll(".card")];
  const selects = [...examples.querySelectorAll("select")];
  const search = examples.querySelector("input");
  examples.oninput = () => {
    for (const card of cards) {
      card.hidden = selects.some(({name, value}) => value && card.dataset[name] !== value)
        || !card.textContent.toLowerCase().includes(search.value.toLowerCase());
    }
    const visibleCount = cards.filter(card => !card.hidden).length;
    examples.querySelector("output").value = `${visibleCount} of ${cards.length}`;
  };
  examples.oninput();
}

for (const figure of document.querySelectorAll("figure")) {
  await vegaEmbed(figure, JSON.parse(figure.textContent), {renderer: "svg", actions: false});
}
document.body.dataset.drawn = "true";
