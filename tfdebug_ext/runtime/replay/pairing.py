"""Replays the original's graph on a call of the fixed function, and pairs their results.

The replay uses plain CPU kernels on copies, and runs no op that has an effect outside those copies.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfdebug_ext.runtime.graphs.graphs import (
    Graphs,
    draws_in,
    has_random_ops,
    held_type,
    input_values,
    is_draw,
    read_variable,
)
from tfdebug_ext.runtime.record import recorded_calls
from tfdebug_ext.runtime.record.recorded_calls import RecordedCall, Weight
from tfdebug_ext.runtime.replay import as_xla, closeness, draws
from tfdebug_ext.runtime.replay.closeness import Pair
from tfdebug_ext.runtime.replay.interpreter import Interpreter, OutOfSteps, Values, is_collective
from tfdebug_ext.runtime.replay.originals import Original
from tfdebug_ext.runtime.replay.verdicts import Raises, Unknown

MAX_SECONDS = 20
Side = Literal["cpu", "gpu", "replayed"]
"""Where the results come from that the original's are set against."""


class _Replay(Interpreter):
    def __init__(self, graphs: Graphs, deadline: float) -> None:
        super().__init__(graphs, (), 2**62)
        self._deadline = deadline
        self._draws = draws.StandIns()
        self.blocker = "an op that a replay does not run"

    def step(self, op: Any, given: Values, slots: frozenset[int] | None = None) -> Values:
        if time.monotonic() > self._deadline:
            raise OutOfSteps
        if is_draw(op) and (stand_in := self._draws.draw(op, given)) is not None:
            return [stand_in]
        if as_xla.has_no_other_kernel(op) and all(value is not None for value in given):
            return as_xla.run(op, given)
        made = super().step(op, given, slots)
        if any(value is None for value in made) and all(value is not None for value in given):
            self.blocker = (
                self.blocker if "`" in self.blocker else draws.blocker(op) or self.blocker
            )
        return made

    def value(self, handle: Any) -> Any:
        return copy.read_value() if (copy := self._copies.get(id(handle))) is not None else None


@dataclass
class Case:
    """One real call, as the original would have been given it."""

    graph: Any
    returns: int
    call: RecordedCall
    inputs: Values
    weights: dict[int, tuple[str, Weight]] = field(default_factory=dict)
    """By position among the inputs."""
    doubts: list[str] = field(default_factory=list)
    """What, other than the fix, might account for a difference."""
    nudged: list[Pair] = field(default_factory=list)
    """The replay's results once its inputs have been moved by a rounding error."""
    draws: bool = False
    """Its real random draws are unknown, so the fixed function has been replayed too."""
    on_gpu: bool = False
    """Its results carry a GPU's rounding."""


def case_of(
    original: Original,
    call: RecordedCall,
    paths: Mapping[int, str],
    handles: Mapping[str, Any],
    draws_under_xla: bool,
    side: Side,
) -> Case | None:
    """Returns None unless one of the original's traces would have served the call."""
    for concrete in original.traces:
        doubts: list[str] = []
        if (given := _arguments(concrete, call, doubts)) is None:
            continue
        graph, returns = concrete.graph, len(recorded_calls.tensors_in(concrete.structured_outputs))
        case = Case(graph, returns, call, input_values(graph, given), doubts=doubts)
        is_padded = recorded_calls.function_name(call.graph) != call.graph.name
        if is_padded and has_random_ops(graph):
            doubts.append("it draws random numbers")
        elif draws_under_xla or (draws_in(graph) and draws_in(call.graph)):
            case.call, case.draws = _with_stand_ins(call), True
        elif side == "replayed" and not is_padded:
            case.call = _with_stand_ins(call)
        case.on_gpu = side != "cpu" and case.call is call
        _match_weights(case, paths, handles)
        return case
    return None


def _with_stand_ins(call: RecordedCall) -> RecordedCall:
    """Returns the fixed function's call as it goes in a replay, with the replay's random draws."""
    replay = _Replay(_replayable(call.graph), time.monotonic() + MAX_SECONDS)
    copies = {id(weight.handle): replay.variable(weight.before) for weight in call.weights}
    inputs = [copies.get(id(value), value) for value in input_values(call.graph, call.inputs)]
    outputs = replay.run(call.graph, inputs, None)[: len(call.outputs or ())]
    weights = [w._replace(after=replay.value(copies[id(w.handle)])) for w in call.weights]
    return replace(call, outputs=outputs, weights=weights)


