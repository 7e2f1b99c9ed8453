"""Asks `bucketed` whether it would take a function, so that the fix is offered only if it works."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace

from tensorflow.python.util import tf_decorator

from tfdebug_ext.model.trace import Argument
from tfdebug_ext.ops.padding import padding_reader
from tfdebug_ext.ops.refusals import PaddingError, check_static_reads
from tfdebug_ext.runtime.record.recording import Root


def reader(root: Root, axes: Mapping[Argument, int]) -> str | None:
    ranks = {tensor.op.name: tensor.shape.rank or 0 for tensor in root.graph.inputs}
    function = SimpleNamespace(python_function=tf_decorator.unwrap(root.options.python_function)[1])
    try:
        check_static_reads(
            function,
            {a.parameter or "": (axis, ranks[a.placeholder]) for a, axis in axes.items()},
        )
    except PaddingError:
        return "it reads the length from `.shape`; use `tf.shape` there"
    graph = root.graph.as_graph_def(add_shapes=True)
    return padding_reader(graph, {argument.placeholder: axis for argument, axis in axes.items()})
