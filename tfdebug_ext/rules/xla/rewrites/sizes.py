"""Whether XLA can work out, while it compiles, a size that a drop-in takes from a tensor."""

from __future__ import annotations

from collections.abc import Sequence

from tfdebug_ext.model.graph import Graph, Node

_OF_THE_SHAPE = frozenset({"Shape", "ShapeN", "Size", "Rank"})
# XLA does not evaluate a scan, a scatter or a mask for a size. An op that is not listed costs
# only this one fix, whereas a wrong guess would offer a fix that does not compile.
_FOLDED = frozenset({
    "Const", "Placeholder", "Identity", "StopGradient", "EnsureShape", "Cast", "Reshape", "Squeeze",
    "ExpandDims", "Transpose", "Slice", "StridedSlice", "Pack", "Unpack", "ConcatV2", "Tile",
    "BroadcastTo", "GatherV2", "Range", "Fill", "ZerosLike", "OnesLike", "Add", "AddV2", "Sub",
    "Mul", "Neg", "Abs", "FloorDiv", "FloorMod", "Maximum", "Minimum", "Max", "Min", "Sum", "Prod",
    "TopKV2", "Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "Select", "SelectV2",
})  # fmt: skip
# The drop-ins read the splits themselves, so the ops that expand them into row ids do not count.
_ROW_IDS_SCOPE = "RaggedSplitsToSegmentIds/"


def is_foldable(graph: Graph, node: Node, inputs: Sequence[int]) -> bool:
    """Are these inputs simple functions of constants and of the function's arguments?"""
    waiting, seen = [node.inputs[index].node for index in inputs], set()
    while waiting:
        source = graph.by_name[waiting.pop()]
        if source.name in seen or source.op in _OF_THE_SHAPE:
            continue
        if source.op not in _FOLDED and _ROW_IDS_SCOPE not in source.name:
            return False
        seen.add(source.name)
        waiting += [port.node for port in source.inputs]
    return True
