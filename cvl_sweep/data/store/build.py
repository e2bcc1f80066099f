"""Writes a dataset store. Its directory appears only when it is complete."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from cvl_sweep import __version__
from cvl_sweep.data.dataset import Dataset
from cvl_sweep.data.readers.features.gather import Features
from cvl_sweep.data.readers.glove import read_glove
from cvl_sweep.data.readers.questions import Rows
from cvl_sweep.data.store import store
from cvl_sweep.data.store.encoding import BuildOptions, EncodedDataset, encode_dataset
from cvl_sweep.data.store.regions_file import RegionsFile
from cvl_sweep.data.store.store import Manifest
from cvl_sweep.errors import UserError
from cvl_sweep.utils.files import PARTIAL_SUFFIX, make_directory
from cvl_sweep.utils.progress import Progress, ignore_progress

__all__ = ["BuildOptions", "build_store", "require_empty_output", "write_store"]

_STORE_FILES = (store.MANIFEST, store.REGIONS, store.QUESTIONS, store.GLOVE)
_MAX_ZERO_IMAGE_FRACTION = 0.5


def _get_temp_directory(output_directory: Path) -> Path:
    resolved = output_directory.resolve()
    return resolved.with_name(resolved.name + PARTIAL_SUFFIX)


def require_empty_output(output_directory: Path) -> None:
    if output_directory.exists() and (
        not output_directory.is_dir() or any(output_directory.iterdir())
    ):
        raise UserError(f"{output_directory}: already exists. Remove it, or choose another --out.")
    temp_directory = _get_temp_directory(output_directory)
    if not all(path.name.startswith(_STORE_FILES) for path in temp_directory.glob("*")):
        raise UserError(
            f"{temp_directory}: holds files that an import did not write, and the import needs "
            "that name. Move it, or choose another --out."
        )


def build_store(
    output_directory: Path,
    train: Rows,
    evaluation: Mapping[str, Rows],
    features: Features,
    options: BuildOptions,
    provenance: Mapping[str, Any],
    metric: str = "vqa",
) -> Manifest:
    """Builds a store from questions that are already in memory."""
    encoded = encode_dataset(Dataset(train, dict(evaluation), metric), features, options)
    return write_store(output_directory, encoded, features, options, provenance)


def write_store(
    output_directory: Path,
    encoded: EncodedDataset,
    features: Features,
    options: BuildOptions,
    provenance: Mapping[str, Any],
    progress: Progress = ignore_progress,
) -> Manifest:
    """`provenance` does not affect the fingerprint. Notices are appended to `encoded.notices`."""
    require_empty_output(output_directory)
    questions, words, answers = encoded.questions, encoded.words, encoded.answers
    glove = read_glove(options.glove, words) if options.glove else None
    directory = _get_temp_directory(output_directory)
    make_directory(directory)
    features.save(directory / store.REGIONS, progress)
    regions = RegionsFile.open(directory / store.REGIONS)
    if zero_rows := regions.find_zero_rows():
        message = (
            f"{features.entries[zero_rows[0]][0].location}: images whose features are all zero: "
            f"{len(zero_rows):,} of {len(regions.layout.ids):,}."
        )
        if len(zero_rows) > _MAX_ZERO_IMAGE_FRACTION * len(regions.layout.ids):
            shutil.rmtree(directory)
            raise UserError(f"{message} Extract the features again.")
        encoded.notices.append(f"{message} Check that their extraction succeeded.")
    pq.write_table(questions, directory / store.QUESTIONS, compression="zstd")
    (directory / store.GLOVE).unlink(missing_ok=True)
    if glove is not None:
        np.save(directory / store.GLOVE, glove)
    small_files = [store.QUESTIONS] if glove is None else [store.QUESTIONS, store.GLOVE]
    fingerprint = hashlib.sha256(json.dumps([regions.fingerprint, words, answers]).encode())
    fingerprint.update(questions.combine_chunks().to_batches()[0].serialize())
    fingerprint.update(b"" if glove is None else glove.tobytes())
    Manifest(
        fingerprint=fingerprint.hexdigest(),
        synthetic=options.synthetic,
        shape=list(regions.layout.shape),
        questions=encoded.counts,
        unanswered=encoded.unanswered,
        regions_fingerprint=regions.fingerprint,
        sizes={name: (directory / name).stat().st_size for name in (store.REGIONS, *small_files)},
        checksums={name: store.compute_checksum(directory / name) for name in small_files},
        provenance={
            **provenance,
            **asdict(options),
            "glove": options.glove and options.glove.name,
            "features": regions.fingerprint,
            "extractor": regions.extractor,
            "commands": list(dict.fromkeys([*features.commands, *provenance.get("commands", ())])),
            "cvl_sweep": __version__,
        },
        words=words,
        answers=answers,
        proportional_size=encoded.proportional_size,
        split_kind=encoded.split_kind,
        metric=encoded.metric,
        text_rules=encoded.text_rules,
    ).write(directory)
    directory.replace(output_directory.resolve())
    return store.read_manifest(str(output_directory))
