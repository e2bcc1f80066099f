"""The sets of values that a searched key may take."""

import math
from dataclasses import dataclass
from typing import Any

from cvl_sweep.spec.config import Value


@dataclass(frozen=True)
class Choice:
    values: tuple[Value, ...]

    @property
    def size(self) -> float:
        return len(self.values)

    def __contains__(self, value: Value) -> bool:
        return value in self.values

    def __str__(self) -> str:
        return ", ".join(map(str, self.values))

    def list_values(self) -> tuple[Value, ...]:
        return self.values

    def list_grid_values(self) -> tuple[Value, ...]:
        return self.values

    def to_yaml(self) -> Any:
        return list(self.values)


@dataclass(frozen=True)
class Range:
    """An interval of floats, or of integers if `low` is one. Both ends are included."""

    low: float
    high: float
    log: bool = False
    points: int = 3  # The number of values in a grid, unless `step` is set.
    step: float | None = None

    @property
    def is_integer(self) -> bool:
        return isinstance(self.low, int)

    @property
    def size(self) -> float:
        """The number of distinct values; infinite for a continuous range."""
        if self.step is None and not self.is_integer:
            return math.inf
        return round((self.high - self.low) / (self.step or 1)) + 1

    def __contains__(self, value: Value) -> bool:
        if isinstance(value, str) or not self.low <= value <= self.high:
            return False
        return self.step is None or math.isclose(self.round_to_step(value), value, abs_tol=1e-15)

    def __str__(self) -> str:
        interval = f"{self.low:g} to {self.high:g}"
        if self.step:
            return f"{interval}, in steps of {self.step:g}"
        return f"{interval}, log scale" if self.log else interval

    def round_to_step(self, value: float) -> float:
        """Returns the nearest step without binary noise: 0.3, not 0.30000000000000004."""
        if self.step is None:
            return value
        nearest = self.low + round((value - self.low) / self.step) * self.step
        return nearest if self.is_integer else float(f"{nearest:.12g}")

    def list_values(self) -> tuple[Value, ...]:
        """Returns every value of a range whose `size` is finite."""
        step = self.step or 1
        return tuple(self.round_to_step(self.low + index * step) for index in range(int(self.size)))

    def list_grid_values(self) -> tuple[Value, ...]:
        if self.step:
            return self.list_values()
        fractions = [index / (self.points - 1) for index in range(1, self.points - 1)]
        inner_values = [
            self.low * (self.high / self.low) ** fraction
            if self.log
            else self.low + (self.high - self.low) * fraction
            for fraction in fractions
        ]
        values = (round(value) if self.is_integer else value for value in inner_values)
        return tuple(dict.fromkeys([self.low, *values, self.high]))

    def to_yaml(self) -> Any:
        return {name: value for name, value in vars(self).items() if value is not None}


Domain = Choice | Range
