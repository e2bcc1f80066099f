"""Files from `data extract`, and other stores' `regions.h5`."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from cvl_sweep.data.readers.features.entry import Entry
from cvl_sweep.data.store.regions_file import RegionsFile


def list_entries(file: RegionsFile) -> list[Entry]:
    _, max_region_count, dim = file.layout.shape

    def read(row: int, count: int) -> NDArray[np.float16]:
        start = file.offset + row * max_region_count * dim * np.float16().itemsize
        return np.fromfile(file.path, np.float16, count * dim, offset=start).reshape(count, dim)

    names_and_counts = zip(file.layout.source_names, file.layout.counts.tolist(), strict=True)
    return [
        Entry(name, count, dim, f"{file.path}, row {row + 1}", partial(read, row, count))
        for row, (name, count) in enumerate(names_and_counts)
    ]
