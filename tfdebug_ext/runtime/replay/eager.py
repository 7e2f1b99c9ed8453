"""Holds a recorded call, run as plain Python, against its graph, line by line."""

from __future__ import annotations

import contextlib
import io
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import ops

from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.values import RETURN, Difference, NoValues, Statement
from tfdebug_ext.model.words import listing
from tfdebug_ext.runtime.graphs import errors
from tfdebug_ext.runtime.graphs.graphs import Graphs, read_variables
from tfdebug_ext.runtime.record import watch_files
from tfdebug_ext.runtime.record.history import History
from tfdebug_ext.runtime.record.hooks import Hooks, Veto
from tfdebug_ext.runtime.record.recorded_calls import tensors_in
from tfdebug_ext.runtime.record.windows import Call
from tfdebug_ext.runtime.replay import closeness, playback, rerun
from tfdebug_ext.runtime.replay.interpreter import quietly
from tfdebug_ext.runtime.replay.line_values import ENDS, Collector, Seen
from tfdebug_ext.runtime.replay.lines import Lines
from tfdebug_ext.runtime.replay.rehearsal import Rehearsal, Scope

Key = tuple[Statement, str]
_OPAQUE = (tf.variant, tf.resource)


class _Bound(NamedTuple):
    order: int
    run: int
    value: Any


class Outcome(NamedTuple):
    difference: Difference | None
    is_whole: bool = True
    """False if a result or a variable could not be compared, as after a random draw."""


class _Plain(Collector):
    """Eager code runs on plain kernels, whether or not the graph is compiled."""

    follows_xla = False


