"""`train`: trains one trial without Ray."""

from pathlib import Path
from typing import Annotated

import typer

from cvl_sweep.cli.display.options import Demo, Overrides, SpecFile
from cvl_sweep.cli.display.output import Json, create_console, print_fields


def train(
    spec_file: SpecFile,
    demo: Demo = False,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(help="The trial's directory. [default: under runs/]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train one trial without Ray. Searched keys take their defaults.

    \b
    cvl-sweep train vqacp --demo --set method.M=5
    cvl-sweep train sweeps/vqacp/trials/7/spec.yaml
    """
    from cvl_sweep.spec.loading.load import load_spec

    spec = load_spec(spec_file, demo=demo, overrides=overrides or ())
    from cvl_sweep import api
    from cvl_sweep.api.running import resolve_spec
    from cvl_sweep.cli.display.live import format_epoch_line
    from cvl_sweep.results.epoch import find_best_epoch
    from cvl_sweep.training.standalone import find_run

    spec = resolve_spec(spec)
    # A resumed trial keeps the default objective with which it began.
    resumed_spec = find_run(spec, spec.data_fingerprint, out).spec
    console = create_console(stderr=as_json)
    directory, history = api.train(
        spec,
        out,
        lambda epoch, is_synthetic: console.print(
            format_epoch_line(epoch, resumed_spec, is_synthetic), soft_wrap=True
        ),
    )
    best = find_best_epoch(history, resumed_spec.sweep.objective)
    print_fields(best.metrics, as_json)
    console.print(f"Saved epoch {best.number} in {directory}", soft_wrap=True)
