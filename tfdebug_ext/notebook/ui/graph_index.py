"""Every trace of one check, kept for exploring: as plain data, or weakly as a live graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfdebug_ext.analysis import passages
from tfdebug_ext.model.graph import Drawing, TensorType
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.report import Report
from tfdebug_ext.model.source import Locate
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.rules import illustrations
from tfdebug_ext.views.boxes import Grouping
from tfdebug_ext.views.explorer import Explorer
from tfdebug_ext.views.labels import type_label

MAX_ARGUMENTS = 3
MAX_VALUE = 24


class GoneError(Exception):
    """The graph was not read during the check, and nothing has kept it alive."""


@dataclass(eq=False)
class Sheet:
    function: Function | None
    """None for a finding's own drawing."""
    label: str
    drawing: Drawing | None
    explorers: dict[Grouping, Explorer] = field(default_factory=dict)


class Atlas:
    def __init__(
        self, report: Report, trace: Trace, probe: Probe, live: Mapping[int, Any], locate: Locate
    ) -> None:
        from tfdebug_ext.runtime.probe.lookup import Lookup

        self.lookup, self._locate, findings = Lookup(live), locate, report.findings
        self._cell = trace.cell
        stories = {d.findings[0]: d for d in report.drawings if d.is_story}
        drawings = {d.graph.key: d for d in report.drawings if not d.is_story}
        for index, finding in enumerate(findings):
            if finding.drawing and index not in stories:
                story = illustrations.story(findings, index)
                stories[index] = illustrations.with_provenance(story, trace, probe, report.profile)
        blamed = [f for f in trace.functions if any(f.key == each.function for each in findings)]
        for function in (*trace.samples, *blamed):
            if function.key not in drawings:
                drawing = illustrations.of_function(function, trace, probe, findings)
                drawings[function.key] = illustrations.with_provenance(
                    drawing, trace, probe, report.profile
                )
        self.sheets = [Sheet(None, story.title, story) for story in stories.values()]
        self.sheets += [
            Sheet(function, label, drawings.get(function.key))
            for traces in trace.by_wrapper
            for function, label in zip(traces, _labels(traces), strict=True)
        ]
        self.first = self.index_of(report.drawings[0])

    def index_of(self, drawing: Drawing) -> int:
        return next(n for n, sheet in enumerate(self.sheets) if sheet.drawing is drawing)

    def index_of_trace(self, key: int | None) -> int | None:
        traces = enumerate(sheet.function for sheet in self.sheets)
        return next((n for n, function in traces if function and function.key == key), None)

    def index_of_finding(self, finding: int) -> int | None:
        drawings = enumerate(sheet.drawing for sheet in self.sheets)
        return next((n for n, drawing in drawings if drawing and finding in drawing.findings), None)

    def explorer(self, index: int, grouping: Grouping = "statement") -> Explorer:
        sheet = self.sheets[index]
        if sheet.drawing is None:
            assert sheet.function
            if (drawing := self.lookup.drawing(sheet.function, self._locate, passages)) is None:
                raise GoneError(
                    "This trace is no longer in memory. Check the cell again to see it."
                )
            sheet.drawing = replace(drawing, cell=self._cell)
        if grouping not in sheet.explorers:
            sheet.explorers[grouping] = Explorer(sheet.drawing, grouping)
        return sheet.explorers[grouping]


def _labels(traces: Sequence[Function]) -> list[str]:
    """Returns a label for each trace of one function, with the arguments that tell them apart."""
    signatures = [dict(function.signature) for function in traces if function.complete]
    names = {name for signature in signatures for name in signature}
    differing = {name for name in names if len({each.get(name) for each in signatures}) > 1}
    labels = []
    for number, function in enumerate(traces, 1):
        told = [p for p in function.signature if p[0] in differing or not isinstance(p[1], str)]
        shown = sorted(told, key=lambda pair: pair[0] not in differing)[:MAX_ARGUMENTS]
        words = [_argument(*pair) for pair in told if pair in shown]
        label = f"{function.name}({', '.join(words + ['…'] * (len(told) > len(shown)))})"
        if not function.complete:
            label = f"{function.name}, as far as it was traced"
        labels.append(f"{label}, trace {number} of {len(traces)}" if traces[1:] else label)
    return labels


def _argument(name: str, given: TensorType | str) -> str:
    if isinstance(given, TensorType):
        return type_label(given)
    return f"{name}={given if len(given) <= MAX_VALUE else given[: MAX_VALUE - 1] + '…'}"
