"""A sweep's conclusion in a few sentences."""

from dataclasses import dataclass

from cvl_sweep import metrics
from cvl_sweep.report.analysis.conclusion import Conclusion
from cvl_sweep.report.analysis.entries import Entry, find_main_metric, is_evaluation_set_accuracy
from cvl_sweep.report.analysis.gains import Gain, compute_gain
from cvl_sweep.report.analysis.intervals import CONFIDENCE
from cvl_sweep.report.analysis.warnings import CONSTANT
from cvl_sweep.results import formatting
from cvl_sweep.results.formatting import format_percent, format_points
from cvl_sweep.results.record import Row
from cvl_sweep.results.table import Results


@dataclass(frozen=True)
class Finding:
    """One paragraph of a conclusion. `lead` is shown in bold, and `text` follows it."""

    lead: str
    text: str = ""

    def __str__(self) -> str:
        return f"{self.lead} {self.text}".rstrip()


def format_metric_name(metric: str) -> str:
    """Returns a noun phrase such as `test accuracy`."""
    if is_evaluation_set_accuracy(metric):
        return f"accuracy on the set {metric.split('/')[1]}"
    names = {metrics.TEST_ACCURACY: "test accuracy", metrics.VAL_ACCURACY: "validation accuracy"}
    return names.get(metric, metric)


def describe_interval(gain: Gain) -> str:
    if gain.interval is None:
        return "one seed, so no interval"
    basis = {
        "paired seeds": f"paired over {gain.seeds} seeds",
        "unpaired seeds": "over seeds, unpaired",
        "images": "by bootstrap over images",
    }
    return f"{CONFIDENCE:.0%} interval, {basis[gain.interval]}"


def _describe_scores(gain: Gain, baseline_label: str) -> str:
    return (
        f"{format_metric_name(gain.metric)} is {format_percent(gain.value)}, against "
        f"{format_percent(gain.baseline)} for {baseline_label}"
    )


def describe_gain(gain: Gain, baseline_label: str) -> str:
    """Returns a sentence with both scores, and the basis of the interval."""
    return f"{_describe_scores(gain, baseline_label)} ({describe_interval(gain)})."


def describe_verdict(gain: Gain) -> str:
    if gain.margin is None:
        return ""
    if not gain.is_significant:
        return (
            "There is no difference." if gain.margin < 1e-9 else "That cannot be told from noise."
        )
    return "That exceeds the noise." if gain.gain > 0 else "That is a loss, and exceeds the noise."


def describe_selection(results: Results, conclusion: Conclusion) -> Finding:
    if (row := conclusion.selected) is None:
        failed = [row for row in results.rows if row["state"] == "failed"]
        is_infeasible = any(warning.name == "constraints" for warning in conclusion.warnings)
        cause = "meets sweep.constraints" if is_infeasible else "has run to its end"
        return Finding(
            f"No search trial {cause}, so none is selected.",
            f"{len(failed)} failed. The first reason: {failed[0]['reason']}" if failed else "",
        )
    settings = formatting.format_settings(
        row, [key for key in results.searched if key != "method.name"]
    )
    return Finding(
        f"Selected by {results.objective}: {formatting.format_variant(row)}, trial {row['trial']}.",
        f"Its best epoch is {row['best_epoch']} of {row['epochs']}"
        + (f", with {settings}." if settings else "."),
    )


def list_gain_findings(results: Results, conclusion: Conclusion, entry: Entry) -> list[Finding]:
    """Returns the gain over ERM, the gain over prior removal, and the checks without images."""
    if (gain := conclusion.gain_over_erm) is None or entry.baseline is None:
        metric = find_main_metric([entry], results.objective)
        lead = f"Its {format_metric_name(metric)} is {format_percent(entry.compute_mean(metric))},"
        finding = Finding(lead, "and there is no finished control to compare it with.")
        return [finding, *_describe_blind_checks(entry)]
    is_constant = any(warning.name == CONSTANT for warning in conclusion.warnings)
    label = entry.baseline.label
    if is_constant:
        lead = "The models are nearly constant, so there is no gain to judge."
        return [Finding(lead, f"Its {_describe_scores(gain, label)}.")]
    sentences = [f"Its {describe_gain(gain, label)}", describe_verdict(gain)]
    if gain.metric != metrics.VAL_ACCURACY and (cost := compute_gain(entry, metrics.VAL_ACCURACY)):
        sentences.append(f"In distribution, the difference is {format_points(cost.gain)} points.")
    if (objective_gain := conclusion.gain(results.objective)) is not None and objective_gain <= 0:
        sentences.append("Validation does not prefer it to ERM.")
    findings = [Finding(f"Gain over ERM: {gain} points.", " ".join(filter(None, sentences)))]
    if removal_gain := conclusion.gain_over_prior_removal:
        findings.append(_describe_prior_removal(removal_gain, gain, label))
    return findings + _describe_blind_checks(entry)


def _describe_prior_removal(gain: Gain, gain_over_erm: Gain, baseline_label: str) -> Finding:
    verdict = describe_verdict(gain)
    is_gain_over_erm = gain_over_erm.is_significant and gain_over_erm.gain > 0
    if is_gain_over_erm and not (gain.is_significant and gain.gain > 0):
        verdict += " A shifted prior is enough to explain the gain over ERM."
    return Finding(
        f"Gain over prior removal: {gain} points.",
        f"With its answer prior removed and no retraining, {baseline_label} reaches "
        f"{format_percent(gain.baseline)} at the same accuracy in distribution "
        f"({describe_interval(gain)}). {verdict}".strip(),
    )


def _describe_blind_checks(entry: Entry) -> list[Finding]:
    names = metrics.TEST_SHUFFLED, metrics.TEST_BLIND_PRIOR, metrics.TEST_BLIND_INVERTED
    accuracy, shuffled, *blind_scores = map(entry.compute_mean, (metrics.TEST_ACCURACY, *names))
    if accuracy is None or shuffled is None:
        return []
    blind = max(score or 0 for score in blind_scores)
    text = (
        f"With the images shuffled it scores {format_percent(shuffled)}"
        + (", which is no worse." if shuffled >= accuracy else ".")
        + f" A rule that sees only the question's type scores {format_percent(blind)}"
        + (", which it does not beat." if blind >= accuracy else ".")
    )
    return [Finding("Blind checks.", text)]


def describe_importance(results: Results, selected: Row) -> Finding | None:
    """Says what the importance chart of the selected variant shows."""
    if not results.search_space.get(selected["variant"], results.searched):
        return None
    importance = results.importances.get("variants", {}).get(selected["variant"])
    if not results.search_space:  # Format 1, whose importances came from a biased estimator.
        return Finding("Settings.", "Run the sweep's command again to estimate their importance.")
    if importance is None:
        return Finding("Settings.", "Too few trials have run to say which setting matters most.")
    basis = f"over {importance['trial_count']} trials, after epoch {importance['epoch']}"
    effects = [
        f"{key} ({effect['fraction']:.0%})"
        for key, effect in importance["keys"].items()
        if effect["significant"]
    ]
    if not effects:
        return Finding("Settings.", f"No setting's effect exceeds the noise ({basis}).")
    others = f", then {', '.join(effects[1:])}" if effects[1:] else ""
    return Finding(
        "Settings.",
        f"{effects[0]} explains the most variance in {results.objective}{others}, {basis}.",
    )
