"""JSON and JSON Lines tables. Only the fields that a reader asks for are decoded."""

import codecs
import re
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from cvl_sweep.data.limits import MAX_TEXT_BYTES, require_row_count
from cvl_sweep.data.readers.tables.base import Cells, TableFile
from cvl_sweep.errors import UserError
from cvl_sweep.utils.files import open_unzipped, translate_read_errors

Record = TypeVar("Record")

KEY_COLUMN = "question_id"  # Holds the keys of an object that maps ids to records.
_LINES_SUFFIXES = (".jsonl", ".ndjson")
_RECORD_LIST_NAMES = ("questions", "annotations", "data")
_MAX_WRAPPER_KEYS = 100
_HEADER_SAMPLE_SIZE = 2000
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+")|NaN|-?Infinity')


def _replace_non_finite(content: bytes) -> bytes:
    """Python writes NaN for a missing value, which JSON does not allow. It becomes null."""
    return _STRING_OR_NON_FINITE.sub(lambda match: match[1] or b"null", content)


def decode_json(path: Path, content: bytes, value_type: Any = Any, first_line: int = 1) -> Any:
    try:
        with translate_read_errors(path):
            return msgspec.json.decode(content, type=value_type)
    except msgspec.ValidationError as error:
        raise UserError(
            f"{path}: is not a list of records. Write one object per row, in a list."
        ) from error
    except msgspec.DecodeError as error:
        has_non_finite = b"NaN" in content or b"Infinity" in content
        if has_non_finite and (replaced := _replace_non_finite(content)) != content:
            return decode_json(path, replaced, value_type, first_line)
        offset = re.search(r"\(byte (\d+)\)", str(error))
        line = first_line + content.count(b"\n", 0, int(offset[1]) if offset else None)
        raise UserError(
            f"{path}, line {line}: {error}. Correct it, or copy the file again, as UTF-8."
        ) from error


class JsonFile(TableFile):
    """A list of records, an object that holds one, an object from id to record, or JSON Lines.

    Attributes:
        wrapper: The undecoded fields of the object that holds the list, if there is one.
        keys: The id of each record, if the file is an object from id to record.
    """

    def __init__(self, path: Path, list_name: str = "") -> None:
        self.path = path
        self.wrapper: dict[str, Raw] = {}
        self.keys: list[str] | None = None
        self._line_numbers: list[int] | None = None
        with open_unzipped(path, ".json", MAX_TEXT_BYTES) as file:
            content = file.read().removeprefix(codecs.BOM_UTF8)
        # Counting is far cheaper than decoding, so oversized files are refused in little memory.
        if path.suffix.lower() in _LINES_SUFFIXES:
            require_row_count(path, content.count(b"\n") + (content[-1:] != b"\n"), "lines")
            self._records = self._split_lines(content)
        else:
            require_row_count(path, content.count(b'"question_id"'), "records")
            self._records = self._split_document(content, list_name)
        if not self._records:
            raise UserError(
                f"{path}: has no {list_name or 'rows'}. Check that it is the right file."
            )
        step = max(1, len(self._records) // _HEADER_SAMPLE_SIZE)
        sample = [*range(0, len(self._records), step), len(self._records) - 1]
        names = [name for row in sample for name in self._decode_record(row, dict[str, Raw])]
        self.header = list(dict.fromkeys([*names, KEY_COLUMN] if self.keys else names))

    def _split_lines(self, content: bytes) -> list[Any]:
        lines = content.split(b"\n")
        self._line_numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
        return [lines[number - 1] for number in self._line_numbers]

    def _split_document(self, content: bytes, list_name: str) -> list[Any]:
        document = decode_json(self.path, content, list[Raw] | dict[str, Raw])
        require_row_count(self.path, len(document), "records")
        if isinstance(document, list):
            return document
        if len(document) <= _MAX_WRAPPER_KEYS:
            names = [name for name, raw in document.items() if memoryview(raw)[0] == ord("[")]
            names = [name for name in (list_name, *_RECORD_LIST_NAMES) if name in names][
                :1
            ] or names
            if len(names) == 1:
                self.wrapper = document
                records = msgspec.json.decode(document[names[0]], type=list[Raw])
                require_row_count(self.path, len(records), "records")
                return records
            if names:
                raise UserError(
                    f"{self.path}: is not a list of records, and holds several lists "
                    f"({', '.join(names[:5])}). Write one object per row, in one list."
                )
        self.keys, records = list(document), list(document.values())
        if records and memoryview(records[0])[0] != ord("{"):  # Predictions, from id to answer.
            return [b'{"answer":%b}' % bytes(raw) for raw in records]
        return records

    def locate(self, row: int) -> str:
        if self._line_numbers:
            return f"{self.path}, line {self._line_numbers[row]}"
        return f"{self.path}, record {row + 1}"

    def _decode_record(self, row: int, record_type: Any) -> Any:
        first_line = self._line_numbers[row] if self._line_numbers else 1
        raw = decode_json(self.path, bytes(self._records[row]), Raw, first_line)
        try:
            with translate_read_errors(self.path):
                return msgspec.json.decode(raw, type=record_type)
        except msgspec.DecodeError as error:
            raise UserError(f"{self.locate(row)}: {error}. Correct that record.") from error

    def decode(self, record_type: type[Record]) -> list[Record]:
        try:
            return list(map(msgspec.json.Decoder(record_type).decode, self._records))
        except (msgspec.DecodeError, UnicodeDecodeError):  # Again, to locate the error.
            return [self._decode_record(row, record_type) for row in range(len(self._records))]

    def _read_columns(self, names: Sequence[str]) -> list[Cells]:
        fields = {f"field{index}": name for index, name in enumerate(names)}
        definitions: Any = [(field, Any, None) for field in fields]
        records = self.decode(msgspec.defstruct("Record", definitions, rename=fields, gc=False))
        cells = {name: list(map(attrgetter(field), records)) for field, name in fields.items()}
        if self.keys and KEY_COLUMN in cells and cells[KEY_COLUMN][0] is None:
            cells[KEY_COLUMN] = self.keys
        return list(cells.values())
