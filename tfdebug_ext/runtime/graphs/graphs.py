"""Live graphs as plain data, and the way back from a node to its op."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.eager import record as tape_record
from tensorflow.python.framework import ops
from tensorflow.python.ops import handle_data_util

from tfdebug_ext.model.graph import Body, Graph, Node, NodeRef, Port, TensorType
from tfdebug_ext.model.reachable import reachable

Role = Literal["call", "loop", "condition", "branch"]
_LOOP: list[tuple[str, Role, str]] = [("cond", "condition", "condition"), ("body", "loop", "loop")]
_IF: list[tuple[str, Role, str]] = [
    ("then_branch", "branch", "if true"),
    ("else_branch", "branch", "if false"),
]
_CASE: list[tuple[str, Role, str]] = [("branches", "branch", "case")]
_CALL: list[tuple[str, Role, str]] = [("f", "call", "")]
_BODIES = {
    **dict.fromkeys(("While", "StatelessWhile"), _LOOP),
    **dict.fromkeys(("If", "StatelessIf"), _IF),
    **dict.fromkeys(("Case", "StatelessCase"), _CASE),
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), _CALL),
}


def attribute(op: Any, name: str) -> Any:
    try:
        return op.get_attr(name)
    except ValueError:
        return None


def is_compiled(concrete: Any) -> bool:
    """Was this trace made with `jit_compile=True`?"""
    flag = concrete._attrs.get("_XlaMustCompile")
    return bool(flag and flag.b)


def function_named(graph: Any, name: str) -> Any:
    while graph is not None:
        if (function := graph._get_function(name)) is not None:
            return function
        graph = getattr(graph, "outer_graph", None)
    return None


_DRAWS = re.compile("Random|TruncatedNormal|Multinomial|CandidateSampler")
_new = tuple.__new__
"""A `NamedTuple`'s own constructor takes twice as long, and a graph has many."""
_PRODUCTS = re.compile(r"MatMul|Einsum|Conv(\dD|2d|$)|Cudnn|XlaDot")


class Graphs:
    """A graph's key is its `id`, which stays its own because this class keeps the graph alive."""

    def __init__(self) -> None:
        self.live: dict[int, Any] = {}
        self.callers: dict[int, Any] = {}
        self.functions: dict[int, Any] = {}
        self._plain: dict[int, Graph] = {}
        self._types: dict[tuple[Any, ...], TensorType] = {}
        self._positions: dict[int, dict[Any, int]] = {}

    def add(self, graph: Any) -> int:
        self.live[id(graph)] = graph
        return id(graph)

    def ref(self, op: Any) -> NodeRef:
        return NodeRef(self.add(op.graph), op.name)

    def op(self, ref: NodeRef) -> Any:
        return self.live[ref.graph].get_operation_by_name(ref.name)

    def position(self, op: Any) -> int:
        """How many ops its graph had before it."""
        key = self.add(op.graph)
        if key not in self._positions:
            self._positions[key] = {o: i for i, o in enumerate(op.graph.get_operations())}
        return self._positions[key][op]

    def plain(self, key: int) -> Graph:
        if key not in self._plain:
            graph = self.live[key]
            self._plain[key] = Graph(
                key,
                graph.name,
                tuple(self._nodes(graph)),
                # Until a trace ends, a variable among its arguments is listed by its own handle.
                inputs=tuple(t.op.name for t in graph.inputs if getattr(t, "graph", None) is graph),
                outputs=tuple(map(_port, graph.outputs)),
                captured=frozenset(internal.op.name for _, internal in graph.captures),
            )
        return self._plain[key]

    def _nodes(self, graph: Any) -> Iterator[Node]:
        ports: dict[int, Port] = {}
        for op in graph.get_operations():
            name, kind, outputs = op.name, op.type, []
            for slot, tensor in enumerate(op.outputs):
                ports[id(tensor)] = _new(Port, (name, slot))
                outputs.append(self._type(tensor))
            inputs = tuple([ports.get(id(tensor)) or _port(tensor) for tensor in op.inputs])
            bodies = tuple(self._bodies(op)) if kind in _BODIES else ()
            yield _new(Node, (name, kind, inputs, tuple(outputs), op._is_stateful, bodies))

    def _type(self, tensor: Any) -> TensorType:
        """`tensor.shape` and `dtype.name` are slow, and a graph has few types."""
        sizes, unknown_rank = tensor._shape
        key = (id(tensor._dtype), unknown_rank, *sizes)
        if (found := self._types.get(key)) is None:
            found = TensorType(tensor.dtype.base_dtype.name, tensor._shape_tuple())
            self._types[key] = found
        return found

    def _bodies(self, op: Any) -> list[Body]:
        bodies = []
        for name, role, label in _BODIES[op.type]:
            value = op.get_attr(name)
            for index, named in enumerate(value if isinstance(value, list) else [value]):
                # A TensorFlow 1 `Defun`, as in the dense `ctc_loss`, keeps no graph to read.
                if not hasattr(function := function_named(op.graph, named.name), "graph"):
                    continue
                key = self.add(function.graph)
                self.callers.setdefault(key, op)
                self.functions.setdefault(key, function)
                title = f"{label} {index}" if isinstance(value, list) else label
                compiled = bool(attribute(op, "_XlaMustCompile"))
                bodies.append(Body(role, title or function.graph.name, self.plain(key), compiled))
        return bodies


