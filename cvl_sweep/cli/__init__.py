"""The command line: parse arguments, call one function, print.

Commands import what they need when they run, so that help and mistakes answer at once.
"""

import atexit
import gc
import io
import signal
import sys
import traceback
from typing import Annotated

import typer

from cvl_sweep import __version__
from cvl_sweep.cli import (
    bound,
    doctor,
    enqueue,
    init,
    predict,
    report,
    reproduce,
    run,
    score,
    status,
    stop,
    train,
    ui,
)
from cvl_sweep.cli.data import commands as data_commands
from cvl_sweep.cli.guards import GuardedGroup
from cvl_sweep.errors import (
    RunError,
    UserError,
    format_disk_full_message,
    is_disk_full,
    redact_credentials,
)

app = typer.Typer(
    cls=GuardedGroup,
    help="Sweeps for Counterfactual Vision and Language Learning.",
    epilog="Try it: cvl-sweep run vqacp --demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(run.run, train.train, init.init),
    *(stop.stop, enqueue.enqueue),
    *(status.status, report.report, ui.ui),
    *(predict.predict, score.score, bound.bound),
    *(reproduce.reproduce, doctor.doctor),
):
    app.command()(command)
app.add_typer(data_commands.app, name="data")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"cvl-sweep {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Runs the command line, and converts each failure into a message and an exit status."""
    received_signals: list[int] = []

    def raise_keyboard_interrupt(signal_number: int, frame: object) -> None:
        received_signals.append(signal_number)
        raise KeyboardInterrupt  # Ray would turn SystemExit into an error.

    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, raise_keyboard_interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):  # An ASCII locale cannot encode γ or an accent.
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # A last collection of these libraries' objects takes a second.
    try:
        app(prog_name="cvl-sweep")
    except SystemExit as system_exit:
        sys.exit(128 + received_signals[0] if received_signals else system_exit.code)
    except Exception as error:
        message, exit_status = _describe_failure(error)
        print(redact_credentials(message), file=sys.stderr)
        sys.exit(exit_status)


def _describe_failure(error: Exception) -> tuple[str, int]:
    """Returns the text to print, and the exit status: 2 for invalid input, and otherwise 1."""
    if isinstance(error, UserError | RunError):
        return f"Error: {error}", 2 if isinstance(error, UserError) else 1
    if isinstance(error, OSError) and is_disk_full(error):
        return f"Error: {format_disk_full_message(error.filename or 'Writing failed')}", 1
    if isinstance(error, PermissionError | IsADirectoryError | NotADirectoryError):
        path = error.filename2 or error.filename
        return f"Error: {path}: {error.strerror}. Choose another path.", 2
    return "".join(traceback.format_exception(error)).rstrip(), 1
