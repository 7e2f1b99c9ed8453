"""Tells the rules, in plain data, where a run's first harmful NaN came from."""

from __future__ import annotations

import contextlib
import itertools
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tensorflow.python.framework import ops

from tfdebug_ext.model.values import BadData, BadOp, FailedMask, NotFinite, NoValues, Operand
from tfdebug_ext.runtime.graphs import errors
from tfdebug_ext.runtime.graphs.finite import count_bad
from tfdebug_ext.runtime.graphs.graphs import Graphs, read_variables
from tfdebug_ext.runtime.objects import heap
from tfdebug_ext.runtime.probe.forward_ops import (
    ForwardRun,
    distance_to_edge,
    forward_op,
    select_after,
)
from tfdebug_ext.runtime.probe.origins import Origins
from tfdebug_ext.runtime.record import recorded_calls
from tfdebug_ext.runtime.record.recording import Recording
from tfdebug_ext.runtime.record.windows import Call
from tfdebug_ext.runtime.replay import collecting, good_weights, pipeline, playback, rerun
from tfdebug_ext.runtime.replay.blame import ELEMENTWISE, Origin, Tracker
from tfdebug_ext.runtime.replay.good_weights import GoodWeights
from tfdebug_ext.runtime.replay.incidents import Incident, gravest
from tfdebug_ext.runtime.replay.interpreter import OutOfSteps, Values, quietly
from tfdebug_ext.runtime.replay.line_values import as_real, figures
from tfdebug_ext.runtime.replay.lines import GRADIENT_SCOPE
from tfdebug_ext.runtime.replay.rerun import Rerun

PIPELINE_SECONDS = 10
_OTHER_DRAWS = (
    "These figures are a replay's, with other random numbers or batches than the real ones."
)


