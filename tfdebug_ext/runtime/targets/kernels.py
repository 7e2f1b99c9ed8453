"""Asks the installed kernel registry what XLA, or a GPU, has no kernel for."""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import kernels

from tfdebug_ext.model.graph import Graph, Node, NodeRef
from tfdebug_ext.model.probe import MissingKernel
from tfdebug_ext.model.trace import KernelKind
from tfdebug_ext.runtime.graphs.graphs import Graphs, attribute, function_named

Constraints = dict[str, frozenset[int]]


_DEVICE_TYPES = {"xla": ("XLA_CPU_JIT",), "xla_gpu": ("XLA_GPU_JIT",), "gpu": ("GPU", "DEFAULT")}


@cache
def _xla_kernels(kind: KernelKind = "xla") -> dict[str, list[Constraints]]:
    def registered() -> list[Any]:
        found = kernels.get_all_registered_kernels().kernel
        return [kernel for kernel in found if kernel.device_type in _DEVICE_TYPES[kind]]

    if not (found := registered()):
        _wake_xla()
        found = registered()
    table = defaultdict(list)
    for kernel in found:
        table[kernel.op].append(
            {c.name: frozenset(c.allowed_values.list.type) for c in kernel.constraint}
        )
    return dict(table)


def gpu_holds_variable(dtype: Any) -> bool:
    """True also for a TensorFlow that was built without GPU kernels, and so cannot say."""
    options = _xla_kernels("gpu").get("VarHandleOp", [{}])
    return any(
        dtype.as_datatype_enum in option.get("dtype", {dtype.as_datatype_enum})
        for option in options
    )


def _wake_xla() -> None:
    """XLA registers its kernels when it first lowers something.

    `experimental_get_compiler_ir` would pick its device by drawing a random number.
    """
    with tf.device("/CPU:0"):
        one = tf.constant(1.0)
        concrete = tf.function(tf.negative, jit_compile=True).get_concrete_function(one)
        context.context().get_compiler_ir(one.device, None, concrete.name, [one], [], "hlo")


def missing_kernels(
    graph: Graph, graphs: Graphs, kind: KernelKind = "xla"
) -> tuple[MissingKernel, ...]:
    if kind == "gpu" and not tf.test.is_built_with_gpu_support():
        return ()
    table, missing = _xla_kernels(kind), []
    for ref, node in graph.walk():
        if node.op == "Placeholder":
            if ref.graph == graph.key and node.outputs[0].dtype == "string":
                missing.append(MissingKernel(ref, "string"))
        elif node.op not in table and function_named(graphs.live[ref.graph], node.op) is None:
            missing.append(MissingKernel(ref, None))
        elif dtype := _refused_dtype(ref, node, table.get(node.op, []), graphs):
            missing.append(MissingKernel(ref, dtype))
    return tuple(missing)


def _dtypes(op: Any, name: str) -> list[Any]:
    try:
        return [op._get_attr_type(name)]  # Ten times as fast, but not for a list.
    except (ValueError, KeyError):
        return list(tf.nest.flatten(attribute(op, name)))


def _refused_dtype(
    ref: NodeRef, node: Node, options: list[Constraints], graphs: Graphs
) -> str | None:
    op, refused = graphs.op(ref), None
    for constraints in options:
        refused = next(
            (
                dtype.name
                for name, allowed in constraints.items()
                for dtype in _dtypes(op, name)
                if isinstance(dtype, tf.DType) and dtype.as_datatype_enum not in allowed
            ),
            None,
        )
        if refused is None:
            break
    return refused
