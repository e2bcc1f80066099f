"""The Vega-Lite building blocks that the charts share."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Spec = dict[str, Any]
# Okabe and Ito's colours, ordered so that neighbours also differ in luminance.
COLORS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"]
BASELINE_COLOR, GUIDE_COLOR = "#222222", "#777777"
# With its axes a chart is about 340 px wide, so in a 3.25-inch column its labels are about 8 pt.
WIDTH, HEIGHT = 280, 220
_SUBTITLE_LENGTH = 50
_STYLE = {
    "font": "sans-serif",
    "range": {"category": COLORS},
    "view": {"stroke": None},
    "axis": {"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": 400, "gridColor": "#eee"},
    "legend": {"orient": "bottom", "title": None, "labelFontSize": 11, "columns": 3},
    "title": {"anchor": "start", "fontSize": 13, "subtitleColor": "#555", "subtitleFontSize": 11},
    "point": {"filled": True, "size": 60, "opacity": 0.9},
}


@dataclass(frozen=True)
class Chart:
    """A figure.

    Attributes:
        name: What its exported file is named after.
        title: Its title.
        subtitle: How to read it.
        layers: Its marks, in drawing order.
        lower_layers: The marks of a second panel, which shares the horizontal axis.
        height: The height of each panel, in pixels.
    """

    name: str
    title: str
    subtitle: str
    layers: Sequence[Spec]
    lower_layers: Sequence[Spec] = ()
    height: int = HEIGHT

    @property
    def is_empty(self) -> bool:
        return not _select_nonempty(self.layers)

    @property
    def file_stem(self) -> str:
        return re.sub(r"[^\w.-]+", "-", self.name)[:100]

    def build_spec(self, label: str = "") -> Spec:
        """Returns the Vega-Lite specification, with `label` as the subtitle's last line."""
        panels = [
            {"layer": layers, "width": WIDTH, "height": self.height}
            for layers in map(_select_nonempty, (self.layers, self.lower_layers))
            if layers
        ]
        lines = [*textwrap.wrap(self.subtitle, _SUBTITLE_LENGTH), *filter(None, [label.strip()])]
        body = {"vconcat": panels, "spacing": 6, "resolve": {"scale": {"x": "shared"}}}
        title = {"text": self.title, "subtitle": lines, "limit": WIDTH + 50, "offset": 8}
        return {"title": title, **(body if panels[1:] else panels[0]), "config": _STYLE}


def _select_nonempty(layers: Sequence[Spec]) -> list[Spec]:
    return [layer for layer in layers if layer["data"]["values"]]


def encode_number(field: str, title: str, *, log: bool = False, **axis: Any) -> Spec:
    scale = {"padding": 12, "nice": False, **({"type": "log"} if log else {"zero": False})}
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": scale,
        "axis": {"tickCount": 5, "labelSeparation": 6, **axis},
    }


def encode_percent(field: str, title: str) -> Spec:
    return encode_number(field, title, format="~%")


def encode_category(field: str, title: str | None = None, **axis: Any) -> Spec:
    axis = {"labelAngle": 0, **axis}
    return {"field": field, "type": "nominal", "title": title, "sort": None, "axis": axis}


def encode_series(field: str, second_channel: str = "shape") -> Spec:
    """Encodes `field` as colour and as `second_channel`, so that it survives a greyscale print."""
    channel = {"field": field, "type": "nominal", "sort": None}
    return {"color": channel, second_channel: channel}


def encode_models(labels: Sequence[str], baseline_label: str | None, second_channel: str) -> Spec:
    """Like `encode_series` for the field `model`, with the baseline always in black."""
    labels = sorted(dict.fromkeys(labels), key=lambda label: label != baseline_label)
    palette = [BASELINE_COLOR, *COLORS[:-1]] if baseline_label in labels else COLORS
    channel = {"field": "model", "type": "nominal", "scale": {"domain": labels}}
    color = {**channel, "scale": {"domain": labels, "range": palette}}
    return {"color": color, second_channel: channel}


def build_layer(
    mark: str, values: Sequence[Mapping[str, Any]], encoding: Spec, **style: Any
) -> Spec:
    return {
        "data": {"values": list(values)},
        "mark": {"type": mark, "tooltip": {"content": "data"}, **style},
        "encoding": encoding,
    }


def build_guide(mark: str, values: Sequence[Mapping[str, Any]], **encoding: Spec) -> Spec:
    """Returns a dashed grey reference line."""
    return build_layer(
        mark, values, encoding, color=GUIDE_COLOR, strokeDash=[4, 3], strokeWidth=1, tooltip=None
    )