class FirstNan:
    def __init__(
        self, recording: Recording, graphs: Graphs, origins: Origins, namespace: Mapping[str, Any]
    ) -> None:
        self._recording, self._graphs, self._origins = recording, graphs, origins
        self._namespace, self._history = namespace, recording.history

    def describe(self, incidents: Sequence[Incident], stopped: bool) -> NotFinite | None:
        """`incidents` are the run's, oldest first."""
        if (first := gravest(incidents)) is None:
            return None
        call, origin = first.call, first.origin
        found = NotFinite(
            function=call.trace.key,
            name=call.trace.name or "",
            step=first.step,
            called_from=self._recording.user_stack(call.trace.stack),
            cause=origin.cause if origin else "unknown",
            is_nan=first.is_nan,
            harms=first.harms,
            learns=bool(first.tracker and first.tracker.has_gradients),
            element=origin.element if origin else 0,
            caveat=first.why_unknown,
            stopped=stopped,
        )
        names = collecting.paths_by_handle(self._namespace)
        good = good_weights.find(incidents, self._history.kept.suspects)
        if good or any(each.harms == "variables" for each in incidents):
            found = self._with_variables(replace(found, harms="variables"), good, names)
        with quietly(), contextlib.suppress(OutOfSteps):
            if origin and origin.op is not None:
                return self._with_op(found, first, origin)
            if origin and origin.cause == "variable":
                held = rerun.inputs_of(call)[origin.position or 0]
                return replace(found, holder=names.get(held.key))
            if origin:
                return self._with_argument(found, call, origin)
        return found

    def _with_variables(
        self, found: NotFinite, good: GoodWeights | None, names: dict[int, str]
    ) -> NotFinite:
        if good is None:
            return found
        held = ((self._history.handles[key](), value.dtype) for key, value in good.values.items())
        live = [(handle, dtype) for handle, dtype in held if handle is not None]
        bad = sum(any(count_bad(value)) for value in read_variables(live))
        named = [names[key] for key in good.harmed if key in names]
        named = [path.replace("self_tracked_trackables", "layers") for path in named]
        # A weight says more than an optimizer's slot or a metric's total.
        named.sort(key=lambda path: bool(re.search("optimizer|metric|tracker|moment|veloc", path)))
        first = next(iter(named), None)
        return replace(found, first_variable=first, variables=(bad, len(live)), good_step=good.step)

    # Ops

    def _with_op(self, found: NotFinite, incident: Incident, origin: Origin) -> NotFinite:
        tracker = incident.tracker
        assert tracker
        op, given = origin.op, origin.given
        if raised := tracker.raised.get(id(op)):
            bad = BadOp(
                self._graphs.ref(op), op.type, False, True, (), raises=errors.gist(raised[1])
            )
            return replace(found, op=bad)
        is_gradient = bool(GRADIENT_SCOPE.search(op.name)) or self._origins.of(op).gradient
        described = self._bad_op(op, given, origin, is_gradient, tracker.batch_size)
        if (forward := forward_op(op, self._origins) if is_gradient else op) is not None:
            if is_gradient:
                run = self._forward_run(forward, incident)
                described = self._bad_op(forward, run.given, origin, True, tracker.batch_size)
                described = replace(described, is_dropped=run.is_dropped)
                if any(run.bad) and not run.is_dropped:  # The value itself is the first to fail.
                    described = replace(described, is_gradient=False, is_nan=bool(run.bad[0]))
            elif origin.reaches_gradient and select_after(forward):
                described = replace(
                    described, is_dropped=self._forward_run(forward, incident).is_dropped
                )
        is_drawn = any(map(tracker.drawn.get, origin.given))
        return replace(found, op=described, caveat=_OTHER_DRAWS if is_drawn else "")

    def _bad_op(
        self, op: Any, given: Values, origin: Origin, is_gradient: bool, batch: int | None
    ) -> BadOp:
        floats = [v for v in given if v is not None and v.dtype.is_floating]
        shape: Any = np.shape(origin.bad)
        at = tuple(np.argwhere(origin.bad)[0]) if shape else ()
        is_elementwise = bool(ELEMENTWISE.fullmatch(op.type))
        if is_gradient and floats and is_elementwise:
            whole = np.broadcast_shapes(*(tuple(value.shape) for value in floats))
            edge = np.broadcast_to(distance_to_edge(op, floats), whole)
            if shape != edge.shape:
                shape, at = edge.shape, np.unravel_index(edge.argmin(), edge.shape)
        operands = []
        for value in floats:
            known, element = figures(value), None
            if is_elementwise:
                with contextlib.suppress(ValueError):
                    element = float(np.broadcast_to(as_real(value), shape)[at])
            lowest, highest = known.get("min"), known.get("max")
            operands.append(Operand(value.dtype.name, tuple(value.shape), lowest, highest, element))
        source = origin.source if origin.source and origin.source.op is not None else None
        return BadOp(
            self._graphs.ref(op),
            op.type,
            is_gradient,
            origin.is_nan,
            tuple(operands),
            row=int(at[0])
            if shape and shape[0] == batch and not op.type.startswith("Chol")
            else None,
            iteration=origin.loops[-1]
            if origin.loops and not (origin.batch or is_gradient)
            else None,
            constant=self._graphs.ref(source.op) if source else None,
        )

    def _forward_run(self, forward: Any, incident: Incident) -> ForwardRun:
        call, state, until = incident.call, incident.state, playback.deadline()
        assert state
        if call.trace.is_gradient:
            for each in self._history.calls_before(call):
                key = self._graphs.add(rerun.concrete_of(each).graph)
                if id(forward.graph) in self._graphs.plain(key).parts:
                    call, state = each, playback.state_before(each, self._graphs, until)
                    break
        run = ForwardRun(forward, self._graphs, until, incident.seed)
        run.call(call, state)
        return run

    # Data

    def _with_argument(self, found: NotFinite, call: Call, origin: Origin) -> NotFinite:
        row = int(np.argwhere(origin.bad)[0][0]) if np.ndim(origin.bad) else None
        found = replace(found, holder=_parameter(call, origin.position), row=row)
        found = replace(found, is_data_nan=origin.is_nan)
        if origin.mask is not None and origin.first_use:
            op, position = origin.first_use
            first = BadOp(self._graphs.ref(op), op.type, False, origin.is_nan, ())
            found = replace(found, mask=FailedMask(self._graphs.ref(origin.mask), first, position))
        arrays = list(_bad_arrays(self._namespace, origin.is_nan))
        value = as_real(origin.value)
        for name, array in arrays:
            if (same := _row_in(array, value if row is None else value[row])) is not None:
                return replace(found, data=_bad_data(name, array, same))
        for dataset in reversed(self._history.data.datasets):
            with contextlib.suppress(NoValues, OutOfSteps):
                if made := self._in_pipeline(dataset):
                    is_drawn, op = made
                    return replace(
                        found, cause="op", op=op, caveat=_OTHER_DRAWS if is_drawn else ""
                    )
        if len(arrays) == 1:
            return replace(found, data=_bad_data(*arrays[0], None))
        return found

    def _in_pipeline(self, dataset: Any) -> tuple[bool, BadOp] | None:
        """Returns the op that a dataset maps and that first spoils an element."""
        names = {id(m.stage): m.name for m in pipeline.mapped(dataset, self._recording.locate)}
        until, seeds, draws = time.monotonic() + PIPELINE_SECONDS, itertools.count(), False

        def plain(seed: int = 0) -> Rerun:
            made = Rerun(self._graphs, until, seed)
            made.takes_shortcuts = True
            return made

        def apply(stage: Any, element: pipeline.Element) -> pipeline.Element:
            nonlocal draws
            function, seed = stage._map_func.function, next(seeds)
            tensors = pipeline.run(replay := plain(seed), function, element.tensors)
            draws |= bool(replay.drawn)
            if time.monotonic() > until:
                raise OutOfSteps
            if not any(any(count_bad(tensor)) for tensor in tensors):
                return pipeline.Element(tensors)
            tracker = Tracker(self._graphs, until, seed)
            origins = map(tracker.origin_of, pipeline.run(tracker, function, element.tensors))
            for origin in (each.culprit for each in origins if each):
                if origin.cause == "op":
                    op = self._bad_op(origin.op, origin.given, origin, False, None)
                    return pipeline.Element(tensors, replace(op, mapped=names.get(id(stage), "")))
            return pipeline.Element(tensors, element.note)

        while names:
            for element in pipeline.elements(dataset, apply, plain):
                if any(any(count_bad(tensor)) for tensor in element.tensors):
                    return element.note and (draws, element.note)
            if not draws:
                break
        return None


