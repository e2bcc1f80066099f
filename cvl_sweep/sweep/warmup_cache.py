"""Decides which of a trial's first epochs it shares with other trials."""

import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.record import FOLLOW_UPS, Record
from cvl_sweep.spec.components import is_custom
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.spec.domains import Choice
from cvl_sweep.spec.space import Spec
from cvl_sweep.utils.files import make_directory

MAX_FILE_COUNT = 8  # Each is as large as a checkpoint.
_WARMUP_KEYS = ("method.name", "method.warmup", "train.epochs")


def _count_distinct_warmups(spec: Spec) -> int:
    """Returns the number of model and train configurations, or 0 if a range makes it unlimited."""
    domains = [domain for key, domain in spec.search.items() if not key.startswith("method.")]
    if not all(isinstance(domain, Choice) for domain in domains):
        return 0
    keys = {*spec.trial.to_settings(), *spec.search}
    return math.prod(len(spec.list_values(key)) for key in keys if not key.startswith("method."))


def count_cached_epochs(spec: Spec) -> int:
    """Returns how many epochs of each warm-up are cached: the longest warm-up, if that fits."""
    if not (warmup_count := _count_distinct_warmups(spec)):
        return 0
    longest = max(
        TrialConfig.from_settings(dict(zip(_WARMUP_KEYS, values, strict=True))).warmup_epochs
        for values in product(*map(spec.list_values, _WARMUP_KEYS))
    )
    return min(longest, MAX_FILE_COUNT // warmup_count)


def count_max_shared_files(spec: Spec) -> int:
    return count_cached_epochs(spec) * _count_distinct_warmups(spec)


def count_shared_epochs(record: Record, cached_epoch_count: int) -> int:
    """A custom method shares none, because its warm-up need not be ERM."""
    if record.role in FOLLOW_UPS or is_custom(record.method):
        return 0
    config = TrialConfig.from_settings(record.settings)
    erm_epochs = config.train.epochs if record.method == "erm" else config.warmup_epochs
    return min(erm_epochs, cached_epoch_count)


@contextmanager
def open_warmup_cache(directory: SweepDirectory) -> Iterator[None]:
    """The cache lasts for one run of the command, because the code may change before the next."""
    shutil.rmtree(directory.warmup_cache, ignore_errors=True)
    make_directory(directory.warmup_cache)
    try:
        yield
    finally:
        shutil.rmtree(directory.warmup_cache, ignore_errors=True)
