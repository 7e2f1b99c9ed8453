"""Runs a traced graph op by op on TensorFlow's plain CPU kernels, changing nothing of the user's.

A value that cannot be had without a side effect is None, and so is all that depends on it.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.eager import record as tape_record
from tensorflow.python.ops import resource_variable_ops

from tfdebug_ext.model.graph import LOOP_OPS
from tfdebug_ext.runtime.graphs.graphs import Graphs, attribute, held_type

MAX_ZEROS = 10_000_000
_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2")
_TABLE_READS = ("LookupTableFindV2", "LookupTableSizeV2")
_ASSIGNS = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "ResourceScatter")
WRITES = (*_ASSIGNS, "ResourceApply")
"""How the types of the ops that write to a variable begin."""
_COLLECTIVE = re.compile(r"Collective|Nccl|CrossReplica|AllToAll|Xla(AllReduce|ReduceScatter)")
_DATA_INPUTS = {
    **dict.fromkeys(("GatherV2", "GatherNd", "StridedSlice", "Slice"), (0,)),
    **dict.fromkeys(("SparseSoftmaxCrossEntropyWithLogits", "FloorDiv", "FloorMod"), (0,)),
    **dict.fromkeys(("TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub"), (0, 2)),
    **{f"UnsortedSegment{kind}": (0,) for kind in ("Sum", "Max", "Min", "Prod")},
    "ScatterNd": (1,),
}
"""Whether these ops raise depends on the shapes of these inputs, and not on their values."""

Values = list[Any]
Check = Callable[[Any, Values, Values], Values]


class OutOfSteps(Exception):
    """The replay has used up its budget, or has got as far as it was to go."""


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The setting for any replay: off the user's tapes, and on the CPU, which checks indices."""
    with tape_record.stop_recording(), tf.device("/CPU:0"), np.errstate(all="ignore"):
        yield


def is_collective(kind: str) -> bool:
    """Such an op would wait for the other workers, or be taken for their next step's."""
    return bool(_COLLECTIVE.match(kind))


def is_refused_layout(op: Any, error: Exception) -> bool:
    """Many CPU kernels take channels last only, and say so. A GPU takes channels first too."""
    layout = attribute(op, "data_format")
    is_named = re.search(r"ND?HWC|data.format", str(error), re.IGNORECASE)
    return isinstance(layout, bytes) and layout.startswith(b"NC") and bool(is_named)


def is_static_shape(op: Any) -> bool:
    return bool(op.type == "Shape" and op.inputs[0].shape.is_fully_defined())


def _execute(op: Any, inputs: Values) -> Values | None:
    """One op, eagerly. None for a collective, and if its attributes hold a function or a tensor."""
    if is_collective(op.type):
        return None
    if op.type == "Const":
        return [tf.constant(tf.get_static_value(op.outputs[0]), op.outputs[0].dtype)]
    attributes = []
    for name in (known.name for known in op.op_def.attr):
        value = op.get_attr(name)
        items = value if isinstance(value, list) else [value]
        if any(hasattr(item, "unknown_rank") for item in items):
            value = tf.nest.map_structure(tf.TensorShape, value)
        elif any(hasattr(item, "SerializeToString") for item in items):
            return None
        attributes += [name, value]
    results = execute.quick_execute(
        op.type.encode(), len(op.outputs), inputs, tuple(attributes), context.context()
    )
    return list(results or ())


