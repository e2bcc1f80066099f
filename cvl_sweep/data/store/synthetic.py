"""A small synthetic set in which the language prior misleads, for `--demo` and for tests.

An image is a few objects, each one region: a noisy sum of vectors for its category and for the
values of its attributes. A question names a category and an attribute. Each such pair has a
skewed prior over values, which the test set rotates.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

from cvl_sweep.data.readers.features.entry import Entry
from cvl_sweep.data.readers.features.gather import Features
from cvl_sweep.data.readers.questions import SCHEMA, Rows
from cvl_sweep.data.store.build import BuildOptions, build_store
from cvl_sweep.data.store.store import Manifest
from cvl_sweep.data.vqa.splits import TEST

CATEGORIES = "ball book bottle bowl box chair cup hat kite lamp plate vase".split()  # noqa: SIM905
ATTRIBUTES = {
    "colour": ("red", "green", "blue", "yellow", "white", "black"),
    "material": ("wood", "metal", "glass", "paper", "plastic", "stone"),
    "pattern": ("plain", "striped", "dotted", "checked", "floral", "wavy"),
}
PRIOR = (0.62, 0.2, 0.08, 0.05, 0.03, 0.02)
TEST_ROTATION = 3
OBJECTS, QUESTIONS_PER_IMAGE, DIM = 6, 4, 48
VALUE_STRENGTH, NOISE = 0.55, 2.0


def build_synthetic(output_directory: Path, images: int = 12_000, seed: int = 0) -> Manifest:
    """`images` are for training, and the test set has a quarter as many."""
    rng = np.random.default_rng(seed)
    total = images + images // 4
    attributes = np.arange(len(ATTRIBUTES))
    category_vectors = rng.standard_normal((len(CATEGORIES), DIM))
    value_vectors = rng.standard_normal((len(ATTRIBUTES), len(PRIOR), DIM))
    value_by_rank = rng.random((len(CATEGORIES), len(ATTRIBUTES), len(PRIOR))).argsort()

    categories = rng.random((total, len(CATEGORIES))).argsort()[:, :OBJECTS]
    ranks = rng.choice(len(PRIOR), (total, OBJECTS, len(ATTRIBUTES)), p=PRIOR)
    ranks[images:] = (ranks[images:] + TEST_ROTATION) % len(PRIOR)
    values = value_by_rank[categories[..., None], attributes, ranks]
    regions = category_vectors[categories] + NOISE * rng.standard_normal((total, OBJECTS, DIM))
    for attribute in range(len(ATTRIBUTES)):
        regions += VALUE_STRENGTH * value_vectors[attribute, values[..., attribute]]
    regions /= 2

    names = list(ATTRIBUTES)
    topics = rng.random((total, OBJECTS * len(ATTRIBUTES))).argsort()[:, :QUESTIONS_PER_IMAGE]
    records: list[tuple[object, ...]] = []
    for (image, _), topic in np.ndenumerate(topics):
        object_index, attribute = divmod(int(topic), len(ATTRIBUTES))
        question = f"what {names[attribute]} is the {CATEGORIES[categories[image, object_index]]}"
        answer = ATTRIBUTES[names[attribute]][values[image, object_index, attribute]]
        records.append(
            (str(len(records)), str(image), question, question, "other", answer, [answer])
        )
    table = pa.table([list(column) for column in zip(*records, strict=True)], schema=SCHEMA)
    rows = Rows(table, lambda row: f"synthetic question {row}")
    is_test = np.arange(len(table)) >= images * QUESTIONS_PER_IMAGE
    entries = [
        Entry(str(image), OBJECTS, DIM, f"synthetic image {image}", regions[image].copy)
        for image in range(total)
    ]
    return build_store(
        output_directory,
        rows.filter(~is_test),
        {TEST: rows.filter(is_test)},
        Features.from_entries(entries, [("synthetic", images, seed)]),
        BuildOptions(seed=seed, synthetic=True),
        {"images": images},
        "match",
    )
