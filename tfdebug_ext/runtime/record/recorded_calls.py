"""Records a run's real calls, in host memory: what went in, and what came of it.

Of each function it keeps the first calls of every trace, each call with new shapes, and the last.
"""

from __future__ import annotations

import time
import weakref
from collections import Counter
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import ops

from tfdebug_ext.runtime.graphs import machine
from tfdebug_ext.runtime.graphs.graphs import bytes_of, held_type, on_host, read_variables
from tfdebug_ext.runtime.record.hooks import Ending, Watching

MAX_BYTES = 512 * 2**20
FIRST_CALLS = 16
"""Of one trace."""
MAX_CALLS = 400
"""Of one function."""
CALLS_WITH_VARIABLES = 3
"""Of one trace. All traces of one function get twice that."""
COUNTER_ELEMENTS = 10_000
"""The other calls of a compiled function keep only integer variables, up to this size."""

CallId = tuple[str, int]
"""A function's name, and which of the run's calls of that name it is, from 1."""


class Parameter(NamedTuple):
    tensors: list[Any]
    constant: Any = None
    """TensorFlow's type for an argument that is no tensor. A literal's has a `value`."""


class Weight(NamedTuple):
    handle: Any
    before: Any
    after: Any = None


@dataclass(eq=False)
class RecordedCall:
    inputs: list[Any]
    graph: Any = None
    id: CallId = ("", 0)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    weights: list[Weight] = field(default_factory=list)
    has_all_weights: bool = False
    outputs: list[Any] | None = None
    """None if it raised, or they did not fit."""
    seconds: float = 0.0

    @property
    def counters(self) -> dict[int, Any]:
        """The integer variables as the call found them, by the id of their handle."""
        known = (weight for weight in self.weights if weight.before is not None)
        return {id(w.handle): w.before for w in known if w.before.dtype.is_integer}


class UnfinishedCall:
    """A call whose trace raised. It keeps the user's function and objects only as they do."""

    def __init__(self, call: CallId, function: Any, args: Any, kwargs: Any) -> None:
        self.id, self._function = call, weakref.ref(function)
        self._arguments = tf.nest.map_structure(_detached, (args, kwargs))

    def restored(self) -> tuple[Any, Any, Any] | None:
        """Returns the `tf.function` and its arguments, if all are still in memory."""
        loose = [v for v in tf.nest.flatten(self._arguments) if type(v) is weakref.ref]
        if (function := self._function()) is None or any(ref() is None for ref in loose):
            return None
        args, kwargs = tf.nest.map_structure(
            lambda v: v() if type(v) is weakref.ref else v, self._arguments
        )
        return function, args, kwargs


def _detached(value: Any) -> Any:
    if type(value) is ops.EagerTensor:
        return on_host(value)
    is_data = issubclass(type(value), np.ndarray | tf.RaggedTensor | tf.SparseTensor)
    return value if is_data or not type(value).__weakrefoffset__ else weakref.ref(value)


def parameters(concrete: Any, tensors: Sequence[Any]) -> dict[str, Parameter]:
    """Deal a function's flat inputs out to its parameters."""
    found, waiting = {}, list(tensors)
    for name, parameter in concrete.function_type.parameters.items():
        count = len(parameter.type_constraint.flatten())
        found[name] = Parameter(waiting[:count], None if count else parameter.type_constraint)
        del waiting[:count]
    return found


class _Literal(NamedTuple):
    value: Any


def parameter(value: Any) -> Parameter:
    leaves = tf.nest.flatten(value, expand_composites=True)
    dense = [tf.convert_to_tensor(v) for v in leaves if isinstance(v, tf.Tensor | np.ndarray)]
    return Parameter(_on_host(dense), None if dense else _Literal(value))


def tensors_in(structure: Any) -> list[Any]:
    return list(filter(tf.is_tensor, tf.nest.flatten(structure, expand_composites=True)))


