"""Reads what is built into a graph, to set it against another: ops, dtypes and arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfdebug_ext.runtime.graphs.graphs import Graphs


def are_alike(old: Any, new: Any) -> bool:
    """Have two graphs the same ops and constants? An edit then lies outside them."""

    def parts(graph: Any) -> Counter[tuple[str, bytes]]:
        return Counter(
            (
                node.op,
                graphs.op(ref).node_def.attr["value"].SerializeToString()
                if node.op == "Const"
                else b"",
            )
            for graphs, ref, node in _nodes(graph)
        )

    return parts(old) == parts(new)


def data_differ(old: Any, new: Any) -> bool:
    """Has the cell drawn or loaded other arrays, which the function reads from outside itself?"""

    def arrays(graph: Any) -> dict[Any, set[bytes]]:
        found = [value.numpy() for value, _ in graph.captures if _is_data(value)]
        for graphs, ref, node in _nodes(graph):
            if node.op == "Const" and node.outputs[0].shape:
                found.append(tf.get_static_value(graphs.op(ref).outputs[0]))
        kinds: dict[Any, set[bytes]] = {}
        for array in map(np.asarray, found):
            if array.dtype.kind == "f" or array.size > 8:
                kinds.setdefault((array.dtype, array.shape), set()).add(array.tobytes())
        return kinds

    before, after = arrays(old), arrays(new)
    return any(before[k] - after[k] and after[k] - before[k] for k in before.keys() & after.keys())


def _is_data(value: Any) -> bool:
    return tf.is_tensor(value) and not tf.is_symbolic_tensor(value) and value.dtype.is_numeric


def dtypes_in(graph: Any) -> set[str]:
    return {t.dtype for *_, node in _nodes(graph) for t in node.outputs}


def _nodes(graph: Any) -> Iterator[tuple[Graphs, Any, Any]]:
    graphs = Graphs()
    return ((graphs, *pair) for pair in graphs.plain(graphs.add(graph)).walk())
