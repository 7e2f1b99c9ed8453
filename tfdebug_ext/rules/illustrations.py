"""Chooses the graphs that a report draws, and joins its findings and the user's lines to them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfdebug_ext.analysis import passages
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.graph import NO_NODE, Drawing, Graph, Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.timing import Profile
from tfdebug_ext.model.trace import Function, Trace

MAX_DRAWINGS = 3
MAX_COMPARED = 4


def drawings(trace: Trace, probe: Probe, findings: Sequence[Finding]) -> tuple[Drawing, ...]:
    """Returns the findings' own drawings and the graphs that have findings, or else the largest.

    They lack their provenance, which only a report that is shown is worth.
    """
    found = [story(findings, n) for n, finding in enumerate(findings) if finding.drawing]
    keys = dict.fromkeys(finding.function for finding in findings if not finding.drawing)
    chosen = [trace.by_key[key] for key in keys if key is not None and key in trace.by_key]
    if not chosen and not found and trace.functions:
        latest = (traces[-1] for traces in trace.by_wrapper[:MAX_COMPARED])
        chosen = [max(latest, key=lambda function: probe.graph(function.key).size)]
    found += (of_function(each, trace, probe, findings) for each in chosen[:MAX_DRAWINGS])
    return tuple(sorted(found, key=lambda drawing: drawing.findings[:1])[:MAX_DRAWINGS])


def story(findings: Sequence[Finding], index: int) -> Drawing:
    """Returns the drawing that a finding brings with it."""
    drawing = findings[index].drawing
    assert drawing
    marks = tuple(replace(mark, finding=index) for mark in drawing.marks)
    return replace(drawing, marks=marks, findings=(index,))


def of_function(
    function: Function, trace: Trace, probe: Probe, findings: Sequence[Finding]
) -> Drawing:
    graph = probe.graph(function.key)
    marks = [
        mark
        for index, finding in enumerate(findings)
        for mark in _marks(finding, index, graph, trace)
    ]
    for vectorization in (v for v in trace.vectorizations if not trace.failure_of(v.function)):
        marks += [
            Mark("variant", node, "saved steps, vectorized", harmless=True)
            for node in vectorization.stacks
            if node.graph in graph.parts
        ]
    title = function.name if function.complete else f"{function.name} (as far as it was traced)"
    own = (n for n, f in enumerate(findings) if f.function == function.key and not f.drawing)
    return Drawing(title, graph, tuple(marks), findings=tuple(own), is_finished=function.complete)


def with_provenance(
    drawing: Drawing, trace: Trace, probe: Probe, profile: Profile | None
) -> Drawing:
    """Adds the statement or layer of each op, and its time, to what the drawing knows."""
    function, known = trace.by_key.get(drawing.graph.key), drawing.provenance
    failure = trace.failure_of(function.key) if function and not function.complete else None
    found = probe.provenance(drawing.graph, passages, failure.stack if failure else ())
    provenance = replace(
        found,
        sections={**found.sections, **known.sections},
        arguments={a.placeholder: a.label for a in function.arguments} if function else {},
        start=found.start or known.start,
    )
    timed = profile.ops if profile else ()
    seconds = {op: time for op, time in timed if op.graph in drawing.graph.parts}
    return replace(drawing, provenance=provenance, cell=trace.cell, seconds=seconds)


def _marks(finding: Finding, index: int, graph: Graph, trace: Trace) -> Iterator[Mark]:
    """Yields a finding's marks in this graph. One that marks no op marks its line."""
    marks = [mark for mark in finding.marks if mark.node.graph in graph.parts]
    if not marks and finding.function == graph.key and finding.severity != "info":
        marks = [Mark("fault", NO_NODE)]
    where = finding.location
    source = next((s for s in reversed(trace.sources) if s.hash == where.source_hash), None)
    frame = Frame(source, where.line, where.function) if source else None
    for mark in marks:
        # A box prints its own line.
        caption = re.sub(rf"(: )?{re.escape(where.brief)}$", "", mark.caption)
        is_on_line = caption != mark.caption or mark.node == NO_NODE
        if not caption and mark.kind == "fault":
            caption = finding.message.replace("`", "")
        yield replace(mark, caption=caption, finding=index, frame=frame if is_on_line else None)
