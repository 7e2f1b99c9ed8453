"""Sets what a function gave on another device against a replay of its graph on the CPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfdebug_ext.model.placement import AgainstCpu
from tfdebug_ext.runtime.graphs import errors
from tfdebug_ext.runtime.graphs.graphs import (
    Graphs,
    draws_in,
    has_random_ops,
    held_type,
    kinds_and_names,
)
from tfdebug_ext.runtime.record.recording import Root
from tfdebug_ext.runtime.replay import collecting, comparison
from tfdebug_ext.runtime.replay.interpreter import is_refused_layout
from tfdebug_ext.runtime.replay.replay import ONE_OF_MANY
from tfdebug_ext.runtime.replay.verdicts import Raises, Rounding, Unknown


def compare(root: Root, graphs: Graphs, namespace: Mapping[str, Any]) -> AgainstCpu:
    calls = [call for call in root.kept if call.has_all_weights and call.outputs is not None]
    if not calls:
        return AgainstCpu("unknown", "no call of it was recorded with its weights and results")
    if obstacle := _obstacle(root):
        return AgainstCpu("unknown", obstacle)
    paths = collecting.paths_by_handle(namespace)
    try:
        found, _ = comparison.compare_with_own_graph(
            root.graph.name, root.concrete, calls[: comparison.LEAST_CALLS], paths
        )
    except Raises as refusal:
        if is_refused_layout(refusal.op, refusal.error):
            return AgainstCpu("unknown", "the CPU does not run it with channels first")
        return AgainstCpu("raises", errors.gist(refusal.error), node=graphs.ref(refusal.op))
    except Rounding as reason:
        return AgainstCpu("rounding", str(reason))
    except Unknown as reason:
        return AgainstCpu("unknown", str(reason))
    return AgainstCpu(found.verdict, found.detail.partition(" of this run")[0], found.difference)


def _obstacle(root: Root) -> str | None:
    """Returns why a difference would say nothing about the device."""
    graph, compiles = root.graph, root.compiled or root.compiled_inside
    if draws_in(graph) or (compiles and has_random_ops(graph)):
        return "it draws random numbers, and the CPU would draw others"
    if any(t.dtype == tf.resource and held_type(t)[0] == tf.variant for t in graph.inputs):
        return "it reads an iterator or a table"
    if any(t.dtype in (tf.variant, tf.resource) for t in graph.outputs):
        return "it returns more than plain tensors"
    if kind := next((kind for kind, _ in kinds_and_names(graph) if kind in ONE_OF_MANY), None):
        return f"its `{kind}` has several right answers"
    return None