def shapes_of(inputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([tensor._shape_tuple() for tensor in inputs if type(tensor) is ops.EagerTensor])


def function_name(graph: Any) -> str:
    return str(graph.name).removeprefix("bucketed_")


def _on_host(tensors: Sequence[Any]) -> list[Any]:
    return [on_host(t) if type(t) is ops.EagerTensor else t for t in tensors]


class CallLog:
    """The calls of all functions of one name."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.finished = 0
        self.kept: dict[int, RecordedCall] = {}
        self.wanted: dict[int, bool] = {}
        """Calls to keep in any case, and whether with their variables."""
        self.shapes: set[Any] = set()
        self.with_variables = 0
        self.latest: tuple[Any, Any, Any] | None = None
        """The trace, inputs and result of the newest call, if that was not kept."""


class CallRecorder:
    def __init__(self) -> None:
        self.logs: dict[str, CallLog] = {}
        self.unfinished: UnfinishedCall | None = None
        self.too_large: set[str] = set()
        """The functions of which a call's variables or results did not fit."""
        self.unrepeatable: set[str] = set()
        """What the run drew on that a second run would not get again."""
        self._room = MAX_BYTES
        self._padding = 0

    def log(self, name: str) -> CallLog:
        if name not in self.logs:
            self.logs[name] = CallLog(name)
        return self.logs[name]

    def want(self, calls: Collection[CallId], with_variables: Collection[CallId]) -> None:
        """Call before the run, with the calls that an earlier run kept."""
        for name, number in calls:
            self.log(name).wanted[number] = (name, number) in with_variables

    def counts(self) -> Counter[str]:
        return Counter({name: log.finished for name, log in self.logs.items() if log.finished})

    def is_routine(self, log: CallLog, calls: int) -> bool:
        """Is it enough to count so many more calls, and to note each as the latest?"""
        upcoming = range(log.finished + 1, log.finished + calls + 1)
        return not self._padding and not (log.wanted and any(n in log.wanted for n in upcoming))

    def record(
        self, concrete: Any, inputs: Any, captured: Any, ordinal: int, compiles: bool
    ) -> Generator[None, Ending, tuple[RecordedCall | None, Ending, float]]:
        """Around the `ordinal`th call of a trace. Returns its record, its ending and its time."""
        log = self.log(function_name(concrete.graph))
        number, log.latest = log.finished + 1, None
        shapes = shapes_of(inputs)
        is_new = ordinal <= FIRST_CALLS or shapes not in log.shapes
        call = None
        if number in log.wanted or (is_new and len(log.kept) < MAX_CALLS):
            log.shapes.add(shapes)
            if call := self._begin(log, number, concrete, inputs):
                is_early = ordinal <= CALLS_WITH_VARIABLES
                is_early = is_early and log.with_variables < 2 * CALLS_WITH_VARIABLES
                wholly = is_early or log.wanted.get(number, False)
                self._read_variables(log, call, [*inputs, *captured], wholly, compiles)
        if call:
            machine.wait_for_gpus()
        began = time.perf_counter()
        result, error = ending = yield
        if call and not error:
            machine.wait_for_gpus()
        seconds = time.perf_counter() - began
        if not error:
            log.finished = max(log.finished, number)
            if call:
                call.seconds = seconds
                self._end(log, call, result)
            else:
                log.latest = concrete, inputs, result
        return call, ending, seconds

    def _begin(self, log: CallLog, number: int, concrete: Any, inputs: Any) -> RecordedCall | None:
        if not self._fits(log, bytes_of(inputs), share=1 if number == 1 else 2):
            return None
        held = _on_host(inputs)
        return RecordedCall(held, concrete.graph, (log.name, number), parameters(concrete, held))

    def _read_variables(
        self, log: CallLog, call: RecordedCall, inputs: Any, wholly: bool, compiles: bool
    ) -> None:
        if not (wholly or compiles):
            call.has_all_weights = not any(t.dtype == tf.resource for t in inputs)
            return
        held = list(_variables(call.graph, inputs))
        size = 2 * sum(count * (dtype.size or 8) for _, dtype, count in held)
        if wholly and self._fits(log, size, share=2 if log.with_variables else 1):
            log.with_variables += 1
            call.has_all_weights = True
        else:
            call.has_all_weights = not held
            held = [v for v in held if compiles and v[1].is_integer and v[2] <= COUNTER_ELEMENTS]
        values = read_variables([(handle, dtype) for handle, dtype, _ in held])
        call.weights = [Weight(each[0], value) for each, value in zip(held, values, strict=True)]

    def _end(self, log: CallLog, call: RecordedCall, result: Any) -> None:
        outputs = tensors_in(result)
        if self._fits(log, bytes_of(outputs), share=1 if call.id[1] == 1 else 2):
            call.outputs = _on_host(outputs)
        if call.has_all_weights:
            known = [(w.handle, w.before.dtype) for w in call.weights if w.before is not None]
            values = iter(read_variables(known))
            call.weights = [
                w if w.before is None else w._replace(after=next(values)) for w in call.weights
            ]
        log.kept[call.id[1]] = call

    def _fits(self, log: CallLog, size: int, share: int) -> bool:
        """A later call takes only a share of the room, so that other functions get some."""
        if size * share > self._room:
            self.too_large.add(log.name)
            return False
        self._room -= size
        return True

    def close(self) -> None:
        """Call when the run has ended, to keep each function's last call."""
        for log in self.logs.values():
            if log.latest:
                (concrete, inputs, result), log.latest = log.latest, None
                if call := self._begin(log, log.finished, concrete, inputs):
                    self._end(log, call, result)

    def trace_raised(self, function: Any, args: Any, kwargs: Any) -> None:
        log = self.log(function._name)
        if self._fits(log, bytes_of(tf.nest.flatten((args, kwargs))), share=1):
            self.unfinished = UnfinishedCall((log.name, log.finished + 1), function, args, kwargs)

    def padded_call(self, bucketed: Any, /, *args: Any, **kwargs: Any) -> Watching:
        """What counts is the one call that the user made, without the padding."""
        log = self.log(bucketed._function._name)
        number = log.finished + 1
        self._padding += 1
        result, error = yield
        self._padding -= 1
        made = [log.kept.pop(n) for n in range(number, log.finished + 1) if n in log.kept]
        if log.finished < number:
            return
        log.finished, log.latest = number - bool(error), None
        if made and not error:
            call, given = made[-1], bucketed._signature.bind(*args, **kwargs).arguments
            call.id, log.kept[number] = (log.name, number), call
            call.parameters = {name: parameter(value) for name, value in given.items()}
            call.outputs = _on_host(tensors_in(result))


def _variables(graph: Any, inputs: Sequence[Any]) -> Iterator[tuple[Any, Any, int]]:
    """Yields each variable's handle, dtype and number of elements."""
    for placeholder, handle in zip(graph.inputs, inputs, strict=False):
        if placeholder.dtype == tf.resource:
            dtype, shape = held_type(placeholder)
            if dtype != tf.variant:
                yield handle, dtype, shape.num_elements() or 0
