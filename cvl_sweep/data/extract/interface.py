"""The interface of every extractor."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from torch import Tensor

from cvl_sweep.errors import UserError

if TYPE_CHECKING:
    from PIL import Image


class Extractor(Protocol):
    batch_size: int
    description: dict[str, Any]

    def prepare(self, image: "Image.Image") -> Tensor:
        """Returns one input of `regions`. It is called from several threads."""

    def compute_regions(self, images: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns (images, regions, dim) features, and (left, top, right, bottom) from 0 to 1."""


@contextmanager
def translate_load_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError) as error:
        raise UserError(
            f"{name}: cannot be loaded as an image model ({str(error).strip().splitlines()[0]}). "
            "Give --model a Hugging Face name, a directory that holds one, or a checkpoint."
        ) from error
