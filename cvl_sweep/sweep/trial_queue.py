"""Decides which trial starts next. It reads the records, and never changes them."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from cvl_sweep.results.record import FOLLOW_UPS, Origin, Record, Role
from cvl_sweep.results.selection import select_finalists
from cvl_sweep.spec.config import Settings
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.variants import SEED, Identity, compute_identity
from cvl_sweep.sweep.search.controls import TwinIndex
from cvl_sweep.sweep.search.plan import SearchPlan
from cvl_sweep.sweep.search.sampling import Sampler
from cvl_sweep.sweep.storage.commands import STOPPED_BY_USER
from cvl_sweep.sweep.storage.state import SweepView


@dataclass(frozen=True)
class TrialSuggestion:
    role: Role
    variant: str
    settings: Settings
    repeats: int | None = None
    origin: Origin = "planned"
    restarts: int | None = None  # The number of a pruned control that must now run to its end.


class TrialQueue:
    """Orders the trials, and proposes no variant's settings and seed twice.

    First come the trials that a complete one calls for: its twin and its other seeds. Then come
    `sweep.include` and the initial controls, sampled trials, the twins of pruned trials, and
    finally the confirmations and refits.
    """

    def __init__(self, spec: Spec, plan: SearchPlan, view: SweepView, twins: TwinIndex) -> None:
        self._config, self._seeds, self._baseline = spec.sweep, spec.seeds, spec.baseline
        self._plan, self._view, self._twins = plan, view, twins
        self._samplers = {
            name: Sampler(spec.sweep, spec.constraints, variant)
            for name, variant in plan.variants.items()
        }
        self._tried: set[tuple[str, Identity]] = set()
        self._seen: set[int] = set()
        self._search_counts: Counter[tuple[str, Origin]] = Counter()
        self._running_searches: set[int] = set()
        self._owed: deque[TrialSuggestion] = deque()
        included = [TrialSuggestion("search", *item, origin="included") for item in plan.included]
        controls = [self._suggest_control(settings) for settings in plan.initial_controls]
        del controls[spec.sweep.trials - bool(included) :]
        self._listed = deque([*included[:1], *controls, *included[1:]])  # For an early comparison.
        self._closing: deque[TrialSuggestion] | None = None
        self._sampled: TrialSuggestion | None = None
        self._exhausted_variants: list[str] = []
        self.is_closed = False
        for record in view.records:
            self.observe(record)

    def observe(self, record: Record) -> None:
        """Accounts for a trial that has begun or ended."""
        if record.is_outdated:
            return
        self._tried.add(_get_key(record))
        if record.role in FOLLOW_UPS:
            return
        self._running_searches.add(record.number)
        if record.state != "running":
            self._running_searches.remove(record.number)
            self._closing = None
        if not record.is_primary:
            return
        self._twins.observe(record)
        if record.role == "search":
            if record.number not in self._seen:
                self._seen.add(record.number)
                self._search_counts[record.variant, record.origin] += 1
            if not record.excluded:
                self._samplers[record.variant].observe(record)
        if record.state == "complete" and not record.excluded:
            self._owed += (
                self._suggest_repeat(record.role, record, {SEED: s}) for s in self._seeds
            )
            if record.role == "search" and self._plan.has_twins:
                self._owed.append(self._suggest_twin(record))

    def close(self) -> None:
        """Ends the search. Only what a result needs is still trained."""
        self.is_closed, self._sampled, self._closing = True, None, None
        self._listed = deque(item for item in self._listed if item.role == "control")

    def enqueue(self, variant_name: str, point: Settings) -> TrialSuggestion | None:
        """Completes `point` with sampled values. Returns None if that trial exists already."""
        variant = self._plan.variants[variant_name]
        for draw in self._samplers[variant_name].iter_draws(len(self._view.records)):
            settings = variant.resolve_settings({**draw, **point})
            suggestion = TrialSuggestion("search", variant_name, settings, origin="enqueued")
            if self._is_new(suggestion):
                return suggestion
        return None

    def peek(self) -> TrialSuggestion | None:
        """Returns the trial to start now. It stays first until `observe` sees it begin."""
        return (
            self._peek_first(self._owed)
            or self._peek_first(self._listed)
            or self._peek_sampled()
            or self._peek_closing()
        )

    def _peek_first(self, suggestions: deque[TrialSuggestion]) -> TrialSuggestion | None:
        while suggestions and not self._is_new(suggestions[0]):
            suggestions.popleft()
        return suggestions[0] if suggestions else None

    def _is_new(self, suggestion: TrialSuggestion) -> bool:
        if suggestion.restarts is not None:
            return _was_pruned(self._view.records[suggestion.restarts])
        return _get_key(suggestion) not in self._tried

    def _peek_sampled(self) -> TrialSuggestion | None:
        while not (self._sampled and self._is_new(self._sampled)):
            self._sampled = None
            if not (open_variants := list(self._count_unsampled_trials())):
                return None
            name = min(open_variants, key=self._count_searches)
            self._sampled = next(filter(self._is_new, self._iter_candidates(name)), None)
            if self._sampled is None:
                self._exhausted_variants.append(name)
        return self._sampled

    def _iter_candidates(self, name: str) -> Iterator[TrialSuggestion]:
        for point in self._samplers[name].iter_candidates(self._search_counts[name, "planned"]):
            yield TrialSuggestion("search", name, self._plan.variants[name].resolve_settings(point))

    def _count_searches(self, name: str) -> int:
        """Counts the variant's trials that use its budget, which enqueued ones do not."""
        return self._search_counts[name, "planned"] + self._search_counts[name, "included"]

    def _count_unsampled_trials(self, listed: Iterable[TrialSuggestion] = ()) -> dict[str, int]:
        """Returns the budget that each variant has left, once the trials in `listed` begin."""
        listed_counts = Counter(item.variant if item.role == "search" else None for item in listed)
        used = {name: self._count_searches(name) + listed_counts[name] for name in self._samplers}
        total_left = self._config.trials - sum(used.values())
        if not self._plan.has_twins:
            total_left -= self._twins.control_count + listed_counts[None]
        budget, counts = 1 if self.is_closed else self._plan.budget, {}
        for name in used:
            count = min(budget - used[name], total_left)
            if count > 0 and name not in self._exhausted_variants:
                counts[name] = count
        return counts

    def _peek_closing(self) -> TrialSuggestion | None:
        if self._closing is None:
            self._closing = deque(self._list_closing_trials())
        suggestion = self._peek_first(self._closing)
        if suggestion and suggestion.role in FOLLOW_UPS and self._running_searches:
            return None
        return suggestion

    def _list_closing_trials(self) -> list[TrialSuggestion]:
        needs_twins = self._plan.has_twins and not self.is_closed
        settings = self._twins.iter_pruned_settings() if needs_twins else ()
        if twins := list(filter(self._is_new, map(self._suggest_control, settings))):
            return twins
        if self._running_searches or not self._count_planned_follow_ups():
            return []
        rows = select_finalists(self._view.rows, self._config.objective)
        finalists = [self._view.records[row["trial"]] for row in rows]
        first_seed = max(self._seeds) + 1
        follow_ups = [
            self._suggest_repeat("confirm", finalist, {SEED: seed})
            for seed in range(first_seed, first_seed + self._config.confirm)
            for finalist in finalists
        ]
        for finalist, row in zip(finalists, rows, strict=True) if self._config.refit else ():
            changes = {"train.refit_epochs": row["best_epoch"]}
            follow_ups.append(self._suggest_repeat("refit", finalist, changes))
        return follow_ups

    def _count_planned_follow_ups(self) -> int:
        return self._plan.finalist_count * (self._config.confirm + self._config.refit)

    def _suggest_control(self, settings: Settings) -> TrialSuggestion:
        return TrialSuggestion("control", self._baseline, settings)

    def _suggest_twin(self, record: Record) -> TrialSuggestion:
        twin = self._twins.find_twin(record)
        suggestion = self._suggest_control(self._plan.build_control(record.settings))
        return replace(suggestion, restarts=twin.number) if twin else suggestion

    def _suggest_repeat(self, role: Role, original: Record, changes: Settings) -> TrialSuggestion:
        settings = {**original.settings, **changes}
        return TrialSuggestion(role, original.variant, settings, original.number)

    def describe_exhaustion(self) -> str:
        """Returns a sentence if a variant has run out of points. An ablation has none to search."""
        is_ablation = len(self._samplers) > 1 and set(self._plan.sizes.values()) == {1}
        if is_ablation or not self._exhausted_variants:
            return ""
        return (
            f"The search space of {', '.join(self._exhausted_variants)} is exhausted: every "
            "distinct setting was tried, so the search ended before sweep.trials."
        )

    def list_closing_phase_sizes(self, running_count: int) -> list[int]:
        """Returns the trials that a result needs if the search closes, in phases that wait."""
        owed_count = running_count + len(self._owed)
        twin_count = running_count if self._plan.has_twins else 0
        repeat_count = (owed_count + twin_count) * (len(self._seeds) - 1)
        return [owed_count, twin_count, repeat_count, self._count_planned_follow_ups()]

    def count_future_trials(self) -> tuple[int, int]:
        """Estimates the trials yet to begin: those that may be pruned, and those that may not."""
        pending = filter(self._is_new, (*self._owed, *self._listed))
        listed = list({_get_key(item): item for item in pending}.values())
        unsampled = self._count_unsampled_trials(listed)
        sampled_count = sum(
            int(min(count, max(self._plan.sizes[name] - self._search_counts[name, "planned"], 0)))
            for name, count in unsampled.items()
        )
        search_count = sampled_count + sum(item.origin == "included" for item in listed)
        full_count = len(listed) + sampled_count - search_count
        if self._plan.has_twins and not self.is_closed:
            missing_count = self._twins.count_missing_twins()
            max_count = max(self._plan.control_count - self._twins.control_count, missing_count)
            owed_count = sum(item.role == "control" and item.repeats is None for item in listed)
            search_count += max(min(missing_count + search_count, max_count) - owed_count, 0)
        if search_count or full_count or self._running_searches:
            return search_count, full_count + self._count_planned_follow_ups()
        return 0, sum(map(self._is_new, self._list_closing_trials()))


def _was_pruned(record: Record) -> bool:
    return record.state == "stopped" and record.reason != STOPPED_BY_USER and not record.excluded


def _get_key(trial: Record | TrialSuggestion) -> tuple[str, Identity]:
    return trial.variant, compute_identity(trial.settings)
