"""Batches in which questions about one image are adjacent, so that the image is projected once."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cvl_sweep.data.columns import rank_in_run
from cvl_sweep.models.batch import Batch
from cvl_sweep.models.questions.packing import Packing, QuestionPacker
from cvl_sweep.models.questions.prefixes import Prefixes
from cvl_sweep.training.inputs.dataset import Split
from cvl_sweep.training.inputs.feature_bank import FeatureBank
from cvl_sweep.utils.hardware import to_device_together

Rows = NDArray[np.int64]

_MIN_GROUP_COUNT = 4  # A batch has room for this many, so that none has a single question.


def _assign_groups(
    split: Split, max_size: int, rng: np.random.Generator
) -> tuple[Rows, NDArray[np.int64]]:
    """Returns the rows, sorted by image, and their groups: up to `max_size` rows of one image."""
    order = rng.permutation(len(split))
    order = order[np.argsort(split.images[order], kind="stable")]
    images = split.images[order]
    group_counts = -(-np.bincount(images) // max_size)
    first_group = np.cumsum(group_counts) - group_counts
    return order, first_group[images] + rank_in_run(images) % group_counts[images]


def sample_batches(
    split: Split, batch_size: int, max_per_image: int, rng: np.random.Generator
) -> list[Rows]:
    """Assigns image groups to batches round-robin, by descending size and otherwise at random.

    Batches then differ in shape only where the group size changes. An epoch has a few shapes, the
    same in every epoch, so their kernels and CUDA graphs are built once.
    """
    order, groups = _assign_groups(split, min(max_per_image, batch_size // _MIN_GROUP_COUNT), rng)
    sizes = np.bincount(groups)
    permutation = rng.permutation(len(sizes))
    permutation = permutation[np.argsort(-sizes[permutation], kind="stable")]
    batch_count = math.ceil(len(split) / batch_size)
    while sizes[permutation[::batch_count]].sum() > batch_size:  # The first batch is the largest.
        batch_count += 1
    positions, batch_indices = np.divmod(np.argsort(permutation)[groups], batch_count)
    batch_indices = rng.permutation(batch_count)[batch_indices]
    rows = order[np.argsort(batch_indices * len(sizes) + positions, kind="stable")]
    return np.split(rows, np.bincount(batch_indices).cumsum()[:-1])


def list_ordered_batches(split: Split, batch_size: int) -> list[Rows]:
    order = np.argsort(split.images, kind="stable")
    return np.array_split(order, math.ceil(len(order) / batch_size))


def assemble_batch(
    split: Split,
    rows: Rows,
    max_per_image: int,
    features: FeatureBank,
    dtype: torch.dtype,
    packer: QuestionPacker | None = None,
    encodings: NDArray[np.float16] | None = None,
) -> Batch:
    """Builds the batch of `rows` on the features' device.

    `packer` is for the fused kernels. `encodings` is a pretrained encoder's output for `rows`.
    """
    images = split.images[rows]
    slot = rank_in_run(images) % max_per_image
    width, is_first = int(slot.max()) + 1, slot == 0
    words, scores = split.words[rows], split.scores[rows]
    device, is_padded = features.device, features.keeps_padding
    label_count = scores.shape[1] if is_padded else max(1, int((scores > 0).sum(axis=1).max()))
    arrays: dict[str, NDArray[Any]] = {
        "slots": (np.cumsum(is_first) - 1) * width + slot,
        "offsets": np.append(is_first.nonzero()[0], len(rows)),
        "rows": rows,
        "words": words,
        "labels": split.labels[rows, :label_count],
        "scores": scores[:, :label_count],
    }
    if encodings is not None:
        arrays["encodings"] = encodings
    is_packed = packer is not None and encodings is None
    packed_arrays, sizes = packer.pack(words) if packer and is_packed else ([], ())
    tensors = to_device_together([*arrays.values(), *packed_arrays], device)
    packing = None
    if is_packed:
        order, lengths, packed_words = tensors[len(arrays) :]
        packing = Packing(order, lengths, packed_words, sizes)
    fields = dict(zip(arrays, tensors, strict=False))
    if encodings is not None:
        fields["encodings"] = fields["encodings"].to(dtype)
    has_tree = not is_padded and packer is None and encodings is None
    return Batch(
        images=features.gather(images[is_first], dtype, use_kernel=packer is not None),
        width=width,
        image_rows=images,
        prefixes=Prefixes.from_words(words, device) if has_tree else None,
        packing=packing,
        text_column=split.texts[rows],
        **fields,
    )
