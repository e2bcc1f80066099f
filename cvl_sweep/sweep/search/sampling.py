"""Proposes a variant's next point with one of Optuna's samplers.

The study is in memory, and is rebuilt from the records under the current search space, because
Optuna refuses a stored study whose lists of choices have grown.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from cvl_sweep.results.record import Record
from cvl_sweep.results.selection import compute_violations
from cvl_sweep.spec.config import Settings
from cvl_sweep.spec.domains import Range
from cvl_sweep.spec.loading.consistency import MAX_GRID_SIZE
from cvl_sweep.spec.space import Constraints
from cvl_sweep.spec.sweep_config import GRID, SAMPLERS, SweepConfig
from cvl_sweep.spec.variants import Variant, complete_settings
from cvl_sweep.sweep.search.distributions import (
    build_distributions,
    create_optuna_object,
    select_params,
)

# Draws for one trial, while each repeats an earlier one: by the sweep's sampler, then at random.
_GUIDED_DRAW_COUNT, _RANDOM_DRAW_COUNT = 3, 30


class Sampler:
    def __init__(self, config: SweepConfig, constraints: Constraints, variant: Variant) -> None:
        self._config, self._constraints, self._variant = config, constraints, variant
        self._distributions = build_distributions(variant.domains)
        self._study = optuna.create_study(direction="maximize")
        self._study_size = 0
        self._placeholders: dict[int, int] = {}  # Optuna's number for each running trial.
        self._grid = self._iter_grid()

    def iter_candidates(self, index: int) -> Iterator[Settings]:
        """Yields points for the variant's trial `index`, until the caller finds a new one.

        The iterator ends if the search space has no point left.
        """
        if self._config.sampler != GRID:
            yield from self.iter_draws(index)
        for point in self._grid:  # noqa: UP028 (`yield from` would close the grid with the caller)
            yield point

    def iter_draws(self, index: int) -> Iterator[Settings]:
        """Yields a bounded number of samples, seeded by `sweep.seed` and `index`."""
        sequence = np.random.SeedSequence([self._config.seed, index])
        seeds = sequence.generate_state(_GUIDED_DRAW_COUNT + _RANDOM_DRAW_COUNT).tolist()
        for attempt, seed in enumerate(seeds):
            is_guided = attempt < _GUIDED_DRAW_COUNT and self._config.sampler != GRID
            entry = SAMPLERS[self._config.sampler if is_guided else "random"]
            self._study.sampler = create_optuna_object(entry, seed=seed)
            trial = self._study.ask(self._distributions)
            self._study_size += 1
            self._study.tell(trial, state=TrialState.FAIL)  # Samplers ignore failed trials.
            yield self._round_to_steps(trial.params)

    def _round_to_steps(self, params: dict[str, Any]) -> Settings:
        ranges = {
            key: item for key, item in self._variant.domains.items() if isinstance(item, Range)
        }
        return params | {key: domain.round_to_step(params[key]) for key, domain in ranges.items()}

    def _iter_grid(self) -> Iterator[Settings]:
        """Yields the grid; for another sampler, all of a finite space, to find its last points."""
        domains = self._variant.domains
        if self._config.sampler == GRID:
            grid = {key: domain.list_grid_values() for key, domain in domains.items()}
            size = self._variant.grid_size
        elif self._variant.size <= MAX_GRID_SIZE:
            grid = {key: domain.list_values() for key, domain in domains.items()}
            size = int(self._variant.size)
        else:
            return
        sampler = create_optuna_object(SAMPLERS[GRID], search_space=grid, seed=self._config.seed)
        study = optuna.create_study(sampler=sampler)
        for _ in range(size):
            yield study.ask(self._distributions).params

    def observe(self, record: Record) -> None:
        """Adds a search trial that has begun or ended to the study."""
        if (placeholder := self._placeholders.pop(record.number, None)) is not None:
            self._study.tell(placeholder, state=TrialState.FAIL)
        params = select_params(self._variant.domains, complete_settings(record.settings))
        # Samplers skip a failed trial, but rank a pruned one without results last.
        state, value, violations = TrialState.PRUNED, None, None
        if record.state == "running":
            state = TrialState.RUNNING
            self._placeholders[record.number] = self._study_size
        elif record.state != "failed" and record.history:
            metrics = record.find_best_epoch(self._config.objective).metrics
            state = TrialState.COMPLETE if record.state == "complete" else TrialState.PRUNED
            value = metrics[self._config.objective]
            violations = compute_violations(metrics, self._constraints)
        elif self._constraints:
            violations = dict.fromkeys(self._constraints, 1.0)
        self._study.add_trial(
            optuna.trial.create_trial(
                state=state,
                value=value,
                intermediate_values={} if value is None else {len(record.history): value},
                constraints=violations,
                params=params,
                distributions={key: self._distributions[key] for key in params},
            )
        )
        self._study_size += 1
