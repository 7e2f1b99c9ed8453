"""Replays a call up to the op that refuses its operands, and keeps the real values on the way."""

from __future__ import annotations

import contextlib
import time
from typing import Any

import tensorflow as tf

from tfdebug_ext.model.values import NoValues
from tfdebug_ext.runtime.graphs.graphs import Graphs, bytes_of
from tfdebug_ext.runtime.record.windows import Call
from tfdebug_ext.runtime.replay import pipeline, playback, rerun
from tfdebug_ext.runtime.replay.interpreter import OutOfSteps, Values, quietly
from tfdebug_ext.runtime.replay.rerun import Rerun

MAX_SECONDS = 10
MAX_BYTES = 256 * 2**20
SMALL_BYTES = 2**16


class Reals:
    """By the id of a graph's tensor, its last shape, and its value if there was room for it."""

    def __init__(self) -> None:
        self.shapes: dict[int, tuple[int, ...]] = {}
        self.values: dict[int, Any] = {}


class _Failing(Rerun):
    follows_xla = False

    def __init__(self, graphs: Graphs, until: float, reals: Reals, blamed: Any) -> None:
        super().__init__(graphs, until)
        self.refusing: Any = None
        self._reals, self._blamed, self._room = reals, blamed, MAX_BYTES

    def bind(self, tensor: Any, value: Any) -> None:
        if value is None or not hasattr(value, "_shape_tuple"):
            return
        self._reals.shapes[id(tensor)] = value._shape_tuple()
        self._room += bytes_of([self._reals.values.pop(id(tensor), None)])
        size = bytes_of([value])
        if (size <= self._room or size <= SMALL_BYTES) and not self.drawn.get(value):
            self._room -= size
            self._reals.values[id(tensor)] = value

    def observe(self, op: Any, given: Values, results: Values) -> None:
        is_lost = any(value is None for value in results)
        if id(op) in self.raised or (op is self._blamed and is_lost):
            self.refusing = op
            raise OutOfSteps


def replay(calls: list[Call], graphs: Graphs, reals: Reals, blamed: Any) -> Any:
    """Returns the first op that raises in these calls, or None. `blamed` is the one expected to."""
    until = time.monotonic() + MAX_SECONDS
    for call in calls:
        run = _Failing(graphs, until, reals, blamed)
        with quietly(), contextlib.suppress(OutOfSteps, NoValues):
            if call.window():
                run.call(call, _state(call, graphs, until))
        if run.refusing is not None:
            return run.refusing
    return None


def _state(call: Call, graphs: Graphs, until: float) -> rerun.State:
    """Shapes and indices seldom depend on the weights, so a long way to the call is cut short."""
    try:
        return playback.state_before(call, graphs, (time.monotonic() + until) / 2)
    except OutOfSteps:
        window = call.window()
        assert window
        return rerun.State(window.checkpoint, batch=window.calls.index(call))


def replay_elements(stage: Any, graphs: Graphs, reals: Reals, blamed: Any) -> None:
    """Runs the function that a dataset's stage maps on each element, until it fails."""
    until = time.monotonic() + MAX_SECONDS

    def apply(each: Any, element: pipeline.Element) -> pipeline.Element:
        run = _Failing(graphs, until, reals, blamed)
        return pipeline.Element(pipeline.run(run, each._map_func.function, element.tensors))

    with quietly(), contextlib.suppress(OutOfSteps, NoValues, tf.errors.OpError):
        for _ in pipeline.elements(stage, apply, lambda: Rerun(graphs, until)):
            pass
