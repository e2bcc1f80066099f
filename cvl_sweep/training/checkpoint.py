"""A trial's weights and checkpoints. They are safetensors, so that loading one never runs code."""

import json
import logging
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from cvl_sweep.errors import UserError, require_format, summarize_error
from cvl_sweep.spec.components import COMPONENTS
from cvl_sweep.spec.stored_settings import (
    get_component_versions,
    get_training_settings,
    load_stored_config,
)
from cvl_sweep.training.model_file import describe_model
from cvl_sweep.training.trainer import Trainer
from cvl_sweep.utils.files import replace_atomically

FORMAT = 2  # Format 1 lacks the header's `precision`, `versions` and `checksum`.
_HEADER_KEY = "cvl_sweep"

_logger = logging.getLogger(__name__)


class DamagedFileError(UserError):
    """A file is truncated or corrupted, or is not a model or checkpoint of cvl-sweep's."""


def _build_damage_error(path: Path, reason: str) -> DamagedFileError:
    return DamagedFileError(
        f"{path}: is damaged, or is not a whole model ({reason}). Copy it again."
    )


def _compute_checksum(tensors: dict[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def _write_file(path: Path, tensors: dict[str, Tensor], trainer: Trainer, **fields: object) -> None:
    host_tensors, storages = {}, set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        # safetensors refuses tensors that share memory, as tied weights do.
        host_tensors[name] = tensor.to("cpu", copy=storage in storages).contiguous()
        storages.add(storage)
    header = {
        "format": FORMAT,
        "data": trainer.dataset.fingerprint,
        "settings": trainer.config.to_settings(),
        "versions": get_component_versions(trainer.config),
        "precision": trainer.precision,
        "checksum": _compute_checksum(host_tensors),
        **fields,
    }
    with replace_atomically(path) as temp_path:
        # One key, as safetensors writes several in no fixed order.
        save_file(host_tensors, temp_path, {_HEADER_KEY: json.dumps(header)})
        temp_path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors makes it private.


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Returns the header and the tensors of a checkpoint or a model.

    Raises:
        FileNotFoundError: If there is no such file.
        DamagedFileError: If it is truncated, fails its checksum, or has no header of ours.
    """
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_HEADER_KEY])
            require_format(path, header["format"], FORMAT)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except KeyError as error:
        raise _build_damage_error(path, "cvl-sweep did not write it") from error
    except (SafetensorError, ValueError) as error:
        raise _build_damage_error(path, summarize_error(error)) from error
    if "checksum" in header and header["checksum"] != _compute_checksum(tensors):
        raise _build_damage_error(path, "its weights do not match its checksum")
    return header, tensors


def read_if_intact(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
    """`read_checkpoint` for a file that training can recreate. None if it is absent or damaged."""
    try:
        return read_checkpoint(path)
    except FileNotFoundError:
        return None
    except DamagedFileError:
        _logger.warning("%s: is damaged, so its epochs are trained again.", path)
        return None


def read_epoch(path: Path) -> int | None:
    """Returns the epoch whose weights the file holds; None if it is absent or damaged."""
    contents = read_if_intact(path)
    return contents[0]["epoch"] if contents else None


def save_model(path: Path, trainer: Trainer, epoch: int) -> None:
    _write_file(path, trainer.model.state_dict(), trainer, epoch=epoch, **describe_model(trainer))


@contextmanager
def swap_weights(path: Path, trainer: Trainer) -> Iterator[None]:
    """Gives the model that file's weights for the block. Copying in place keeps graphs valid."""
    current = {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}
    trainer.model.load_state_dict(read_checkpoint(path)[1])
    yield
    trainer.model.load_state_dict(current)


def save_checkpoint(path: Path, trainer: Trainer, epoch: int, metrics: dict[str, float]) -> None:
    encoder = trainer.model.dataset_sizes.encoder
    fields = {"epoch": epoch, "metrics": metrics, "encoder": encoder and vars(encoder)}
    _write_file(path, trainer.state.state_dict(), trainer, **fields)


def restore_checkpoint(
    path: Path, trainer: Trainer, max_epoch: int
) -> tuple[int, dict[str, float]]:
    """Loads the checkpoint, and returns its epoch and that epoch's training metrics.

    The epoch is 0 if the file is absent or damaged, is from after `max_epoch`, or is another
    trial's.
    """
    if not (contents := read_if_intact(path)):
        return 0, {}
    header, tensors = contents
    if header["format"] == 1:  # Only float16 has a loss scale, so the rest are interchangeable.
        was_float16 = tensors["optimizer.scale"].item() != 1
        is_compatible = was_float16 == (trainer.precision == "float16")
        header["precision"] = trainer.precision if is_compatible else None
    if header["epoch"] > max_epoch or not _is_same_trial(header, trainer):
        return 0, {}
    trainer.state.load_state_dict(tensors)
    return header["epoch"], header["metrics"]


def _is_same_trial(header: dict[str, Any], trainer: Trainer) -> bool:
    config, stored = trainer.config, load_stored_config(header["settings"])
    encoder = trainer.model.dataset_sizes.encoder
    return (
        (header["data"], header["precision"]) == (trainer.dataset.fingerprint, trainer.precision)
        # Compared first, so that a file never chooses a class to import.
        and (stored.model.name, stored.method.name) == (config.model.name, config.method.name)
        and get_training_settings(stored) == get_training_settings(config)
        and header.get("versions", dict.fromkeys(COMPONENTS, 1)) == get_component_versions(config)
        and header.get("encoder") == (encoder and vars(encoder))
    )
