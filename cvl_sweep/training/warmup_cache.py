"""Trials that differ only in their method have the same warm-up, bit for bit. One trains it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import torch

from cvl_sweep.training import checkpoint
from cvl_sweep.training.trainer import Trainer


@dataclass(frozen=True)
class WarmupCache:
    directory: Path
    epochs: int  # How many of this trial's first epochs are shared.

    def _get_path(self, trainer: Trainer, epoch: int) -> Path:
        # These change how sums are rounded, and the precision also decides the loss scale.
        rounding = trainer.device, trainer.precision, trainer.uses_kernels, torch.get_num_threads()
        key = trainer.config.model, trainer.config.train, rounding
        return self.directory / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}-{epoch}"

    def load_epoch(self, trainer: Trainer, epoch: int) -> dict[str, float] | None:
        """Loads the state after `epoch` and returns its metrics, if another trial saved them."""
        if epoch > self.epochs:
            return None
        if not (contents := checkpoint.read_if_intact(self._get_path(trainer, epoch))):
            return None
        header, tensors = contents
        # A warm-up changes no state of a method, and the methods may differ.
        trainer.state.load_state_dict(tensors, strict=False)
        return header["metrics"]

    def save_epoch(self, trainer: Trainer, epoch: int, metrics: dict[str, float]) -> None:
        """Saves the state after `epoch`, if that epoch is shared."""
        if epoch <= self.epochs:
            checkpoint.save_checkpoint(self._get_path(trainer, epoch), trainer, epoch, metrics)


NO_WARMUP_CACHE = WarmupCache(Path(), 0)
