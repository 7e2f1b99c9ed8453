"""Keeps what it takes to replay a run's recent calls, and notices values that are not finite.

Keeping every variable before every call is too slow. So calls are kept in windows: a checkpoint of
the variables, then the arguments of the calls that followed. A window ends when a budget of time
allows the next checkpoint. Its variables and small results are then tested.
"""

from __future__ import annotations

import itertools
import math
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import ops

from tfdebug_ext.runtime.graphs import errors, machine
from tfdebug_ext.runtime.graphs.finite import are_finite, count_bad, is_worse
from tfdebug_ext.runtime.graphs.graphs import bytes_of, read_variables, share_a_buffer
from tfdebug_ext.runtime.record.batches import DataWatcher, GuessedBatches, Source, Tap
from tfdebug_ext.runtime.record.hooks import Hooks
from tfdebug_ext.runtime.record.windows import (
    MAX_BYTES,
    UNFINISHED,
    WINDOW_BYTES,
    Call,
    KeptWindows,
    Traced,
    Window,
    results_of,
    with_handle,
)

WINDOW_CALLS = 400
TIME_SHARE = 0.01
FREE_SECONDS = 0.02
SECONDS_FOR_A_WINDOW = 1e-3
"""What is not timed: the bookkeeping, and the slower way that its first call takes."""
SECONDS_TO_COPY_A_BYTE = 3e-10
"""A variable is copied when it is first written after a checkpoint."""
SMALL_ELEMENTS = 64
LARGE_ELEMENTS = 50_000
FIRST_CALLS = 4
"""All results of a function's first calls are tested, whatever their size."""
MAX_SUSPECTS = 6


_now = time.perf_counter
_HANDLES = (tf.resource.as_datatype_enum, tf.variant.as_datatype_enum)
_WRITERS = (
    *("assign_variable_op", "assign_add_variable_op", "assign_sub_variable_op"),
    *(f"resource_scatter_{kind}" for kind in ("add", "sub", "update")),
)


class NotFiniteError(FloatingPointError):
    """Ends a cell at its first NaN, as `--nan` asks."""


