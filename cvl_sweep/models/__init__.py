"""The networks that trials train."""

from cvl_sweep.models.batch import Batch
from cvl_sweep.models.interface import Model, Sizes
from cvl_sweep.models.view import View

__all__ = ["Batch", "Model", "Sizes", "View"]
