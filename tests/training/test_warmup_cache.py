from pathlib import Path

import pytest

from cvl_sweep.training.warmup_cache import WarmupCache
from tests.training.trials import TrialRun, train_trial


@pytest.fixture
def warmup_cache():
    Path("shared").mkdir()
    return WarmupCache(Path("shared"), epochs=2)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"method.name": "erm"}, {"method.M": 3.0, "method.gamma": 0.2}),
        ({"method.exogenous": "variational"}, {"method.name": "ssl"}),
        ({"method.name": "ssl"}, {"method.exogenous": "posterior"}),
    ],
    ids=str,
)
def test_shared_warmup_changes_no_result(dataset, warmup_cache, first, second):
    first, second = ({**settings, "method.warmup": 2} for settings in (first, second))
    TrialRun(dataset, "writer", first, warmup_cache=warmup_cache).train_to(3)
    reader = TrialRun(dataset, "reader", second, warmup_cache=warmup_cache).train_to(3)
    assert reader.trained_epochs == [3]
    assert reader.get_result() == train_trial(dataset, "alone", **second)
    for name in ("model.safetensors", "calibration.parquet"):
        assert Path("reader", name).read_bytes() == Path("alone", name).read_bytes()


@pytest.mark.parametrize(
    "change", [{"train.seed": 1}, {"train.lr": 0.02}, {"model.backbone": "lstm"}], ids=str
)
def test_other_model_or_train_settings_do_not_share_warmup(dataset, warmup_cache, change):
    TrialRun(dataset, "writer", {"method.name": "erm"}, warmup_cache=warmup_cache).train_to(1)
    assert TrialRun(dataset, "other", change, warmup_cache=warmup_cache).train_to(
        1
    ).trained_epochs == [1]
