"""What the command prints: text, JSON, a page of HTML, and diffs."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterator, Sequence
from html import escape

from tfdebug_ext.cli.documents import Document
from tfdebug_ext.cli.running import Outcome
from tfdebug_ext.model.picture import Picture
from tfdebug_ext.model.report import VERSION, Report
from tfdebug_ext.model.source import split_lines
from tfdebug_ext.model.words import count
from tfdebug_ext.notebook.check import met_a_fault
from tfdebug_ext.repair.files import File, shown
from tfdebug_ext.views import bars, html, listing, text
from tfdebug_ext.views.wording import verdict

_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="color-scheme" content="light dark">
<title>tfcheck</title></head>
<body style="font-family:system-ui,sans-serif;max-width:1000px;margin:24px auto;padding:0 12px">
{}
</body></html>"""


def _shown(outcome: Outcome) -> Iterator[tuple[str, Report, list[Picture]]]:
    """Of a notebook, only the cells with something to say."""
    for report, pictures in outcome.reports:
        says = report.findings or report.values or report.profile or met_a_fault(report)
        if says or report.cell is None:
            yield outcome.name + (f", In [{report.cell}]" if report.cell else ""), report, pictures


def closing(outcome: Outcome) -> list[str]:
    """What was done, the verdict, and what could not be done."""
    findings = tuple(f for report, _ in outcome.reports for f in report.findings)
    found = verdict(Report(None, "", findings=findings)).removeprefix("tfcheck: ")
    if not findings and outcome.problems:
        found = "nothing found before it failed"
    if any(report.cell for report, _ in outcome.reports):
        found += f" in {count(len(outcome.reports), 'cell')}, {outcome.with_graphs} with a graph"
    lines = [f"Applied: {title}." for title in outcome.applied] + outcome.notes
    # A notebook's cells without findings are not shown.
    lines[:0] = {report.no_gpu for report, _ in outcome.reports if report.no_gpu and report.cell}
    if findings or outcome.done or not outcome.problems:
        lines.append(found)
    lines += [f"failed: {problem}" for problem in outcome.problems]
    # The user's text must not be able to drive the terminal.
    return [
        re.sub(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f]", "", f"{outcome.name}: {n}") for n in lines
    ]


def to_text(outcome: Outcome) -> str:
    reports = [f"{heading}\n{text.to_text(report)}\n" for heading, report, _ in _shown(outcome)]
    return "\n".join([*filter(None, [outcome.diff]), *reports, *closing(outcome)])


def to_json(outcomes: Sequence[Outcome]) -> str:
    files = [
        {
            "path": outcome.name,
            "status": outcome.status,
            "problems": outcome.problems,
            "notes": outcome.notes,
            "applied": outcome.applied,
            "diff": outcome.diff,
            "reports": [report.to_dict() for report, _ in outcome.reports],
        }
        for outcome in outcomes
    ]
    return json.dumps({"version": VERSION, "files": files}, indent=1)


def to_html(outcomes: Sequence[Outcome]) -> str:
    parts = []
    for outcome in outcomes:
        parts.append(f"<h2>{escape(outcome.name)}</h2>")
        parts += [f"<div>{html.prose(line)}</div>" for line in closing(outcome)]
        if outcome.diff:
            parts.append(html.block(outcome.diff))
        for heading, report, pictures in _shown(outcome):
            parts += [f"<h3>{escape(heading)}</h3>", html.to_html(report, pictures)]
            if values := report.call_values:
                parts.append(listing.to_html(values))
            if report.profile:
                parts.append(bars.to_html(report.profile))
    return _PAGE.format("\n".join(parts)).encode("ascii", "xmlcharrefreplace").decode()


def diff(old: File, new: File) -> str:
    """Unified. That of a script suits `patch`; a notebook has one for each cell."""
    if isinstance(old, Document) and isinstance(new, Document) and old.cells is not None:
        pairs = [
            (f"{old.path}, {a.label}", a.text.rstrip() + "\n", b.text.rstrip() + "\n")
            for a, b in zip(old.sources, new.sources, strict=True)
        ]
    else:
        pairs = [
            (str(old.path) if isinstance(old, Document) else shown(old.path), old.text, new.text)
        ]
    return "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"
        for name, before, after in pairs
        for line in difflib.unified_diff(split_lines(before), split_lines(after), name, name)
    )
