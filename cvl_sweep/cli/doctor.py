"""The `doctor` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from cvl_sweep.cli.display.output import Json, print_json

_NAME_WIDTH = 27


def doctor(
    data: Annotated[
        Path | None, typer.Option(help="Count the trials that fit for this store, not for VQA-CP.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check that this machine can run a sweep, and measure its speed.

    It reports the hardware, starts Ray and MLflow, and trains briefly on synthetic data in each
    mode. It exits with 1 if a check fails.
    """
    from cvl_sweep.sweep.doctor import run_checks

    checks = []
    for check in run_checks(data):
        checks.append(check)
        if not as_json:
            verdict = "ok" if check.passed else "FAILED"
            print(f"{verdict:7}{check.name:{_NAME_WIDTH}}{check.detail}", flush=True)
    has_passed = all(check.passed for check in checks)
    if as_json:
        print_json({"passed": has_passed, "checks": [asdict(check) for check in checks]})
    raise typer.Exit(0 if has_passed else 1)
