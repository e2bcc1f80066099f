"""Decides which recorded trials the current spec still counts as evidence."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cvl_sweep.results.record import INITIAL_VERSION, Record
from cvl_sweep.spec.components import COMPONENTS
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.variants import SEED, Identity, Variant, compute_identity
from cvl_sweep.sweep.search.plan import SearchPlan
from cvl_sweep.sweep.storage.journal import Journal
from cvl_sweep.sweep.storage.user_code import CodeVersions


def list_recorded_trials(journal: Journal) -> list[Record]:
    """Returns the journal's records, with the fields that format 1 did not store."""
    defaults = journal.metadata.get("format_1", {})
    return [
        record
        if record.versions
        else replace(
            record,
            objective=defaults["objective"],
            code_copy=defaults["code_copy"],
            versions={
                section: defaults["versions"].get(
                    record.settings[f"{section}.name"], INITIAL_VERSION
                )
                for section in COMPONENTS
            },
        )
        for record in journal.records
    ]


def classify_records(
    spec: Spec, plan: SearchPlan, code: CodeVersions, journal: Journal
) -> list[Record]:
    """Returns the records with the `variant`, `excluded` and `is_outdated` that `spec` implies."""
    classifier = _Classifier(spec, plan, code)
    records = list_recorded_trials(journal)
    for role in ("search", "control"):  # A control's eligibility can depend on a search trial's.
        for record in [item for item in records if item.role == role and item.is_primary]:
            records[record.number] = classifier.classify_primary(record)
    _group_seeds(records)
    for record in [item for item in records if not item.is_primary]:
        records[record.number] = classifier.classify_repeat(record, records[record.repeats or 0])
    return records


class _Classifier:
    def __init__(self, spec: Spec, plan: SearchPlan, code: CodeVersions) -> None:
        self._plan, self._code = plan, code
        self._seeds, self._baseline = spec.seeds, spec.baseline
        self._excluded_numbers, self._objective = spec.exclude, spec.sweep.objective
        self._included = {compute_identity(settings) for _, settings in plan.included}
        self._twins: set[Identity] = set()

    def classify_primary(self, record: Record) -> Record:
        if record.role == "control":
            record = replace(record, variant=self._baseline)
        if reason := self._code.describe_change(record):
            return replace(record, excluded=reason, is_outdated=True)
        if record.role == "control":
            return self._exclude(record, self._check_control(record))
        if (variant := self._find_variant(record)) is None:
            reason = f"the spec no longer has the variant {record.variant}"
            return replace(record, excluded=reason, is_outdated=True)
        outside_keys = variant.list_keys_outside(record.settings)
        # `sweep.include` may lie outside the ranges on purpose, unless they were narrowed later.
        if compute_identity({**record.settings, SEED: self._seeds[0]}) in self._included:
            outside_keys = [key for key in outside_keys if key in record.in_range_keys]
        record = self._exclude(replace(record, variant=variant.name), _describe_keys(outside_keys))
        if not record.excluded:
            self._twins.add(compute_identity(self._plan.build_control(record.settings)))
        return record

    def _find_variant(self, record: Record) -> Variant | None:
        """Returns the record's variant, which the user may have renamed."""
        variants = sorted(
            self._plan.variants.values(), key=lambda item: item.name != record.variant
        )
        return next((item for item in variants if item.matches_fixed(record.settings)), None)

    def _check_control(self, record: Record) -> str | None:
        identity = compute_identity(record.settings)
        shared = {
            key: value for key, value in record.settings.items() if not key.startswith("method.")
        }
        for variant in self._plan.variants.values():
            settings = {**variant.resolve_settings(shared), SEED: shared[SEED]}
            is_twin = compute_identity(self._plan.build_control(settings)) == identity
            if is_twin and not variant.list_keys_outside(shared):
                return None
        return None if identity in self._twins else "its settings are outside the search space"

    def classify_repeat(self, record: Record, original: Record) -> Record:
        record = replace(record, variant=original.variant)
        if reason := self._code.describe_change(record):
            return replace(record, excluded=reason, is_outdated=True)
        if original.excluded:
            reason = f"trial {original.number}, which it repeats, is left out"
            return replace(record, excluded=reason, is_outdated=original.is_outdated)
        if record.role == "refit" and original.state == "complete":
            best_epoch = original.find_best_epoch(self._objective).number
            if record.settings["train.refit_epochs"] != best_epoch:
                reason = "it stopped at the best epoch of another objective"
        return self._exclude(record, reason)

    def _exclude(self, record: Record, reason: str | None) -> Record:
        if record.number in self._excluded_numbers:
            reason = "sweep.exclude lists it"
        elif record.role in ("search", "control") and record.settings[SEED] not in self._seeds:
            reason = _describe_keys([SEED])
        return replace(record, excluded=reason)


def _describe_keys(keys: Sequence[str]) -> str | None:
    return f"its {' and '.join(keys)} is outside the search space" if keys else None


def _group_seeds(records: list[Record]) -> None:
    """Format 1 searched over seeds, and repeated settings. Such trials become one group."""
    groups: defaultdict[tuple[str, Identity], list[Record]] = defaultdict(list)
    for record in records:
        if record.is_primary and record.state == "complete" and not record.excluded:
            groups[record.variant, compute_identity({**record.settings, SEED: 0})].append(record)
    for first, *others in groups.values():
        seeds = {first.settings[SEED]}
        for record in others:
            if record.settings[SEED] in seeds:
                records[record.number] = replace(record, excluded="it duplicates an earlier trial")
            elif record.role == first.role:
                records[record.number] = replace(record, repeats=first.number)
                seeds.add(record.settings[SEED])


def describe_exclusions(records: Sequence[Record]) -> list[str]:
    numbers_by_reason = defaultdict(list)
    for record in records:
        if record.excluded:
            numbers_by_reason[record.excluded].append(str(record.number))
    return [
        f"Trial {numbers[0]} is left out, as {reason}."
        if len(numbers) == 1
        else f"Each of trials {', '.join(numbers)} is left out, as {reason}."
        for reason, numbers in numbers_by_reason.items()
    ]
