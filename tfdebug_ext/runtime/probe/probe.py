"""Answers the rules' questions from the live objects of a finished run."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from tfdebug_ext.model.graph import Graph, NodeRef, Port, Shape
from tfdebug_ext.model.placement import AgainstCpu
from tfdebug_ext.model.probe import (
    ArgumentValues,
    Blocker,
    Lowering,
    MissingKernel,
    Replay,
    Spelling,
    TensorStory,
    VariableUse,
)
from tfdebug_ext.model.provenance import PassageReader, Provenance
from tfdebug_ext.model.source import Frame, Stack
from tfdebug_ext.model.trace import Argument, KernelKind, Origin, TargetFacts
from tfdebug_ext.model.values import Difference, NotFinite
from tfdebug_ext.runtime.graphs.graphs import Graphs, attribute
from tfdebug_ext.runtime.objects import heap, names
from tfdebug_ext.runtime.probe import compiled_shapes, padding, variables
from tfdebug_ext.runtime.probe.data_probe import LiveData
from tfdebug_ext.runtime.probe.first_nan import FirstNan
from tfdebug_ext.runtime.probe.observed import LiveObserved
from tfdebug_ext.runtime.probe.origins import Origins
from tfdebug_ext.runtime.probe.pfor_probe import LivePfor
from tfdebug_ext.runtime.probe.python_probe import LivePython
from tfdebug_ext.runtime.probe.sections import Sections
from tfdebug_ext.runtime.probe.tensor_history import Tensors, tensors_in
from tfdebug_ext.runtime.probe.watch_values import ValueWatcher
from tfdebug_ext.runtime.record.recording import Recording, definition
from tfdebug_ext.runtime.replay import against_cpu, replay
from tfdebug_ext.runtime.replay.on_demand import recorded_values
from tfdebug_ext.runtime.targets import kernels, lowering
from tfdebug_ext.runtime.targets.programs import SENT_ELEMENTS
from tfdebug_ext.runtime.targets.worker_client import WORKER


class LiveProbe:
    def __init__(
        self,
        recording: Recording,
        namespace: Mapping[str, Any],
        target: TargetFacts,
        values: ValueWatcher,
        out_of_reach: Collection[str],
    ) -> None:
        """`out_of_reach` are the names that the cell's code has nothing to do with."""
        self._out_of_reach = out_of_reach
        self.may_wait = True
        """Whether to wait for the worker to start. Otherwise nothing is lowered until it has."""
        self.has_skipped_lowering = False
        self._values = values
        self.target = target
        self._recording = recording
        self._namespace = namespace
        self._lowered: dict[int, Lowering] = {}
        self._missing: dict[tuple[int, KernelKind], tuple[MissingKernel, ...]] = {}
        self._compared: dict[object, Replay] = {}
        self._reaching: dict[object, bool | None] = {}
        self._sections: Sections | None = None
        self._against_cpu: dict[int, AgainstCpu] = {}
        self.graphs = Graphs()
        self.origins = Origins(recording, self.graphs)
        self.pfor = LivePfor(recording, self.graphs, self.origins)
        self.python = LivePython(recording, self.graphs, namespace, lambda: self._reached)
        self.observed = LiveObserved(recording, self.graphs, namespace, self.python.lines)
        self.tensors = Tensors(recording, self.graphs, lambda: self._in_reach)
        self.data = LiveData(
            recording,
            self.graphs,
            self.origins,
            lambda: (reached.value for reached in self._in_reach),
            lambda call: self._calls[call][0],
        )
        for root in recording.roots.values():
            self.graphs.add(root.graph)

    @cached_property
    def _walked(self) -> list[heap.Reached]:
        return list(heap.walk(self._namespace))

    @cached_property
    def _in_reach(self) -> list[heap.Reached]:
        names = {k: v for k, v in self._namespace.items() if k not in self._out_of_reach}
        return self._walked if len(names) == len(self._namespace) else list(heap.walk(names))

    @cached_property
    def _reached(self) -> dict[int, heap.Reached]:
        found: dict[int, heap.Reached] = {}
        for reached in self._walked:
            found.setdefault(id(reached.value), reached)
        return found

    @cached_property
    def _calls(self) -> dict[int, tuple[Any, list[dict[str, Any]]]]:
        """The layer or cell of each recorded call, and the local variables around it."""
        found = {id(use): (use.cell, use.scopes) for use in self._recording.eager_masks.values()}
        for root in self._recording.roots.values():
            found.update({id(call): (call.layer, call.scopes) for call in root.layers})
            found.update({id(use): (use.cell, use.scopes) for use in root.masks.values()})
        return found

    def graph(self, key: int) -> Graph:
        return self.graphs.plain(key)

    def provenance(self, graph: Graph, reader: PassageReader, raised: Stack = ()) -> Provenance:
        self._sections = self._sections or Sections(
            self._recording, self.graphs, self.origins, reader
        )
        return self._sections.provenance(graph, raised)

    def origin(self, node: NodeRef) -> Origin:
        return self.origins.of(self.graphs.op(node))

    def device(self, node: NodeRef) -> str:
        return str(self.graphs.op(node).device)

    def attribute(self, node: NodeRef, name: str) -> object:
        value = attribute(self.graphs.op(node), name)
        if isinstance(value, list) and all(isinstance(item, int) for item in value):
            return tuple(value)
        return value if isinstance(value, bool | int | float | str | bytes) else None

    def values(self, function: int, node: NodeRef, slot: int = 0) -> list[object]:
        root, tensor = self._recording.roots[function], self.graphs.op(node).outputs[slot]
        return [value.numpy().tolist() for value in recorded_values(root, tensor, self.graphs)]

    def index_reaches(self, function: int, node: NodeRef, slot: int, limit: int) -> bool | None:
        if (key := (function, node, slot, limit)) not in self._reaching:
            root, op = self._recording.roots[function], self.graphs.op(node)
            self._reaching[key] = replay.index_reaches(root, op, slot, limit, self.graphs)
        return self._reaching[key]

    def missing_kernels(self, graph: int, kind: KernelKind = "xla") -> tuple[MissingKernel, ...]:
        if (graph, kind) not in self._missing:
            self._missing[graph, kind] = kernels.missing_kernels(
                self.graph(graph), self.graphs, kind
            )
        return self._missing[graph, kind]

    def lower(self, graph: int) -> Lowering:
        if not self.may_wait and WORKER.warm_up():
            self.has_skipped_lowering = True
            return Lowering((), complete=False)
        if graph not in self._lowered:
            root = self._recording.roots.get(graph)
            self._lowered[graph] = lowering.lower(
                graph, root, self.graphs, self.target.ahead_of_time
            )
        return self._lowered[graph]

    def stack(self, node: NodeRef) -> Stack:
        return self._recording.user_stack(self.graphs.op(node).traceback)

    def definition(self, graph: int) -> Frame | None:
        for root in self._recording.roots.values():
            if options := root.options if root.key == graph else root.nested_options.get(graph):
                return definition(options, self._recording.locate)
        return None

    def local_tensors(self, graph: int) -> Mapping[str, tuple[Port, ...]] | None:
        found = (root.final_locals.get(graph) for root in self._recording.roots.values())
        if (scope := next(filter(None, found), None)) is None:
            return None
        held = {name: tensors_in(value) for name, value in scope.items()}
        return {
            name: tuple(Port(tensor.op.name, tensor.value_index) for tensor in tensors)
            for name, tensors in held.items()
            if tensors is not None
        }

    def plain_errors(self, function: int, nodes: Sequence[NodeRef]) -> Replay:
        ops = list(map(self.graphs.op, nodes))
        return replay.plain_errors(self._recording.roots[function], ops, self.graphs)

    def compare(self, function: int, graph: int, nodes: Sequence[NodeRef] | None) -> Replay:
        key = (graph, nodes and tuple(nodes))
        if key not in self._compared:
            ops = None if nodes is None else list(map(self.graphs.op, nodes))
            self._compared[key] = replay.compare(
                self._recording.roots[function], graph, ops, self.graphs
            )
        return self._compared[key]

    def against_cpu(self, function: int) -> AgainstCpu:
        if function not in self._against_cpu:
            root = self._recording.roots[function]
            self._against_cpu[function] = against_cpu.compare(root, self.graphs, self._namespace)
        return self._against_cpu[function]

    def first_nan(self) -> NotFinite | None:
        finder = FirstNan(self._recording, self.graphs, self.origins, self._namespace)
        return finder.describe(self._values.incidents, stopped=self._values.stop is not None)

    def eager_differences(self) -> tuple[Difference, ...]:
        return tuple(self._values.differences.values())

    def argument_values(self, function: int, index: int) -> ArgumentValues:
        calls = self._recording.roots[function].kept
        first: dict[bytes, float] = {}
        for call in calls:
            if (call.inputs[index].shape.num_elements() or 0) <= SENT_ELEMENTS:
                first.setdefault(call.inputs[index].numpy().tobytes(), call.seconds)
        return ArgumentValues(len(calls), len(first), sum(list(first.values())[1:]))

    def compiles_per_value(self, function: int, index: int) -> bool:
        return lowering.compiles_per_value(self._recording.roots[function], index, self.graphs)

    def compiled_shapes(self, function: int, parts: list[int]) -> list[tuple[Shape, ...]]:
        return compiled_shapes.of(self._recording.roots[function], parts, self.graphs)

    def variables(self, function: int, graph: int) -> tuple[VariableUse, ...]:
        root = self._recording.roots[function]
        return tuple(variables.used_by(root, graph, self.graphs, self._walked))

    def blocker_in(self, message: str, node: NodeRef | None) -> Blocker:
        return lowering.blocker_in(message, node)

    def padding_reader(self, function: int, axes: Mapping[Argument, int]) -> str | None:
        return padding.reader(self._recording.roots[function], axes)

    def refers_to(self, call: int, dotted: str) -> bool:
        layer, scopes = self._calls[call]
        return any(names.look_up(dotted, scope) is layer for scope in (*scopes, self._namespace))

    def spellings(self, call: int) -> tuple[Spelling, ...]:
        layer, scopes = self._calls[call]
        found = [self._reached.get(id(layer))]
        for scope in scopes:
            for name, value in scope.items():
                # AutoGraph's own locals reach everything, by names that the user cannot write.
                if not name.startswith(("fscope", "ag__", "lscope")) and not inspect.isfunction(
                    value
                ):
                    found.append(
                        next((r for r in heap.walk({name: value}) if r.value is layer), None)
                    )
        spelled = (spelling for reached in found if reached for spelling in heap.spellings(reached))
        return tuple(
            dict.fromkeys(s for s in spelled if s.classes or not s.text.startswith("self"))
        )

    def held_tensors(self) -> tuple[int, ...]:
        return self.tensors.held()

    def story(self, tensor: int) -> TensorStory:
        return self.tensors.story(tensor)
