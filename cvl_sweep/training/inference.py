"""A model on a device, fed with batches in the precision that suits it."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cvl_sweep import kernels
from cvl_sweep.errors import UserError
from cvl_sweep.models import Batch, Model
from cvl_sweep.models.questions.packing import QuestionPacker
from cvl_sweep.models.questions.pretrained import load_encoder
from cvl_sweep.models.questions.texts import QuestionTexts
from cvl_sweep.models.updn import UpDn
from cvl_sweep.training.fast_paths.kernel_check import check_kernels
from cvl_sweep.training.inputs import batches
from cvl_sweep.training.inputs.dataset import Split
from cvl_sweep.training.inputs.feature_bank import FeatureBank
from cvl_sweep.utils.hardware import autocast, disable_tf32, select_fastest_dtype

# Outside training, large batches share more prefixes and fill a GPU, but their features must fit.
_MAX_BATCH_VALUES, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 2048 * 36 * 2048, 512, 2048
_FUSED_BATCH_FACTOR = 2  # The fused kernels keep fewer intermediate tensors.
QUESTIONS_PER_IMAGE = 12


class InferenceRunner:
    """Runs `model` on the device of `features`.

    Attributes:
        uses_kernels: Whether the fused kernels run. They implement the built-in UpDn only.
        kernel_obstacle: Why they do not, for a model and a device that would otherwise use them.
        on_batch: Called before each batch, as the heartbeat for `resources.hang_limit`.
        cached_encodings: The pretrained encoder's output, by the store's text codes. Without it,
            a model that needs encodings gets each batch's computed.
    """

    def __init__(
        self, model: Model, features: FeatureBank, precision: str, *, use_kernels: bool = True
    ) -> None:
        self.device, self.features = features.device, features
        self.dtype = (
            select_fastest_dtype(self.device) if precision == "auto" else getattr(torch, precision)
        )
        if self.dtype == torch.float32 and self.device.type == "cuda":
            disable_tf32()
        self.model = model.to(self.device)
        self.on_batch: Callable[[], None] = lambda: None
        self.cached_encodings: NDArray[np.float16] | None = None
        self.uses_kernels, self.kernel_obstacle = False, None
        if use_kernels and type(model) is UpDn and self.device.type == "cuda":
            self.kernel_obstacle = kernels.find_obstacle(
                self.device, features.shape[1]
            ) or check_kernels(model, features, self.dtype)
            self.uses_kernels = self.kernel_obstacle is None

    def autocast(self) -> AbstractContextManager[Any]:
        return autocast(self.device, self.dtype)

    def activate_kernels(self) -> AbstractContextManager[None]:
        return kernels.activate(self.device, self.dtype) if self.uses_kernels else nullcontext()

    def build_batch(
        self,
        split: Split,
        rows: batches.Rows,
        max_per_image: int,
        packer: QuestionPacker | None = None,
    ) -> Batch:
        self.on_batch()
        packer = (packer or QuestionPacker()) if self.uses_kernels else None
        encodings = self._encode_texts(split.texts[rows])
        return batches.assemble_batch(
            split, rows, max_per_image, self.features, self.dtype, packer, encodings
        )

    def _encode_texts(self, texts: QuestionTexts) -> NDArray[np.float16] | None:
        if (expected := self.model.dataset_sizes.encoder) is None:
            return None
        if self.cached_encodings is not None:
            return np.asarray(self.cached_encodings[texts.codes])
        encoder = load_encoder(expected.name)
        if encoder.info != expected:
            raise UserError(
                f"The text encoder {expected.name} has fingerprint "
                f"{encoder.info.fingerprint[:12]}, and the model was trained with "
                f"{expected.fingerprint[:12]}. Restore that version of the encoder."
            )
        return encoder.encode_texts(texts.to_list(), self.device)

    def iter_batches(self, split: Split) -> Iterator[Batch]:
        batch_size = _MAX_BATCH_VALUES // math.prod(self.features.shape[1:])
        batch_size = min(max(batch_size, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        if self.uses_kernels:
            batch_size *= _FUSED_BATCH_FACTOR
        for rows in batches.list_ordered_batches(split, batch_size):
            yield self.build_batch(split, rows, QUESTIONS_PER_IMAGE)

    def measure_questions(
        self, split: Split, measure: Callable[[Batch], list[Tensor]]
    ) -> NDArray[Any]:
        """Returns (results, questions): every result of `measure`, in the order of `split`."""
        self.model.eval()
        results: Tensor | None = None
        row_indices = torch.empty(len(split), dtype=torch.int64, device=self.device)
        end = 0
        with torch.no_grad(), self.autocast(), self.activate_kernels():
            for batch in self.iter_batches(split):
                values = torch.stack(measure(batch))
                if results is None:
                    results = values.new_empty(len(values), len(split))
                # In batch order: a deterministic scatter on a GPU would sort its indices.
                start, end = end, end + len(batch.rows)
                results[:, start:end], row_indices[start:end] = values, batch.rows
        assert results is not None
        ordered = np.empty(results.shape, np.float64 if results.is_floating_point() else np.int64)
        ordered[:, row_indices.cpu().numpy()] = results.cpu().numpy()
        return ordered
