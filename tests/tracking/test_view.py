import json

from cvl_sweep import metrics
from cvl_sweep.tracking.view import build_shared_view


def test_view_leads_with_bounds_below_one_and_calls_the_others_vacuous():
    row = {
        "state": "complete",
        metrics.TEST_ACCURACY: 0.4,
        metrics.TEST_HARMONIC: 0.4,
        metrics.BOUND_THEOREM4 + metrics.REFERENCE: 1.85,
        metrics.BOUND_CERTIFICATE + metrics.REFERENCE: 0.8,
        metrics.BOUND_SHIFTED + metrics.COMMON: 0.7,
    }
    view = json.loads(build_shared_view("", [], metrics.VAL_HARMONIC, [row]))
    sections = {section["name"].split()[0]: [] for section in view["compareRunSections"]}
    for chart in view["compareRunCharts"]:
        key = chart.get("metricKey") or chart["yaxis"]["key"]
        sections[chart["metricSectionId"].split()[0]].append(key)
    assert list(sections) == ["Bounds", "Trade-off", "Learning", "Vacuous"]
    assert sections["Bounds"] == ["best/bound/shifted_common", "best/bound/certificate_reference"]
    assert sections["Trade-off"] == ["best/test/accuracy", "tradeoff/test/accuracy"]
    assert sections["Vacuous"] == ["best/bound/theorem4_reference"]
