"""Shows the values inside the calls of a run that has ended."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.values import CallValues, NoValues
from tfdebug_ext.model.words import names
from tfdebug_ext.runtime.graphs import stacks
from tfdebug_ext.runtime.graphs.finite import count_bad, is_worse
from tfdebug_ext.runtime.graphs.graphs import Graphs, read_variable
from tfdebug_ext.runtime.probe.watch_values import Wishes
from tfdebug_ext.runtime.record.batches import GuessedBatches
from tfdebug_ext.runtime.record.recording import Recording, definition
from tfdebug_ext.runtime.record.windows import Call, results_of
from tfdebug_ext.runtime.replay import (
    closeness,
    collecting,
    good_weights,
    line_values,
    pipeline,
    playback,
    rerun,
)
from tfdebug_ext.runtime.replay.incidents import Incident, gravest
from tfdebug_ext.runtime.replay.interpreter import OutOfSteps, quietly
from tfdebug_ext.runtime.replay.line_values import Collector, Raised
from tfdebug_ext.runtime.replay.lines import Lines
from tfdebug_ext.runtime.replay.portrait import portrait
from tfdebug_ext.runtime.replay.rehearsal import Rehearsal
from tfdebug_ext.runtime.replay.rerun import Rerun

_DIFFERS = "is from a replay whose results are not the real call's"


@dataclass(frozen=True)
class Shown:
    values: CallValues
    tensors: Sequence[Any]
    """One for each row. None where it is not known, or was too large to keep."""


@dataclass(frozen=True)
class _Unfinished:
    name: str
    number: int
    graphs: list[Callable[[], Any]]


class Inspector:
    """It holds graphs and datasets only until `loosen`."""

    def __init__(self, recording: Recording, incidents: Sequence[Incident], wishes: Wishes) -> None:
        self._history, self._locate, self._wishes = recording.history, recording.locate, wishes
        first = gravest(incidents)
        self._bad = first.call if first else None
        self._bad_seed = first.seed if first and first.origin else None
        good = good_weights.find(incidents, self._history.kept.suspects)
        self.good_step = good.step if good else None
        self._good = good.values if good else {}
        self._held: list[Any] = list(self._history.data.datasets)
        self._mapped = {
            found.name: weakref.ref(found.stage)
            for dataset in self._held
            for found in pipeline.mapped(dataset, self._locate)
        }
        self._history.data.release()
        self._unfinished = self._find_unfinished(recording)
        self.shown: Shown | None = None

    def _find_unfinished(self, recording: Recording) -> _Unfinished | None:
        root = recording.failures[-1].root if recording.failures else None
        if root is None or root.concrete is not None:
            return None
        name = root.title(recording.locate) or root.graph.name
        self._held += (graphs := [root.graph, *root.nested])
        return _Unfinished(name, self._history.counts[name] + 1, list(map(weakref.ref, graphs)))

    def __bool__(self) -> bool:
        return bool(self._history.kept.all() or self._mapped or self._unfinished)

    def loosen(self) -> None:
        self._held = []
        self._history.loosen()

    def calls(self) -> dict[str, list[int]]:
        """Returns the numbers of the calls that can be shown, by function."""
        found: dict[str, list[int]] = {}
        for call in self._history.calls():
            if not call.trace.is_gradient:
                found.setdefault(call.trace.name or "", []).append(call.number)
        if self._unfinished:
            found.setdefault(self._unfinished.name, []).append(self._unfinished.number)
        return {name: [1] for name in self._mapped} | found

    def _choose(self, function: str | None, number: int | None) -> tuple[str, int]:
        """By default: the call that failed, the first with a NaN, or else the last."""
        calls = self.calls()
        if not calls:
            raise NoValues("The last check recorded no call of a `tf.function`.")
        if function is not None and function not in calls:
            raise NoValues(f"No call of `{function}` was recorded. There are {names(calls)}.")
        kept = [call for call in self._history.calls() if not call.trace.is_gradient]
        bad = self._bad
        if bad and bad.trace.is_gradient:
            bad = next((call for call in self._history.calls_before(bad) if call in kept), None)
        liked = [(u.name, u.number) for u in [self._unfinished] if u]
        liked += [
            (call.trace.name or "", call.number)
            for call in (self._history.failed, bad, *reversed(kept))
            if call and call.window()
        ]
        liked += [(name, 1) for name in self._mapped]
        name, usual = next(pair for pair in liked if function in (None, pair[0]))
        if number is None or number in calls[name] or (name in self._mapped and number > 0):
            return name, usual if number is None else number
        raise NoValues(
            f"Call {number:,} of `{name}` is not among those kept: {_ranges(calls[name])}."
        )

    def _call(self, name: str, number: int) -> Call | None:
        calls = self._history.calls()
        return next((c for c in calls if (c.trace.name, c.number) == (name, number)), None)

    def show(self, function: str | None = None, number: int | None = None) -> Shown:
        name, number = self._choose(function, number)
        if self.shown and (self.shown.values.function, self.shown.values.call) == (name, number):
            return self.shown
        self.shown, lines = None, Lines(self._locate, self._wishes.reader)
        self._wishes.announce(f"replaying `{name}`")
        with quietly():
            if call := self._call(name, number):
                self.shown = self._with_guessed_batches(call, lines) or self._replayed(call, lines)
            elif self._unfinished and self._unfinished.name == name:
                self.shown = _types_only(self._unfinished, lines)
            else:
                self.shown = self._element(name, number, lines)
        return self.shown

    def shown_trace(self) -> int | None:
        """Returns the key of the trace whose call was last shown."""
        call = self.shown and self._call(self.shown.values.function, self.shown.values.call)
        return call.trace.key if call else None

    def _with_guessed_batches(self, call: Call, lines: Lines) -> Shown | None:
        """Returns None unless the call's batch is a guess, and its results bear that out."""
        window = call.window()
        if not window or not isinstance(guess := window.batches, GuessedBatches):
            return None
        if not any(
            value.dtype.is_floating and not count_bad(value)[1] for value in results_of(call)
        ):
            return None
        guess.is_real = True
        try:
            shown = self._replayed(call, lines)
        finally:
            guess.is_real = False
        return None if any(row.caveat for row in shown.values.rows) else shown

    def _replayed(self, call: Call, lines: Lines) -> Shown:
        graphs, until, name = Graphs(), playback.deadline(), call.trace.name or ""
        concrete, notes = rerun.concrete_of(call), []
        seed = self._bad_seed if call is self._bad else None
        replay = Collector(graphs, until, lines, (name, call.number), self._wishes.announce, seed)
        replay.stops_at_error = call.error is not None
        if frame := definition(call.trace.options, self._locate):
            replay.name_parameters(concrete, _header(frame))
        elif frame := next(reversed(stacks.user_stack(call.trace.stack, self._locate)), None):
            replay.name_parameters(concrete, frame)
            replay.name_results(concrete, frame)
        if not call.error:
            graphs.add(concrete.graph)
            replay.run_only_what_is_shown(concrete.graph)
        is_real = True
        try:
            outputs = replay.call(call, playback.state_before(call, graphs, until))
            is_real = bool(call.error) or playback.agrees(call, replay, outputs, graphs)
        except Raised:
            notes.append(f"The call stopped after these lines: {call.error}")
        except OutOfSteps:
            notes.append(f"The replay was stopped after {playback.MAX_SECONDS} s.")
        if not is_real:
            notes.append("The replay's results are not the real call's, so no value here is sure.")
        window = call.window()
        if window and window.batches and replay.batch > 1:
            notes.append("One call takes several batches here. Each is an iteration.")
        return _shown(name, call.number, replay, notes, "" if is_real else _DIFFERS)

    def _element(self, name: str, number: int, lines: Lines) -> Shown:
        if (stage := self._mapped[name]()) is None:
            raise NoValues(f"The dataset that maps `{name}` is no longer in memory.")
        graphs, until, seeds = Graphs(), playback.deadline(), itertools.count()

        def plain() -> Rerun:
            return Rerun(graphs, until, next(seeds))

        def apply(each: Any, element: pipeline.Element) -> pipeline.Element:
            tensors = pipeline.run(replay := plain(), each._map_func.function, element.tensors)
            return pipeline.Element(tensors, True if replay.drawn else element.note)

        source = pipeline.elements(stage._input_dataset, apply, plain)
        replay = Collector(graphs, until, lines, (name, number))
        try:
            if (element := next(itertools.islice(source, number - 1, None), None)) is None:
                raise NoValues(f"its dataset has fewer than {number:,} elements")
            for tensor in element.tensors if element.note else ():
                replay.drawn.set(tensor, True)
            pipeline.run(replay, stage._map_func.function, element.tensors)
        except NoValues as reason:
            raise NoValues(f"The values of `{name}` cannot be had: {reason}.") from None
        except OutOfSteps:
            raise NoValues(f"Reaching element {number:,} takes too long.") from None
        note = f"A dataset maps `{name}`. This is element {number:,}, with any shuffle left out."
        return _shown(name, number, replay, [note], "")

    def portrait(self, row: int, index: Sequence[int]) -> dict[str, Any]:
        """Returns the histogram and a slice of one of the tensors that were last shown."""
        if not self.shown or (tensor := self.shown.tensors[row]) is None:
            raise NoValues("This tensor's elements are not known, or were too many to keep.")
        return portrait(tensor, index)

    def rehearsal(self, function: str | None, number: int | None) -> tuple[str, int, Rehearsal]:
        name, number = self._choose(function, number)
        if (call := self._call(name, number)) is None:
            raise NoValues(f"`{name}` has no recorded call to step through.")
        try:
            with quietly():
                state = playback.state_before(call, Graphs(), playback.deadline())
        except OutOfSteps:
            raise NoValues(f"Reaching call {number:,} of `{name}` takes too long.") from None
        return name, number, Rehearsal(call, state, self._history, self._wishes.scope)

    def restore(self) -> tuple[int, float, list[str]]:
        """Gives the variables their last good values.

        Returns how many there are, their largest element, and the variables that still hold a NaN.
        """
        if self.good_step is None:
            raise NoValues("The last check kept no good weights from before a NaN.")
        handles = self._history.handles
        live = [
            (h, value) for key, value in self._good.items() if (h := handles[key]()) is not None
        ]
        if not any(is_worse(value, read_variable(handle, value.dtype)) for handle, value in live):
            raise NoValues(
                "Those variables are finite again, or gone. Restoring would undo later work, so "
                "nothing was changed."
            )
        for handle, value in live:
            tf.raw_ops.AssignVariableOp(resource=handle, value=value)
        others = collecting.variables_by_path(self._wishes.scope.visible()).items()
        floats = (np.abs(closeness.wide(v)) for _, v in live if v.dtype.is_floating)
        largest = max((np.max(a, initial=0, where=np.isfinite(a)) for a in floats), default=0)
        return (
            len(live),
            float(largest),
            [p for p, v in others if count_bad(read_variable(v.handle, v.dtype))[0]],
        )


