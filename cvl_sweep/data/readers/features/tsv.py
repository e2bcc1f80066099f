"""bottom-up-attention's and LXMERT's TSV: a line for each image, ending in base64 of float32."""

import binascii
import codecs
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import pybase64
from numpy.typing import NDArray

from cvl_sweep.data.limits import MAX_DIM, MAX_IMAGE_COUNT, MAX_REGION_COUNT, require_image_count
from cvl_sweep.data.readers.features.entry import Entry
from cvl_sweep.data.readers.tables.cells import format_id
from cvl_sweep.errors import UserError

_COLUMN_COUNTS = (6, 10)  # The id is first, and the count, the boxes and the features are last.
_HEAD_BYTES = 1 << 16  # Enough for all that precedes the features.
_MAX_LINE_BYTES = 6 * MAX_REGION_COUNT * MAX_DIM
_FLOAT = np.dtype("<f4")
# csv.writer may quote a field, and under Python 3 it writes bytes as b'...'.
_OPENING, _CLOSING = re.compile(rb"\"?(b')?"), b"'\"\r\n"


def iter_entries(path: Path) -> Iterator[Entry]:
    """A line's length follows from its region count, so only the start of each line is read."""
    dim, line_number = 0, 0
    with path.open("rb") as file:
        _require_line_count(path, file)
        while head := file.readline(_HEAD_BYTES):
            line_number += 1
            location, fields = f"{path}, line {line_number}", head.rstrip(b"\r\n").split(b"\t")
            if not head.strip() or (not dim and fields[-1].strip(b' "').lower() == b"features"):
                continue
            count_text = (
                format_id(fields[-3].strip(b'"').decode(errors="replace"))
                if len(fields) in _COLUMN_COUNTS
                else ""
            )
            if not count_text.isdecimal() or not int(count_text):
                raise UserError(
                    f"{location}: is not a line of bottom-up features: 6 or 10 tab-separated "
                    "columns that end in a count, boxes and features. Check the file, or copy it "
                    "again."
                )
            opening = _OPENING.match(fields[-1])
            start = (
                file.tell() - len(head) + head.rindex(b"\t") + 1 + (opening.end() if opening else 0)
            )
            region_count = int(count_text)
            dim = dim or _measure_width(file, start, region_count, location)
            length = 4 * -(-region_count * dim * _FLOAT.itemsize // 3)
            file.seek(start + length - 1)
            ending = file.readline(1 + len(_CLOSING))
            if not ending[:1].strip(_CLOSING) or ending[1:].strip(_CLOSING):
                width = _measure_width(file, start, region_count, location)
                raise UserError(
                    f"{location}: its features are {width} wide, and the first line's are {dim}. "
                    "Keep only the features of one extractor."
                )
            name = fields[0].removeprefix(codecs.BOM_UTF8).strip(b'"').decode(errors="replace")
            read = partial(_decode, path, start, length, (region_count, dim), location)
            yield Entry(format_id(name), region_count, dim, location, read)


def _require_line_count(path: Path, file: IO[bytes]) -> None:
    """Counts the lines only where the size of the first ones suggests too many images."""
    head = file.read(_HEAD_BYTES)
    if head.count(b"\n") * path.stat().st_size > MAX_IMAGE_COUNT / 2 * len(head):
        chunks = iter(partial(file.read, 1 << 24), b"")
        require_image_count(path, head.count(b"\n") + sum(chunk.count(b"\n") for chunk in chunks))
    file.seek(0)


def _measure_width(file: IO[bytes], start: int, region_count: int, location: str) -> int:
    file.seek(start)
    text = file.readline(_MAX_LINE_BYTES).rstrip(_CLOSING)
    byte_count = len(text) * 3 // 4 - text[-2:].count(b"=")
    dim, remainder = divmod(byte_count, region_count * _FLOAT.itemsize)
    if remainder or not dim or len(text) % 4:
        raise UserError(
            f"{location}: its features are truncated, or are not {region_count} regions of "
            "float32. Copy the file again."
        )
    return dim


def _decode(
    path: Path, start: int, length: int, shape: tuple[int, int], location: str
) -> NDArray[np.float32]:
    with path.open("rb", buffering=0) as file:
        text = os.pread(file.fileno(), length, start)
    try:
        return np.frombuffer(pybase64.b64decode(text, validate=True), _FLOAT).reshape(shape)
    except (binascii.Error, ValueError) as error:
        raise UserError(
            f"{location}: its features are damaged ({error}). Copy the file again."
        ) from error
