"""`status`: shows a sweep, or lists the sweeps in a directory."""

import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cvl_sweep.cli.display.output import Json, create_console, create_table, print_json
from cvl_sweep.errors import UserError

if TYPE_CHECKING:
    from cvl_sweep.results.table import Results

_POLL_INTERVAL_SECONDS = 1.0
_TRIAL_STATES = ("complete", "stopped", "failed", "running", "paused")


def status(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A sweep, or a parent of some.")],
    watch: Annotated[bool, typer.Option("--watch", help="Follow it until it ends.")] = False,
    as_json: Json = False,
) -> None:
    """Show a sweep, finished or running, or list the sweeps in a directory.

    \b
    cvl-sweep status sweeps/vqacp --watch
    cvl-sweep status sweeps --json
    """
    from cvl_sweep.results.files.trial_files import list_sweep_directories

    sweep_directories = list_sweep_directories(directory)
    if sweep_directories not in ([], [directory]):
        if watch:
            raise UserError(
                f"--watch follows one sweep. Name one, such as {sweep_directories[-1]}."
            )
        _print_sweep_list(sorted(sweep_directories), as_json)
        return
    if watch:
        _follow_sweep(directory, is_quiet=as_json)
    _print_sweep(directory, as_json)


def _is_running(directory: Path) -> bool:
    from cvl_sweep.results.directory import SweepDirectory
    from cvl_sweep.utils.locks import is_locked

    return is_locked(SweepDirectory(directory).lock)


def _read_current_results(directory: Path) -> "Results":
    """After a kill, the table still says that trials are running. Only the lock shows otherwise."""
    from cvl_sweep.report.analysis.recomputed import read_valid_results

    is_running, results = _is_running(directory), read_valid_results(directory)
    if is_running:
        return results
    interrupted = {"state": "stopped", "paused": True, "reason": "Interrupted."}
    rows = [row | interrupted if row["state"] == "running" else row for row in results.rows]
    return replace(results, rows=rows)


def _follow_sweep(directory: Path, *, is_quiet: bool) -> None:
    from cvl_sweep.cli.display.live import display_sweep
    from cvl_sweep.results.directory import SweepDirectory
    from cvl_sweep.results.table import read_results

    # Ctrl-C is caught inside the display, which would say that the sweep itself was interrupted.
    with display_sweep(create_console(stderr=is_quiet)) as watcher, suppress(KeyboardInterrupt):
        while _is_running(directory):
            if SweepDirectory(directory).table.exists():
                watcher.update(read_results(directory))
            time.sleep(_POLL_INTERVAL_SECONDS)


def _print_sweep(directory: Path, as_json: bool) -> None:
    from cvl_sweep.cli.display.summary import get_sweep_state, print_status
    from cvl_sweep.report.analysis.conclusion import draw_conclusion
    from cvl_sweep.results.provenance import describe_provenance

    results = _read_current_results(directory)
    if not as_json:
        print_status(create_console(), results, directory)
        return
    print_json(
        {
            **{name: value for name, value in vars(results).items() if name != "rows"},
            "state": get_sweep_state(results, directory),
            "counts": {state: results.count(state) for state in _TRIAL_STATES},
            "provenance": describe_provenance(results.runs),
            **asdict(draw_conclusion(results, directory)),
            "trials": results.rows,
        }
    )


def _summarize_sweep(directory: Path) -> dict[str, Any]:
    from cvl_sweep.cli.display.summary import get_sweep_state
    from cvl_sweep.results.selection import select_best_trial
    from cvl_sweep.results.table import read_results

    try:
        results = read_results(directory)
    except UserError as error:  # One damaged sweep must not hide the others.
        return {"directory": str(directory), "state": "unreadable", "error": str(error)}
    selected = select_best_trial(results.rows, results.objective)
    return {
        "directory": str(directory),
        "state": get_sweep_state(results, directory),
        "name": results.name,
        "synthetic": results.synthetic,
        "ended": results.ended,
        "planned": results.planned,
        "objective": results.objective,
        "selected": selected["trial"] if selected else None,
        "score": selected[results.objective] if selected else None,
    }


def _print_sweep_list(directories: list[Path], as_json: bool) -> None:
    from cvl_sweep.results.formatting import SYNTHETIC_LABEL, format_percent

    summaries = [_summarize_sweep(directory) for directory in directories]
    if as_json:
        print_json({"sweeps": summaries})
        return
    table = create_table()
    for heading in ("sweep", "state", "trials ended", "objective", "best"):
        table.add_column(heading, overflow="fold")
    for summary in summaries:
        if "error" in summary:
            table.add_row(summary["directory"], summary["state"], "", summary["error"])
            continue
        table.add_row(
            summary["directory"] + (SYNTHETIC_LABEL if summary["synthetic"] else ""),
            summary["state"],
            f"{summary['ended']} of {summary['planned']}",
            summary["objective"],
            format_percent(summary["score"]),
        )
    create_console().print(table)
