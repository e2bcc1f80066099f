"""CSV and TSV tables, as spreadsheets, pandas and people write them."""

import csv
import io
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from cvl_sweep.data.limits import MAX_TEXT_BYTES, require_row_count
from cvl_sweep.data.readers.tables.base import Cells, TableFile, fold_column_name
from cvl_sweep.errors import UserError
from cvl_sweep.utils.files import open_unzipped

_SEPARATORS = ";\t,|"  # With one column the first is chosen, which keeps decimal commas whole.
_MAX_TITLE_LINES = 50
_CHUNK_BYTES = 1 << 24


class DelimitedFile(TableFile):
    """`expected_names` are the column names that identify the header among any title lines."""

    def __init__(self, path: Path, expected_names: Sequence[str]) -> None:
        self.path = path
        with open_unzipped(path, path.suffix, MAX_TEXT_BYTES) as file:
            chunks = iter(partial(file.read, _CHUNK_BYTES), b"")
            require_row_count(path, sum(chunk.count(b"\n") for chunk in chunks) - 1)
            file.seek(0)
            self.lines = io.TextIOWrapper(file, encoding="utf-8-sig").readlines()
        csv.field_size_limit(MAX_TEXT_BYTES)
        self._header_index, self._separator = self._find_header(expected_names)
        self.may_have_decimal_commas = self._separator == ";"
        self._line_numbers: list[int] = []
        header_line = self.lines[self._header_index : self._header_index + 1]
        cells = next(csv.reader(header_line, delimiter=self._separator, skipinitialspace=True), [])
        self.header = [name.strip() for name in cells]

    def _find_header(self, expected_names: Sequence[str]) -> tuple[int, str]:
        """Returns the line index and the separator that give the most expected names."""
        names = set(map(fold_column_name, expected_names))

        def count_matches(choice: tuple[int, str]) -> tuple[int, int]:
            cells = self.lines[choice[0]].split(choice[1])
            folded = {fold_column_name(cell.strip().strip('"')) for cell in cells}
            return len(names & folded), len(cells)

        line_count = min(len(self.lines), _MAX_TITLE_LINES)
        choices = [(index, separator) for index in range(line_count) for separator in _SEPARATORS]
        return max(choices, key=count_matches, default=(0, ","))

    @property
    def header_location(self) -> str:
        return f"{self.path}, line {self._header_index + 1}"

    def locate(self, row: int) -> str:
        return f"{self.path}, line {self._line_numbers[row]}"

    def _split_line(self, index: int) -> list[str]:
        return self.lines[index].rstrip("\n").split(self._separator)

    def _parse_quoted_row(self, index: int) -> tuple[list[str], int]:
        """Returns the cells of the row that starts at line `index`, and its line count."""
        remaining = map(self.lines.__getitem__, range(index, len(self.lines)))
        reader = csv.reader(
            remaining, delimiter=self._separator, skipinitialspace=True, strict=True
        )
        try:
            cells = next(reader)
            # A stray quote has merged rows if the first and the last line are both complete rows.
            ends = (index, index + reader.line_num - 1)
            if reader.line_num == 1 or any(
                len(self._split_line(i)) < len(self.header) for i in ends
            ):
                return cells, reader.line_num
            problem = f"a quote is not closed until line {ends[1] + 1}"
        except csv.Error as error:
            problem = str(error)
        if self._separator in "\t|" and len(self._split_line(index)) == len(self.header):
            return self._split_line(index), 1  # Such files are usually written without quoting.
        raise UserError(
            f"{self.path}, line {index + 1}: {problem}. Put quotes around a cell that holds a "
            "quote, and double the quote inside it."
        )

    def _iter_rows(self) -> Iterator[tuple[int, list[str]]]:
        index = self._header_index + 1
        while index < len(self.lines):
            if '"' in self.lines[index]:
                cells, line_count = self._parse_quoted_row(index)
            else:
                cells, line_count = self._split_line(index), 1
            yield index + 1, cells
            index += line_count

    def _read_columns(self, names: Sequence[str]) -> list[Cells]:
        columns: dict[int, list[str]] = {self.header.index(name): [] for name in names}
        self._line_numbers, width = [], len(self.header)
        for line_number, cells in self._iter_rows():
            if len(cells) > width and "".join(cells[width:]).strip():
                raise UserError(
                    f"{self.path}, line {line_number}: has {len(cells)} cells under {width} "
                    f"headings. Put quotes around any cell that holds {self._separator!r}."
                )
            if "".join(cells).strip():
                self._line_numbers.append(line_number)
                for index, column in columns.items():
                    column.append(cells[index] if index < len(cells) else "")
        return list(columns.values())
