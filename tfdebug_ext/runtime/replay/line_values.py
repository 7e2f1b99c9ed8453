"""Collects what each of the user's lines computed in a replay."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.util import nest

from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.values import RETURN, LineValue, Statement
from tfdebug_ext.runtime.graphs.finite import count_bad
from tfdebug_ext.runtime.graphs.graphs import Graphs, bytes_of, is_draw
from tfdebug_ext.runtime.record import recorded_calls, tensor_notes
from tfdebug_ext.runtime.replay import closeness, streams
from tfdebug_ext.runtime.replay.interpreter import OutOfSteps, Values
from tfdebug_ext.runtime.replay.lines import Binding, Lines
from tfdebug_ext.runtime.replay.rerun import DRAWN, Rerun

MAX_BYTES = 512 * 2**20
"""Of the tensors that are kept. Past it, only their figures are."""
ENDS = 50
"""Of a line that runs many times, so many first and last runs are kept, and its first bad one."""


class Raised(OutOfSteps):
    """The replay has reached the op at which the real call raised."""


@dataclass(eq=False)
class Seen:
    binding: Binding
    row: LineValue
    value: Any
    order: int


def figures(value: Any) -> dict[str, Any]:
    """Returns the fields of a `LineValue` that come from a tensor's elements."""
    found: dict[str, Any] = {"shape": tuple(value.shape)}
    if not (value.dtype.is_numeric or value.dtype.is_bool):
        return found | {"nan": 0, "inf": 0}
    nan, bad = count_bad(value)
    array = as_real(value)
    if (finite := array[np.isfinite(array)] if bad else array).size:
        found |= {"min": float(finite.min()), "max": float(finite.max())}
        # Each element is divided first, lest their sum overflow.
        huge = finite.dtype == np.float64 and max(-found["min"], found["max"]) > 1e290
        mean = (finite / finite.size).sum() if huge else finite.mean(dtype=np.float64)
        found["mean"] = float(mean)
    return found | {"nan": nan, "inf": bad - nan}


def as_real(value: Any) -> Any:
    """Returns a NumPy array that NumPy can reduce. A complex number counts by its magnitude."""
    array = np.asarray(value._numpy())
    if value.dtype.is_complex:
        return np.abs(array)
    return array if array.dtype.kind in "iu" or array.itemsize >= 4 else array.astype(np.float32)


