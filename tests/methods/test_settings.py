"""Each method's settings, and the values that stored files imply."""

import subprocess
import sys
from collections import Counter
from dataclasses import fields

import pytest

from cvl_sweep.spec import components
from cvl_sweep.spec.components import COMPONENTS, get_component_version, load_settings_class
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.spec.stored_settings import INITIAL_DEFAULTS, get_training_settings
from tests.samples import ROOT


def test_settings_and_versions_are_read_without_torch():
    script = (
        "import sys; sys.modules['torch'] = None;"
        "from cvl_sweep.spec import components, config;"
        "print(config.MethodConfig().entropy_weight,"
        " components.get_component_version('method', 'rubi'))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).split() == [
        b"0.36",
        b"2",
    ]


def test_methods_declare_distinct_keys():
    classes = components.list_settings_classes(list(COMPONENTS["method"].values()))
    counts = Counter(setting.name for cls in classes for setting in fields(cls))
    assert {name for name, count in counts.items() if count > 1} == {"warmup"}
    assert load_settings_class(COMPONENTS["method"]["erm"]) is None


def test_custom_class_has_version_and_keys_of_its_builtin_base():
    assert get_component_version("method", "cvl_sweep.methods.ssl:Ssl") == 2
    assert get_component_version("method", "examples.my_parts:Focal") == 1
    assert "method.ssl_weight" in components.get_used_keys("method", "cvl_sweep.methods.ssl:Ssl")


def test_every_key_of_a_released_component_has_an_initial_default():
    # These take effect only together with a value that no released file has.
    dependent_keys = {f"method.generate_{name}" for name in ("rate", "lambda", "alpha")}
    dependent_keys |= {"train.ramp_epochs", "train.step_start", "train.step_every"}
    dependent_keys |= {"train.step_factor"}
    for name in ("cvl", "rubi", "lmh", "ssl", "mixup"):
        keys = get_training_settings(TrialConfig.from_settings({"method.name": name})).keys()
        assert keys - dependent_keys <= INITIAL_DEFAULTS.keys()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"method.name": "ssl", "train.epochs": 40}, 12),
        ({"method.name": "ssl", "train.epochs": 2}, 1),
        ({"method.name": "ssl", "train.epochs": 1}, 0),
        ({"method.name": "ssl", "method.warmup": 3}, 3),
        ({"method.name": "cvl"}, 1),
        ({"method.name": "cvl", "train.epochs": 1}, 0),
        ({"method.name": "cvl", "method.mix_rate": 0.0, "method.warmup": 3}, 0),
        ({"method.name": "lmh", "method.warmup": 3}, 0),
    ],
    ids=str,
)
def test_warmup_epochs_follow_the_method(settings, expected):
    assert TrialConfig.from_settings(settings).warmup_epochs == expected
