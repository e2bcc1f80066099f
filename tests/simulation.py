"""A sweep's logic over a real journal, with generated metrics in place of training."""

from dataclasses import replace
from pathlib import Path

from cvl_sweep.bounds import BOUNDS
from cvl_sweep.results.directory import MODEL, SweepDirectory
from cvl_sweep.results.epoch import Epoch
from cvl_sweep.results.watcher import Watcher
from cvl_sweep.spec.loading.load import format_spec, load_spec
from cvl_sweep.sweep.controller import SweepController
from cvl_sweep.sweep.event_recorder import EventRecorder
from cvl_sweep.sweep.storage.opening import open_sweep
from tests.samples import OBJECTIVE, build_manifest, write_spec


def build_spec(*overrides):
    return load_spec(write_spec("store"), overrides=overrides)


def build_controller(spec, directory="sweep", **options):
    """The controller also gets the attributes `directory`, `state` and `messages`."""
    directory, messages, watcher = SweepDirectory(Path(directory)), [], Watcher()
    directory.path.mkdir(exist_ok=True, parents=True)
    watcher.note = messages.append
    spec = replace(spec, data_fingerprint=spec.data_fingerprint or "data")
    spec, state = open_sweep(spec, directory, watcher.note, **options)
    directory.spec.write_text(format_spec(spec))
    recorder = EventRecorder(spec, build_manifest(), directory, state, lambda record: None, watcher)
    controller = SweepController(spec, state, recorder)
    controller.directory, controller.state, controller.messages = directory, state, messages
    return controller


def generate_metrics(trial, epoch):
    """The objective rises with the mixing rate and peaks at epoch 3. The test accuracy falls."""
    score = trial.settings.get("method.mix_rate", 0) / 2 + trial.settings["train.seed"] / 100
    score += 0.1 - abs(epoch - 3) / 100
    if trial.role == "refit":
        return {"test/accuracy": 1 - score}
    tests = ("", "_yes_no", "_shuffled_images", "_unseen_images")
    return {
        OBJECTIVE: score,
        "val/accuracy": 0.9 - score,
        "train/loss": 1 / epoch,
        "train/loss_variance": 2 / epoch,
        **{f"test/accuracy{suffix}": 1 - score for suffix in tests},
        "test/risk": score,
        "test/blind_prior": 0.1,
        "test/blind_inverted_prior": 0.2,
        "bound/plain_risk": 0.3,
        "bound/weighted_risk": 0.4,
        "bound/in_distribution": 0.35,
        "bound/in_distribution_common": 0.35,
        "bound/n": 20.0,
        **{
            f"bound/{name}{form}": 0.5 + score
            for name in BOUNDS
            for form in ("", "_common", "_reference", "_gap")
        },
    }


def finish_trial(controller, trial, metrics=generate_metrics):
    """`metrics` maps a trial and an epoch's number to its metrics, or to None if it diverges."""
    controller.directory.get_trial_directory(trial.number).mkdir(parents=True, exist_ok=True)
    (controller.directory.get_trial_directory(trial.number) / MODEL).touch()
    for number in range(len(trial.history) + 1, trial.planned_epochs + 1):
        if (values := metrics(trial, number)) is None:
            controller.on_failure(trial.number, "train/loss went to NaN.")
            return
        if not controller.on_epoch(trial.number, Epoch(number, values, 1, 0), {}):
            return


def drive_sweep(controller, at_once=1, metrics=generate_metrics):
    while controller.has_work():
        trials = list(filter(None, [controller.start_next_trial() for _ in range(at_once)]))
        for trial in reversed(trials):
            finish_trial(controller, trial, metrics)
    return controller.publish(final=True)


def simulate_sweep(spec, directory="sweep", at_once=1, metrics=generate_metrics, **options):
    return drive_sweep(build_controller(spec, directory, **options), at_once, metrics)
