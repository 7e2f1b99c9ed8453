"""Tries pfor, in a scratch graph, on a jacobian that was taken without it."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import func_graph
from tensorflow.python.ops import handle_data_util
from tensorflow.python.ops.parallel_for import pfor

from tfdebug_ext.runtime.graphs.graphs import function_named
from tfdebug_ext.runtime.record.recording import VectorizationRecord
from tfdebug_ext.runtime.record.watch_pfor import last_loop

MAX_ELEMENTS = 250_000_000
"""Past this, the plain loop is a fair way to save memory."""
_LOOP_INDEX = 2
"""A loop body's first two inputs are TensorFlow's own counter and bound."""


def would_vectorize(record: VectorizationRecord) -> bool:
    loop = last_loop(record.ops)
    if loop is None or not record.iterations:
        return False
    body = function_named(loop.graph, loop.get_attr("body").name).graph
    ops = body.get_operations()
    sizes = (tensor.shape.num_elements() or 0 for op in ops for tensor in op.outputs)
    if record.iterations * max(sizes) > MAX_ELEMENTS:
        return False
    rows = [op.inputs[2] for op in ops if op.type == "TensorListSetItem"]
    with contextlib.suppress(Exception), _scratch():
        _convert(body, rows, record.iterations)
        return True
    return False


def would_vectorize_eager(jacobian: Callable[[], Any]) -> bool:
    """The tape is persistent, so it can be asked again. Nothing is run."""
    with contextlib.suppress(Exception), _scratch() as graph:
        jacobian()
        ops = graph.get_operations()
        sizes = (tensor.shape.num_elements() or 0 for op in ops for tensor in op.outputs)
        library = graph.as_graph_def().library.function
        names = [*(op.name for op in ops), *(n.name for f in library for n in f.node_def)]
        return max(sizes) <= MAX_ELEMENTS and not any(n.endswith("pfor/while") for n in names)
    return False


@contextlib.contextmanager
def _scratch() -> Iterator[Any]:
    # pfor logs at length when it fails.
    logger, silence = tf.get_logger(), logging.Filter("nothing")
    logger.addFilter(silence)
    try:
        with func_graph.FuncGraph("trial").as_default() as graph:
            yield graph
    finally:
        logger.removeFilter(silence)


def _convert(body: Any, rows: list[Any], count: int) -> None:
    converter = pfor.PFor(
        tf.compat.v1.placeholder_with_default(0, ()),
        count,
        body.get_operations(),
        fallback_to_while_loop=False,
    )
    for index, tensor in enumerate(body.inputs):
        if index == _LOOP_INDEX:
            converter._add_conversion(tensor, pfor.wrap(tf.range(count), True))
        else:
            copy = tf.compat.v1.placeholder(tensor.dtype, tensor.shape)
            handle_data_util.copy_handle_data(tensor, copy)
            converter._add_conversion(tensor, pfor.wrap(copy, False))
    for row in rows:
        converter._convert_helper(row)
