"""Runs a call of the history again, on copies of its variables."""

from __future__ import annotations

import re
import time
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import tensorflow as tf

from tfdebug_ext.model.graph import LOOP_OPS
from tfdebug_ext.model.values import NoValues
from tfdebug_ext.runtime.graphs.graphs import (
    Graphs,
    attribute,
    is_compiled,
    is_draw,
    read_variables,
)
from tfdebug_ext.runtime.record.batches import Batches, GuessedBatches
from tfdebug_ext.runtime.record.windows import Call, Handle, with_handle
from tfdebug_ext.runtime.replay import as_xla, draws, streams
from tfdebug_ext.runtime.replay.interpreter import (
    Check,
    Interpreter,
    OutOfSteps,
    Values,
    is_static_shape,
)

DRAWN = "depends on random draws or on batches that a replay cannot have again"
_REPEATABLE = re.compile(
    r"\w*Variable\w*|Resource\w+|VarIsInitializedOp|While|If|Case|StatefulPartitionedCall|Assert"
    r"|CheckNumerics\w*|RngReadAndSkip|LookupTable(Find|Size)V2|NoOp"
)
T = TypeVar("T")


class Tags(Generic[T]):
    """Something to know about an eager tensor, for as long as that lives."""

    def __init__(self) -> None:
        self._tags: dict[int, tuple[Any, T]] = {}

    def __bool__(self) -> bool:
        return bool(self._tags)

    def get(self, value: Any) -> T | None:
        found = self._tags.get(id(value))
        return found[1] if found and found[0]() is value else None

    def set(self, value: Any, tag: T) -> None:
        if value is not None:
            self._tags[id(value)] = weakref.ref(value), tag

    def remove(self, value: Any) -> None:
        self._tags.pop(id(value), None)


@dataclass
class State:
    """The variables between two calls, by the id of the real one's handle."""

    values: dict[int, Any] = field(default_factory=dict)
    drawn: set[int] = field(default_factory=set)
    """Those that have followed other random draws than the real ones."""
    batch: int = 0
    """How many of the window's batches have been used."""

    def updated(self, values: Mapping[int, Any] | None) -> State:
        return State(self.values | {**(values or {})}, self.drawn - {*(values or ())}, self.batch)


def concrete_of(call: Call) -> Any:
    if (concrete := call.trace.concrete) is None:
        raise NoValues(f"`{call.trace.name}` is no longer in memory. Check its cell again.")
    return concrete


def inputs_of(call: Call) -> list[Any]:
    """Returns a call's arguments and captures. A `Handle` stands for each resource."""
    if not call.trace.is_plain:
        return list(call.inputs)
    return [*call.inputs, *map(with_handle, concrete_of(call).captured_inputs)]