class History:
    def __init__(self) -> None:
        self.data = DataWatcher()
        self.is_dense = False
        """Whether every call gets a window of its own, whatever that costs."""
        self.tests_all = False
        self.after_call: Callable[[Call], None] | None = None
        self.kept = KeptWindows()
        self.counts: Counter[str] = Counter()
        self.failed: Call | None = None
        self.too_large: set[str] = set()
        self.handles: dict[int, Any] = {}
        """Weak references to the handles of all variables, by their id."""
        self._traces: list[Traced] = []
        self._told: set[Any] = set()
        self._steps: Counter[str] = Counter()
        self._due = _now() - FREE_SECONDS / TIME_SHARE
        self._is_attached = False
        self._ends: dict[int, Any] = {}
        """Under `--nan`, what the last window's test read. It is the next one's checkpoint."""
        self._start_window()

    def install(self, hooks: Hooks) -> None:
        def write(resource: Any, *args: Any, **kwargs: Any) -> None:
            self.wrote(resource)

        self.data.install(hooks)
        for name in _WRITERS:
            target = f"tensorflow.python.ops.gen_resource_variable_ops:{name}"
            hooks.observe(target, write, "variables that change between calls")

    def _start_window(self) -> None:
        self._window = Window()
        self._held: dict[int, tuple[Any, Any]] = {}
        self._first_values: dict[int, Any] = {}
        self._written: set[int] = set()
        self._seen: set[Traced] = set()
        self._source: Source | None = None
        self._tap: tuple[int, Tap, Traced] | None = None
        self._cost = 0.0
        self.routine_until = 0.0

    def add_trace(self, name: str | None, concrete: Any, options: Any, stack: Any) -> Traced:
        trace = Traced(name, concrete, options, stack)
        if name and not self.is_dense and trace.variable_bytes > MAX_BYTES // 2:
            self.too_large.add(name)
            trace.name = None
        self._traces.append(trace)
        if len(self._traces) > WINDOW_CALLS:
            self._traces.pop(0).loosen()
        return trace

    def wrote(self, handle: Any) -> None:
        """Call when a variable is written outside the calls that are kept."""
        self._ends.pop(id(handle), None)
        if id(handle) in self._held:
            self._written.add(id(handle))
            self._seen.clear()
            self.routine_until = 0.0

    def routine_room(self, trace: Traced) -> int:
        """Returns how many calls of a hot trace need no checkpoint, if made by `routine_until`."""
        if trace not in self._seen or trace.others or not trace.is_plain or self.after_call:
            return 0
        self.routine_until, window = self._due, self._window
        if _now() >= self._due:
            return 0
        by_size = math.ceil((WINDOW_BYTES - window.size) / max(trace.largest_call, 1))
        return min(WINDOW_CALLS - len(window.calls), by_size)

    def add_routine(self, trace: Traced, inputs: Any) -> Call:
        """In place of `begin`, for such a call. The caller sets its `outputs`.

        Its size is taken to be the largest seen so far.
        """
        name, window = trace.name or "", self._window
        self.counts[name] = number = self.counts[name] + 1
        window.calls.append(call := Call(trace, number, inputs, window))
        window.size += trace.largest_call
        return call

    def begin(self, trace: Traced, inputs: Any, captured: Any) -> Call | None:
        if trace.name is None:
            for handle in (*inputs, *captured):
                self.wrote(handle)
            return None
        window = self._window
        last = window.calls[-1] if window.calls else None
        if last and last.inputs is inputs and last.outputs is UNFINISHED:
            return last  # A routine call has raised, and is being told again.
        is_full = len(window.calls) >= WINDOW_CALLS or window.size >= WINDOW_BYTES
        is_due = is_full or self.is_dense or _now() >= self._due
        source = self._source_of(trace, inputs, captured)
        is_new = source and self._source and source is not self._source
        # A gradient's call stays with the call that it is the gradient of.
        if (is_due and not trace.is_gradient) or is_new:
            self.end_window()
            window = self._window
        self.counts[trace.name] += 1
        call = Call(trace, self.counts[trace.name], inputs, window)
        if not trace.is_plain:
            call.inputs = list(map(with_handle, (*inputs, *captured)))
        if source:
            self._draw_from(source, trace)
        if trace not in self._seen or not trace.is_plain:
            self._checkpoint(call, [*inputs, *captured])
        window.calls.append(call)
        return call

    def end(self, call: Call, result: Any) -> None:
        call.outputs, trace = result, call.trace
        if self._tap:
            size = trace.largest_call or WINDOW_BYTES  # Its batches are measured when it ends.
        elif trace.is_sized and trace.largest_call:
            size = trace.largest_call
        else:
            size = bytes_of((*call.inputs, *tf.nest.flatten(result, expand_composites=True)))
            trace.largest_call = max(size, trace.largest_call)
        self._window.size += size

    def fail(self, call: Call, error: BaseException) -> None:
        call.outputs = None
        if isinstance(error, Exception) and not isinstance(error, tf.errors.OutOfRangeError):
            call.error, self.failed = errors.gist(error), call
        elif self._window.calls[-1:] == [call]:  # The data ran out, or the user interrupted.
            self._window.calls.pop()
            self.counts[call.trace.name or ""] -= 1
            self.end_window()
            self._start_window()

    def _source_of(self, trace: Traced, inputs: Any, captured: Any) -> Source | None:
        if not trace.others:
            return None
        given = [*inputs, *captured]
        found = next(filter(None, (self.data.source_of(given[n]) for n in trace.others)), None)
        if found is None and trace.draws_batches:
            trace.draws_batches = False
            self.data.find_older_iterators()
            return self._source_of(trace, inputs, captured)
        return found

    def _draw_from(self, source: Source, trace: Traced) -> None:
        if self._source is None:
            self._source, iterator = source, id(source.handle())
            if tap := source.tap():
                self._tap = iterator, tap, trace
            else:
                self._window.batches = GuessedBatches(source.dataset, source.calls, iterator)
        source.calls += 1

    def _checkpoint(self, call: Call, inputs: list[Any]) -> None:
        began, held, written = _now(), self._held, self._written
        variables = {id(inputs[n]): (inputs[n], dtype) for n, dtype in call.trace.variables}
        fresh = {key: pair for key, pair in variables.items() if key not in held or key in written}
        self._seen.add(call.trace)
        if not fresh:
            return
        if self._ends.keys() == fresh.keys() and all(
            self.handles[k]() is fresh[k][0] for k in fresh
        ):
            call.before, self._ends = self._ends, {}
        else:
            call.before = dict(zip(fresh, read_variables(list(fresh.values())), strict=True))
            self.handles.update({key: weakref.ref(handle) for key, (handle, _) in fresh.items()})
        is_whole = len(fresh) == len(variables)
        size = call.trace.variable_bytes if is_whole else bytes_of(call.before.values())
        if written.isdisjoint(fresh):
            self._window.variable_bytes += size
            self._cost += _now() - began + size * SECONDS_TO_COPY_A_BYTE
        else:
            self._window.size += size
        self._first_values = call.before | self._first_values
        held.update(fresh)
        written -= fresh.keys()

    def end_window(self) -> Window | None:
        """Tests the open window. Returns it if it shows a NaN or an infinity of a new kind."""
        window, began = self._window, _now()
        if not window.calls:
            return None
        self._take_batches(window)
        ends = dict(zip(self._held, read_variables(list(self._held.values())), strict=True))
        for key, value in ends.items():
            first = self._first_values[key]
            if _is_large(value) and _is_large(first) and share_a_buffer(first, value):
                continue
            if any(bad := count_bad(value)) and is_worse(first, value):
                window.harmed.add(key)
                window.has_nan |= bad[0] > count_bad(first)[0]
        self._ends = ends if self.tests_all else {}
        cost = self._cost + _now() - began
        signs = {*self._test_results(window), *((key, window.has_nan) for key in window.harmed)}
        signs -= self._told
        is_news = bool(signs) and len(self.kept.suspects) < MAX_SUSPECTS + bool(window.harmed)
        if is_news:
            self._told |= signs
        self.kept.add(window, is_news)
        if machine.gpus() and (is_news or any(call.number == 1 for call in window.calls)):
            _detach(window.calls)  # These stay to the end. The others soon make way for new ones.
        self._due = (
            max(self._due, began - FREE_SECONDS / TIME_SHARE)
            + (cost + SECONDS_FOR_A_WINDOW) / TIME_SHARE
        )
        self._start_window()
        return window if is_news else None

    def _take_batches(self, window: Window) -> None:
        if self._tap:
            iterator, tap, trace = self._tap
            window.batches = batches = tap.take(iterator)
            window.steps_before = self._steps[trace.name or ""]
            self._steps[trace.name or ""] += batches.count
            if not trace.largest_call and batches.count:
                window.size = trace.largest_call = batches.count * bytes_of(
                    batches.tensors(0) or ()
                )

    def _test_results(self, window: Window) -> Iterator[Any]:
        by_trace: dict[Traced, list[Call]] = defaultdict(list)
        for call in window.calls:
            by_trace[call.trace].append(call)
        passed = {trace for trace, calls in by_trace.items() if trace.is_sized and _all_pass(calls)}
        for call in window.calls:
            if call.trace in passed:
                continue
            result, is_last = call.outputs, by_trace[call.trace][-1] is call
            if isinstance(result, tf.experimental.Optional) and not is_last:
                continue  # Opening it takes two ops, and Keras keeps the loss in a variable too.
            takes_all = is_last or call.number <= FIRST_CALLS or self.tests_all
            for index, value in enumerate(results_of(call)):
                if takes_all or value._num_elements() <= SMALL_ELEMENTS:
                    nan, bad = count_bad(value)
                    if bad:
                        window.bad_calls.append(call)
                        yield call.trace.name, index, bool(nan), bad == value._num_elements()

    def close(self) -> None:
        """Call when the run has ended."""
        self.end_window()
        if not self.is_dense:
            self.kept.drop_oversized()
        self._is_attached, self._ends = True, {}
        if machine.gpus():
            self._detach_tensors()

    def _detach_tensors(self) -> None:
        """Holds new tensors in host memory, since the user's may carry layers as attributes."""
        if self._is_attached:
            _detach(self.calls())
        self._is_attached = False

    def calls(self) -> Iterator[Call]:
        """Yields those that are kept, oldest first."""
        return (call for window in self.kept.all() for call in window.calls)

    def calls_before(self, call: Call) -> list[Call]:
        """Returns those that are kept, newest first."""
        return list(itertools.takewhile(lambda each: each is not call, self.calls()))[::-1]

    def loosen(self) -> None:
        """From now on a call can be replayed only while the user keeps its function."""
        for trace in self._traces:
            trace.loosen()
        self._traces = []
        self._detach_tensors()


def _is_large(value: Any) -> bool:
    """Does it take longer to test than to ask whether it has been written?"""
    return value is not None and value._num_elements() >= LARGE_ELEMENTS and value.dtype.is_floating


def _all_pass(calls: list[Call]) -> bool:
    """Tests a trace's results all at once, if each is one small tensor of one size."""
    results = [call.outputs for call in calls]
    if {*map(type, results)} != {ops.EagerTensor} or results[0]._num_elements() > SMALL_ELEMENTS:
        return False
    return are_finite(results)


def _detach(calls: Iterable[Call]) -> None:
    host = f"{context.context().host_address_space()}/device:CPU:0"
    copies: dict[int, tuple[Any, Any]] = {}

    def detached(value: Any) -> Any:
        if type(value) is not ops.EagerTensor or value._datatype_enum() in _HANDLES:
            return value
        if id(value) not in copies:  # One call's result is often the next one's argument.
            copies[id(value)] = value, value._copy_to_device(host)
        return copies[id(value)][1]

    for call in calls:
        call.inputs = list(map(detached, call.inputs))
        if not isinstance(call.outputs, tf.experimental.Optional):
            call.outputs = list(map(detached, results_of(call)))
