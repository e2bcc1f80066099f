"""A table of text, and its CSV, Markdown and LaTeX formats. Each escapes the cells."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?%?( ± [\d.]+| \([-+\d. to]+\))?")
_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "γ": r"$\gamma$",
    "−": "$-$",
    "×": r"$\times$",
}


@dataclass(frozen=True)
class Table:
    """A table whose cells are already formatted. `name` is the stem of its exported files."""

    name: str
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds only numbers."""
        return [
            all(not row[index] or _NUMBER.fullmatch(row[index]) for row in self.rows)
            for index in range(len(self.header))
        ]


def format_csv(table: Table, label: str = "") -> str:
    """A CSV file has no title, so `label` goes in a last column."""

    def escape_formula(cell: str) -> str:
        is_number = re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", cell)
        return f"'{cell}" if cell.startswith((*"=+-@\t\r",)) and not is_number else cell

    header, rows, text = table.header, table.rows, io.StringIO()
    if label:
        header, rows = [*header, "note"], [[*row, label.strip(" ()")] for row in rows]
    csv.writer(text).writerows(map(escape_formula, row) for row in (header, *rows))
    return "\ufeff" + text.getvalue()  # Without the byte order mark, Excel misreads ±.


def format_markdown(table: Table, label: str = "") -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(text.split()))

    rule = ["--:" if is_numeric else "---" for is_numeric in table.numeric]
    lines = [list(map(escape, row)) for row in (table.header, *table.rows)]
    body = "".join(f"| {' | '.join(line)} |\n" for line in (lines[0], rule, *lines[1:]))
    return f"{body}\n{escape(table.title + label)}. {escape(table.caption)}\n"


def format_latex(table: Table, label: str = "") -> str:
    def escape(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX_ESCAPES))

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in (table.header, *table.rows))
    columns = "".join("r" if is_numeric else "l" for is_numeric in table.numeric)
    lines = [
        *(r"% Needs \usepackage{booktabs,graphicx}", r"\begin{table}", r"\centering"),
        rf"\caption{{{escape(table.title + label)}. {escape(table.caption)}}}",
        rf"\label{{tab:{table.name}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # Only ever shrinks.
        *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows),
        *(r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""),
    ]
    return "\n".join(lines)


FORMATS: dict[str, Callable[[Table, str], str]] = {
    "csv": format_csv,
    "md": format_markdown,
    "tex": format_latex,
}