def _port(tensor: Any) -> Port:
    return Port(tensor.op.name, tensor.value_index)


def held_type(handle: Any) -> tuple[Any, Any]:
    """The dtype and shape of a variable. Tables and iterators count as variants."""
    held = handle_data_util.get_resource_handle_data(handle).shape_and_type
    if len(held) != 1:
        return tf.variant, tf.TensorShape(())
    return tf.as_dtype(held[0].dtype), tf.TensorShape(held[0].shape)


def on_host(tensor: Any) -> Any:
    """Returns an eager tensor in host memory, so that keeping it takes none of a GPU's."""
    if "CPU" in tensor.backing_device or tensor.dtype in (tf.resource, tf.variant):
        return tensor
    with tf.device("/CPU:0"), tape_record.stop_recording():
        return tf.raw_ops.Identity(input=tensor)


def bytes_of(tensors: Iterable[Any]) -> int:
    """Counts only the eager tensors among them."""
    eager = (tensor for tensor in tensors if type(tensor) is ops.EagerTensor)
    return sum(tensor._num_elements() * (tensor.dtype.size or 8) for tensor in eager)


def read_variable(handle: Any, dtype: Any) -> Any:
    """Returns its value in host memory, or None for a variable that never got one."""
    try:
        attributes = ("dtype", dtype._type_enum)
        (value,) = execute.quick_execute(
            b"ReadVariableOp", 1, [handle], attributes, context.context()
        )
        return on_host(value)
    except tf.errors.OpError:
        return None


def read_variables(held: Sequence[tuple[Any, Any]]) -> list[Any]:
    """Returns the value of each handle and dtype. On a CPU, that copies nothing."""
    if not held:
        return []
    handles, dtypes = [handle for handle, _ in held], [dtype._type_enum for _, dtype in held]
    try:
        attributes = ("N", len(held), "dtypes", dtypes)
        read = execute.quick_execute(
            b"_ReadVariablesOp", len(held), handles, attributes, context.context()
        )
    except tf.errors.OpError:  # They are on several devices, or one has no value yet.
        return [read_variable(handle, dtype) for handle, dtype in held]
    return list(read) if "CPU" in read[0].backing_device else list(map(on_host, read))


def share_a_buffer(old: Any, new: Any) -> bool:
    """Two readings of a variable on a CPU do, unless it was written in between."""
    first, second = np.asarray(old._numpy()), np.asarray(new._numpy())
    return first.shape == second.shape and np.may_share_memory(first, second)


def is_draw(op: Any) -> bool:
    """Does the op draw from a random stream that only TensorFlow's kernel knows?"""
    return _draws(op.type) and bool(op._is_stateful)


@functools.cache
def _draws(kind: str) -> bool:
    return bool(_DRAWS.search(kind))


def kinds_and_names(graph: Any) -> Iterator[tuple[str, str]]:
    """Yields those of each op in a graph and in the functions that it calls."""
    yield from ((op.type, op.name) for op in graph.get_operations())
    for function in graph._functions.values():
        yield from ((node.op, node.name) for node in function.cached_definition.node_def)


def op_types(graph: Any) -> set[str]:
    """Returns those in a graph and in the functions that it calls."""
    return {kind for kind, _ in kinds_and_names(graph)}


def has_random_ops(graph: Any) -> bool:
    """Stateless ones count too."""
    return any(map(_draws, op_types(graph)))


def multiplies_matrices(graph: Any) -> bool:
    """Has it an op that a GPU may run in TensorFloat-32?"""
    return any(map(_PRODUCTS.search, op_types(graph)))


def draws_in(graph: Any) -> list[Any]:
    """Returns the `NodeDef` of each such op in a graph and in the functions that it calls."""
    nodes = [op.node_def for op in graph.get_operations() if is_draw(op)]
    for function in graph._functions.values():
        inner = function.cached_definition.node_def
        nodes += (node for node in inner if _draws(node.op) and "seed2" in node.attr)
    return nodes


def input_values(graph: Any, given: Sequence[Any]) -> list[Any]:
    """The eager value of each of a graph's inputs, or None."""
    captured = {id(internal): external for external, internal in graph.captures}
    values = [*given, *(captured.get(id(tensor)) for tensor in graph.inputs[len(given) :])]
    return [None if tf.is_symbolic_tensor(value) else value for value in values]


def ancestors(ops: Iterable[Any], stop: Callable[[Any], bool]) -> list[Any]:
    """`Graph.ancestors` for live ops, whose graph may be unfinished or emptied."""
    return reachable(ops, lambda op: () if stop(op) else (tensor.op for tensor in op.inputs))
