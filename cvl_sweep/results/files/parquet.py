"""Parquet files that carry a format version and other metadata in their schema."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cvl_sweep.errors import UserError, require_format
from cvl_sweep.utils.files import replace_atomically

_METADATA_KEY = b"cvl_sweep"


def write_versioned_table(
    path: Path, table: pa.Table, version: int, metadata: Mapping[str, Any]
) -> None:
    header = {_METADATA_KEY: json.dumps({"format": version, **metadata})}
    with replace_atomically(path) as temp_path:
        pq.write_table(table.replace_schema_metadata(header), temp_path)


def read_versioned_table(
    path: Path, max_version: int, hint: str = "Restore it from a copy."
) -> tuple[pa.Table, dict[str, Any]]:
    """Returns the table and its metadata. `hint` ends the message for an unreadable file."""
    try:
        table = pq.ParquetFile(path).read()
        metadata = json.loads((table.schema.metadata or {})[_METADATA_KEY])
    except (pa.ArrowException, OSError, KeyError) as error:
        raise UserError(f"{path}: is missing or damaged. {hint}") from error
    require_format(path, metadata.pop("format"), max_version)
    return table, metadata
