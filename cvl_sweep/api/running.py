"""Runs sweeps and single trials."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from cvl_sweep.api.loading import Sweep
from cvl_sweep.api.reporting import report
from cvl_sweep.data.store.locate import get_data_fingerprint, get_default_objective, locate_store
from cvl_sweep.errors import UserError, redact_credentials
from cvl_sweep.report.analysis.recomputed import recompute_bounds
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.epoch import Epoch
from cvl_sweep.results.watcher import Watcher
from cvl_sweep.spec.loading.consistency import require_epochs_after_warmup
from cvl_sweep.spec.loading.load import load_spec
from cvl_sweep.spec.space import Spec
from cvl_sweep.sweep.component_check import check_custom_components


def resolve_spec(spec: Spec | Path | str) -> Spec:
    """Loads `spec` if it is a path, checks its store, and fills in what depends on the store."""
    spec = spec if isinstance(spec, Spec) else load_spec(spec)
    fingerprint = get_data_fingerprint(spec)
    if spec.data_fingerprint not in ("", fingerprint):
        raise UserError(
            f"{spec.describe_key('data')} names a store with the fingerprint {fingerprint[:12]}, "
            f"but this spec was run on {spec.data_fingerprint[:12]}: the store was rebuilt or "
            "replaced. Restore it, or pass --set data=STORE to train on other data."
        )
    spec = replace(spec, data_fingerprint=fingerprint)
    return spec.with_default_objective(get_default_objective(spec.data))


def _resolve_address(address: str | None) -> str | None:
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def _resolve_sweep_spec(spec: Spec | Path | str) -> Spec:
    spec = spec if isinstance(spec, Spec) else load_spec(spec)
    if spec.list_values("train.refit_epochs") != (0,):
        raise UserError(
            f"{spec.describe_key('train.refit_epochs')} leaves no validation to choose by. "
            "Remove it, and set sweep.refit."
        )
    spec = resolve_spec(spec)
    check_custom_components(spec)
    return spec


def run(
    spec: Spec | Path | str,
    out: Path | str | None = None,
    address: str | None = None,
    watcher: Watcher | None = None,
    *,
    retry_failed: bool = False,
    retrain: bool = False,
) -> Sweep:
    """Runs a sweep, or what is left of it, and writes its report.

    Args:
        spec: A spec, the path of one, or the name of a bundled one.
        out: The sweep's directory. The default is `sweeps/NAME`.
        address: A Ray cluster. The default is `RAY_ADDRESS`, or else a local Ray.
        watcher: Receives messages and snapshots while the sweep runs.
        retry_failed: Trains each failed trial again, under its number and with its settings.
        retrain: Searches anew with each method or model whose code has changed, and trains again
            each finalist that lacks the weights of its selected epoch.

    Raises:
        UserError: If the spec is invalid or cannot continue the sweep in `out`, or if no trial
            meets `sweep.constraints`.
        RunError: If the first trials all fail.
    """
    spec = _resolve_sweep_spec(spec)
    # In an ASCII locale, this gives an accented name the same bytes as in a UTF-8 one.
    directory = Path(out or Path("sweeps") / os.fsdecode(spec.name.encode()))
    if not SweepDirectory(directory).journal.exists():  # A resumed sweep has its own defaults.
        require_epochs_after_warmup(spec)
    from cvl_sweep.sweep.run import run_sweep

    results = run_sweep(
        spec,
        SweepDirectory(directory),
        _resolve_address(address),
        watcher or Watcher(),
        lambda: report(directory),
        retry_failed=retry_failed,
        retrain=retrain,
    )
    return Sweep(directory, recompute_bounds(directory, results))


def outline(spec: Spec | Path | str, address: str | None = None) -> dict[str, str]:
    """Describes what `run` would do in a new directory. It checks the store, and writes nothing."""
    spec = _resolve_sweep_spec(spec)
    require_epochs_after_warmup(spec)
    from cvl_sweep.sweep.outline import describe_plan

    with tempfile.TemporaryDirectory() as scratch:
        _, manifest = locate_store(spec, Path(scratch), in_place=True)
    plan = describe_plan(spec, manifest, _resolve_address(address))
    return {"name": spec.name, "data": redact_credentials(spec.data), **plan}


def train(
    spec: Spec | Path | str,
    out: Path | str | None = None,
    on_epoch: Callable[[Epoch, bool], None] = lambda epoch, is_synthetic: None,
) -> tuple[Path, list[Epoch]]:
    """Trains one trial without Ray, with the searched keys at their defaults.

    Args:
        spec: A spec, the path of one, or the name of a bundled one.
        out: The trial's directory. The default is under `runs/`.
        on_epoch: Receives each epoch, and whether the data is synthetic.

    Returns:
        The trial's directory and its epochs.
    """
    spec = resolve_spec(spec)
    if not spec.trial.train.refit_epochs:
        require_epochs_after_warmup(replace(spec, search={}, variants={}, include=()))
    from cvl_sweep.training.standalone import train_standalone

    return train_standalone(spec, spec.data_fingerprint, Path(out) if out else None, on_epoch)
