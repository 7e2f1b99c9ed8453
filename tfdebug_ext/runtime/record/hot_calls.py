"""Takes down the calls of hot traces with the least work, and enters them in the record in bulk.

Between two calls TensorFlow's own Python pushes ours out of the processor's caches, so each object
that a call touches costs far more than it does in a loop over many calls.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorflow.python.eager import context

from tfdebug_ext.runtime.record.recorded_calls import MAX_CALLS, CallLog, shapes_of
from tfdebug_ext.runtime.record.recording import Recording, Root
from tfdebug_ext.runtime.record.watch_python import EVERY_CALL, THINNED
from tfdebug_ext.runtime.record.windows import UNFINISHED, Call, Traced

_now = time.perf_counter


class _Hot(NamedTuple):
    root: Root
    log: CallLog
    trace: Traced

    def has_met(self, inputs: Any) -> bool:
        """Is there nothing to learn from the shapes of these arguments?"""
        shapes = shapes_of(inputs)
        if self.root.compiled or self.root.compiled_inside:
            return shapes in self.root.first_calls
        return shapes in self.log.shapes or len(self.log.kept) >= MAX_CALLS


_Entry = list[Any]
"""A call's `_Hot`, its inputs and, once it has returned, its result."""


class HotCalls:
    """Whatever reads or adds to the record of calls must `settle` first."""

    def __init__(self, recording: Recording, compare: Callable[[Root], None]) -> None:
        """`compare` looks at the Python values that a trace read, on one call in `THINNED`."""
        self._recording, self._compare = recording, compare
        self._admitted: dict[int, _Hot] = {}
        """By the id of their concrete function."""
        self._room = 0
        self._waiting: deque[_Entry] = deque()
        self._running: list[tuple[_Entry, Call]] = []

    def begin(
        self, concrete: Any, tensor_inputs: Any, captured_inputs: Any
    ) -> Callable[[Any], None] | None:
        """Returns what takes the result, if the call can show nothing new unless it raises."""
        if not context._context._thread_local_data.is_eager:
            return None
        if self._room <= 0 or _now() >= self._recording.history.routine_until:
            self.settle()
        if not (hot := self._admitted.get(id(concrete)) or self._admit(concrete)):
            return None
        if not (hot.trace.is_sized or hot.has_met(tensor_inputs)):
            return None
        self._room -= 1
        self._waiting.append(entry := [hot, tensor_inputs])
        return entry.append

    def _admit(self, concrete: Any) -> _Hot | None:
        recording = self._recording
        root = recording.roots.get(id(concrete._func_graph))
        if root is None or root.python.calls < EVERY_CALL or recording.tracing:
            return None
        trace, log = root.in_history, root.log
        if trace is None or log is None or not recording.calls.is_routine(log, THINNED):
            return None
        room = recording.history.routine_room(trace) - len(self._waiting)
        if room <= 0:
            return None
        since_compared = (root.python.calls + 1) % THINNED
        if not since_compared:
            self._compare(root)
        self._room = min(room, THINNED - since_compared, self._room or THINNED)
        self._admitted[id(concrete)] = hot = _Hot(root, log, trace)
        return hot

    def settle(self) -> None:
        """Enters the calls that wait. Each trace must then be admitted again."""
        self._admitted.clear()
        self._room = 0
        if self._running:
            self._running = [pair for pair in self._running if _is_running(*pair)]
        waiting, add = self._waiting, self._recording.history.add_routine
        while waiting:
            entry = waiting.popleft()
            root, log, trace = entry[0]
            root.calls += 1
            root.python.calls += 1
            log.latest = None
            if _is_running(entry, call := add(trace, entry[1])):
                self._running.append((entry, call))


def _is_running(entry: _Entry, call: Call) -> bool:
    """Enters a call's result, if it has one. It may be another thread's, or in a callback."""
    if len(entry) < 3:
        return call.outputs is UNFINISHED
    (root, log, _), inputs, call.outputs = entry
    log.finished += 1
    log.latest = root.concrete, inputs, call.outputs
    return False
