"""Building blocks of settings dataclasses. A method's settings class may use only these names."""

from dataclasses import dataclass, field
from typing import Literal, TypeVar

_Default = TypeVar("_Default")


def define_setting(default: _Default, **limits: float) -> _Default:
    """Declares a spec key. `limits` are any of `ge`, `gt`, `le` and `lt`."""
    return field(default=default, metadata=limits)


@dataclass(frozen=True)
class WarmupSettings:
    """Base class of the settings of a method that starts with some epochs of ERM."""

    warmup: int | Literal["auto"] = define_setting("auto", ge=0)

    def count_warmup_epochs(self, epoch_count: int, default: int = 1) -> int:
        """Returns `warmup`. `auto` is `default`, limited so that the method gets an epoch."""
        return min(default, epoch_count - 1) if self.warmup == "auto" else self.warmup
