import json
import os
import subprocess
import sys

import pytest

from cvl_sweep.kernels import MAX_REGION_COUNT
from tests.samples import ROOT

pytest.importorskip("triton", reason="the fused kernels need Triton")

KERNEL_COUNT = 8
CONSUMER_SHARED_BYTES = 99 << 10  # For one block, at compute capabilities 8.6 and 8.9.


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param((90, "bfloat16", 36, 8), id="defaults on an H100"),
        pytest.param((86, "float32", MAX_REGION_COUNT, 64), id="largest tiles on a consumer GPU"),
    ],
)
def test_every_kernel_compiles_and_fits_shared_memory(arguments):
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.kernels.compile_kernels", *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"TRITON_INTERPRET": "0"},
    )
    shared_bytes = json.loads(output)
    assert len(shared_bytes) == KERNEL_COUNT
    assert max(shared_bytes.values()) <= CONSUMER_SHARED_BYTES
