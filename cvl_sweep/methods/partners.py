"""The choice of each image's partners for an intervention."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from cvl_sweep.models.batch import Images
from cvl_sweep.utils.hardware import to_device


def draw_partners(
    images: NDArray[np.int32], pool: Images, partner_count: int, rng: np.random.Generator
) -> Tensor:
    """Returns (partner_count, images) indices into `pool`, of other images where it has any."""
    distinct, indices = np.unique(pool.rows, return_index=True)
    in_pool = np.isin(images, distinct) & (len(distinct) > 1)
    chosen = rng.integers(len(distinct) - in_pool, size=(partner_count, len(images)))
    chosen += in_pool & (chosen >= np.searchsorted(distinct, images))
    return to_device(indices[chosen], pool.regions.device)
