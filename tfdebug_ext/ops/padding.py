"""Decides from a traced graph whether padding its inputs could change its results."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfdebug_ext.ops.lengths.site import Context, Site
from tfdebug_ext.ops.lengths.values import Length, Needs, UnsafeOpError, Value
from tfdebug_ext.ops.lengths.walk import Walker
from tfdebug_ext.ops.loop_bounds import simplified


def padding_reader(graph_def: tf.compat.v1.GraphDef, axes: Mapping[str, int]) -> str | None:
    """Describe the first op for which `bucketed` would refuse a graph, or return None.

    Nothing is traced, compiled or run. For a trace whose length axis is None, this is the test
    that `bucketed` applies. For a trace of one length it is a forecast: the graph does not show
    which constants came from that length, so those that equal it get the benefit of the doubt.

    Args:
        graph_def: `concrete_function.graph.as_graph_def(add_shapes=True)`.
        axes: The length axis of each padded input, by the name of its placeholder node.

    Raises:
        ValueError: `axes` names a node or an axis that the graph lacks.
    """
    inputs = {node: (node, axis) for node, axis in axes.items()}
    try:
        analyse(simplified(graph_def) or graph_def, inputs)
    except UnsafeOpError as unsafe:
        return str(unsafe)
    return None


def analyse(
    graph_def: tf.compat.v1.GraphDef,
    inputs: Mapping[str, tuple[str, int]],
    outputs: Sequence[str] = (),
) -> tuple[Needs, list[list[int]]]:
    """Return what the lengths must satisfy, and the padded axes of each tensor in `outputs`.

    `inputs` maps each padded node to a name for its length, and its axis. Raises
    `UnsafeOpError` if padding is not safe.
    """
    context = Context()
    nodes = {node.name: node for node in graph_def.node}
    padded = {}
    for node, (name, axis) in inputs.items():
        if node not in nodes:
            raise ValueError(f"the graph has no node named {node!r}")
        site = Site(nodes[node], (), context)
        if not site.recorded():
            raise ValueError("the graph has no shapes; use as_graph_def(add_shapes=True)")
        if (recorded := site.recorded()[0]) is None:
            unsafe = UnsafeOpError(f"{node!r} has an unknown rank")
            unsafe.op = nodes[node].op
            raise unsafe
        if not -len(recorded) <= axis < len(recorded):
            raise ValueError(f"{node!r} has rank {len(recorded)}, so it has no axis {axis}")
        dims = list(recorded)
        if isinstance(length := dims[axis], int):
            context.traced_lengths[name] = length
        dims[axis] = Length(name)
        context.traced_shapes[recorded] = tuple(dims)  # type: ignore[index]
        dtype = tf.as_dtype(site.attr("dtype").type or site.attr("T").type)
        padded[node] = Value(tuple(dims), derived=True, integer=not dtype.is_floating)
    results = Walker(graph_def, context).check(padded, outputs)
    return context.needs, [
        [axis for axis, dim in enumerate(result.dims or ()) if isinstance(dim, Length)]
        for result in results
    ]
