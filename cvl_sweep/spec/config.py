"""A trial's settings, with their defaults and limits. Training imports no other part of a spec."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from cvl_sweep.spec.components import (
    COMPONENTS,
    get_used_keys,
    list_builtin_bases,
    list_settings_classes,
)
from cvl_sweep.spec.fields import WarmupSettings
from cvl_sweep.spec.fields import define_setting as define_setting

Value = str | int | float
Settings = Mapping[str, Value]
"""Values by dotted key, such as `method.M`."""

SYNTHETIC = "synthetic"  # As the value of `data`.
ARGS = "args"  # Under `model` and `method`: the arguments of a custom class.
PRETRAINED_BACKBONE_PATTERN = "/"  # In a hub name, `owner/name`, and in a path, `./name`.

_Section = TypeVar("_Section")


def is_pretrained_backbone(backbone: str) -> bool:
    return PRETRAINED_BACKBONE_PATTERN in backbone


@dataclass(frozen=True)
class ModelConfig:
    name: str = "updn"
    backbone: Literal["gru", "lstm"] | str = "gru"
    hidden: int = define_setting(1024, ge=1, le=16_384)
    embedding: int = define_setting(300, ge=1, le=16_384)
    attention_dropout: float = define_setting(0.2, ge=0, le=0.99)
    classifier_dropout: float = define_setting(0.5, ge=0, le=0.99)
    width: int = define_setting(64, ge=1, le=1024)
    prior_removal: float = define_setting(0.0, ge=0, le=100)
    weight_norm: bool = False
    initial_bias: bool = True
    args: Settings = field(default_factory=dict)


@dataclass(frozen=True)
class _MethodName:
    name: str = "cvl"


# A dataclass takes its fields from its last base first.
_METHOD_BASES = [_MethodName, *list_settings_classes(list(COMPONENTS["method"].values()))][::-1]


@dataclass(frozen=True)
class MethodConfig(*_METHOD_BASES):  # type: ignore[misc]
    """Has `name`, the fields of every built-in method's settings class, and `args`."""

    args: Settings = field(default_factory=dict)


@dataclass(frozen=True)
class TrainConfig:
    epochs: int = define_setting(20, ge=1, le=10_000)
    batch_size: int = define_setting(512, ge=4, le=65_536)
    questions_per_image: int = define_setting(8, ge=1, le=64)
    optimizer: Literal["adamw", "adamax", "sgd"] = "adamw"
    lr: float = define_setting(2e-3, gt=0)
    momentum: float = define_setting(0.9, ge=0, lt=1)  # For Adam's variants, this is β1.
    schedule: Literal["decay", "constant", "step"] = "decay"
    ramp_epochs: int = define_setting(0, ge=0)  # This key and the next three are for `step`.
    step_start: int = define_setting(10, ge=0)
    step_every: int = define_setting(5, ge=1)
    step_factor: float = define_setting(0.5, gt=0, le=1)
    weight_decay: float = define_setting(0.01, ge=0)
    clip_norm: float = define_setting(0.25, gt=0)
    precision: Literal["auto", "bfloat16", "float16", "float32"] = "auto"
    seed: int = define_setting(0, ge=0, lt=2**31)
    refit_epochs: int = define_setting(0, ge=0, le=10_000)

    @property
    def last_epoch(self) -> int:
        return min(self.refit_epochs, self.epochs) or self.epochs


TRIAL_SECTIONS: dict[str, Any] = {
    "model": ModelConfig,
    "method": MethodConfig,
    "train": TrainConfig,
}


def _select_prefix(prefix: str, settings: Settings) -> dict[str, Any]:
    return {
        key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)
    }


def build_section(section_class: type[_Section], name: str, settings: Settings) -> _Section:
    """Builds `section_class` from the keys of `settings` under `name`."""
    section = _select_prefix(f"{name}.", settings)
    values = {key: value for key, value in section.items() if "." not in key}
    if arguments := _select_prefix(f"{ARGS}.", section):
        values[ARGS] = arguments
    return section_class(**values)


@dataclass(frozen=True)
class TrialConfig:
    model: ModelConfig = field(default_factory=ModelConfig)
    method: MethodConfig = field(default_factory=MethodConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    @property
    def warmup_epochs(self) -> int:
        """The number of initial epochs that train ERM, and so are never this method's result."""
        name = self.method.name
        if "method.warmup" not in get_used_keys("method", name):
            return 0
        classes = list_settings_classes(list_builtin_bases("method", name))
        owner = next((cls for cls in classes if issubclass(cls, WarmupSettings)), WarmupSettings)
        return owner.count_warmup_epochs(self.method, self.train.epochs)

    def resolve_warmup(self) -> "TrialConfig":
        """Returns a copy in which `method.warmup` is `warmup_epochs`, and never `auto`."""
        return self.replace_warmup(self.warmup_epochs)

    def replace_warmup(self, epoch_count: int) -> "TrialConfig":
        return TrialConfig.from_settings({**self.to_settings(), "method.warmup": epoch_count})

    @classmethod
    def from_settings(cls, settings: Settings) -> "TrialConfig":
        sections = TRIAL_SECTIONS.items()
        return cls(**{name: build_section(section, name, settings) for name, section in sections})

    def to_settings(self) -> dict[str, Value]:
        settings: dict[str, Value] = {}
        for name, section in vars(self).items():
            values = {key: value for key, value in vars(section).items() if key != ARGS}
            values |= {f"{ARGS}.{key}": value for key, value in getattr(section, ARGS, {}).items()}
            settings |= {f"{name}.{key}": value for key, value in values.items()}
        return settings
