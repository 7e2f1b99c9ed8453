"""Puts reports, remarks and tracebacks in the cell's output."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from IPython.display import display

from tfdebug_ext.model.report import Report
from tfdebug_ext.model.source import Source
from tfdebug_ext.notebook import hosts
from tfdebug_ext.views import html, picture, text


def show_report(shell: Any, report: Report) -> None:
    bundle: dict[str, Any] = {"text/plain": text.to_text(report)}
    if hosts.has_front_end(shell):
        pictures = [picture.render(drawing) for drawing in report.drawings]
        bundle |= {"text/html": html.to_html(report, pictures), hosts.REPORT_MIME: report.to_dict()}
    display(bundle, raw=True)


def say(sentences: Sequence[str]) -> None:
    lines = "".join(f"<div>{html.prose(sentence)}</div>" for sentence in sentences)
    markup = f'<div style="font-size:13px;line-height:1.5">{lines}</div>'
    display({"text/plain": "\n".join(sentences), "text/html": markup}, raw=True)


def hand_over(sources: Iterable[Source], remark: str) -> None:
    """Show whole cells, for the user to copy."""
    for source in sources:
        heading = f"{source.label} {remark}:"
        markup = f'<div style="font-size:13px">{html.prose(heading)}</div>{html.block(source.text)}'
        display({"text/plain": f"{heading}\n\n{source.text}", "text/html": markup}, raw=True)


def show_error(shell: Any, exc_info: Any, report: Report | None) -> None:
    """Hand the cell's exception to IPython, folded to one line if the report explains it."""
    error = exc_info[1]
    fold = report is not None and report.explains_error and not hasattr(error, "_render_traceback_")
    if fold:
        line = f"{type(error).__name__}: explained above. %tb shows the whole traceback."
        error._render_traceback_ = lambda: [line]
    try:
        shell.showtraceback(exc_info, running_compiled_code=True)
    finally:
        with contextlib.suppress(AttributeError):
            if fold:
                del error._render_traceback_