def _header(frame: Frame) -> Frame:
    """Returns the line of the `def`, below any decorators."""
    for line in range(frame.line, min(frame.line + 20, len(frame.source.lines)) + 1):
        if frame.source.line(line).lstrip().startswith("def ") and frame.function != "<lambda>":
            return replace(frame, line=line)
    return frame


def _shown(name: str, number: int, replay: Collector, notes: list[str], caveat: str) -> Shown:
    collected = replay.collected()
    rows = tuple(replace(seen.row, caveat=seen.row.caveat or caveat) for seen in collected)
    if any(row.caveat == rerun.DRAWN for row in rows):
        notes.append(f"A value marked ~ is not the real one: it {rerun.DRAWN}.")
    sources = tuple({seen.binding.statement.frame.source: 0 for seen in collected})
    values = CallValues(name, number, rows, tuple(notes), sources)
    return Shown(values, [seen.value for seen in collected])


def _types_only(unfinished: _Unfinished, lines: Lines) -> Shown:
    name, number = unfinished.name, unfinished.number
    graphs = [graph for ref in unfinished.graphs if (graph := ref()) is not None]
    if not graphs:
        raise NoValues(f"The trace of `{name}` is no longer in memory. Check its cell again.")
    bindings = [b for graph in graphs for own in lines.bindings(graph).values() for b in own]
    rows = tuple(line_values.described(binding, name, number) for binding in bindings)
    sources = tuple({binding.statement.frame.source: 0 for binding in bindings})
    note = "The trace failed before anything ran, so there are only shapes and dtypes."
    return Shown(CallValues(name, number, rows, (note,), sources), [None] * len(rows))


def _ranges(numbers: Sequence[int]) -> str:
    runs = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{s[0]:,} to {s[-1]:,}" if s[1:] else f"{s[0]:,}" for s in spans)
