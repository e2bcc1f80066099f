"""The terminal summary."""

from pathlib import Path

import pytest
from rich.console import Console

from cvl_sweep.cli.display.summary import print_summary
from tests.report.sweeps import build_chapter, edit_sweep, generate_sweep, get_table


@pytest.mark.parametrize(("failed_count", "is_warned"), [(1, False), (7, True)])
def test_conclusion_says_when_many_trials_failed(cli, failed_count, is_warned):
    generate_sweep(seed_count=5)
    edit_sweep(lambda row: {"state": "failed"} if row["trial"] >= 12 - failed_count else {})
    assert cli("report", "sweep").code == 0
    for text in (cli("status", "sweep").out, Path("sweep/report.html").read_text()):
        assert (f"{failed_count} of 12 trials failed" in text) == is_warned
        assert ("--retry-failed" in text) == is_warned


def test_status_shows_fallbacks(cli):
    fallback = "eager steps (capturing a graph failed)"
    generate_sweep()
    edit_sweep(lambda row: {"fallback": fallback if row["trial"] else ""})
    assert f"1 of 2 trials ran with {fallback}" in cli("status", "sweep").out


def test_terminal_has_the_pages_sentences_and_rows(cli):
    generate_sweep(variant_count=3, seed_count=3)
    chapter, output = build_chapter(), " ".join(cli("status", "sweep").out.split())
    *findings, bounds = chapter.findings
    assert bounds.lead == "Bounds."
    assert all(str(finding) in output for finding in findings)
    assert all(" ".join(row.values()).strip() in output for row in get_table(chapter, "methods"))


def test_summary_fits_80_columns_and_gives_the_time_without_pauses():
    generate_sweep(variant_count=2, seed_count=4)
    runs = [{"started_at": start, "ended_at": start + 300} for start in (0, 90_000)]
    results = edit_sweep(lambda row: {"cpus": 4, "gpus": 0.5}, runs=runs)
    console = Console(width=80, force_terminal=True, color_system=None)
    with console.capture() as capture:
        print_summary(console, results, Path("sweep"))
    assert "Wall time 10 min; the trials used 1 CPU hours and 0.12 GPU hours." in capture.get()
    assert all(len(line) <= 80 for line in capture.get().splitlines() if "cvl-sweep" not in line)
    assert "…" not in capture.get()
