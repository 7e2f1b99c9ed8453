"""Puts the time that the profiler saw on the user's lines and layers."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.timing import LayerTime, LineTime, Phases, Profile
from tfdebug_ext.runtime.graphs import op_names
from tfdebug_ext.runtime.graphs.graphs import Graphs
from tfdebug_ext.runtime.objects import keras_types
from tfdebug_ext.runtime.probe import declared
from tfdebug_ext.runtime.probe.origins import Origins
from tfdebug_ext.runtime.record import declarations
from tfdebug_ext.runtime.record.recording import Recording
from tfdebug_ext.runtime.record.watch_time import TimedTrace, TimeWatcher

_INPUT = ("IteratorGetNext", "MultiDeviceIteratorGetNext")


class TimeByLine:
    def __init__(self, recording: Recording, graphs: Graphs, origins: Origins) -> None:
        self._recording, self._graphs, self._origins = recording, graphs, origins
        self._lines: dict[tuple[Frame, bool], float] = defaultdict(float)
        self._layers: dict[tuple[str, str, bool], float] = defaultdict(float)
        self._ops: dict[NodeRef, float] = defaultdict(float)
        self._input = 0.0

    def profile(self, watcher: TimeWatcher) -> Profile:
        for timed in watcher.traces.values():
            self._add(timed)
        traces = [*watcher.traces.values(), watcher.others]
        tracing, compiling = watcher.phases["tracing"], sum(each.compiling for each in traces)
        running = max(0.0, sum(each.running for each in traces) - self._input)
        waiting = watcher.phases["input"] + self._input
        rest = self._recording.seconds - watcher.own - tracing - compiling - running - waiting
        lines = sorted(self._line_times(), key=lambda line: -line.seconds)
        return Profile(
            Phases(tracing, compiling, running, waiting, max(0.0, rest)),
            tuple(lines),
            tuple(sorted(self._layer_times(), key=lambda layer: -layer.seconds)),
            max(0.0, running - sum(line.seconds for line in lines)),
            tuple(_notes(watcher)),
            tuple(self._ops.items()),
        )

    def _add(self, timed: TimedTrace) -> None:
        """The calls that were not profiled are taken to be like those that were."""
        if not timed.ops:
            return
        scale = timed.running / max(timed.sampled, sum(timed.ops.values()))
        names = op_names.Index(self._graphs.plain(self._graphs.add(timed.concrete.graph)))
        for op, seconds in timed.ops.items():
            if op.kind.startswith(_INPUT):
                self._input += seconds * scale
            elif node := names.nearest(op.name, op.kind):
                self._ops[node] += seconds * scale
                self._assign(self._graphs.op(node), seconds * scale)

    def _assign(self, op: Any, seconds: float) -> None:
        origin, forward = self._origins.of(op), self._origins.forward_op(op) or op
        frame = origin.stack[-1] if origin.stack else None
        calls = self._origins.layer_calls(forward)
        if calls and not keras_types.is_a(layer := calls[-1].layer, "Model"):
            self._layers[layer.name, type(layer).__name__, origin.gradient] += seconds
        # No line of the user's calls a layer of a `Sequential`, so the one that made it stands in.
        for outer, call in reversed([*itertools.pairwise(calls)]):
            if keras_types.is_a(outer.layer, "Functional", "Sequential"):
                made = declared.line(declarations.calls_of(call.layer), self._recording.locate)
                if made and len(self._recording.user_stack(call.stack)) >= len(origin.stack):
                    frame = made
                break
        if frame:
            self._lines[frame, origin.gradient] += seconds

    def _line_times(self) -> Iterator[LineTime]:
        by_line: dict[tuple[Any, int], list[tuple[Frame, bool]]] = defaultdict(list)
        for frame, is_backward in self._lines:
            by_line[frame.source, frame.line].append((frame, is_backward))
        for keys in by_line.values():
            backward = sum(self._lines[key] for key in keys if key[1])
            yield LineTime(keys[0][0].location(), sum(self._lines[key] for key in keys), backward)

    def _layer_times(self) -> Iterator[LayerTime]:
        for name, kind in dict.fromkeys(key[:2] for key in self._layers):
            backward = self._layers[name, kind, True]
            yield LayerTime(name, kind, self._layers[name, kind, False] + backward, backward)


def _notes(watcher: TimeWatcher) -> Iterator[str]:
    if watcher.was_refused:
        yield "Another profiler was running, so some calls could not be split by line."
    if watcher.others.calls:
        yield f"The calls of all but the first {len(watcher.traces)} traces are on no line."
