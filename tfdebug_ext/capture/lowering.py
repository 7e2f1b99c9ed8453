"""Has XLA lower a graph, again and again, with a stand-in for each op that it refuses."""

from __future__ import annotations

import math
import sys
from typing import Any, Literal

import tensorflow as tf
from tensorflow.core.framework import function_pb2
from tensorflow.python.ops import handle_data_util

from tfdebug_ext.capture import errors
from tfdebug_ext.capture.graphs import Graphs
from tfdebug_ext.capture.recording import Root
from tfdebug_ext.capture.stand_ins import stand_in
from tfdebug_ext.capture.worker_client import WORKER
from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.probe import Blocker, Lowering

MAX_ROUNDS = 40
SENT_ELEMENTS = 100_000
"""Larger arguments go as zeros: XLA needs the values only of those that it takes as constants."""


def blocker_in(message: str, node: NodeRef | None) -> Blocker:
    kind: Literal["kernel", "unbounded", "other"] = "other"
    if "No registered" in message or "unsupported operations" in message:
        kind = "kernel"
    elif "fixed tensor list size" in message:
        kind = "unbounded"
    return Blocker(kind, node, errors.gist(message))


def lower(key: int, root: Root | None, graphs: Graphs) -> Lowering:
    """`root` is given where the graph was called from eager code, and so has real arguments."""
    live, plain = graphs.live[key], graphs.plain(key)
    atomic = root.concrete._inference_function if root else graphs.functions[key]
    library = _library(atomic)
    names = {key: atomic.name} | {k: f.name for k, f in graphs.functions.items() if k != key}
    main = library[_text(atomic.name)]
    arguments, exact = _arguments(live, root, len(main.signature.input_arg))
    blockers: list[Blocker] = []
    for index in reversed(range(len(arguments))):
        if live.inputs[index].dtype == tf.string:
            # XLA refuses a string argument whether or not it is used, and names no op for it.
            blockers.append(Blocker("kernel", graphs.ref(live.inputs[index].op), ""))
            stand_in(main, live.inputs[index].op)
            del arguments[index]
    for _ in range(MAX_ROUNDS):
        verdict, message = WORKER.ask(
            {
                "name": main.signature.name,
                "functions": [function.SerializeToString() for function in library.values()],
                "arguments": arguments,
                "modules": _op_libraries(plain.walk()),
            }
        )
        if verdict == "problem":
            return Lowering(tuple(blockers), complete=False, problem=message)
        if message is None:
            return Lowering(tuple(blockers), complete=True)
        blocker = blocker_in(message, errors.node_in(message, plain))
        if verdict == "died":
            blocker = Blocker("abort", None, message)
        if blocker.kind != "kernel" or blocker.node in (None, *(b.node for b in blockers)):
            # With made-up shapes or stand-ins, any other objection might be our own doing.
            if blocker.kind == "unbounded" or (exact and not blockers):
                blockers.append(blocker)
            break
        assert blocker.node
        blockers.append(blocker)
        op = graphs.op(blocker.node)
        for name, function in library.items():
            # A differentiated function is in the library twice, once with its saved values.
            if name == _text(names[blocker.node.graph]) or op.graph.name in name:
                stand_in(function, op)
    return Lowering(tuple(blockers), complete=False)


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name


def _library(atomic: Any) -> dict[str, Any]:
    """Copies of the function's definition and of all that it calls."""
    found: dict[str, Any] = {}
    pending = [atomic]
    while pending:
        if (name := _text((function := pending.pop()).name)) not in found:
            found[name] = function_pb2.FunctionDef()
            found[name].CopyFrom(function.cached_definition)
            pending += [*function.children, *function.graph._functions.values()]
    return found


def _op_libraries(nodes: Any) -> list[str]:
    """Packages such as TensorFlow Text, if the graph has ops that only they register."""
    if all(hasattr(tf.raw_ops, node.op) for _, node in nodes):
        return []
    return [
        name for name in list(sys.modules) if name.startswith("tensorflow_") and "." not in name
    ]


def _arguments(graph: Any, root: Root | None, count: int) -> tuple[list[Any], bool]:
    """What the worker needs to make each argument, and whether all were the real ones."""
    real = {id(internal): external for external, internal in graph.captures}
    if root and root.inputs:
        real.update(zip(map(id, graph.inputs), root.inputs[0], strict=False))
    described = [_describe(tensor, real.get(id(tensor))) for tensor in graph.inputs[:count]]
    return [argument for argument, _ in described], all(exact for _, exact in described)


def _describe(placeholder: Any, value: Any) -> tuple[tuple[bool, int, list[int], Any], bool]:
    dtype, shape = placeholder.dtype, placeholder.shape
    eager = value is not None and not tf.is_symbolic_tensor(value)
    is_variable = dtype == tf.resource
    if is_variable:
        held = handle_data_util.get_resource_handle_data(placeholder).shape_and_type
        dtype = tf.as_dtype(held[0].dtype) if held else tf.variant
        shape = tf.TensorShape(held[0].shape if held else ())
    elif eager:
        shape = value.shape
    if dtype in (tf.variant, tf.resource, tf.string):
        return (is_variable, tf.float32.as_datatype_enum, [], None), False
    sizes = [1 if size is None else size for size in (shape.as_list() if shape.rank else [])]
    sent = None
    if eager and math.prod(sizes) <= SENT_ELEMENTS:
        try:
            read = tf.raw_ops.ReadVariableOp(resource=value, dtype=dtype) if is_variable else value
            sent = read.numpy()
        except tf.errors.OpError:
            eager = False
    # Sizes and indices are integers; without their values XLA's answer may not be the real one.
    exact = shape.is_fully_defined() and (eager or not dtype.is_integer)
    return (is_variable, dtype.as_datatype_enum, sizes, sent), exact
