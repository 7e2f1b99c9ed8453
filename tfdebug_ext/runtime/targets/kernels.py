"""Finds the ops of a graph that XLA, or a GPU, has no kernel for."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tfdebug_ext.model.graph import Graph, Node
from tfdebug_ext.model.probe import MissingKernel
from tfdebug_ext.model.trace import KernelKind
from tfdebug_ext.runtime.graphs.graphs import Graphs, attribute, function_named
from tfdebug_ext.runtime.targets.registry import Constraints, kernels_for


def gpu_holds_variable(dtype: Any) -> bool:
    wanted = dtype.as_datatype_enum
    options = kernels_for("VarHandleOp", "gpu") or []
    return any(wanted in option.get("dtype", {wanted}) for option in options)


def missing_kernels(
    graph: Graph, graphs: Graphs, kind: KernelKind = "xla"
) -> tuple[MissingKernel, ...]:
    missing = []
    verdicts: dict[Hashable, str | None] = {}
    kernels = {op: kernels_for(op, kind) for op in graph.ops}
    for ref, node in graph.walk():
        if node.op == "Placeholder":
            if ref.graph == graph.key and node.outputs[0].dtype == "string":
                missing.append(MissingKernel(ref, "string"))
        elif options := kernels[node.op]:
            key = _kind_of_op(node, graph.parts[ref.graph]) or ref
            if key not in verdicts:
                verdicts[key] = refused_dtype(graphs.op(ref), options)
            if dtype := verdicts[key]:
                missing.append(MissingKernel(ref, dtype))
        elif options is not None and function_named(graphs.live[ref.graph], node.op) is None:
            missing.append(MissingKernel(ref, None))
    return tuple(missing)


def _kind_of_op(node: Node, graph: Graph) -> Hashable:
    """Returns what ops that need the same kernel share. None if their tensors do not show that."""
    if not _shows_its_types(node.op):
        return None
    given = [graph.by_name[name].outputs[slot].dtype for name, slot in node.inputs]
    return node.op, tuple(given), tuple([tensor.dtype for tensor in node.outputs])


@functools.cache
def _shows_its_types(op: str) -> bool:
    """Is each of its type attributes the dtype of one of its inputs or outputs?"""
    if (definition := op_def_registry.get(op)) is None:
        return False
    arguments = (*definition.input_arg, *definition.output_arg)
    shown = {argument.type_attr for argument in arguments if not argument.number_attr}
    return all(each.name in shown for each in definition.attr if "type" in each.type)


def refused_dtype(op: Any, options: list[Constraints]) -> str | None:
    """Returns a dtype of the op's that its closest kernel lacks. None if some kernel takes it."""
    closest: list[str] = []
    for constraints in options:
        refused = [
            dtype.name
            for name, allowed in constraints.items()
            for dtype in _dtypes(op, name)
            if isinstance(dtype, tf.DType) and dtype.as_datatype_enum not in allowed
        ]
        if not refused:
            return None
        closest = min(closest or refused, refused, key=len)
    return closest[0] if closest else None


def _dtypes(op: Any, name: str) -> list[Any]:
    try:
        return [op._get_attr_type(name)]  # Ten times as fast, but not for a list.
    except (ValueError, KeyError):
        return list(tf.nest.flatten(attribute(op, name)))
