"""Trains one trial without Ray or MLflow, in a directory that a later call resumes."""

import glob
import hashlib
import json
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from cvl_sweep.data.store.locate import locate_store
from cvl_sweep.data.store.staging import stage_store
from cvl_sweep.data.store.store import Store
from cvl_sweep.errors import UserError, require_format
from cvl_sweep.metrics import VAL_SHIFTED
from cvl_sweep.results.directory import EPOCHS, MODEL, SPEC, SweepDirectory, delete_checkpoint
from cvl_sweep.results.epoch import Epoch, find_best_epoch
from cvl_sweep.spec.components import COMPONENTS, get_component_version, is_custom
from cvl_sweep.spec.config import TRIAL_SECTIONS, Settings, TrialConfig
from cvl_sweep.spec.loading.load import format_spec
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.stored_settings import INITIAL_DEFAULTS, RELEASED_DEFAULTS
from cvl_sweep.utils.files import make_directory, write_text
from cvl_sweep.utils.locks import acquire_lock
from cvl_sweep.utils.machine import count_usable_cpus
from cvl_sweep.utils.ownership import require_managed_directory
from cvl_sweep.utils.source_digest import compute_class_digest

FORMAT = 2
_OBJECTIVE = "sweep.objective"
_FORMAT_1_HEADER = {"defaults": {**RELEASED_DEFAULTS, _OBJECTIVE: VAL_SHIFTED}, "code": {}}


@dataclass(frozen=True)
class Run:
    """A trial's directory, with what its `epochs.json` records.

    Attributes:
        spec: The spec, with `defaults` applied.
        defaults: The default of each key that existed when the trial began.
    """

    directory: Path
    spec: Spec
    defaults: Settings
    epochs: list[Epoch]


def train_standalone(
    spec: Spec,
    data_fingerprint: str,
    output_directory: Path | None,
    on_epoch: Callable[[Epoch, bool], None],
) -> tuple[Path, list[Epoch]]:
    """Returns the trial's directory and its epochs. Without `output_directory` it is in `runs/`."""
    run = find_run(spec, data_fingerprint, output_directory)
    spec, directory, epochs = run.spec, run.directory, run.epochs
    import torch

    from cvl_sweep.training import checkpoint
    from cvl_sweep.training.component_check import check_components
    from cvl_sweep.training.inputs.dataset import Dataset
    from cvl_sweep.training.process import prepare_process
    from cvl_sweep.training.trial import Trial

    requested_cpus = spec.resources.cpus_per_trial
    available_cpus = min(count_usable_cpus(), torch.get_num_threads())
    device, thread_count = prepare_process(
        use_gpu=spec.allows_gpus,
        threads=available_cpus if requested_cpus == "auto" else requested_cpus,
    )
    busy = f"{directory}: another command is training there. Wait for it, or choose another --out."
    with tempfile.TemporaryDirectory() as scratch:
        source, manifest = locate_store(spec, Path(scratch), in_place=True)
        check_components(spec.trial, manifest)
        make_directory(directory)
        with acquire_lock(SweepDirectory(directory).lock, busy=busy):
            last_epoch, objective = spec.trial.train.last_epoch, spec.sweep.objective
            if len(epochs) == last_epoch:
                best_number = find_best_epoch(epochs, objective).number
                if checkpoint.read_epoch(directory / MODEL) != best_number:
                    epochs.pop()  # `Trial` recreates a lost model only on its way to a new epoch.
            store = Store.open(stage_store(source))
            dataset = Dataset.load(store, device, cache_dir=source.cache_dir)
            trial = Trial(spec.trial, dataset, directory, objective, epochs)
            header = {
                "format": FORMAT,
                "identity": _compute_identity(spec, data_fingerprint, run.defaults),
                "synthetic": manifest.synthetic,
                "defaults": run.defaults,
                "code": _describe_code(spec.trial),
            }

            def write_epochs() -> None:
                content = {**header, "epochs": list(map(asdict, epochs))}
                write_text(directory / EPOCHS, json.dumps(content))

            write_epochs()
            trial_spec = spec.narrow_to_trial(spec.resolve_settings({}), thread_count)
            write_text(directory / SPEC, format_spec(trial_spec))
            for epoch_number in range(1, last_epoch + 1):
                if epoch_number > len(epochs):
                    epochs.append(trial.train_to_epoch(epoch_number))
                    write_epochs()
                on_epoch(epochs[epoch_number - 1], manifest.synthetic)
            delete_checkpoint(directory)
    return directory, epochs


