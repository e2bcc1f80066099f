"""`calibration.parquet`: a model's loss and ratio on each calibration question."""

import json
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cvl_sweep.bounds import Design, Examples, Sampling
from cvl_sweep.errors import UserError, require_format
from cvl_sweep.utils.files import replace_atomically

FORMAT = 2
ID_COLUMN, TYPE_COLUMNS = "question_id", ("answer_type", "question_type")
_HEADER = b"cvl_sweep_calibration"


def write_calibration(path: Path, examples: Examples) -> None:
    design = examples.design
    header = {
        "sampling": design.sampling and asdict(design.sampling),
        "type_counts": design.type_counts,
        "training_cap": examples.training_cap,
    }
    table = pa.table(
        {"loss": examples.loss, "ratio": examples.ratio, "group": examples.group, **design.labels},
        metadata={"format": str(FORMAT), _HEADER: json.dumps(header)},
    )
    with replace_atomically(path) as temp_path:
        pq.write_table(table, temp_path)


def has_calibration_header(path: Path) -> bool:
    """Whether `path` is a Parquet file that `write_calibration` wrote."""
    try:
        return _HEADER in (pq.ParquetFile(path).schema_arrow.metadata or {})
    except (pa.ArrowException, OSError):
        return False


def read_calibration(path: Path, default_cap: float | None = None) -> Examples:
    """Reads format 2 or format 1.

    Format 1 has a random subset of the questions of uniformly drawn images, so it supports only
    the mean over images. It does not record the training cap: `default_cap` is used, unless every
    ratio is 1, which is what a method without weights wrote.
    """
    try:
        table = pq.ParquetFile(path).read()
        metadata = table.schema.metadata or {}
        version = int(metadata[b"format"])
        loss, ratio, group = (table[name].to_numpy() for name in ("loss", "ratio", "group"))
        if version == 1:
            return Examples(
                loss, ratio, group, Design(), default_cap if (ratio != 1).any() else None
            )
        require_format(path, version, FORMAT)
        header = json.loads(metadata[_HEADER])
        label_names = (ID_COLUMN, *TYPE_COLUMNS) if header["type_counts"] else ()
        design = Design(
            header["sampling"] and Sampling(**header["sampling"]),
            {name: table[name].to_numpy() for name in label_names},
            header["type_counts"],
        )
        return Examples(loss, ratio, group, design, header["training_cap"])
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise UserError(
            f"{path}: is damaged ({error}). Restore it from a copy, or delete it to continue "
            "without this trial's recomputed bounds."
        ) from error
