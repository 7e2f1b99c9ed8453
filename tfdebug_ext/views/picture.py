"""A report's drawings, laid out and ready to save in a notebook."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tfdebug_ext.model import collector
from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.graph import Drawing
from tfdebug_ext.model.picture import Picture
from tfdebug_ext.model.report import Report
from tfdebug_ext.model.values import LineValue
from tfdebug_ext.views import labels, readings
from tfdebug_ext.views.closeup import Closeup, closeup
from tfdebug_ext.views.dot import LOOKS, to_dot
from tfdebug_ext.views.folding import fold
from tfdebug_ext.views.layout import LayoutError, to_svg
from tfdebug_ext.views.outline import Outline

MAX_OPS = 200_000
MAX_PICTURES = 5


def render_all(report: Report) -> list[Picture]:
    """Returns a picture for each finding that has a place in a graph, or else the graph's own."""
    found: list[Picture] = []
    for index, drawing in enumerate(report.drawings):
        room = MAX_PICTURES - len(found) - (len(report.drawings) - index - 1)
        rows = report.values if report.values and _is_of(drawing, report.values[0]) else ()
        found += (replace(each, drawing=index) for each in _pictures(drawing, room, rows))
    return [replace(picture, key=key) for key, picture in enumerate(found)]


def _is_of(drawing: Drawing, row: LineValue) -> bool:
    return drawing.title == row.function and not drawing.is_story


@collector.paused()
def _pictures(drawing: Drawing, room: int, rows: Sequence[LineValue]) -> list[Picture]:
    title, findings = drawing.title, drawing.findings
    if (size := drawing.graph.size) > MAX_OPS:
        words = f"The graph of `{title}` has {size:,} ops, and only up to {MAX_OPS:,} are drawn."
        return [Picture(title, f"{words} All of it was checked.", findings=findings)]
    try:
        outline = Outline(drawing)
        marked: list[int | None] = [n for n in findings if outline.marks_of(n)]
        return [_picture(outline, finding, rows) for finding in marked[:room] or [None]]
    except Exception as error:
        reason = str(error) if isinstance(error, LayoutError) else own_fault(error)
        words = f"The graph of `{title}` could not be drawn: {reason}."
        return [Picture(title, words, findings=findings)]


def _picture(outline: Outline, finding: int | None, rows: Sequence[LineValue]) -> Picture:
    drawing = outline.drawing
    view, left_out = closeup(outline, finding) or Closeup(fold(outline).view(outline), 0)
    values = readings.measured(outline, rows) if rows else readings.spreading(outline, finding)
    own = (mark for mark in drawing.marks if finding in (None, mark.finding))
    marks = Counter(LOOKS[mark.kind].name for mark in own)
    highlights = ", ".join(f"{name} ({count})" for name, count in marks.items())
    return Picture(
        drawing.title,
        f"Graph of {drawing.title}" + (f". Highlighted: {highlights}" if highlights else ""),
        to_svg(to_dot(outline, view, values, finding, left_out)),
        findings=drawing.findings if finding is None else (finding,),
        places=tuple(
            (outline.id_of(*shown.members), labels.title_of(shown), frame)
            for shown in view.walk()
            if shown is not view and (frame := labels.frame_of(shown))
        ),
    )
