"""The Python interface. Heavy libraries load only after the input has been validated."""

from cvl_sweep.api.loading import Sweep, load
from cvl_sweep.api.models import build_batch, list_answers, load_model
from cvl_sweep.api.reporting import bounds, report
from cvl_sweep.api.reproducing import Reproduction, reproduce
from cvl_sweep.api.running import outline, run, train
from cvl_sweep.api.steering import enqueue, stop
from cvl_sweep.bounds import Bounds
from cvl_sweep.errors import RunError, UserError
from cvl_sweep.results.watcher import Watcher
from cvl_sweep.spec.loading.load import load_spec
from cvl_sweep.spec.space import Spec

__all__ = [
    "Bounds",
    "Reproduction",
    "RunError",
    "Spec",
    "Sweep",
    "UserError",
    "Watcher",
    "bounds",
    "build_batch",
    "enqueue",
    "list_answers",
    "load",
    "load_model",
    "load_spec",
    "outline",
    "report",
    "reproduce",
    "run",
    "stop",
    "train",
]