def find_run(spec: Spec, data_fingerprint: str, output_directory: Path | None) -> Run:
    """Returns the recorded run of this trial if there is one, and otherwise a new run."""
    code = _describe_code(spec.trial)
    if output_directory:
        candidates = [output_directory]
    else:
        candidates = sorted(Path("runs").glob(f"{glob.escape(spec.name)}-{'[0-9a-f]' * 8}"))
    for directory in candidates:
        if not (header := _read_header(directory / EPOCHS)):
            continue
        resumed_spec = _apply_defaults(spec, header["defaults"])
        identity = _compute_identity(resumed_spec, data_fingerprint, header["defaults"])
        if identity != header["identity"]:
            continue
        # Format 1 has version 1 of every built-in class, and no record of a custom one's code.
        recorded_code = {name: "1" for name in code if not is_custom(name)} | header["code"]
        if changed := [name for name in code if recorded_code.get(name, code[name]) != code[name]]:
            if not output_directory:
                continue
            raise UserError(
                f"{directory}: was trained with another version of {' and '.join(changed)}. "
                "Restore that version, or choose another --out."
            )
        epochs = [Epoch(**fields) for fields in header["epochs"]]
        return Run(directory, resumed_spec, header["defaults"], epochs)

    defaults = {**TrialConfig().to_settings(), _OBJECTIVE: spec.default_objective}
    suffix = _hash_json([_compute_identity(spec, data_fingerprint, defaults), code])
    directory = output_directory or Path("runs") / f"{spec.name}-{suffix}"
    if (directory / SPEC).exists():
        raise UserError(f"{directory}: holds another trial or a sweep. Choose another --out.")
    require_managed_directory(directory, has_marker=False, expected="this trial's directory")
    return Run(directory, spec, defaults, [])


def _read_header(path: Path) -> dict[str, Any] | None:
    """Returns the contents of an `epochs.json`; None if it is absent or is not one of ours."""
    with suppress(OSError, ValueError, TypeError):
        header = {**_FORMAT_1_HEADER, **json.loads(path.read_bytes())}
        if {"format", "identity", "epochs"} <= header.keys():
            require_format(path, header["format"], FORMAT)
            return header
    return None


def _apply_defaults(spec: Spec, defaults: Settings) -> Spec:
    """Gives every key that `spec` does not set the default with which a run began."""
    settings = spec.trial.to_settings()
    unset = {
        key: value
        for key, value in {**INITIAL_DEFAULTS, **defaults}.items()
        if key in settings and (key in spec.search or not spec.is_set(key))
    }
    spec = replace(spec, trial=TrialConfig.from_settings(settings | unset))
    return spec.with_default_objective(str(defaults[_OBJECTIVE]))


def _compute_identity(spec: Spec, data_fingerprint: str, defaults: Settings) -> str:
    """Hashes the keys of `defaults` in their order, and newer keys only if they change anything."""
    settings = spec.resolve_settings({})
    known_keys = TrialConfig().to_settings()
    keys = [key for key in defaults if key in settings]
    keys += [
        key
        for key, value in settings.items()
        if key not in defaults
        and (key not in known_keys or value != INITIAL_DEFAULTS.get(key, value))
    ]
    keys.sort(key=lambda key: list(TRIAL_SECTIONS).index(key.partition(".")[0]))
    selected = {key: settings[key] for key in keys}
    return _hash_json([data_fingerprint, selected, spec.sweep.objective])


def _describe_code(config: TrialConfig) -> dict[str, str]:
    """Returns the version of the model and the method by name, with a hash of any custom code."""
    versions = {}
    for section in COMPONENTS:
        name = getattr(config, section).name
        versions[name] = str(get_component_version(section, name))
        if is_custom(name):
            versions[name] += f"-{compute_class_digest(name)}"
    return versions


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]
