"""Trials as a table that fits the terminal."""

from collections.abc import Mapping, Sequence

from rich.table import Table

from cvl_sweep.cli.display.output import create_table
from cvl_sweep.results import formatting
from cvl_sweep.results.record import Row
from cvl_sweep.results.selection import select_finalists
from cvl_sweep.results.table import Results

_STYLES = {"running": "cyan", "stopped": "dim", "failed": "red"}
_TEXT_COLUMNS = ("state", "variant")


def build_trials_table(results: Results, rows: Sequence[Row], width: int) -> Table:
    """Omits the searched keys that do not fit in `width`, since truncated numbers would mislead."""
    identity = {
        "#": [str(row["trial"]) for row in rows],
        "state": list(map(_format_status, rows)),
        "epoch": [
            f"{row['epochs']}/{row['train.refit_epochs'] or row['train.epochs']}" for row in rows
        ],
    }
    settings = {}
    if len(results.variants) > 1:
        settings["variant"] = list(map(formatting.format_variant, rows))
    settings |= {
        formatting.format_key(key): [formatting.format_setting(row, key) for row in rows]
        for key in results.searched
        if key != "method.name" or "variant" not in settings
    }
    scores = {
        metric.label.lower(): [formatting.format_percent(row.get(metric.name)) for row in rows]
        for metric in formatting.list_measured_scores(results)
    }
    while settings and _measure_width(identity | settings | scores) > width:
        settings.popitem()
    columns, table = identity | settings | scores, create_table()
    for name in columns:
        table.add_column(name, justify="left" if name in _TEXT_COLUMNS else "right", no_wrap=True)
    for row, *cells in zip(rows, *columns.values(), strict=True):
        table.add_row(*cells, style=_STYLES.get(row["state"], ""))
    return table


def _format_status(row: Row) -> str:
    if row.get("excluded"):
        return "excluded"
    is_role_shown = row["state"] == "complete" and row["role"] != "search"
    return row["role"] if is_role_shown else formatting.format_state(row)


def _measure_width(columns: Mapping[str, Sequence[str]]) -> int:
    return sum(max(map(len, [name, *cells])) + 2 for name, cells in columns.items()) - 2


def select_displayed_rows(results: Results, limit: int) -> list[Row]:
    """Returns up to `limit` rows: running trials, finalists, then the best of the longest."""
    finalists = {row["trial"] for row in select_finalists(results.rows, results.objective)}

    def get_priority(row: Row) -> tuple[bool, bool, int, float]:
        score = row.get(results.objective) or 0.0
        return row["state"] == "running", row["trial"] in finalists, row["epochs"], score

    rows = sorted(results.rows, key=get_priority, reverse=True)[:limit]
    return sorted(rows, key=lambda row: row["trial"])
