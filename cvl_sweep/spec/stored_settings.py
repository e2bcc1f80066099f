"""Interprets the settings in stored files, whatever keys and defaults later releases have."""

from cvl_sweep.spec.components import COMPONENTS, get_component_version, get_used_keys
from cvl_sweep.spec.config import Settings, TrialConfig, Value

RELEASED_DEFAULTS: Settings = {
    "model.name": "updn",
    "model.backbone": "gru",
    "model.hidden": 1024,
    "model.embedding": 300,
    "model.attention_dropout": 0.2,
    "model.classifier_dropout": 0.5,
    "model.width": 64,
    "method.name": "cvl",
    "method.M": 10.0,
    "method.gamma": 0.05,
    "method.mix_rate": 1.0,
    "method.partners": 4,
    "method.warmup": 1,
    "method.log_cover": 0.0,
    "method.weight": "ratio",
    "method.power": 2.0,
    "method.intervene": "image",
    "method.estimator": "mean",
    "method.exogenous": "prior",
    "method.rubi_weight": 1.0,
    "method.entropy_weight": 0.36,
    "method.ssl_weight": 3.0,
    "method.mixup_alpha": 0.2,
    "train.epochs": 20,
    "train.batch_size": 512,
    "train.questions_per_image": 8,
    "train.lr": 2e-3,
    "train.schedule": "decay",
    "train.weight_decay": 0.01,
    "train.clip_norm": 0.25,
    "train.precision": "auto",
    "train.seed": 0,
    "train.refit_epochs": 0,
}
"""The defaults of release 0.1.0, in the order in which it hashed them."""

INITIAL_DEFAULTS: Settings = {
    **RELEASED_DEFAULTS,
    # Later keys, at the values that reproduce the behaviour from before they existed.
    "model.prior_removal": 0.0,
    "model.weight_norm": False,
    "model.initial_bias": True,
    "method.generate_steps": 0,
    "train.optimizer": "adamw",
    "train.momentum": 0.9,
}
"""What a file means by a key that it lacks. Entries are added, and never changed.

A key that only takes effect together with a newer method or value needs no entry.
"""


def load_stored_config(settings: Settings) -> TrialConfig:
    return TrialConfig.from_settings({**INITIAL_DEFAULTS, **settings})


def get_component_versions(config: TrialConfig) -> dict[str, int]:
    return {
        section: get_component_version(section, getattr(config, section).name)
        for section in COMPONENTS
    }


def get_training_settings(config: TrialConfig) -> dict[str, Value]:
    """Returns the settings that the trial's model, method and training loop read."""
    settings = config.resolve_warmup().to_settings()
    used_keys = {
        key
        for section in COMPONENTS
        for key in get_used_keys(section, str(settings[f"{section}.name"]))
    }
    return {
        key: value
        for key, value in settings.items()
        if key in used_keys or key.partition(".")[0] not in COMPONENTS
    }
