"""Parquet tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cvl_sweep.data.limits import require_row_count
from cvl_sweep.data.readers.tables.base import Cells, TableFile
from cvl_sweep.errors import UserError
from cvl_sweep.utils.files import open_unzipped

_ROWS_PER_BATCH = 64


class ParquetFile(TableFile):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            self.schema = file.schema_arrow
            self.header = self.schema.names
            require_row_count(path, file.metadata.num_rows)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with open_unzipped(self.path, self.path.suffix) as content:
                yield pq.ParquetFile(content)
        except (pa.ArrowException, OSError) as error:
            raise UserError(
                f"{self.path}: is not a complete Parquet file ({error}). Write it again."
            ) from error

    def locate(self, row: int) -> str:
        return f"{self.path}, row {row + 1}"

    def _read_columns(self, names: Sequence[str]) -> list[Cells]:
        with self._open() as file:
            table = file.read(names)
        return [table[name] for name in names]

    def iter_cells(self, name: str) -> Iterator[Any]:
        """Streams a column that may not fit in memory."""
        with self._open() as file:
            for batch in file.iter_batches(_ROWS_PER_BATCH, columns=[name]):
                yield from batch[name].to_pylist()
