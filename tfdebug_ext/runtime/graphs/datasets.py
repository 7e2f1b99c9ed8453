"""Reads a dataset's elements without a trace: no shuffle moves on, and no cache fills."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.core.framework import graph_pb2
from tensorflow.python.data.ops import dataset_ops

_LEFT_OUT = re.compile(r"(Shuffle|Cache)Dataset")
HAS_EFFECTS = re.compile(
    r"PyFunc|Assign|Resource(Scatter|Apply|SparseApply)|LookupTable(Insert|Remove)|Queue"
    r"|Write|Print|Snapshot|DataService|ShuffleAndRepeat"
)
"""Finds the ops that make reading a dataset leave a mark."""
_IGNORE_STATE = 1


class Copy(NamedTuple):
    elements: Iterator[list[Any]]
    is_exact: bool
    """False if the real one shuffles or draws."""


def copy_of(variant: Any, specs: Sequence[Any]) -> Copy | None:
    """Returns None for a dataset that runs Python or has other effects, or cannot be copied."""
    try:
        serialized = tf.raw_ops.DatasetToGraphV2(
            input_dataset=variant, external_state_policy=_IGNORE_STATE, strip_device_assignment=True
        )
    except tf.errors.OpError:
        return None
    graph = graph_pb2.GraphDef.FromString(serialized.numpy())
    inner = [node.op for function in graph.library.function for node in function.node_def]
    kinds = [*(node.op for node in graph.node), *inner]
    if any(map(HAS_EFFECTS.search, kinds)) or any(map(_LEFT_OUT.match, inner)):
        return None
    for node in graph.node:
        if _LEFT_OUT.match(node.op):
            node.op = "Identity"
            del node.input[1:]
            node.ClearField("attr")
            node.attr["T"].type = tf.variant.as_datatype_enum
    copy = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    elements = map(list, dataset_ops._VariantDataset(copy, tuple(specs)))
    return Copy(elements, not any("Shuffle" in kind or "Random" in kind for kind in kinds))