def _parameter(call: Call, position: int | None) -> str | None:
    concrete = rerun.concrete_of(call)
    if position is None or call.trace.is_gradient:
        return None
    given = recorded_calls.parameters(concrete, range(len(concrete.graph.inputs)))
    return next((name for name, each in given.items() if position in each.tensors), None)


def _bad_arrays(namespace: Mapping[str, Any], is_nan: bool) -> Iterator[tuple[str, Any]]:
    test: Callable[[Any], Any] = np.isnan if is_nan else np.isinf
    seen = set()
    reached = ((each.path, each.value) for each in heap.walk(namespace))
    for name, value in itertools.chain(namespace.items(), reached):
        is_table = type(value).__name__ in ("DataFrame", "Series")
        if id(value) not in seen and (is_table or type(value) in (np.ndarray, ops.EagerTensor)):
            seen.add(id(value))
            if type(value) is ops.EagerTensor:
                value = as_real(value) if value.dtype.is_floating else ()
            array = np.asarray(value)
            if array.dtype.kind == "f" and array.ndim and test(array).any():
                yield name, array


def _bad_data(name: str, array: Any, row: int | None) -> BadData:
    bad = ~np.isfinite(array)
    columns: Any = np.flatnonzero(bad.all(axis=0)) if array.ndim == 2 and len(array) > 1 else []
    row = int(np.argwhere(bad)[0][0]) if row is None else row
    return BadData(name, int(bad.sum()), row, int(columns[0]) if len(columns) else None)


def _row_in(array: Any, row: Any) -> int | None:
    """Returns where an array has this row, whatever its dtype and the shape of its rows."""
    if array[0].size != np.size(row):
        return None
    rows = array.reshape(len(array), -1)
    for index in np.flatnonzero(~np.isfinite(rows).all(axis=1))[:10_000]:
        if np.allclose(rows[index], np.ravel(row), rtol=1e-3, equal_nan=True):
            return int(index)
    return None