class Collector(Rerun):
    def __init__(
        self,
        graphs: Graphs,
        deadline: float,
        lines: Lines,
        call: tuple[str, int],
        announce: Callable[[str], None] = lambda words: None,
        seed: int | None = None,
    ) -> None:
        super().__init__(graphs, deadline, call[1] if seed is None else seed)
        self.stops_at_error = False
        self._lines, self._call, self._announce = lines, call, announce
        self._parameters: dict[int, list[Binding]] = {}
        self._seen: dict[tuple[Statement, str], list[Seen]] = defaultdict(list)
        self._runs: Counter[tuple[Statement, str]] = Counter()
        self._first_bad: dict[tuple[Statement, str], Seen] = {}
        self._awaited: dict[tensor_notes.TensorKey, list[list[Seen]]] = defaultdict(list)
        self._pruned: dict[int, list[Any]] = {}
        self._order = itertools.count()
        self._room, self._done = MAX_BYTES, 0

    def name_parameters(self, concrete: Any, frame: Frame) -> None:
        """Has the function's arguments shown on this line."""
        for name, given in recorded_calls.parameters(concrete, concrete.graph.inputs).items():
            tensors = [t for t in given.tensors if t.dtype not in (tf.resource, tf.variant)]
            for index, tensor in enumerate(tensors):
                if self._is_named(tensor, frame):
                    continue
                label = f"{name}[{index}]" if tensors[1:] else name
                self._parameters[id(tensor)] = [Binding(Statement(frame, ()), label, tensor, True)]

    def _is_named(self, tensor: Any, frame: Frame) -> bool:
        seen = self._lines.bindings(tensor.graph).get(id(tensor), ())
        return any(binding.statement.frame.line == frame.line for binding in seen)

    def name_results(self, concrete: Any, frame: Frame) -> None:
        """Has the results of a library's function shown on this line."""
        for path, tensor in nest.flatten_with_tuple_paths(concrete.structured_outputs):
            if tf.is_symbolic_tensor(tensor):
                label = RETURN + "".join(f"[{step!r}]" for step in path)
                self._parameters[id(tensor)] = [Binding(Statement(frame, ()), label, tensor, True)]

    def run_only_what_is_shown(self, graph: Any) -> None:
        """Leaves out of a call's own graph what no row or result needs, such as an optimizer."""
        shown, gradients = self._lines.bindings(graph), tensor_notes.of(graph).gradients
        wanted = [binding.tensor for own in shown.values() for binding in own]
        keys = (gradients.get(tensor.name) for tensor in list(wanted))
        wanted += (graph.get_tensor_by_name(k[1]) for k in keys if k and k[0] == graph.name)
        needed = set(map(id, (*wanted, *graph.outputs)))
        steps = []
        for op in reversed(self.steps(graph)):
            handles = (t for t in op.inputs if t.dtype == tf.resource and not _only_reads(op))
            # What writes to a variable counts if a later op that is needed has the same handle.
            is_needed = any(id(t) in needed for t in (*op.outputs, *handles))
            if is_needed or is_draw(op) or op.type in streams.KINDS or self._bodies(op):
                needed.update(map(id, op.inputs))
                steps.append(op)
        self._pruned[id(graph)] = steps[::-1]

    def steps(self, graph: Any) -> Sequence[Any]:
        return self._pruned[id(graph)] if id(graph) in self._pruned else super().steps(graph)

    def observe(self, op: Any, given: Values, results: Values) -> None:
        self._done += 1
        if self._done % 500 == 0:
            self._announce(f"replaying `{self._call[0]}`, at op {self._done:,}")
        if self.stops_at_error and self.raised:
            raise Raised

    def bind(self, tensor: Any, value: Any) -> None:
        if self._awaited and (waiting := self._awaited.get(tensor_notes.key(tensor))):
            # A backward loop takes the iterations last to first.
            for seen in waiting.pop():
                self._add_gradient(seen, value)
        written = self._lines.bindings(tensor.graph).get(id(tensor), ())
        if bindings := [*self._parameters.get(id(tensor), ()), *written]:
            row = self._row(bindings[0], value)
            made = [self._add(binding, row, value) for binding in bindings]
            if gradient := tensor_notes.of(tensor.graph).gradients.get(tensor.name):
                self._awaited[gradient].append(made)

    def _row(self, binding: Binding, value: Any) -> LineValue:
        row = described(binding, *self._call)
        if value is None:
            return replace(row, caveat=f"depends on {self.blocker or 'an op that failed'}")
        return replace(row, **figures(value), caveat=DRAWN if self.drawn.get(value) else "")

    def _add(self, binding: Binding, row: LineValue, value: Any) -> Seen:
        key = binding.statement, binding.name
        self._runs[key] += 1
        location = binding.statement.frame.location()
        row = replace(row, name=binding.name, location=location, iteration=self._runs[key])
        size = bytes_of([value])
        kept = value if size <= self._room else None
        self._room -= 0 if kept is None else size
        seen, runs = Seen(binding, row, kept, next(self._order)), self._seen[key]
        if row.nan or row.inf:
            self._first_bad.setdefault(key, seen)
        runs.append(seen)
        if len(runs) > 2 * ENDS and (dropped := runs.pop(ENDS)) is not self._first_bad.get(key):
            self._room += bytes_of([dropped.value])
            dropped.value = None
        return seen

    def _add_gradient(self, seen: Seen, gradient: Any) -> None:
        if gradient is not None and closeness.is_inexact(gradient):
            bad, array = count_bad(gradient)[1], as_real(gradient)
            norm = float(np.linalg.norm(array[np.isfinite(array)].astype(np.float64)))
            caveat = seen.row.caveat
            if self.drawn.get(gradient) and not caveat:
                return
            norm = min(norm, float(np.finfo(np.float64).max))
            seen.row = replace(seen.row, gradient=norm, gradient_not_finite=bad)

    def collected(self) -> list[Seen]:
        """Returns all that was kept, in the order in which it was computed."""
        kept = {*itertools.chain(*self._seen.values()), *self._first_bad.values()}
        for seen in kept:
            if self._runs[seen.binding.statement, seen.binding.name] == 1:
                seen.row = replace(seen.row, iteration=0)
        return sorted(kept, key=lambda seen: seen.order)


def _only_reads(op: Any) -> bool:
    return op.type in ("ReadVariableOp", "ResourceGather")


def described(binding: Binding, function: str, call: int) -> LineValue:
    """Returns the row of a tensor of which only the type is known."""
    tensor, location = binding.tensor, binding.statement.frame.location()
    return LineValue(
        function, call, binding.name, location, tensor.dtype.name, tensor._shape_tuple()
    )
