"""Reads where each op ran, and what was copied, from the graphs that TensorFlow partitions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops import summary_ops_v2

from tfdebug_ext.model.graph import Graph, TensorType
from tfdebug_ext.model.placement import FallenBack, Placement
from tfdebug_ext.runtime.graphs import op_names
from tfdebug_ext.runtime.graphs.machine import short_name
from tfdebug_ext.runtime.record.hooks import Hooks, Watching
from tfdebug_ext.runtime.record.recording import Recording
from tfdebug_ext.runtime.record.watch_functions import CALL

_DOES_NO_WORK = re.compile(
    r"_(Device|Host)?(Arg|Retval|Send|Recv)|_?ReadVariables?Op|IdentityN?|NoOp|Const"
    r"|Enter|Exit|Merge|_?SwitchN?|NextIteration|LoopCond|ControlTrigger"
)
_ONEDNN_PREFIX = re.compile(r"^_(Mkl(Native)?)?")


class _Op(NamedTuple):
    name: str
    kind: str
    device: str


class _Copy(NamedTuple):
    source: str
    slot: int
    reader: str


class PlacementWatcher:
    def __init__(self, recording: Recording, device: str) -> None:
        self._recording, self._device = recording, device
        self._whole: dict[int, str | None] = {}
        """The device of each compiled function, and None for a plain one with no partitions."""
        self._partitioned: dict[int, tuple[list[_Op], list[_Copy]]] = {}

    def install(self, hooks: Hooks) -> None:
        """Call before the function watcher's, so that its own ops are not collected."""
        hooks.observe(CALL, self._call, "placement")

    def _call(self, concrete: Any, *args: Any, **kwargs: Any) -> Watching:
        root, runtime = self._recording.roots.get(id(concrete.graph)), context.context()
        if root is None or self.has_seen(root.key) or not context.executing_eagerly():
            return
        if root.compiled or summary_ops_v2._current_trace_context:
            # A compiled function has no partitions, and TensorBoard's trace needs them itself.
            result, error = yield
            if not error:
                self._whole[root.key] = _device_of(result) if root.compiled else None
            return
        runtime.export_run_metadata()  # This drops what was collected before.
        runtime.enable_graph_collection()
        error = (yield).error
        functions = runtime.export_run_metadata().function_graphs
        runtime.disable_graph_collection()  # `disable_run_metadata` would leave it on.
        nodes = [n for each in functions for graph in each.partition_graphs for n in graph.node]
        if nodes and not error:
            self._partitioned[root.key] = list(_working(nodes)), list(_copies(nodes))
        elif not error:
            self._whole[root.key] = None

    def has_seen(self, key: int) -> bool:
        return key in self._whole or key in self._partitioned

    def placement(self, graph: Graph) -> Placement:
        if graph.key in self._whole:
            device = self._whole[graph.key]
            return Placement(graph.key, (device,) if device else None)
        ops, copies = self._partitioned[graph.key]
        into, out_of = defaultdict(list), defaultdict(list)
        for copy in copies:
            into[copy.reader].append(kind := _type_of(copy, graph))
            out_of[copy.source].append(kind)
        fallen_back = (
            FallenBack(
                kind, device, op_names.traced(name, graph), tuple(into[name]), tuple(out_of[name])
            )
            for name, kind, device in ops
            if device != self._device
        )
        return Placement(graph.key, tuple(sorted({op.device for op in ops})), tuple(fallen_back))


def _device_of(result: Any) -> str | None:
    """Not `backing_device`, which is the CPU for a GPU's `int32` results."""
    outputs = tf.nest.flatten(result, expand_composites=True)
    named = (tensor.device for tensor in outputs if isinstance(tensor, tf.Tensor))
    return short_name(next(named, context.context().device_name)) or None


def _working(nodes: list[Any]) -> Iterator[_Op]:
    for node in nodes:
        if not _DOES_NO_WORK.fullmatch(node.op):
            yield _Op(node.name, _ONEDNN_PREFIX.sub("", node.op), short_name(node.device))


def _copies(nodes: list[Any]) -> Iterator[_Copy]:
    """A control dependency is sent too, as an empty constant."""
    for node in nodes:
        if node.op in ("_Send", "_HostSend") and "/ctrl/" not in node.input[0]:
            ends = (node.attr[end].s for end in ("send_device", "recv_device"))
            if len(set(ends)) > 1:
                slot = int(node.input[0].partition(":")[2] or 0)
                yield _Copy(node.attr["_src"].s.decode(), slot, node.attr["_dst"].s.decode())


def _type_of(copy: _Copy, graph: Graph) -> TensorType | None:
    outputs = graph.node(ref).outputs if (ref := op_names.traced(copy.source, graph)) else ()
    return outputs[copy.slot] if copy.slot < len(outputs) else None
