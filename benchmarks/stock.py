"""The fastest sweep that stock Ray Tune offers, with the compiled plain model.

    python -m benchmarks.stock DIRECTORY KEY=VALUE...

It searches the bundled `vqacp` spec, with those overrides, by OptunaSearch and ASHAScheduler.
Workers are reused, and keep their features and compiled code. It scores validation only, and has no
controls, bounds, checkpoints, tracking or report. DIRECTORY/scores.json gets each epoch's time and
objective.
"""

import json
import os
import sys
import time
from functools import cache
from pathlib import Path

from cvl_sweep.spec.domains import Choice
from cvl_sweep.spec.sweep_config import STARTUP_TRIAL_COUNT
from cvl_sweep.sweep.cluster.environment import configure_ray

TRIALS_PER_GPU = 2


@cache
def load_questions(store: str) -> tuple:
    from benchmarks.plain import load_reference_questions
    from cvl_sweep.data.store.store import Store
    from cvl_sweep.utils.hardware import get_default_device

    return load_reference_questions(Store.open(Path(store)), get_default_device())


def train_trial(point: dict, store: str, fixed: dict) -> None:
    from ray import tune

    from benchmarks.plain import ReferenceTrainer
    from cvl_sweep.spec.config import TrialConfig

    config = TrialConfig.from_settings(fixed | point)
    dataset, (fit, validation, _) = load_questions(store)
    trainer = ReferenceTrainer(config, dataset.sizes, fit, compile_mode="default")
    for epoch in range(config.train.epochs):
        trainer.train_epoch(epoch + 1)
        score = float(trainer.evaluate_accuracy(validation) @ dataset.shift_weights)
        tune.report({"score": score, "reported_at": time.time()})


def run_sweep(directory: Path, overrides: list[str]) -> None:
    configure_ray(local=True)
    del os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"]  # Its results are read from their files.
    del os.environ["TUNE_MAX_PENDING_TRIALS_PG"]
    root = str(Path(__file__).parent.parent)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
    import ray
    from optuna.samplers import TPESampler
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    from benchmarks import stock  # By its name, so that workers import it and keep its cache.
    from cvl_sweep.api import load_spec
    from cvl_sweep.sweep.cluster.session import connect_ray
    from cvl_sweep.sweep.search.pruning import list_rungs

    spec = load_spec("vqacp", overrides=overrides)
    space = {
        key: tune.choice(domain.values)
        if isinstance(domain, Choice)
        else (tune.loguniform if domain.log else tune.uniform)(domain.low, domain.high)
        for key, domain in spec.search.items()
    }
    store, fixed = str(spec.data), spec.trial.to_settings()
    search = OptunaSearch(
        sampler=TPESampler(seed=spec.sweep.seed, n_startup_trials=STARTUP_TRIAL_COUNT),
        points_to_evaluate=[dict(point) for point in spec.include],
    )
    scheduler = ASHAScheduler(
        max_t=spec.trial.train.epochs,
        grace_period=list_rungs(spec)[0],
        reduction_factor=spec.sweep.reduction,
    )
    with connect_ray(None, "The stock sweep ended abruptly."):
        available = ray.cluster_resources()
        slot_count = int(TRIALS_PER_GPU * available.get("GPU", 0) or available["CPU"])
        resources = {
            "cpu": available["CPU"] // slot_count,
            "gpu": available.get("GPU", 0) / slot_count,
        }
        results = tune.Tuner(
            tune.with_resources(lambda point: stock.train_trial(point, store, fixed), resources),
            param_space=space,
            tune_config=tune.TuneConfig(
                metric="score",
                mode="max",
                search_alg=search,
                scheduler=scheduler,
                num_samples=spec.sweep.trials,
                max_concurrent_trials=slot_count,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=str(directory), verbose=0),
        ).fit()
    assert not results.errors, results.errors
    histories = (result.metrics_dataframe[["reported_at", "score"]] for result in results)
    scores = [epoch for history in histories for epoch in history.to_numpy().tolist()]
    (directory / "scores.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    run_sweep(Path(sys.argv[1]).absolute(), sys.argv[2:])