class Interpreter:
    def __init__(self, graphs: Graphs, watched: Iterable[Any], steps: int) -> None:
        """Besides what is asked for, it runs the `watched` ops and what they need."""
        self._graphs = graphs
        self._steps = steps
        self._watched = {id(op): op for op in watched}
        self._leads_to_watched = set(self._watched)
        for op in self._watched.values():
            while (op := graphs.callers.get(id(op.graph))) is not None:
                self._leads_to_watched.add(id(op))
        self._copies: dict[int, Any] = {}
        self._plans: dict[tuple[int, frozenset[int] | None], tuple[list[Any], set[int]]] = {}
        self.raised: dict[int, tuple[Any, Exception]] = {}
        self.refused_layouts: list[Any] = []
        """The ops that the CPU would not run channels first. They may be in `raised` too."""
        self.inputs_seen: dict[int, Values] = {}

    def variable(self, value: Any) -> Any:
        """The handle of a private variable with this value."""
        if value is None:
            return None
        # In a strategy's scope, `tf.Variable` would broadcast to the other workers.
        copy = resource_variable_ops.ResourceVariable(value, trainable=False)
        self._copies[id(copy.handle)] = copy
        return copy.handle

    def run(
        self, graph: Any, inputs: Values, wanted: frozenset[int] | None, check: Check | None = None
    ) -> Values:
        """`wanted` are the outputs to compute; None runs every op. `check` may replace results."""
        values = dict(zip(map(id, graph.inputs), inputs, strict=False))
        for op, slots in self._plan(graph, wanted)[0]:
            given = [values.get(id(tensor)) for tensor in op.inputs]
            results = self.step(op, given, slots)
            results = check(op, given, results) if check else results
            values.update(zip(map(id, op.outputs), results, strict=True))
        return [values.get(id(tensor)) for tensor in graph.outputs]

    def step(self, op: Any, given: Values, slots: frozenset[int] | None = None) -> Values:
        self._steps -= 1
        if self._steps < 0:
            raise OutOfSteps
        unknown = [None] * len(op.outputs)
        if id(op) in self._watched:
            self.inputs_seen.setdefault(id(op), given)
        if bodies := self._bodies(op):
            if id(op) in self._watched:
                raise OutOfSteps  # A call is watched only for its arguments.
            return self._control(op, bodies, given, slots) or unknown
        if is_static_shape(op):
            return [tf.constant(op.inputs[0].shape.as_list(), op.outputs[0].dtype)]
        if op.type == "Identity":
            return given
        if made_up := id(op) in self._watched and any(value is None for value in given):
            given = self._with_zeros(op, given)
        if not self._may_run(op, given):
            if op.type.startswith(WRITES):
                self._copies.pop(id(given[0]), None)
            return unknown
        try:
            results = _execute(op, given)
        except tf.errors.OpError as error:
            if is_refused_layout(op, error):
                self.refused_layouts.append(op)
            if isinstance(error, tf.errors.InvalidArgumentError):
                self.raised.setdefault(id(op), (op, error))
            return unknown
        return unknown if made_up or results is None else results

    def _may_run(self, op: Any, given: Values) -> bool:
        if any(value is None for value in given):
            return False
        handles = [value for value in given if value.dtype == tf.resource]
        if handles and op.type not in _TABLE_READS:
            return all(id(handle) in self._copies for handle in handles)
        return not op._is_stateful or op.type in (*_CHECKS, *_TABLE_READS)

    def _with_zeros(self, op: Any, given: Values) -> Values:
        given = list(given)
        for index in _DATA_INPUTS.get(op.type, ()):
            tensor = op.inputs[index]
            if given[index] is None and (tensor.shape.num_elements() or math.inf) <= MAX_ZEROS:
                given[index] = tf.zeros(tensor.shape, tensor.dtype)
        if op.type == "ResourceGather" and not attribute(op, "batch_dims"):
            dtype, shape = held_type(op.inputs[0])
            if shape.rank and shape[0] is not None:
                given[0] = self.variable(tf.zeros([shape[0]], dtype))
        return given

    # Loops, branches and calls

    def _bodies(self, op: Any) -> list[Any]:
        node = self._graphs.plain(id(op.graph)).by_name[op.name]
        return [self._graphs.live[body.graph.key] for body in node.bodies]

    def _control(
        self, op: Any, bodies: Sequence[Any], given: Values, slots: frozenset[int] | None
    ) -> Values | None:
        results = None
        if op.type in LOOP_OPS:
            results = self._loop(
                bodies[0], bodies[1], given, None if slots is None else self._carried(op, slots)
            )
        elif "Call" in op.type:
            results = self.run(bodies[0], given, slots)
        elif given[0] is not None:
            choice = int(not given[0].numpy()) if "If" in op.type else int(given[0])
            results = self.run(
                bodies[choice if 0 <= choice < len(bodies) else -1], given[1:], slots
            )
        if results is None:
            # What did not run might have written to any variable that it was given.
            for value in given:
                self._copies.pop(id(value), None)
        return results and results[: len(op.outputs)]

    def _loop(
        self, test: Any, body: Any, state: Values, slots: frozenset[int] | None
    ) -> Values | None:
        while (going := self.run(test, state, frozenset({0}))[0]) is not None:
            if not going.numpy():
                return state
            state = self.run(body, state, slots)
        return None

    def _carried(self, op: Any, slots: frozenset[int]) -> frozenset[int]:
        """The loop variables that `slots`, the condition and the watched ops depend on."""
        test, body = self._bodies(op)
        carried = slots | self._plan(test, frozenset({0}))[1]
        while not (more := self._plan(body, carried)[1]) <= carried:
            carried |= more
        return carried

    # Choosing what to run

    def _plan(self, graph: Any, wanted: frozenset[int] | None) -> tuple[list[Any], set[int]]:
        """The ops to run, in order, each with the outputs needed of it; and the inputs needed."""
        if (id(graph), wanted) not in self._plans:
            ops = graph.get_operations()
            needs = None if wanted is None else self._needs(graph, ops, wanted)
            inputs = {id(tensor.op): index for index, tensor in enumerate(graph.inputs)}
            chosen = [op for op in ops if needs is None or id(op) in needs]
            steps = [
                (op, None if needs is None else frozenset(needs[id(op)]))
                for op in _inputs_first(chosen)
                if id(op) not in inputs or op.type == "Const"
            ]
            used = {inputs[id(op)] for op in chosen if id(op) in inputs}
            self._plans[id(graph), wanted] = steps, used
        return self._plans[id(graph), wanted]

    def _needs(self, graph: Any, ops: Sequence[Any], wanted: frozenset[int]) -> dict[int, set[int]]:
        needs: dict[int, set[int]] = defaultdict(set)
        pending = [(t.op, t.value_index) for i, t in enumerate(graph.outputs) if i in wanted]
        pending += [
            (op, None) for op in ops if id(op) in self._leads_to_watched or self._counts(op)
        ]
        while pending:
            op, slot = pending.pop()
            if id(op) in needs and (slot is None or slot in needs[id(op)]):
                continue
            needs[id(op)].update(() if slot is None else (slot,))
            for index in self._inputs_needed(op, frozenset(needs[id(op)])):
                pending.append((op.inputs[index].op, op.inputs[index].value_index))
        return needs

    def _counts(self, op: Any) -> bool:
        """Does it write to an integer variable, which an index might later be read from?"""
        if op.type.startswith(_ASSIGNS):
            return not op.inputs[-1].dtype.is_floating
        bodies = self._bodies(op) if op._is_stateful else ()
        return any(self._counts(inner) for body in bodies for inner in body.get_operations())

    def _inputs_needed(self, op: Any, slots: frozenset[int]) -> Iterable[int]:
        everything = range(len(op.inputs))
        if is_static_shape(op):
            return ()
        if not (bodies := self._bodies(op)) or id(op) in self._watched:
            data = _DATA_INPUTS.get(op.type, ()) if not slots else ()
            return [
                i for i in everything if i not in data or not op.inputs[i].shape.is_fully_defined()
            ]
        if op.type in LOOP_OPS:
            return self._carried(op, slots)
        shift = "Call" not in op.type
        used = {index + shift for body in bodies for index in self._plan(body, slots)[1]}
        return [index for index in everything if index in used or index < shift]


def _inputs_first(ops: Sequence[Any]) -> list[Any]:
    """Keep the order, except that a differentiated loop has inputs that were made after it."""
    waiting, ordered = {id(op) for op in ops}, []

    def place(op: Any) -> None:
        if id(op) in waiting:
            waiting.remove(id(op))
            for tensor in op.inputs:
                place(tensor.op)
            ordered.append(op)

    for op in ops:
        place(op)
    return ordered
