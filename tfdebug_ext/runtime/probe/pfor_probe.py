"""Tells the rules what pfor did, and answers their questions about it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import tensorflow as tf

from tfdebug_ext.model.graph import LOOP_OPS, NodeRef
from tfdebug_ext.model.trace import Origin
from tfdebug_ext.model.vectorization import (
    Branch,
    Call,
    Coupling,
    Fallback,
    Repeats,
    Vectorization,
)
from tfdebug_ext.runtime.graphs import stacks
from tfdebug_ext.runtime.graphs.graphs import Graphs
from tfdebug_ext.runtime.probe import pfor_branches, pfor_dry_run, pfor_effects
from tfdebug_ext.runtime.probe.origins import Origins
from tfdebug_ext.runtime.record import pfor_onednn, pfor_scopes
from tfdebug_ext.runtime.record.recording import CallRecord, Recording, Root, VectorizationRecord
from tfdebug_ext.runtime.record.watch_pfor import last_loop
from tfdebug_ext.runtime.replay import pfor_replay


class LivePfor:
    def __init__(self, recording: Recording, graphs: Graphs, origins: Origins) -> None:
        self._recording, self._stack = recording, recording.user_stack
        self._graphs = graphs
        self._origins = origins
        self._couplings: dict[int, Coupling | None] = {}

    @cached_property
    def _calls(self) -> dict[int, CallRecord]:
        return {id(call): call for call in self._recording.pfor.calls}

    @cached_property
    def _records(self) -> dict[int, VectorizationRecord]:
        return {id(v): v for root in self._recording.roots.values() for v in root.vectorizations}

    @cached_property
    def _plain_calls(self) -> dict[int, Call]:
        return {key: self._call(call) for key, call in self._calls.items()}

    def summarize(self, roots: Iterable[Root]) -> tuple[Vectorization, ...]:
        return tuple(
            self._vectorization(record, root)
            for root in roots
            for record in root.vectorizations
            if record.call is None or not record.call.eager or id(record.call) in self._calls
        )

    def _vectorization(self, record: VectorizationRecord, root: Root) -> Vectorization:
        ref, failed = self._graphs.ref, record.failed_at
        failed = failed if isinstance(failed, tf.Operation) else None
        plain = last_loop(record.ops) if record.switched_off else None
        tensors = (*failed.inputs, *failed.outputs) if failed is not None else ()
        fallbacks = [(loop, given.op, reason) for loop, given, reason in record.fallbacks]
        return Vectorization(
            key=id(record),
            function=root.key,
            stack=self._stack(record.stack),
            iterations=record.iterations,
            plain_loop=ref(plain) if plain is not None else None,
            stacks=tuple(map(ref, record.stacks)),
            fallbacks=tuple(
                Fallback(ref(loop), ref(op), op.type, reason)
                for loop, op, reason in (*fallbacks, *_filter_loops(record))
            ),
            failed_at=ref(failed) if failed is not None else None,
            failed_on_variant=any(tensor.dtype == tf.variant for tensor in tensors),
            error=record.error,
            call=self._plain_calls.get(id(record.call)),
        )

    def _call(self, call: CallRecord) -> Call:
        repeats = None
        if site := call.site:
            arrays = (name for name, value in site.values.items() if pfor_scopes.is_array(value))
            repeats = Repeats(
                site.repeats, site.seconds, frozenset(arrays), frozenset(site.changing)
            )
        return Call(
            key=id(call),
            api=call.api,
            stack=self._stack(call.stack),
            function=call.root.key if call.root else None,
            eager=call.eager,
            shapes=call.shapes,
            rows=call.rows,
            switched_off=call.switched_off,
            chunk=call.chunk,
            tape=self._stack(call.tape.stack) if call.tape else (),
            persistent=bool(call.tape and call.tape.persistent),
            spent_at=None if call.spent_at is None else self._stack(call.spent_at),
            failed=call.failed,
            unconverted=call.unconverted,
            unrecorded=call.unrecorded,
            in_variables=call.in_variables,
            single_source=call.single_source,
            repeats=repeats,
        )

    def calls(self) -> tuple[Call, ...]:
        return tuple(self._plain_calls.values())

    def origin(self, node: NodeRef) -> Origin:
        op = self._graphs.op(node)
        found = self._origins.of(op)
        while isinstance(op._original_op, tf.Operation) and "pfor" in op.name:
            op = op._original_op
        for made, kind, raw in self._recording.pfor.eager_gradients:
            if made.graph is op.graph and made.holds(op.graph, self._graphs.position(op)):
                tail = stacks.library_tail(raw, self._recording.locate)
                api = tail[0].name if tail else None
                return replace(found, stack=self._stack(raw), api=api, op=kind, gradient=True)
        return found

    def would_vectorize(self, call: int) -> bool:
        record = self._calls[call]
        if record.eager:
            return record.retry is not None and pfor_dry_run.would_vectorize_eager(record.retry)
        loops = (v for v in self._records.values() if v.call is record and v.switched_off)
        return any(map(pfor_dry_run.would_vectorize, loops))

    def map_signature(self, call: int, tf: str, ragged: bool) -> str | None:
        return _signature(self._calls[call], tf, ragged)

    def shared_draws(self, vectorization: int) -> tuple[NodeRef, ...]:
        return tuple(map(self._graphs.ref, pfor_effects.shared_draws(self._records[vectorization])))

    def is_elementwise(self, layer_call: int) -> bool:
        calls = (call for root in self._recording.roots.values() for call in root.layers)
        return any(id(c) == layer_call and vars(c.layer).get("noise_shape") is None for c in calls)

    def updates(self, vectorization: int) -> tuple[NodeRef, ...]:
        found = pfor_effects.updates(self._records[vectorization], self._graphs)
        return tuple(map(self._graphs.ref, found))

    def takes_negative(self, fallback: Fallback) -> bool:
        loop = self._graphs.op(fallback.loop)
        for root in self._recording.roots.values():
            for made, given, _ in (f for v in root.vectorizations for f in v.fallbacks):
                if made is loop:
                    rows = [t for t, stacked, _ in given.inputs[1:] if stacked]
                    return pfor_replay.any_negative(root, rows, self._graphs)
        return False

    def branches(self, function: int) -> tuple[Branch, ...]:
        found = []
        for record in self._recording.pfor.branches:
            if record.root.key == function and (op := pfor_branches.op_of(record)) is not None:
                variants = any(t.dtype == tf.variant for t in (*op.inputs, *op.outputs))
                plain = pfor_branches.is_selectable(op, record.test, self._graphs)
                stack = self._stack(op.traceback)
                found.append(Branch(id(record), self._graphs.ref(op), stack, variants, plain))
        return tuple(found)

    def guards(self, branch: int, names: Sequence[str]) -> tuple[str, ...] | None:
        record = next(r for r in self._recording.pfor.branches if id(r) == branch)
        return pfor_branches.guards(record, names, self._graphs)

    def coupling(self, call: int) -> Coupling | None:
        if call not in self._couplings:
            self._couplings[call] = pfor_replay.coupling(self._calls[call], self._graphs)
        return self._couplings[call]

    def batch_arguments(self, call: int) -> tuple[str, ...]:
        return pfor_replay.batch_arguments(self._calls[call], self._graphs)

    def miscomputed(self, function: int) -> tuple[NodeRef, ...]:
        return pfor_onednn.miscomputed(self._recording.roots[function], self._graphs)


def _filter_loops(record: VectorizationRecord) -> Iterator[tuple[Any, Any, str]]:
    """This one converter builds a loop of its own."""
    told = {id(given.op) for _, given, _ in record.fallbacks}
    for converter in record.converters:
        ops = (op for op in converter._pfor_ops if op.type == "Conv2DBackpropFilter")
        for op in sorted(ops, key=lambda op: op.name):
            converted = converter._conversion_map.get(op.outputs[0])
            if converted and converted.t.op.type == "TensorListStack" and id(op) not in told:
                loop = converted.t.op.inputs[0].op
                loop = loop if loop.type in LOOP_OPS else loop.inputs[0].op
                yield loop, op, "pfor has only a loop for it where the image differs between rows"


def _signature(call: CallRecord, alias: str, ragged: bool) -> str | None:
    results, elements = tf.nest.flatten(call.results), tf.nest.flatten(call.elements)
    sizes = {shape and shape[0] for shape in call.shapes}
    if not all(map(tf.is_symbolic_tensor, results)) or (1 in sizes and len(sizes) > 1):
        return None
    uneven = [ragged and not tensor.shape.is_fully_defined() for tensor in results]
    given = tf.nest.map_structure(lambda spec: getattr(spec, "dtype", None), call.elements)
    dense = all(isinstance(spec, tf.TensorSpec) for spec in elements)
    if (
        dense
        and not any(uneven)
        and given == tf.nest.map_structure(lambda t: t.dtype, call.results)
    ):
        return ""

    def spell(value: Any) -> str | None:
        if tf.is_symbolic_tensor(value):
            dtype = f"{alias}.{value.dtype.name}"
            if not ragged or value.shape.is_fully_defined() or value.shape.rank is None:
                return dtype
            shape = [None, *value.shape.as_list()[1:]]
            if None in shape[1:]:
                return None
            return f"{alias}.RaggedTensorSpec({shape}, {dtype}, ragged_rank=0)"
        if type(value) not in (list, tuple, dict):
            return None
        parts = list(map(spell, value.values() if isinstance(value, Mapping) else value))
        if None in parts:
            return None
        if type(value) is dict:
            return "{" + ", ".join(f"{k!r}: {p}" for k, p in zip(value, parts, strict=True)) + "}"
        if type(value) is list and len(parts) > 2 and len(set(parts)) == 1:
            return f"[{parts[0]}] * {len(parts)}"
        text = ", ".join(map(str, parts))
        return f"[{text}]" if type(value) is list else f"({text}{',' * (len(parts) == 1)})"

    return spell(call.results)
