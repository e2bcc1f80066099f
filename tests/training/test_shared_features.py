from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch

from cvl_sweep.data.store.store import Store
from cvl_sweep.data.store.synthetic import build_synthetic
from cvl_sweep.training.inputs.shared_features import ResidentFeatures, open_handle
from tests.samples import DEVICES


def read_shared(handle, store_directory):
    return open_handle(handle, Store.open(store_directory)).cpu().numpy().copy()


@pytest.mark.parametrize("device", DEVICES)
def test_other_process_reads_features_and_checks_them(small_store, device):
    features = ResidentFeatures(small_store, torch.device(device))
    build_synthetic(other_store := Path("other").absolute(), images=400, seed=1)
    with ProcessPoolExecutor(1, torch.multiprocessing.get_context("spawn")) as reader:
        shared = reader.submit(read_shared, features.export_handle(), small_store).result()
        assert (shared == Store.open(small_store).open_regions().map()).all()
        with pytest.raises(RuntimeError, match="differ from the store's"):
            reader.submit(read_shared, features.export_handle(), other_store).result()
