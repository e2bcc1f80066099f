"""A dataset store: its manifest, and reading it from a directory or a URI."""

import hashlib
import json
import shlex
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow import fs

from cvl_sweep.data.store.regions_file import RegionsFile
from cvl_sweep.data.vqa import vocabulary
from cvl_sweep.data.vqa.accuracy import ANSWER_METRICS
from cvl_sweep.data.vqa.prior_shift import SplitKind, infer_split_kind
from cvl_sweep.data.vqa.splits import FIT, TRAINING_SPLITS
from cvl_sweep.errors import UserError, redact_credentials, require_format
from cvl_sweep.utils.files import PARTIAL_SUFFIX, is_uri, make_absolute, translate_read_errors

FORMAT = 2
MANIFEST, REGIONS, QUESTIONS, GLOVE = "dataset.json", "regions.h5", "questions.parquet", "glove.npy"
_REBUILD = "Copy it again, or remove it and run `cvl-sweep data import` again."


@dataclass(frozen=True)
class Manifest:
    """The content of `dataset.json`. Each default is the behaviour of format 1."""

    fingerprint: str
    synthetic: bool
    shape: list[int]  # Image count, maximum region count and feature width.
    questions: dict[str, int]  # The question count of each split.
    unanswered: list[str]  # The sets that are not scored: those without answers, and `excluded`.
    regions_fingerprint: str
    sizes: dict[str, int]  # Of each other file, in bytes.
    checksums: dict[str, str]  # Of each other file but the regions, which have a fingerprint.
    provenance: dict[str, Any]
    words: list[str]
    answers: list[str]
    proportional_size: float = 1.0  # See `bounds.Sampling`. Format 1 drew images uniformly.
    split_kind: SplitKind | None = None  # `read_split_kind` infers it where a manifest lacks it.
    metric: str = "vqa"  # A key of `ANSWER_METRICS`.
    text_rules: dict[str, Any] = field(default_factory=dict)  # Keywords for `split_words`.
    vocabulary_checksum: str | None = None  # Set by `write`.
    format: int = FORMAT

    @property
    def test_sets(self) -> list[str]:
        """The evaluation sets that have answers."""
        return [name for name in self.questions if name not in (*TRAINING_SPLITS, *self.unanswered)]

    @property
    def metric_description(self) -> str:
        return ANSWER_METRICS[self.metric].description

    def compute_vocabulary_checksum(self) -> str:
        """Covers the fields that give the stored word ids and labels their meaning."""
        content = json.dumps(
            [self.words, self.answers, self.metric, self.text_rules], sort_keys=True
        )
        return hashlib.sha256(content.encode()).hexdigest()

    def write(self, directory: Path) -> None:
        fields = asdict(self) | {"vocabulary_checksum": self.compute_vocabulary_checksum()}
        (directory / MANIFEST).write_text(json.dumps(fields, indent=1), encoding="utf-8")


def open_file_system(location: str) -> tuple[fs.FileSystem, str]:
    if is_uri(location):
        return fs.FileSystem.from_uri(location)
    return fs.LocalFileSystem(), make_absolute(location)


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_manifest(location: str) -> Manifest:
    """Reads the manifest and checks the store's file sizes, without opening its large files."""
    redacted = redact_credentials(location)
    try:
        file_system, root = open_file_system(location)
        if file_system.get_file_info(root).type == fs.FileType.NotFound:
            raise UserError(_format_missing_store(redacted))
        with file_system.open_input_stream(f"{root}/{MANIFEST}") as file:
            fields = json.loads(file.read())
        require_format(f"{redacted}/{MANIFEST}", fields["format"], FORMAT)
        manifest = Manifest(**fields)
        file_infos = file_system.get_file_info([f"{root}/{name}" for name in manifest.sizes])
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UserError(
            f"{redacted}: is not a complete store: it has no {MANIFEST}. {_REBUILD}"
        ) from error
    except (OSError, pa.ArrowInvalid) as error:
        reason = redact_credentials(str(error))
        raise UserError(f"{redacted}: cannot be read ({reason}). Check the address.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{redacted}/{MANIFEST}: is damaged ({error}). {_REBUILD}") from error
    if manifest.vocabulary_checksum not in (None, manifest.compute_vocabulary_checksum()):
        raise UserError(_format_edited_vocabulary(redacted))
    for (name, size), info in zip(manifest.sizes.items(), file_infos, strict=True):
        if info.size != size:
            state = (
                "is missing" if info.size is None else f"has {info.size:,} of its {size:,} bytes"
            )
            raise UserError(f"{redacted}/{name}: {state}, so the store is incomplete. {_REBUILD}")
    return manifest


