"""What every reader of a feature layout returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Entry:
    """One image's features. Their shape is known, and `read` loads them on demand."""

    image_name: str  # As the file writes it.
    region_count: int
    dim: int
    location: str
    read: Callable[[], NDArray[Any]]
