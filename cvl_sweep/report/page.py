"""Renders `report.html`, a single file that makes no network request."""

from collections.abc import Sequence
from functools import cache

import jinja2
import vl_convert

from cvl_sweep import __version__
from cvl_sweep.report.chapters.structure import Chapter


@cache
def _load_chart_library() -> str:
    return vl_convert.javascript_bundle().replace("</script", r"<\/script")  # type: ignore[call-arg]


def render_page(chapters: Sequence[Chapter]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True
    )
    library = _load_chart_library() if any(chapter.charts for chapter in chapters) else ""
    return environment.get_template("page.html").render(
        chapters=chapters, library=library, version=__version__
    )