class Rerun(Interpreter):
    """Runs every op of a call. Subclasses `observe` the values, which are freed after their use.

    A random op gets a stand-in, and `drawn` marks all that follows from it.
    """

    follows_xla = True

    def __init__(self, graphs: Graphs, deadline: float, seed: int = 0) -> None:
        super().__init__(graphs, (), 2**62)
        self.drawn: Tags[bool] = Tags()
        self.blocker: str | None = None
        """What the first value that could not be had depends on."""
        self.loops: list[int] = []
        """The iteration of each loop that is running, outermost first."""
        self.batch = 0
        self.elements = 0
        """How many elements its loops over datasets have taken."""
        self.is_compiled = False
        self.takes_shortcuts = False
        """Whether a repeatable function runs as a whole, with none of its ops observed."""
        self._deadline = deadline
        self._draws = draws.StandIns(seed)
        self._batches: Batches | GuessedBatches | None = None
        self._iterator = streams.Stream()
        self._streams = streams.Streams(self._run_inner, self._took)
        self._handles: dict[int, Any] = {}
        self._is_guessing = False
        self._last_uses: dict[int, dict[int, list[int]]] = {}

    def observe(self, op: Any, given: Values, results: Values) -> None:
        """Hears of each op but those that run other graphs."""

    def bind(self, tensor: Any, value: Any) -> None:
        """Hears of the value of each of a graph's tensors, its inputs too."""

    def call(self, call: Call, state: State) -> Values:
        """`state` is as the call found it."""
        window = call.window()
        self.batch, self._batches = state.batch, window.batches if window else None
        return self.enter(concrete_of(call), inputs_of(call), state)

    def enter(self, concrete: Any, given: Values, state: State) -> Values:
        graph = concrete.graph
        self._graphs.add(graph)
        self.is_compiled = is_compiled(concrete)
        inputs = [self._input(value, state) for value in given]
        self.started(inputs)
        if self.takes_shortcuts and self._is_repeatable(graph, inputs):
            return self._run_whole(concrete._inference_function, inputs)
        return self.run(graph, inputs, None)

    def started(self, inputs: Values) -> None:
        """Hears of the call's inputs."""

    def state_after(self, before: State) -> State:
        held = {k: h for k, h in self._handles.items() if id(h) in self._copies}
        values = read_variables([(h, self._copies[id(h)].dtype) for h in held.values()])
        found = before.values | dict.fromkeys(self._handles) | dict(zip(held, values, strict=True))
        drawn = {key for key, handle in held.items() if self.drawn.get(handle)}
        return State(found, (before.drawn - held.keys()) | drawn, self.batch)

    def handle_for(self, key: int) -> Any:
        """Returns the handle of the copy of a real variable."""
        return self._handles.get(key)

    def _input(self, value: Any, state: State) -> Any:
        if tf.is_symbolic_tensor(value):  # It leaked from a finished graph, and has no value.
            return None
        if not isinstance(value, Handle):
            return value
        if value.key not in state.values:
            live = value.live()
            is_iterator = self._batches and value.key == self._batches.iterator
            return self._iterator if is_iterator else live
        if value.key not in self._handles:
            self._handles[value.key] = handle = self.variable(state.values[value.key])
            if value.key in state.drawn:
                self.drawn.set(handle, True)
        return self._handles[value.key]

    def run(
        self, graph: Any, inputs: Values, wanted: frozenset[int] | None, check: Check | None = None
    ) -> Values:
        values = dict(zip(map(id, graph.inputs), inputs, strict=False))
        for tensor, value in zip(graph.inputs, inputs, strict=False):
            self.bind(tensor, value)
        plan = self.steps(graph)
        last_uses = self._last_uses.get(id(graph)) or self._find_last_uses(graph, plan)
        for op in plan:
            results = self.step(op, [values.get(id(tensor)) for tensor in op.inputs])
            for tensor, value in zip(op.outputs, results, strict=True):
                values[id(tensor)] = value
                self.bind(tensor, value)
            for key in last_uses.get(id(op), ()):
                values.pop(key, None)
        return [values.get(id(tensor)) for tensor in graph.outputs]

    def steps(self, graph: Any) -> Sequence[Any]:
        """Returns the ops to run, in order."""
        return [op for op, _ in self._plan(graph, None)[0]]

    def _find_last_uses(self, graph: Any, plan: Sequence[Any]) -> dict[int, list[int]]:
        readers = {id(t): id(op) for op in plan for t in (*op.outputs, *op.inputs)}
        for tensor in graph.outputs:
            readers.pop(id(tensor), None)
        found = self._last_uses[id(graph)] = {}
        for tensor, reader in readers.items():
            found.setdefault(reader, []).append(tensor)
        return found

    def step(self, op: Any, given: Values, slots: frozenset[int] | None = None) -> Values:
        if time.monotonic() > self._deadline:
            raise OutOfSteps
        if bodies := self._bodies(op):
            return self._nested(op, bodies, given) or [None] * len(op.outputs)
        kind, is_known = op.type, not any(value is None for value in given)
        is_drawn = self._is_guessing
        if kind.startswith("IteratorGetNext") and given[0] is self._iterator:
            results = self._next_batch(op)
        elif kind in streams.KINDS or any(type(value) is streams.Stream for value in given):
            return self._stream(op, given)
        elif is_known and is_draw(op) and (stand_in := self._draws.draw(op, given)) is not None:
            results, is_drawn = [stand_in], True
        elif is_known and self.is_compiled and self.follows_xla and as_xla.differs(op, given):
            results = as_xla.run(op, given)
        else:
            results = super().step(op, given)
        if is_known and not self.blocker and any(value is None for value in results):
            self.blocker = draws.blocker(op)
        if is_drawn or (self.drawn and not _is_settled(op) and any(map(self.drawn.get, given))):
            self._mark_drawn(op, given, results)
        elif kind == "AssignVariableOp":
            self.drawn.remove(given[0])
        self.observe(op, given, results)
        return results

    def _may_run(self, op: Any, given: Values) -> bool:
        is_source = op.type in streams.SOURCES and not any(value is None for value in given)
        return is_source or super()._may_run(op, given)

    def _mark_drawn(self, op: Any, given: Values, results: Values) -> None:
        if op.type != "Identity":
            written = given[:1] if not op.outputs and "Apply" not in op.type else given
            handles = (v for v in written if not op.outputs and id(v) in self._copies)
            for value in (*results, *handles):
                self.drawn.set(value, True)

    def _next_batch(self, op: Any) -> Values:
        assert self._batches
        is_optional = op.type.endswith("AsOptional")
        if (parts := self._batches.tensors(self.batch)) is None:
            is_known = is_optional and self._batches.is_real
            return [tf.raw_ops.OptionalNone()] if is_known else [None] * len(op.outputs)
        self.batch += 1
        self._drew(parts, self._batches.is_real)
        return [self._packed(parts)] if is_optional else parts

    def _stream(self, op: Any, given: Values) -> Values:
        is_next = op.type.startswith("IteratorGetNext")
        try:
            if op.type in ("Identity", "OptionsDataset"):
                return given[:1]
            if (is_next or op.type in streams.KINDS) and not any(v is None for v in given):
                results = self._streams.step(op, given)
                return [self._packed(results)] if op.type.endswith("AsOptional") else results
        except streams.Unreadable:
            for copy in list(self._copies):
                del self._copies[copy]  # The loop might have written to any.
        if op.outputs:
            self.blocker = self.blocker or "a dataset that cannot be read again"
        return [None] * len(op.outputs)

    def _run_inner(self, graph: Any, inputs: Values) -> Values:
        self._graphs.add(graph)
        return self.run(graph, inputs, None)

    def _took(self, element: Values, is_real: bool) -> None:
        self.elements += 1
        self._drew(element, is_real)

    def _drew(self, parts: Values, is_real: bool) -> None:
        for part in () if is_real else parts:
            self.drawn.set(part, True)
        self.started_batch(parts)

    def _packed(self, parts: Values) -> Any:
        if not parts:
            return tf.raw_ops.OptionalNone()
        packed = self.pack(parts)
        if any(map(self.drawn.get, parts)):
            self.drawn.set(packed, True)
        return packed

    def started_batch(self, parts: Values) -> None:
        """Hears of each batch that the call draws."""

    def pack(self, parts: Values) -> Any:
        return tf.raw_ops.OptionalFromValue(components=parts)

    def _nested(self, op: Any, bodies: Sequence[Any], given: Values) -> Values | None:
        if "Call" in op.type and self.takes_shortcuts and self._is_repeatable(bodies[0], given):
            return self._run_whole(self._graphs.functions[id(bodies[0])], given)[: len(op.outputs)]
        outer = self._is_guessing, self.is_compiled
        self.is_compiled |= bool(attribute(op, "_XlaMustCompile"))
        if "Call" not in op.type and op.type not in LOOP_OPS:
            self._is_guessing |= bool(self.drawn.get(given[0]))
        results = self._control(op, bodies, given, None)
        if results and self._is_guessing and not outer[0]:
            # An arm may hand back one of its inputs, which is itself no less real.
            results = [self._drawn_copy(value) for value in results]
        self._is_guessing, self.is_compiled = outer
        return results

    def _drawn_copy(self, value: Any) -> Any:
        if value is None or value.dtype == tf.resource:
            return value
        self.drawn.set(copy := tf.raw_ops.Identity(input=value), True)
        self.copied(value, copy)
        return copy

    def copied(self, value: Any, copy: Any) -> None:
        """Hears of a value that goes on as another object."""

    def _loop(
        self, test: Any, body: Any, state: Values, slots: frozenset[int] | None
    ) -> Values | None:
        self.loops.append(0)
        while (going := self.run(test, state, None)[0]) is not None and going.numpy():
            self._is_guessing |= bool(self.drawn.get(going))
            self.loops[-1] += 1
            state = self.run(body, state, None)
        self.loops.pop()
        return None if going is None else state

    def _is_repeatable(self, graph: Any, inputs: Values) -> bool:
        """Does the graph give the same again, and touch nothing but these copies?"""
        if any(value is None or type(value) is streams.Stream for value in inputs):
            return False
        if graph not in _IS_REPEATABLE:
            nodes = (node for _, node in self._graphs.plain(id(graph)).walk())
            _IS_REPEATABLE[graph] = all(
                not n.stateful or _REPEATABLE.fullmatch(n.op) for n in nodes
            )
        return _IS_REPEATABLE[graph]

    def _run_whole(self, function: Any, inputs: Values) -> Values:
        try:
            results = list(function.call_flat(*inputs) or ())
        except tf.errors.OpError:
            return [None] * len(function.graph.outputs)  # The real call raised too.
        if self._is_guessing or any(map(self.drawn.get, inputs)):
            for value in (*results, *(value for value in inputs if id(value) in self._copies)):
                self.drawn.set(value, True)
        return results


_IS_REPEATABLE: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


def _is_settled(op: Any) -> bool:
    """Is its result the same whatever numbers its input holds?"""
    return is_static_shape(op) or op.type == "OptionalHasValue"
