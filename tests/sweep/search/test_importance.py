import numpy as np
import optuna
import pytest

from cvl_sweep.sweep.search.distributions import build_distributions
from cvl_sweep.sweep.search.importance import compute_importances
from tests.samples import build_record
from tests.simulation import build_spec


def list_significant_keys(spec, seed, compute_effect, trial_count=32):
    """Runs TPE on an objective of 0.3, plus the effect, plus noise with an SD of one point."""
    [variant], rng, records = spec.list_variants(), np.random.default_rng(seed), []
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=6)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for number in range(trial_count):
        trial = study.ask(build_distributions(variant.domains))
        settings = variant.resolve_settings(trial.params)
        score = 0.3 + compute_effect(settings) + rng.normal(0, 0.01)
        study.tell(trial, score)
        records.append(build_record(number, [score] * 2, state="complete", **settings))
    keys = compute_importances(spec.sweep, [variant], records)["variants"]["cvl"]["keys"]
    assert keys.keys() == variant.domains.keys()
    return [key for key, term in keys.items() if term["significant"]]


@pytest.mark.parametrize(("effect", "expected"), [(0.1, ["model.backbone"]), (0, [])])
def test_only_real_effect_is_named_under_tpe(effect, expected):
    def compute_effect(settings):
        return effect if settings["model.backbone"] == "lstm" else 0

    outcomes = [list_significant_keys(build_spec(), seed, compute_effect) for seed in range(20)]
    assert outcomes == [expected] * 20


def test_conditional_key_is_counted():
    spec = build_spec("search.model.name=[updn, preresnet18]", "search.model.width=[8, 64]")
    keys = list_significant_keys(
        spec, 0, lambda settings: settings.get("model.width", 36) / 500, 40
    )
    assert keys[0] == "model.width"


def test_few_trials_give_no_estimate():
    spec, records = build_spec(), [build_record(number, [0.5] * 2) for number in range(7)]
    assert compute_importances(spec.sweep, spec.list_variants(), records) == {"variants": {}}
