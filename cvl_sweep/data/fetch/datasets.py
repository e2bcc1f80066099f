"""Which files each public dataset needs, and how its store is built."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cvl_sweep.data.dataset import Dataset
from cvl_sweep.data.fetch import catalogue
from cvl_sweep.data.fetch.catalogue import Source
from cvl_sweep.data.fetch.download import download_file
from cvl_sweep.data.importing import ImportSummary, import_dataset
from cvl_sweep.data.question_sources import QuestionSources
from cvl_sweep.data.readers.cifar import read_cifar
from cvl_sweep.data.readers.features.layouts import open_features
from cvl_sweep.data.store.build import BuildOptions, require_empty_output
from cvl_sweep.data.store.regions_file import RegionsFile, require_space
from cvl_sweep.data.vqa.splits import TEST
from cvl_sweep.errors import UserError
from cvl_sweep.utils.files import PARTIAL_SUFFIX, make_directory
from cvl_sweep.utils.progress import Progress

VQA_SPEC_NAMES = {"vqacp-v2": "vqacp", "vqa-v2": "vqa2"}  # The bundled spec of each VQA dataset.
_FEATURE_MEGABYTES_PER_IMAGE_MEGABYTE = 2  # Once as extracted, and again in the store.


@dataclass(frozen=True)
class FetchJob:
    name: str
    output_directory: Path
    download_directory: Path
    feature_paths: Sequence[Path] = ()  # If empty, images are downloaded, and `model` encodes them.
    model: str = ""
    glove: bool = True
    test_dev: bool = False
    seed: int = 0
    mirror: str | None = None

    def _list_image_sources(self) -> list[Source]:
        if self.name not in VQA_SPEC_NAMES or self.feature_paths:
            return []
        return [*catalogue.COCO_TRAIN_VAL, *([catalogue.COCO_TEST] if self.test_dev else [])]

    def _get_feature_path(self, images: Source) -> Path:
        return self.download_directory / f"{Path(images.name).stem}-{Path(self.model).name}.h5"

    def _list_unextracted_sources(self) -> list[Source]:
        return [s for s in self._list_image_sources() if not self._get_feature_path(s).exists()]

    def _list_small_sources(self) -> list[Source]:
        if self.name not in VQA_SPEC_NAMES:
            return [catalogue.CIFAR.get(self.name, catalogue.GLOVE)]
        optional = {
            catalogue.VQACP_TEST_IDS: self.name == "vqacp-v2",
            catalogue.VQA_TEST: self.test_dev,
            catalogue.GLOVE: self.glove,
        }
        needed = [source for source, is_needed in optional.items() if is_needed]
        return [*catalogue.VQA_TRAIN, *catalogue.VQA_VAL, *needed]

    def list_missing_sources(self) -> list[Source]:
        sources = [*self._list_small_sources(), *self._list_unextracted_sources()]
        return [
            source for source in sources if not (self.download_directory / source.name).exists()
        ]

    def estimate_feature_megabytes(self) -> int:
        image_megabytes = sum(source.megabytes for source in self._list_unextracted_sources())
        return _FEATURE_MEGABYTES_PER_IMAGE_MEGABYTE * image_megabytes

    def check_requirements(self) -> None:
        """Raises now the errors that would otherwise come after hours of downloading."""
        if self.name != "glove":
            require_empty_output(self.output_directory)
            if self.download_directory.resolve().is_relative_to(self.output_directory.resolve()):
                raise UserError("--downloads must not be inside --out. Choose another directory.")
        for path in self.feature_paths:
            if not path.exists():
                raise UserError(f"{path}: No such file or directory. Check the path.")
        for path in filter(Path.exists, map(self._get_feature_path, self._list_image_sources())):
            model = RegionsFile.open(path).extractor.get("model")
            if model not in (self.model, str(Path(self.model).absolute())):
                raise UserError(
                    f"{path}: was extracted with {model}, and --model is {self.model}. "
                    "Choose another --downloads."
                )
        make_directory(self.download_directory)
        temp_paths = self.download_directory.glob(f"*{PARTIAL_SUFFIX}")
        downloaded_bytes = sum(path.stat().st_blocks * 512 for path in temp_paths)
        megabytes = sum(source.megabytes for source in self.list_missing_sources())
        megabytes += self.estimate_feature_megabytes()
        require_space(self.download_directory, megabytes * 10**6 - downloaded_bytes)

    def run(self, progress: Progress, commands: Sequence[str] = ()) -> ImportSummary | None:
        """Returns None for GloVe, which has no store. The store records `commands`."""
        paths = {source: self._download(source, progress) for source in self._list_small_sources()}
        if self.name in catalogue.CIFAR:
            source_paths = list(paths.values())
            dataset, features = read_cifar(*source_paths)
            options = BuildOptions(seed=self.seed, min_answer_count=1)
        elif self.name in VQA_SPEC_NAMES:
            sources = self._get_question_sources(paths)
            dataset, source_paths = sources.read(), sources.paths
            self._require_published_counts(dataset, source_paths)
            errors = self._extract_images(progress)
            dataset = replace(dataset, notices=[*dataset.notices, *errors])
            extracted = list(map(self._get_feature_path, self._list_image_sources()))
            features = open_features(self.feature_paths or extracted, progress)
            options = BuildOptions(
                seed=self.seed,
                glove=paths.get(catalogue.GLOVE),
                split_kind="changing-prior" if self.name == "vqacp-v2" else "same-prior",
            )
        else:
            return None
        provenance = {"fetched": self.name, "commands": commands}
        return import_dataset(
            dataset, features, options, self.output_directory, source_paths, provenance, progress
        )

    def _download(self, source: Source, progress: Progress) -> Path:
        return download_file(source, self.download_directory, self.mirror, progress)

    def _require_published_counts(self, dataset: Dataset, source_paths: Sequence[Path]) -> None:
        actual = len(dataset.train.table), len(dataset.evaluation[TEST].table)
        expected = catalogue.PUBLISHED_COUNTS[self.name]
        if actual != expected:
            raise UserError(
                f"{self.download_directory}: its files give {actual[0]:,} training and "
                f"{actual[1]:,} test questions, where {self.name} has {expected[0]:,} and "
                f"{expected[1]:,}. Remove {', '.join(path.name for path in source_paths)}, and run "
                "this again."
            )

    def _extract_images(self, progress: Progress) -> list[str]:
        """Returns a message for each image that could not be decoded."""
        if not (sources := self._list_unextracted_sources()):
            return []
        from cvl_sweep.data.extract.choose import load_extractor
        from cvl_sweep.data.extract.run import extract_features

        extractor = load_extractor(self.model, use_processor=True)  # Before the long download.
        errors = []
        for source in sources:
            images, output_path = self._download(source, progress), self._get_feature_path(source)
            errors += extract_features([images], output_path, lambda: extractor, progress).errors
        return errors

    def _get_question_sources(self, paths: dict[Source, Path]) -> QuestionSources:
        train, val = (
            (paths[questions], paths[annotations])
            for questions, annotations in (catalogue.VQA_TRAIN, catalogue.VQA_VAL)
        )
        unanswered = (
            [("test-dev", paths[catalogue.VQA_TEST] / catalogue.TEST_DEV)] if self.test_dev else []
        )
        if self.name == "vqa-v2":
            return QuestionSources([train], evaluation_pairs=[(TEST, *val)], unanswered=unanswered)
        id_lists = [(TEST, paths[catalogue.VQACP_TEST_IDS])]
        return QuestionSources([train, val], unanswered=unanswered, id_lists=id_lists)
