"""Selects trials and their controls. It reads validation metrics only, and never picks a seed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from cvl_sweep.results.record import FOLLOW_UPS, Row
from cvl_sweep.spec.space import Constraints
from cvl_sweep.spec.variants import ARCHITECTURE, SEED


def compute_violations(metrics: Mapping[str, float], constraints: Constraints) -> dict[str, float]:
    """Returns how far each metric is beyond its limits. Zero or less meets the constraint."""
    return {
        name: max(limits.get("min", 0) - metrics[name], metrics[name] - limits.get("max", 1))
        for name, limits in constraints.items()
        if name in metrics
    }


def _is_evidence(row: Row) -> bool:
    return row["state"] == "complete" and not row["excluded"]


def is_candidate(row: Row) -> bool:
    """Whether `row` is a search trial that may be selected."""
    is_search = row["role"] == "search" and row["repeats"] is None
    return is_search and _is_evidence(row) and row["feasible"]


def compute_scores(rows: Sequence[Row], objective: str) -> dict[int, float]:
    """Returns the objective of each complete trial of the search, as a mean over its seeds."""
    values = defaultdict(list)
    for row in rows:
        if row["role"] not in FOLLOW_UPS and _is_evidence(row):
            values[row["trial"] if row["repeats"] is None else row["repeats"]].append(
                row[objective]
            )
    return {trial_number: fmean(scores) for trial_number, scores in values.items()}


def rank_trials(rows: Sequence[Row], objective: str) -> list[Row]:
    """Returns the trials that may be selected, best first. The earlier trial wins a tie."""
    scores = compute_scores(rows, objective)
    return sorted(filter(is_candidate, rows), key=lambda row: -scores[row["trial"]])


def select_best_per_variant(rows: Sequence[Row], objective: str) -> list[Row]:
    """Returns each variant's best trial, best first."""
    best_rows: dict[str, Row] = {}
    for row in rank_trials(rows, objective):
        best_rows.setdefault(row["variant"], row)
    return list(best_rows.values())


def select_best_trial(rows: Sequence[Row], objective: str) -> Row | None:
    """Returns the sweep's result. The baseline is selected only if no other trial can be."""
    best_rows = select_best_per_variant(rows, objective)
    return next((row for row in best_rows if not row["baseline"]), next(iter(best_rows), None))


def find_control(trial: Row, rows: Sequence[Row], objective: str) -> Row | None:
    """Returns the ERM run that `trial` is compared with; None for the baseline's own runs.

    That is the baseline variant's best trial, or else the best control with the architecture of
    `trial`. A repeat is paired with that trial's repeat of the same role and seed.
    """
    if trial["baseline"]:
        return None
    if trial["repeats"] is None:
        return _find_best_baseline(trial, rows, objective)
    original = next((row for row in rows if row["trial"] == trial["repeats"]), trial)
    if (control := _find_best_baseline(original, rows, objective)) is None:
        return None
    role = trial["role"] if trial["role"] in FOLLOW_UPS else control["role"]
    repeats = _list_repeats(control, rows, role)
    return next((row for row in reversed(repeats) if row[SEED] == trial[SEED]), None)


def _find_best_baseline(trial: Row, rows: Sequence[Row], objective: str) -> Row | None:
    baseline_rows = [row for row in rows if row["baseline"]]
    scores = compute_scores(baseline_rows, objective)
    primaries = [row for row in baseline_rows if row["repeats"] is None and _is_evidence(row)]
    candidates = [row for row in primaries if row["role"] == "search"] or [
        row for row in primaries if all(row.get(key) == trial.get(key) for key in ARCHITECTURE)
    ]
    keys = [key for key in trial if key.startswith(("model.", "train."))]

    def get_priority(row: Row) -> tuple[bool, float, bool]:
        is_twin = row["role"] == "control" and all(row.get(key) == trial[key] for key in keys)
        return row["feasible"], scores[row["trial"]], is_twin

    return max(candidates, key=get_priority, default=None)


def select_finalists(rows: Sequence[Row], objective: str) -> list[Row]:
    """Returns the trials to confirm and refit: each variant's best, and then their controls."""
    best_rows = select_best_per_variant(rows, objective)
    controls = filter(None, (find_control(row, rows, objective) for row in best_rows))
    return list({row["trial"]: row for row in (*best_rows, *controls)}.values())


def _list_repeats(original: Row, rows: Sequence[Row], role: str) -> list[Row]:
    expected = (original["trial"], role)
    return [row for row in rows if (row["repeats"], row["role"]) == expected and _is_evidence(row)]


def list_seed_runs(original: Row, rows: Sequence[Row]) -> list[Row]:
    """Returns a finalist's confirmations or, without any, its runs on the searched seeds."""
    searched_runs = [original, *_list_repeats(original, rows, original["role"])]
    return _list_repeats(original, rows, "confirm") or searched_runs


def find_refit(original: Row, rows: Sequence[Row]) -> Row | None:
    return next(reversed(_list_repeats(original, rows, "refit")), None)
