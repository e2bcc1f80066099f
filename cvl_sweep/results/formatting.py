"""Formats numbers and trials alike for the terminal, the report and MLflow."""

from collections.abc import Mapping, Sequence
from typing import Any

from cvl_sweep.metrics import TEST_ACCURACY, Metric, list_score_columns
from cvl_sweep.results.record import Record, Row
from cvl_sweep.results.table import Results

SYNTHETIC_LABEL = " (synthetic data)"
_MAX_RUN_NAME_LENGTH = 200
_METHOD_LABELS = {"cvl": "CVL", "erm": "ERM", "rubi": "RUBi", "lmh": "LMH", "ssl": "SSL"}


def format_percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.1f}%"


def format_points(difference: float | None) -> str:
    return "" if difference is None else f"{100 * difference:+z.1f}"


def format_value(setting: object) -> str:
    if setting is None:
        return ""
    return f"{setting:.3g}" if isinstance(setting, float) else str(setting)


def format_key(key: str) -> str:
    section, _, name = key.rpartition(".")
    return section if name == "name" else name


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_synthetic_label(is_synthetic: bool) -> str:
    return SYNTHETIC_LABEL if is_synthetic else ""


def format_title(results: Results) -> str:
    return results.name + format_synthetic_label(results.synthetic)


def list_measured_scores(results: Results) -> list[Metric]:
    """Returns the score columns, less those that the sweep's trials turn out not to log."""
    scored_rows = [row for row in results.rows if row["epochs"]]
    return [
        metric
        for metric in list_score_columns(results.objective)
        if not scored_rows or any(row.get(metric.name) is not None for row in scored_rows)
    ]


def format_state(row: Row) -> str:
    return "paused" if row.get("paused") and row["state"] == "stopped" else row["state"]


def format_counts(results: Results, *states: str) -> str:
    return ", ".join(f"{count} {state}" for state in states if (count := results.count(state)))


def format_progress(results: Results) -> str:
    eta = f", about {format_duration(results.seconds_left)} left" if results.seconds_left else ""
    return f"{format_title(results)}: {results.ended} of {results.planned} trials ended{eta}"


def format_name(name: str) -> str:
    """Returns a built-in method's usual spelling, and any other name unchanged."""
    return _METHOD_LABELS.get(name, name)


def format_variant(row: Row) -> str:
    return format_name(row["variant"])


def format_setting(values: Mapping[str, Any], key: str) -> str:
    """A control records placeholders for the method's settings, which are not shown."""
    if values.get("baseline") and key.startswith("method.") and key != "method.name":
        return ""
    return format_value(values.get(key))


def format_settings(values: Mapping[str, Any], keys: Sequence[str]) -> str:
    texts = ((key, format_setting(values, key)) for key in keys)
    return " ".join(f"{format_key(key)}={text}" for key, text in texts if text)


def format_run_name(record: Record, searched: Sequence[str]) -> str:
    """Returns the name of a trial's MLflow run, which starts with the trial's number."""
    settings = record.settings
    if record.repeats is not None:
        seed = "" if record.role == "refit" else f", seed {settings['train.seed']}"
        return f"{record.number} {record.role} of {record.repeats}{seed}"
    if record.role == "control":
        architecture = settings.get("model.backbone") or settings["model.name"]
        keys = [k for k in searched if not k.startswith("method.") and k != "model.backbone"]
        words = [f"ERM control ({architecture})"]
    else:
        keys = [key for key in searched if key != "method.name"]
        words = [format_name(record.variant or record.method)]
    words += [str(settings[key]) for key in keys if isinstance(settings.get(key), str)]
    numbers = format_settings(settings, [k for k in keys if not isinstance(settings.get(k), str)])
    return " ".join([str(record.number), *words, numbers])[:_MAX_RUN_NAME_LENGTH].strip()


def format_trial_line(row: Row, results: Results) -> str:
    scores = " ".join(
        f"{name}={row[name]:.4f}"
        for name in (results.objective, TEST_ACCURACY)
        if row.get(name) is not None
    )
    fields = [
        f"trial {row['trial']} ({row['role']}) {format_state(row)}:",
        format_variant(row) if len(results.variants) > 1 else "",
        format_settings(row, results.searched),
        scores,
        "" if row["state"] == "complete" else f"- {row['reason']}",
    ]
    return " ".join(filter(None, fields))
