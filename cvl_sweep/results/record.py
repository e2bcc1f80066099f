"""The state of one trial."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from cvl_sweep.results.epoch import Epoch, find_best_epoch
from cvl_sweep.spec.config import Settings, TrialConfig
from cvl_sweep.spec.variants import ERM, METHOD

Role = Literal["search", "control", "confirm", "refit"]
State = Literal["running", "complete", "stopped", "failed"]
Origin = Literal["planned", "included", "enqueued"]
Row = dict[str, Any]
"""A trial as a row of `trials.parquet`."""

FOLLOW_UPS = ("confirm", "refit")  # These roles do not count towards `sweep.trials`.
INITIAL_VERSION = "1"  # Of a method or a model whose version was not recorded.


def has_ended(row: Row) -> bool:
    return row["state"] != "running" and not row["paused"]


@dataclass(frozen=True)
class Record:
    """A trial's settings and results, as the journal records them.

    Attributes:
        code: The version of cvl-sweep that began the trial.
        repeats: The trial whose settings this one takes, for another seed or for a refit.
        worker: Where and how its latest epoch ran.
        paused: Whether it waits for the next run. Its state is then still `running`.
        retry_count: The number of times that it was restarted from its first epoch.
        is_retraining: Whether it was restarted only for its files. It is then never pruned.
        variant: The name of its variant. The default is its method's name.
        origin: What proposed it: the sweep, `sweep.include` or `cvl-sweep enqueue`.
        command: The name of the `enqueue` command that asked for it.
        objective: The metric that chose the epoch of its stored files.
        versions: The versions of its `method` and its `model`.
        code_copy: The subdirectory of `code/` with the custom classes that it ran.
        in_range_keys: The searched keys whose values were in their domains when it began.
        excluded: Why the current spec leaves it out of the selection. It is not stored.
        is_outdated: Whether its code has changed or left the spec. It is not stored.
    """

    number: int
    role: Role
    settings: Settings
    code: str
    started_at: float
    repeats: int | None = None
    state: State = "running"
    reason: str = ""
    history: tuple[Epoch, ...] = ()
    worker: dict[str, Any] = field(default_factory=dict)
    paused: bool = False
    retry_count: int = 0
    is_retraining: bool = False
    variant: str = ""
    origin: Origin = "planned"
    command: str | None = None
    objective: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)
    code_copy: str | None = None
    in_range_keys: tuple[str, ...] = ()
    excluded: str | None = None
    is_outdated: bool = False

    def __post_init__(self) -> None:
        if not self.variant:
            object.__setattr__(self, "variant", self.method)

    @property
    def planned_epochs(self) -> int:
        return TrialConfig.from_settings(self.settings).train.last_epoch

    @property
    def method(self) -> str:
        return str(self.settings[METHOD])

    @property
    def is_primary(self) -> bool:
        """Whether it is a search trial or a control, and not a repeat of one."""
        return self.repeats is None

    @property
    def shown_state(self) -> State:
        """`state`, except that a paused trial shows as stopped."""
        return "stopped" if self.paused else self.state

    def find_best_epoch(self, objective: str) -> Epoch:
        """Returns the best epoch by `objective`, which need not be the one that it trained with."""
        stored = find_best_epoch(self.history, self.objective or objective)
        if self.objective in ("", objective):
            return stored
        # `best_metrics` describe the epoch that was best by the objective at that time.
        history = [replace(epoch, best_metrics={}) for epoch in self.history]
        best = find_best_epoch(history, objective)
        return stored if best.number == stored.number else best

    def to_row(self, objective: str) -> Row:
        best = self.find_best_epoch(objective) if self.history else None
        return {
            "trial": self.number,
            "role": self.role,
            "state": self.shown_state,
            "reason": self.reason,
            "paused": self.paused,
            "epochs": len(self.history),
            "best_epoch": best.number if best else None,
            "seconds": float(sum(epoch.seconds for epoch in self.history)),
            "repeats": self.repeats,
            "variant": self.variant,
            "baseline": self.method == ERM,
            "excluded": self.excluded,
            "feasible": True,
            "method_version": self.versions.get("method", INITIAL_VERSION),
            "model_version": self.versions.get("model", INITIAL_VERSION),
            "code_copy": self.code_copy,
            **self.settings,
            **(best.metrics if best else {}),
            **self.worker,
        }