def _replayable(graph: Any) -> Graphs:
    graphs = Graphs()
    if any(is_collective(node.op) for _, node in graphs.plain(graphs.add(graph)).walk()):
        raise Unknown("it has a collective op, which a replay never runs")
    return graphs


def _arguments(concrete: Any, call: RecordedCall, doubts: list[str]) -> Values | None:
    """None unless the call is one that this trace would have served."""
    given = []
    for name, wanted in recorded_calls.parameters(concrete, concrete.graph.inputs).items():
        got = call.parameters.get(name)
        if wanted.tensors:
            if got is None or len(got.tensors) != len(wanted.tensors):
                return None
            for placeholder, tensor in zip(wanted.tensors, got.tensors, strict=True):
                fits = placeholder.shape.is_compatible_with(tensor.shape)
                if placeholder.dtype != tensor.dtype or not fits:
                    return None
            given += got.tensors
        elif got is not None and hasattr(wanted.constant, "value"):
            value = got.tensors[0].numpy() if got.tensors else getattr(got.constant, "value", got)
            if not _is_literal(wanted.constant.value, value):
                return None
        elif got is not None and got.constant != wanted.constant:
            doubts.append(f"its argument `{name}` is another object in this run")
    return given


def _is_literal(literal: Any, value: Any) -> bool:
    if isinstance(value, np.generic) and isinstance(literal, int | float):
        return bool(type(value)(literal) == value)
    return type(literal) is type(value) and bool(literal == value)


def _match_weights(case: Case, paths: Mapping[int, str], handles: Mapping[str, Any]) -> None:
    spare = {id(weight.handle): weight for weight in case.call.weights}
    unmatched = []
    for index, (placeholder, handle) in enumerate(zip(case.graph.inputs, case.inputs, strict=True)):
        if placeholder.dtype == tf.resource and held_type(placeholder)[0] != tf.variant:
            path = paths.get(id(handle), "")
            name = f"`{path}`" if path else "a variable"
            weight = spare.pop(id(handle), None) or spare.pop(id(handles.get(path)), None)
            if weight is None:
                unmatched.append((index, name, handle, *held_type(placeholder)))
            else:
                case.weights[index] = name, weight
    for index, name, handle, dtype, shape in unmatched:
        known = (w for w in spare.values() if w.before is not None)
        weight = next(
            (w for w in known if (w.before.dtype, w.before.shape) == (dtype, shape)), None
        )
        if weight is None:
            now = None if handle is None else read_variable(handle, dtype)
            weight = Weight(handle, now, now)
        spare.pop(id(weight.handle), None)
        case.weights[index] = name, weight
        case.doubts.append(f"{name} has no sure counterpart in the fixed function")


def pairs(case: Case, deadline: float, nudge: float = 0.0) -> list[Pair]:
    """Returns each of the replay's results beside the call's own. `nudge` moves the inputs."""
    graphs, noise = _replayable(case.graph), np.random.default_rng(0)
    if draws_in(case.graph):
        case.doubts.append("it draws random numbers")

    def nudged(value: Any) -> Any:
        if not nudge or value is None or not value.dtype.is_floating:
            return value
        is_mask = np.abs(closeness.wide(value)) >= closeness.HUGE
        wobble = np.where(is_mask, 1, 1 + nudge * noise.uniform(-1, 1, value.shape))
        return tf.cast(tf.cast(value, tf.float64) * wobble, value.dtype)

    replay, inputs = _Replay(graphs, deadline), list(map(nudged, case.inputs))
    starts = {index: nudged(weight.before) for index, (_, weight) in case.weights.items()}
    for index, start in starts.items():
        inputs[index] = replay.variable(start)
    outputs = replay.run(case.graph, inputs, None)[: case.returns]
    for op, error in replay.raised.values():
        raise Raises(op, error)
    real = case.call.outputs or []
    if len(outputs) != len(real):
        case.doubts.append("the fixed function returns other things")
        if len(outputs) > len(real):
            raise Unknown(case.doubts[-1])
    found = [
        Pair(f"output {number}" if outputs[1:] else "the output", *pair)
        for number, pair in enumerate(zip(outputs, real, strict=False), 1)
    ]
    for index, (name, weight) in case.weights.items():
        pair = Pair(name, replay.value(inputs[index]), weight.after, starts[index])
        values = (pair.original, weight.after)
        if nudge or not all(v is not None and np.array_equal(v, weight.before) for v in values):
            found.append(pair)
    if any(pair.original is None or pair.fixed is None for pair in found):
        leaked = any(value is None for value in case.inputs)
        raise Unknown(f"its results depend on {'a leaked tensor' if leaked else replay.blocker}")
    return found
