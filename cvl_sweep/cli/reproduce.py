"""`reproduce`: retrains a trial, and compares the result with the recorded one."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cvl_sweep.cli.display.output import Json, create_console, create_table, print_json

if TYPE_CHECKING:
    from rich.console import Console

    from cvl_sweep.api.reproducing import Reproduction, ReproductionPlan


def reproduce(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A sweep's directory.")],
    trial: Annotated[int | None, typer.Option(min=0, help="[default: the selected one]")] = None,
    data: Annotated[str | None, typer.Option(help="A store. [default: the sweep's]")] = None,
    as_json: Json = False,
) -> None:
    """Retrain a trial. Exits with 0 only if that gives the recorded metrics.

    \b
    cvl-sweep reproduce sweeps/vqacp --trial 7
    """
    from cvl_sweep import api

    console = create_console(stderr=as_json)
    reproduction = api.reproduce(
        directory,
        trial,
        data=data,
        on_plan=lambda plan: _print_plan(console, plan),
        on_epoch=lambda epoch: console.print(f"Retrained epoch {epoch.number}."),
    )
    if as_json:
        fields = asdict(reproduction)
        print_json({"identical": reproduction.is_identical, **fields.pop("plan"), **fields})
    else:
        _print_comparison(console, reproduction)
    raise typer.Exit(0 if reproduction.is_identical else 1)


def _print_plan(console: "Console", plan: "ReproductionPlan") -> None:
    from cvl_sweep.results.formatting import SYNTHETIC_LABEL

    if not plan.is_environment_known:
        console.print("The recorded environment is unknown: this trial has no provenance.")
    elif not plan.differences:
        console.print("The environment and the data are as recorded.")
    if plan.differences:
        console.print("Changed since the trial ran:")
    for key, (recorded, current) in plan.differences.items():
        console.print(f"  {key}: was {recorded}, and is now {current}", soft_wrap=True)
    label = SYNTHETIC_LABEL if plan.synthetic else ""
    console.print(f"Retraining trial {plan.trial} on {plan.store}{label}.", soft_wrap=True)


def _print_comparison(console: "Console", reproduction: "Reproduction") -> None:
    if reproduction.is_identical:
        console.print("The result is identical: every epoch gave the recorded metrics.")
        return
    table = create_table()
    table.add_column("metric", overflow="fold")
    for heading in ("epoch", "recorded", "retrained", "difference"):
        table.add_column(heading, justify="right")
    for name, item in reproduction.metric_differences.items():
        values = f"{item.recorded:.6g}", f"{item.retrained:.6g}"
        table.add_row(name, str(item.epoch), *values, f"{item.retrained - item.recorded:+.3g}")
    console.print(table)
    console.print(
        "The result differs. Each metric is shown at the epoch of its largest difference."
    )
