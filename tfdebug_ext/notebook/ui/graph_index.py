"""Every trace of one check, kept for exploring: as plain data, or weakly as a live graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.graph import Drawing
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.report import Report
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.views.dot import type_label
from tfdebug_ext.views.explorer import Explorer

MAX_ARGUMENTS = 3


class GoneError(Exception):
    """The graph was not read during the check, and nothing has kept it alive."""


@dataclass(eq=False)
class Sheet:
    key: int
    label: str
    drawing: Drawing | None
    explorer: Explorer | None = None
    is_trace: bool = True
    """False for a finding's own drawing, which shows this trace among others."""


class Atlas:
    def __init__(self, report: Report, trace: Trace, probe: Probe, live: Mapping[int, Any]) -> None:
        from tfdebug_ext.runtime.probe.lookup import Lookup

        self.lookup = Lookup(live)
        marks = [mark for finding in report.findings for mark in finding.marks]
        drawings = {drawing.graph.key: drawing for drawing in report.drawings}
        for function in trace.samples:
            graph = probe.graph(function.key)
            own = tuple(mark for mark in marks if mark.node.graph in graph.parts)
            drawings.setdefault(function.key, Drawing(function.name, graph, own))
        self.sheets = [
            Sheet(finding.function or 0, finding.drawing.title, finding.drawing, is_trace=False)
            for finding in report.findings
            if finding.drawing
        ]
        self.sheets += [
            Sheet(function.key, self._label(function, traces), drawings.get(function.key))
            for traces in trace.by_wrapper
            for function in traces
        ]
        self.first = self.index(report.drawings[0].graph.key) or 0

    def _label(self, function: Function, traces: list[Function]) -> str:
        names = [argument.placeholder for argument in function.arguments]
        types = [
            type_label(kind) for kind in self.lookup.types(function.key, names[:MAX_ARGUMENTS])
        ]
        label = f"{function.name}({', '.join(types + ['…'] * (len(names) > len(types)))})"
        if not function.complete:
            label = f"{function.name}, as far as it was traced"
        number = [other.key for other in traces].index(function.key) + 1
        return f"{label}, trace {number} of {len(traces)}" if traces[1:] else label

    def index(self, key: int | None) -> int | None:
        return next((n for n, s in enumerate(self.sheets) if s.is_trace and s.key == key), None)

    def index_for(self, finding: Finding) -> int | None:
        if finding.drawing is None:
            return self.index(finding.function)
        return next(n for n, sheet in enumerate(self.sheets) if sheet.drawing is finding.drawing)

    def explorer(self, index: int) -> Explorer:
        sheet = self.sheets[index]
        if sheet.drawing is None:
            if (graph := self.lookup.plain(sheet.key)) is None:
                raise GoneError(
                    "This trace is no longer in memory. Check the cell again to see it."
                )
            sheet.drawing = Drawing(graph.name, graph)
        sheet.explorer = sheet.explorer or Explorer(sheet.drawing)
        return sheet.explorer
