"""Runs small trials, and returns results that can be compared bit for bit."""

from pathlib import Path

from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.training.trial import Trial
from tests.samples import OBJECTIVE

SMALL = {"model.hidden": 16, "train.epochs": 3, "train.batch_size": 64, "train.lr": 0.01}


class TrialRun:
    def __init__(self, dataset, directory, settings=None, objective=OBJECTIVE, **options):
        Path(directory).mkdir(exist_ok=True)
        config = TrialConfig.from_settings(SMALL | (settings or {}))
        self.trial = Trial(config, dataset, Path(directory), objective, **options)
        self.trainer, self.history, self.trained_epochs = self.trial.trainer, [], []
        train_epoch = self.trainer.train_epoch
        self.trainer.train_epoch = lambda epoch: (
            self.trained_epochs.append(epoch) or train_epoch(epoch)
        )

    def train_to(self, epochs):
        self.history = [self.trial.train_to_epoch(index + 1) for index in range(epochs)]
        return self

    def get_result(self):
        metrics = [{**epoch.metrics, "train/questions_per_second": 0} for epoch in self.history]
        tensors = self.trainer.state.state_dict()
        return metrics, {name: tensor.cpu().numpy().tobytes() for name, tensor in tensors.items()}


def train_trial(dataset, directory, epochs=3, **settings):
    return TrialRun(dataset, directory, settings).train_to(epochs).get_result()