class _Tracer:
    """Notes the tensors that each of the user's statements binds."""

    def __init__(self, lines: Lines) -> None:
        self.bound: dict[Key, list[_Bound]] = defaultdict(list)
        self._lines, self._count = lines, 0

    def _statement(self, frame: FrameType) -> Statement | None:
        return self._lines.statement(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._statement(frame) is None:
            return None
        running: Statement | None = None

        def follow(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal running
            now = self._statement(frame) if event == "line" else None
            if running and now != running and event != "exception":
                for name in running.names:
                    self._add(
                        running, name, argument if name == RETURN else frame.f_locals.get(name)
                    )
            running = now
            return follow

        return follow

    def _add(self, statement: Statement, name: str, value: Any) -> None:
        if type(value) is ops.EagerTensor:
            runs = self.bound[statement, name]
            self._count += 1
            runs.append(_Bound(self._count, runs[-1].run + 1 if runs else 1, value))
            del runs[ENDS:-1]


def compare(
    call: Call,
    history: History,
    lines: Lines,
    scope: Scope,
    definition: Frame,
) -> Outcome:
    """Raises `NoValues` where the two cannot be compared."""
    graphs, until = Graphs(), playback.deadline()
    name = call.trace.name or ""
    with quietly():
        state = playback.state_before(call, graphs, until)
        replay = _Plain(graphs, until, lines, (name, call.number))
        outputs = replay.call(call, state)
        after = replay.state_after(state)
    rehearsal = Rehearsal(call, state, history, scope)
    if rehearsal.lasting:
        raise NoValues(f"it would repeat what cannot be put back: {listing(rehearsal.lasting)}")
    tracer, outer = _Tracer(lines), sys.gettrace()
    held = [(k, history.handles[k]()) for k, v in after.values.items() if v is not None]
    with rehearsal.staged(), _silenced():
        try:
            sys.settrace(tracer)
            result = rehearsal.run()
        except _WouldLast as effect:
            raise NoValues(f"it would repeat what cannot be put back: {effect}") from None
        except Exception as error:
            raise NoValues(f"as plain Python it raises: {errors.gist(error):.150}") from None
        finally:
            sys.settrace(outer)
        ends = read_variables([(handle, after.values[key].dtype) for key, handle in held])
    pairs = [
        (after.values[k], end)
        for (k, _), end in zip(held, ends, strict=True)
        if k not in after.drawn
    ]
    results = tensors_in(result)
    returned = tensors_in(rerun.concrete_of(call).structured_outputs)
    if len(results) == len(returned):
        pairs += [(a, b) for a, b in zip(outputs, results, strict=False) if not replay.drawn.get(a)]
    collected = replay.collected()
    dtypes = {seen.row.dtype for seen in collected}
    relative = closeness.tolerance({*dtypes, *(b.dtype.name for _, b in pairs)}, across_xla=True)
    outcome = next(filter(None, (_words(a, b, relative) for a, b in pairs)), None)
    for seen, words in _differences(collected, tracer.bound, relative):
        if outcome or seen.binding.is_seen:
            frame, variable = seen.binding.statement.frame, seen.binding.name
            return Outcome(Difference(call.trace.key, name, call.number, frame, variable, words))
    if outcome is None:
        # Keras's optional result only repeats what its metrics' variables hold.
        wanted = len(after.values) + sum(t.dtype not in _OPAQUE for t in returned)
        return Outcome(None, sum(_are_comparable(a, b) for a, b in pairs) >= wanted)
    in_graph = {seen.binding.statement for seen in collected}
    missed = sorted(
        (runs[0].order, key) for key, runs in tracer.bound.items() if key[0] not in in_graph
    )
    frame = missed[0][1][0].frame if missed else definition
    return Outcome(Difference(call.trace.key, name, call.number, frame, None, outcome))


def _differences(
    collected: list[Seen], bound: dict[Key, list[_Bound]], relative: float
) -> list[tuple[Seen, str]]:
    """Returns them in the order in which Python ran the lines."""
    in_graph: dict[Key, dict[int, Seen]] = defaultdict(dict)
    for seen in collected:
        in_graph[seen.binding.statement, seen.binding.name][seen.row.iteration or 1] = seen
    found = []
    for key, runs in bound.items():
        theirs = in_graph.get(key, {})
        if theirs and max(theirs) != runs[-1].run:
            # An unrolled loop of one line shows only its last value in the graph.
            theirs, runs = {runs[-1].run: theirs[max(theirs)]}, runs[-1:]
        for order, run, value in runs:
            twin = theirs.get(run)
            if twin and not twin.row.caveat and (words := _words(twin.value, value, relative)):
                found.append((order, twin, words))
    return [(seen, words) for _, seen, words in sorted(found, key=lambda each: each[0])]


def _are_comparable(graph: Any, eager: Any) -> bool:
    if graph is None or eager is None or eager.dtype in _OPAQUE:
        return False
    return bool(tf.is_tensor(eager) and hasattr(eager, "_numpy") and graph.dtype == eager.dtype)


def _words(graph: Any, eager: Any, relative: float) -> str | None:
    if not _are_comparable(graph, eager):
        return None
    if graph.shape != eager.shape:
        return f"the graph gives the shape {graph.shape}, and Python {eager.shape}"
    allowed = relative * max(closeness.size(graph), closeness.size(eager))
    if not (wrong := np.asarray(closeness.gaps(graph, eager) > allowed)).any():
        return None
    at = tuple(int(index) for index in np.argwhere(wrong)[0]) if wrong.ndim else ()
    ours, theirs = (np.asarray(value.numpy())[at] for value in (graph, eager))
    shown: Callable[[Any], str] = "{:.6g}".format if graph.dtype.is_floating else str
    where = f" at {list(at)}" if at else ""
    return f"the graph gives {shown(ours)}{where}, and Python {shown(theirs)}"


class _WouldLast(BaseException):
    """Not an `Exception`, so that the user's `except` lets it through."""


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Output goes nowhere, and the code stops just before it writes a file or runs a program."""

    def refuse(effect: str) -> None:
        raise Veto(_WouldLast(effect))

    hooks = Hooks()
    watch_files.FileWatcher(before_effect=refuse).install(hooks)
    printer = sys.modules["tensorflow.python.ops.gen_logging_ops"]
    write, printer.print_v2 = printer.print_v2, lambda *args, **kwargs: None  # type: ignore[attr-defined]
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        vars(printer)["print_v2"] = write
        hooks.remove()
