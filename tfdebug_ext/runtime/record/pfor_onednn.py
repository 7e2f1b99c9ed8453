"""TensorFlow 2.20's oneDNN kernel overruns its result for a product that pfor often makes.

That is `[rows, 1, steps, width]` times one matrix: `Dense` on a sequence, with a batch of one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.util import _pywrap_util_port

from tfdebug_ext.model.graph import Graph, NodeRef
from tfdebug_ext.runtime.graphs.graphs import Graphs
from tfdebug_ext.runtime.record.hooks import Hooks, Veto, Watching
from tfdebug_ext.runtime.record.recording import FailureRecord, Recording, Root
from tfdebug_ext.runtime.record.watch_functions import CALL

_REFUSED = "tfcheck did not run this function: oneDNN would corrupt memory in a matrix product."


def _affected() -> bool:
    return tf.__version__.startswith("2.20.") and bool(_pywrap_util_port.IsMklEnabled())


def install(recording: Recording, hooks: Hooks) -> None:
    if _affected():
        hooks.observe(CALL, functools.partial(_refuse, recording), "oneDNN's matrix products")


def _refuse(recording: Recording, concrete: Any, *args: Any, **kwargs: Any) -> Watching | None:
    root = recording.roots.get(id(concrete.graph))
    if root is None or root.ran or not root.vectorizations or not context.executing_eagerly():
        return None
    return _check(recording, root)


def _check(recording: Recording, root: Root) -> Watching:
    graphs = Graphs()
    products = map(graphs.op, miscomputed(root, graphs))
    if any(op.inputs[0].shape.is_fully_defined() for op in products):
        error = tf.errors.InternalError(None, None, _REFUSED)
        recording.fail(FailureRecord(error, "running", root, root.stack))
        raise Veto(error)
    yield


def miscomputed(root: Root, graphs: Graphs) -> tuple[NodeRef, ...]:
    if not _affected() or root.compiled or tf.config.get_visible_devices("GPU"):
        return ()
    products = _products(graphs.plain(graphs.add(root.graph)))
    return tuple(ref for ref in products if _overruns(graphs.op(ref)))


def _products(graph: Graph) -> Iterator[NodeRef]:
    for node in graph.nodes:
        if node.op == "BatchMatMulV2" and "pfor" in node.name:
            yield NodeRef(graph.key, node.name)
        for body in node.bodies:
            if not body.compiled:
                yield from _products(body.graph)


def _overruns(op: Any) -> bool:
    left, right = (tensor.shape for tensor in op.inputs)
    if op.inputs[0].dtype != tf.float32 or op.get_attr("adj_x") or left.rank != 4:
        return False
    one_matrix = right.rank is not None and right[:-2].num_elements() == 1
    return bool(one_matrix and left[0] != 1 and left[1] == 1 and left[2] != 1)
