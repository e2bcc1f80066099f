"""Matches the names that question files and feature files give to one image.

A name's directory, suffix, COCO prefix and leading zeros are dropped only where no other image
would get the same id.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
CONTENT_ID_PREFIX = "sha256-"  # Starts the id of an image that is embedded in a table.
_NUMBERED = re.compile(r"(?:COCO_[a-z-]+\d{4}_)?0*([0-9]+)", re.IGNORECASE)
_COCO = re.compile(r"COCO_[a-z-]+\d{4}_[0-9]+|0[0-9]{11}", re.IGNORECASE)


class ImageName(NamedTuple):
    directories: tuple[str, ...]
    stem: str
    suffix: str
    short_id: str

    @classmethod
    def parse(cls, name: str) -> "ImageName":
        *directories, stem = (
            unicodedata.normalize("NFC", name.strip()).replace("\\", "/").split("/")
        )
        suffix = ""
        if stem.lower().endswith(IMAGE_SUFFIXES):
            stem, _, suffix = stem.rpartition(".")
        numbered = _NUMBERED.fullmatch(stem)
        return cls(
            tuple(directory for directory in directories if directory not in ("", ".", "..")),
            stem,
            suffix and f".{suffix}",
            numbered[1] if numbered else stem,
        )

    @property
    def is_bare(self) -> bool:
        return not self.directories and not self.suffix

    @property
    def is_coco(self) -> bool:
        return _COCO.fullmatch(self.stem) is not None

    @property
    def parent(self) -> str:
        return self.directories[-1] if self.directories else ""

    def get_last_directories(self, depth: int) -> tuple[str, ...]:
        return self.directories[-depth:] if depth else ()

    def is_compatible(self, other: "ImageName") -> bool:
        """Whether two names with one `short_id` can be spellings of one image's name."""
        if self.is_coco and other.is_coco:
            return True
        if self.is_bare and other.is_bare:
            return self.stem == other.stem or self.is_coco or other.is_coco
        if any(name.is_bare and name.stem == name.short_id for name in (self, other)):
            return True
        depth = min(len(self.directories), len(other.directories))
        return (
            self.stem == other.stem
            and len({self.suffix, other.suffix} - {""}) <= 1
            and self.get_last_directories(depth) == other.get_last_directories(depth)
        )

    def iter_lookup_keys(self) -> Iterator[tuple[object, ...]]:
        """Yields the parts of the name to match by, from the most specific to the least."""
        for depth in range(len(self.directories), -1, -1):
            directories = self.get_last_directories(depth)
            yield directories, self.stem, self.suffix
            yield directories, self.stem
            yield (directories,)


def normalize_image_id(name: str) -> str:
    """`val2014/COCO_val2014_000000000042.jpg`, `000042.png` and `42` all give `42`."""
    return ImageName.parse(name).short_id


def assign_image_ids(names: Sequence[str]) -> list[str]:
    """Returns the shortest id for each name such that different images get different ids."""
    parsed = list(map(ImageName.parse, names))
    groups: defaultdict[str, set[ImageName]] = defaultdict(set)
    for name in parsed:
        groups[name.short_id].add(name)
    long_ids: dict[ImageName, str] = {}
    for group in groups.values():
        if all(first.is_compatible(second) for first, second in combinations(group, 2)):
            continue
        for depth in range(1 + max(len(name.directories) for name in group)):
            ids = {
                name: "/".join([*name.get_last_directories(depth), name.stem + name.suffix])
                for name in group
            }
            if len(set(ids.values())) == len(group):
                break
        long_ids |= ids
    return [long_ids.get(name, name.short_id) for name in parsed]


class ImageIndex:
    """Finds images by name.

    Args:
        names: The name of the image in each row.
        are_equal: Tells whether two rows have equal features, so that either will do.
    """

    def __init__(
        self, names: Sequence[str], are_equal: Callable[[int, int], bool] | None = None
    ) -> None:
        self._names, self._are_equal = list(map(ImageName.parse, names)), are_equal
        self._parents = {name.parent for name in self._names}
        self._groups: defaultdict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(self._names):
            self._groups[name.short_id].append(row)
        self._rows_by_key: defaultdict[tuple[object, ...], list[int]] = defaultdict(list)
        for short_id, rows in self._groups.items():
            if len(rows) > 1:
                for row in rows:
                    for key in self._names[row].iter_lookup_keys():
                        self._rows_by_key[short_id, key].append(row)

    def find_candidates(self, names: Sequence[str]) -> list[list[int]]:
        """Returns the rows that match each name best: none if missing, several if ambiguous."""
        queries = list(map(ImageName.parse, names))
        query_parents = {query.parent for query in queries}
        candidates = []
        for query in queries:
            rows = self._find_best_rows(query)
            if len(rows) == 1 and self._contradicts(query, self._names[rows[0]], query_parents):
                rows = []
            are_equal = self._are_equal
            if len(rows) > 1 and are_equal and all(are_equal(rows[0], row) for row in rows[1:]):
                rows = rows[:1]
            candidates.append(rows)
        return candidates

    def _find_best_rows(self, query: ImageName) -> list[int]:
        rows = self._groups.get(query.short_id, [])
        if len(rows) < 2:
            return rows
        if query.is_bare and query.stem == query.short_id:
            return [row for row in rows if self._names[row] == query] or rows
        keys = ((query.short_id, key) for key in query.iter_lookup_keys())
        return next(self._rows_by_key[key] for key in keys if key in self._rows_by_key)

    def _contradicts(self, query: ImageName, name: ImageName, query_parents: set[str]) -> bool:
        """Directories may differ, like `images/` and `features/`, unless they identify images."""
        if not query.parent or query.parent == name.parent or (query.is_coco and name.is_coco):
            return False
        if name.stem.upper().startswith("COCO_"):
            return True
        return bool(name.parent) and (query.parent in self._parents or name.parent in query_parents)


def find_collision(names: Sequence[str], rows: Sequence[int]) -> tuple[int, int] | None:
    """Returns the indices of two names of different images that were matched to one row."""
    indices_by_row: defaultdict[int, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        for earlier in indices_by_row[row]:
            if not ImageName.parse(names[earlier]).is_compatible(ImageName.parse(names[index])):
                return earlier, index
        indices_by_row[row].append(index)
    return None
