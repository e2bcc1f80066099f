"""The interface of every table format."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from cvl_sweep.errors import UserError, find_closest_match

Cells: TypeAlias = list[Any] | pa.Array | pa.ChunkedArray


def fold_column_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


class TableFile(ABC):
    """An open table. Column names match whatever their letter case and word separators."""

    path: Path
    header: list[str]
    may_have_decimal_commas = False

    @abstractmethod
    def locate(self, row: int) -> str:
        """Returns the file and the line or record of a row that `read` returned."""

    @abstractmethod
    def _read_columns(self, names: Sequence[str]) -> list[Cells]: ...

    @property
    def header_location(self) -> str:
        return str(self.path)

    def find_column(self, *candidates: str) -> str | None:
        """Returns the file's spelling of the first of `candidates` that it has."""
        for candidate in candidates:
            folded = fold_column_name(candidate)
            spellings = [name for name in self.header if fold_column_name(name) == folded]
            if len(spellings) > 1:
                raise UserError(
                    f"{self.header_location}: has {len(spellings)} columns named {candidate}. "
                    "Rename one."
                )
            if spellings:
                return spellings[0]
        return None

    def has_columns(self, *names: str) -> bool:
        return all(map(self.find_column, names))

    def read(self, required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, Cells]:
        """Returns the cells of each named column that exists, under the caller's spelling."""
        spellings = {}
        for name in (*required, *optional):
            if spelling := self.find_column(name):
                spellings[name] = spelling
            elif name in required:
                closest = find_closest_match(name, self.header)
                hint = f"Is it {closest}?" if closest else "Add it, with its name in the header."
                raise UserError(
                    f"{self.header_location}: has no column {name}, only "
                    f"{', '.join(self.header)[:300] or 'nothing'}. {hint}"
                )
        distinct = list(dict.fromkeys(spellings.values()))
        cells = dict(zip(distinct, self._read_columns(distinct), strict=True))
        if not all(map(len, cells.values())):
            raise UserError(f"{self.path}: has no rows. Check that it is the right file.")
        return {name: cells[spelling] for name, spelling in spellings.items()}
