"""Images inside a Parquet table, as Hugging Face's `datasets` writes them: `bytes` and `path`."""

import hashlib
from collections.abc import Iterator

import pyarrow as pa

from cvl_sweep.data.readers.tables.base import Cells, TableFile
from cvl_sweep.data.readers.tables.parquet_file import ParquetFile
from cvl_sweep.data.vqa.image_ids import CONTENT_ID_PREFIX

_DIGEST_LENGTH = 32


def list_image_columns(file: ParquetFile) -> list[str]:
    return [
        field.name
        for field in file.schema
        if pa.types.is_struct(field.type) and {"bytes", "path"} <= set(field.type.names)
    ]


def iter_embedded_images(file: ParquetFile, column: str) -> Iterator[tuple[str, bytes | None]]:
    """Yields each row's image name and content. The name is a digest, since paths can repeat."""
    for cell in file.iter_cells(column):
        if cell and cell["bytes"]:
            digest = hashlib.sha256(cell["bytes"]).hexdigest()[:_DIGEST_LENGTH]
            yield CONTENT_ID_PREFIX + digest, cell["bytes"]
        else:
            yield (cell and cell["path"]) or "", None


def read_image_names(file: TableFile, column: str) -> Cells:
    """Returns the cells of an image column, with a name in place of each embedded image."""
    spelling = file.find_column(column)
    if isinstance(file, ParquetFile) and spelling and spelling in list_image_columns(file):
        return [name for name, _ in iter_embedded_images(file, spelling)]
    return file.read([column])[column]