def read_split_kind(location: str) -> SplitKind:
    manifest = read_manifest(location)
    if manifest.split_kind:
        return manifest.split_kind
    file_system, root = open_file_system(location)
    try:
        with file_system.open_input_file(f"{root}/{QUESTIONS}") as file:
            questions = pq.ParquetFile(file).read(["split", "question_type", "modal_answer"])
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{redact_credentials(location)}/{QUESTIONS}: is damaged. {_REBUILD}"
        ) from error
    fit = questions.filter(pc.field("split") == FIT)
    return infer_split_kind(fit, manifest.provenance.get("split"), is_synthetic=manifest.synthetic)


def _format_edited_vocabulary(location: object) -> str:
    return (
        f"{location}/{MANIFEST}: its words or answers have changed since the store was built, so "
        f"they no longer match {QUESTIONS}. {_REBUILD}"
    )


def _format_missing_store(location: str) -> str:
    if is_uri(location):
        return (
            f"{location}: there is no dataset store here. Build one in a local directory with "
            "`cvl-sweep data import`, and upload that directory to this address."
        )
    if Path(location + PARTIAL_SUFFIX).exists():
        return f"{location}: its import did not finish. Run the same `cvl-sweep data import` again."
    return (
        f"{location}: there is no dataset store here. Build one:\n"
        "  cvl-sweep data extract IMAGES --out features.h5\n"
        "  cvl-sweep data import --train QUESTIONS ANNOTATIONS --split changing-prior \\\n"
        f"      --features features.h5 --out {shlex.quote(location)}\n"
        "Or download VQA-CP v2 with `cvl-sweep data fetch vqacp-v2`.\n"
        "Or add --demo to try a small synthetic set."
    )


@dataclass(frozen=True)
class Store:
    directory: Path
    manifest: Manifest

    @classmethod
    def open(cls, directory: Path) -> "Store":
        return cls(directory, read_manifest(str(directory)))

    def open_regions(self) -> RegionsFile:
        file = RegionsFile.open(self.directory / REGIONS)
        if file.fingerprint != self.manifest.regions_fingerprint:
            raise UserError(f"{file.path}: belongs to another store. {_REBUILD}")
        return file

    def read_questions(self, columns: list[str] | None = None) -> pa.Table:
        return pq.ParquetFile(self._verify_file(QUESTIONS)).read(columns)

    def read_glove(self) -> NDArray[np.float32] | None:
        return np.load(self._verify_file(GLOVE)) if GLOVE in self.manifest.sizes else None

    def verify(self) -> None:
        self.verify_questions()
        self.open_regions().verify()

    def verify_questions(self) -> None:
        """Verifies all but the features, which take far longer."""
        for name in self.manifest.checksums:
            self._verify_file(name)
        if self.manifest.vocabulary_checksum is None:
            self._verify_vocabularies()

    def _verify_vocabularies(self) -> None:
        """Format 1 has no checksum of its vocabularies, so they are rebuilt from the fit split."""
        questions = self.read_questions(["split", "question", "modal_answer"])
        fit = questions.filter(pc.field("split") == FIT)
        words = vocabulary.build_word_vocabulary(vocabulary.split_words(fit["question"]))
        answers = vocabulary.build_answer_vocabulary(
            fit["modal_answer"], self.manifest.provenance["min_answer_count"]
        )
        if (words, answers) != (self.manifest.words, self.manifest.answers):
            raise UserError(_format_edited_vocabulary(self.directory))

    def _verify_file(self, name: str) -> Path:
        path = self.directory / name
        with translate_read_errors(path):
            if compute_checksum(path) != self.manifest.checksums[name]:
                raise UserError(f"{path}: has changed since the store was built. {_REBUILD}")
        return path
