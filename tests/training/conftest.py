import pytest

from cvl_sweep.data.store.store import Store
from cvl_sweep.training.inputs.dataset import Dataset
from cvl_sweep.training.process import prepare_process
from tests.samples import DEVICES


@pytest.fixture(scope="module", params=DEVICES)
def dataset(small_store, request):
    device, _ = prepare_process(use_gpu=request.param == "cuda")
    return Dataset.load(Store.open(small_store), device)
