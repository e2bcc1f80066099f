"""A trial's attention over image regions, for questions of its store."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvl_sweep.predicting.loaded_model import LoadedModel, UntrustedModelError
from cvl_sweep.predicting.trial_lookup import open_store
from cvl_sweep.results.directory import MODEL
from cvl_sweep.results.store_location import find_store_location


def compute_attention(
    trial_directory: Path, question_ids: Iterable[str]
) -> dict[str, NDArray[np.float32]]:
    """Returns each question's weights over its image's regions, by question id.

    The result is empty if the trial's weights were not kept, or if its model has no attention,
    or is a custom class that CVL_SWEEP_OWN_MODEL does not name.

    Raises:
        UserError: The trial's store is missing.
    """
    if (model := _load_trusted_model(trial_directory)) is None:
        return {}
    with open_store(find_store_location(trial_directory, model.header["data"])) as store:
        questions = store.read_questions(["question_id", "question", "image_row"])
        requested_ids = pa.array(list(question_ids), pa.string())
        regions_file = store.open_regions()
        features, counts = regions_file.map(), regions_file.layout.counts
        weights = {}
        for row in questions.filter(pc.field("question_id").isin(requested_ids)).to_pylist():
            regions = features[row["image_row"], : counts[row["image_row"]]]
            weights[row["question_id"]] = model.explain_answer(
                regions, row["question"], 1
            ).attention
    return {key: value for key, value in weights.items() if value is not None}


def compute_region_boxes(
    trial_directory: Path, images: Sequence[Any]
) -> list[NDArray[np.float32]] | None:
    """Returns each PIL image's boxes: (regions, 4), as left, top, right and bottom from 0 to 1.

    The result is None without a model, or if its features did not come from `data extract`.
    """
    model = _load_trusted_model(trial_directory)
    if model is None or not model.header["extractor"]:
        return None
    from cvl_sweep.predicting.images import ImageEncoder

    encoder = ImageEncoder(model.header["extractor"], trial_directory / MODEL)
    return [encoder.encode_image(image, "image").boxes for image in images]


def _load_trusted_model(trial_directory: Path) -> LoadedModel | None:
    try:
        return (
            LoadedModel.load(trial_directory / MODEL)
            if (trial_directory / MODEL).exists()
            else None
        )
    except UntrustedModelError:
        return None
