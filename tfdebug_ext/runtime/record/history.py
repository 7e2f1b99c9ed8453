"""Keeps what it takes to replay a run's recent calls, and notices values that are not finite.

Keeping every variable before every call is too slow. So calls are kept in windows: a checkpoint of
the variables, then the arguments of the calls that followed. A window ends when a budget of time
allows the next checkpoint. Its variables and small results are then tested.
"""

from __future__ import annotations

import cmath
import itertools
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import ops

from tfdebug_ext.runtime.graphs import errors
from tfdebug_ext.runtime.graphs.graphs import held_type, on_host, read_variable
from tfdebug_ext.runtime.record.batches import Batches, DataWatcher, GuessedBatches, Source, Tap
from tfdebug_ext.runtime.record.hooks import Hooks

MAX_BYTES = 1024 * 2**20
"""Of all windows. One function's variables may take half, unless every call is to be kept."""
WINDOW_BYTES = 64 * 2**20
"""Of one window's arguments and results; and again of the recent windows, all told."""
WINDOW_CALLS = 400
RECENT_CALLS = 2_000
TIME_SHARE = 0.01
FREE_SECONDS = 0.02
SECONDS_TO_COPY_A_BYTE = 3e-10
"""A variable is copied when it is first written after a checkpoint."""
SMALL_ELEMENTS = 64
FIRST_CALLS = 4
"""All results of a function's first calls are tested, whatever their size."""
MAX_SUSPECTS = 6


_INEXACT = {
    dtype.as_datatype_enum
    for dtype in (tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.complex64, tf.complex128)
}
_WRITERS = (
    *("assign_variable_op", "assign_add_variable_op", "assign_sub_variable_op"),
    *(f"resource_scatter_{kind}" for kind in ("add", "sub", "update")),
)


class NotFiniteError(FloatingPointError):
    """Ends a cell at its first NaN, as `--nan` asks."""


@dataclass(frozen=True)
class Handle:
    """Stands for a variable, a table or an iterator, without keeping it alive."""

    key: int
    live: Callable[[], Any]


class Traced:
    """One trace of a function."""

    def __init__(self, name: str | None, concrete: Any, options: Any, stack: Any) -> None:
        self.name = name
        """None for a library's own function, whose calls are not kept."""
        self.key, self.stack = id(concrete.graph), stack
        self.is_gradient = concrete.graph.name.startswith("__backward")
        self._held: Any = concrete, options
        self._concrete, self._options = weakref.ref(concrete), options and weakref.ref(options)
        inputs = concrete.graph.inputs
        resources = [(n, *held_type(t)) for n, t in enumerate(inputs) if t.dtype == tf.resource]
        self.variables = [(n, dtype) for n, dtype, _ in resources if dtype != tf.variant]
        """By position among the inputs."""
        self.variable_bytes = sum(
            (shape.num_elements() or 0) * (dtype.size or 8)
            for _, dtype, shape in resources
            if dtype != tf.variant
        )
        self.others = [n for n, dtype, _ in resources if dtype == tf.variant]
        """The positions of iterators and tables."""
        readers = (op.type for n in self.others for op in inputs[n].consumers())
        self.draws_batches = any(not kind.startswith("Lookup") for kind in readers)
        own = len(inputs) - len(concrete.graph.captures)
        self.is_plain = not self.is_gradient and all(n >= own for n, _, _ in resources)
        """Its arguments are plain tensors, and all its calls capture the same things."""
        tensors = (*inputs[:own], *concrete.graph.outputs)
        self.is_sized = self.is_plain and all(t.shape.is_fully_defined() for t in tensors)
        self.call_bytes: int | None = None
        self.function: Callable[[], Any] = lambda: None
        """Gives the `tf.function`, if the call went through one that is still there."""

    @property
    def concrete(self) -> Any:
        """None once the user has let go of the function."""
        return self._concrete()

    @property
    def options(self) -> Any:
        return self._options and self._options()

    def loosen(self) -> None:
        self._held = None


class Call:
    __slots__ = ("before", "error", "inputs", "number", "outputs", "trace", "window")

    def __init__(self, trace: Traced, number: int, inputs: Any, window: Window) -> None:
        self.trace, self.number, self.window = trace, number, weakref.ref(window)
        self.inputs: list[Any] = inputs
        """Its arguments. Unless its trace `is_plain`, what it captured follows them."""
        self.before: dict[int, Any] | None = None
        """By the id of their handle, the variables that earlier calls do not account for."""
        self.outputs: Any = None
        self.error: str | None = None


@dataclass(eq=False)
class Window:
    calls: list[Call] = field(default_factory=list)
    number: int = 0
    size: int = 0
    """Of the arguments and results."""
    variable_bytes: int = 0
    batches: Batches | GuessedBatches | None = None
    steps_before: int = 0
    """How many batches its function had drawn in earlier windows."""
    harmed: set[int] = field(default_factory=set)
    """The variables that had more non-finite elements at its end than at its start."""
    has_nan: bool = False
    """One of those had more NaN."""
    bad_calls: list[Call] = field(default_factory=list)
    """Those whose results were seen not to be finite."""

    @property
    def checkpoint(self) -> dict[int, Any]:
        """Each variable as the window first saw it."""
        return {k: v for call in reversed(self.calls) for k, v in (call.before or {}).items()}


def read_variables(held: Sequence[tuple[Any, Any]]) -> list[Any]:
    """Returns the value of each handle and dtype. On a CPU, that copies nothing."""
    if not held:
        return []
    handles, dtypes = [handle for handle, _ in held], [dtype._type_enum for _, dtype in held]
    try:
        attributes = ("N", len(held), "dtypes", dtypes)
        read = execute.quick_execute(
            b"_ReadVariablesOp", len(held), handles, attributes, context.context()
        )
    except tf.errors.OpError:  # They are on several devices, or one has no value yet.
        return [read_variable(handle, dtype) for handle, dtype in held]
    return list(read) if "CPU" in read[0].backing_device else list(map(on_host, read))


def count_bad(value: Any) -> tuple[int, int]:
    """Returns how many elements of a tensor are NaN, and how many are NaN or infinite."""
    if type(value) is not ops.EagerTensor or value._datatype_enum() not in _INEXACT:
        return 0, 0
    array = value._numpy()
    if array.itemsize >= 4 and cmath.isfinite(np.vdot(array, array)):  # The quickest test.
        return 0, 0
    finite = np.isfinite(array)
    return int(np.isnan(array).sum()), int(finite.size - finite.sum())


def is_worse(old: Any, new: Any) -> bool:
    bad = count_bad(new)
    return any(bad) and any(now > was for now, was in zip(bad, count_bad(old), strict=True))


def results_of(call: Call) -> list[Any]:
    """Returns the tensors that a call gave, with Keras's optional results opened."""
    result = call.outputs
    if isinstance(result, tf.experimental.Optional):
        result = result.get_value() if result.has_value() else None
    flat = tf.nest.flatten(result, expand_composites=True)
    return [value for value in flat if type(value) is ops.EagerTensor]


def _bytes(tensors: Iterable[Any]) -> int:
    eager = (tensor for tensor in tensors if type(tensor) is ops.EagerTensor)
    return sum(tensor._num_elements() * (tensor.dtype.size or 8) for tensor in eager)


class History:
    def __init__(self) -> None:
        self.data = DataWatcher()
        self.is_dense = False
        """Whether every call gets a window of its own, whatever that costs."""
        self.tests_all = False
        self.after_call: Callable[[Call], None] | None = None
        self.suspects: list[Window] = []
        self.counts: Counter[str] = Counter()
        self.failed: Call | None = None
        self.too_large: set[str] = set()
        self.handles: dict[int, Any] = {}
        """Weak references to the handles of all variables, by their id."""
        self._traces: list[Traced] = []
        self._needed: dict[tuple[str, Any], Window] = {}
        """By the reason: each function's first and last, and the suspects."""
        self._recent: deque[Window] = deque()
        self._recent_size = self._recent_calls = self._ended = 0
        self._previous: Callable[[], Any] = lambda: None
        self._told: set[Any] = set()
        self._steps: Counter[str] = Counter()
        self._due = time.perf_counter() - FREE_SECONDS / TIME_SHARE
        self._is_attached = False
        self._ends: dict[int, Any] = {}
        """Under `--nan`, what the last window's test read. It is the next one's checkpoint."""
        self._pending: tuple[Any, Call] | None = None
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

    def begin(self, trace: Traced, inputs: Any, captured: Any) -> Call | None:
        if trace.name is None:
            for handle in (*inputs, *captured):
                self.wrote(handle)
            return None
        if self._pending and self._pending[0] is inputs and self._pending[1].trace is trace:
            return self._pending[1]  # A routine call has raised, and is being told again.
        window = self._window
        is_full = len(window.calls) >= WINDOW_CALLS or window.size >= WINDOW_BYTES
        is_due = is_full or self.is_dense or time.perf_counter() >= self._due
        # A gradient's call stays with the call that it is the gradient of.
        source = self._source_of(trace, inputs, captured)
        is_new = source and self._source and source is not self._source
        if (is_due and not trace.is_gradient) or is_new:
            self.end_window()
            window = self._window
        self.counts[trace.name] += 1
        call = Call(trace, self.counts[trace.name], inputs, window)
        if not trace.is_plain:
            call.inputs = list(map(self._detached, (*inputs, *captured)))
        if source:
            self._draw_from(source, trace)
        if trace not in self._seen or not trace.is_plain:
            self._checkpoint(call, [*inputs, *captured])
        window.calls.append(call)
        self._pending = inputs, call
        return call

    def end(self, call: Call, result: Any) -> None:
        call.outputs, self._pending, trace = result, None, call.trace
        if (size := trace.call_bytes) is None:
            flat = tf.nest.flatten(result, expand_composites=True)
            size = WINDOW_BYTES if self._tap else _bytes((*call.inputs, *flat))
            trace.call_bytes = size if trace.is_sized else None
        self._window.size += size

    def fail(self, call: Call, error: BaseException) -> None:
        self._pending = None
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

    @staticmethod
    def _detached(value: Any) -> Any:
        return Handle(id(value), weakref.ref(value)) if value.dtype == tf.resource else value

    def _checkpoint(self, call: Call, inputs: list[Any]) -> None:
        began, held, written = time.perf_counter(), self._held, self._written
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
        size = call.trace.variable_bytes if is_whole else _bytes(call.before.values())
        if written.isdisjoint(fresh):
            self._window.variable_bytes += size
            self._cost += time.perf_counter() - began + size * SECONDS_TO_COPY_A_BYTE
        else:
            self._window.size += size
        self._first_values = call.before | self._first_values
        held.update(fresh)
        written -= fresh.keys()

    def end_window(self) -> Window | None:
        """Tests the open window. Returns it if it shows a NaN or an infinity of a new kind."""
        window, began = self._window, time.perf_counter()
        if not window.calls:
            return None
        self._take_batches(window)
        ends = dict(zip(self._held, read_variables(list(self._held.values())), strict=True))
        for key, value in ends.items():
            if any(bad := count_bad(value)) and is_worse(first := self._first_values[key], value):
                window.harmed.add(key)
                window.has_nan |= bad[0] > count_bad(first)[0]
        self._ends = ends if self.tests_all else {}
        cost = self._cost + time.perf_counter() - began
        signs = {*self._test_results(window), *((key, window.has_nan) for key in window.harmed)}
        signs -= self._told
        is_news = bool(signs) and len(self.suspects) < MAX_SUSPECTS + bool(window.harmed)
        if is_news:
            self._told |= signs
            self.suspects.append(window)
        self._keep(window)
        self._due = max(self._due, began - FREE_SECONDS / TIME_SHARE) + (cost + 1e-4) / TIME_SHARE
        self._start_window()
        return window if is_news else None

    def _take_batches(self, window: Window) -> None:
        if self._tap:
            iterator, tap, trace = self._tap
            window.batches = batches = tap.take(iterator)
            window.steps_before = self._steps[trace.name or ""]
            self._steps[trace.name or ""] += batches.count
            if trace.call_bytes is None and batches.count:
                window.size = trace.call_bytes = batches.count * _bytes(batches.tensors(0) or ())

    def _test_results(self, window: Window) -> Iterator[Any]:
        last = {call.trace: call for call in window.calls}
        for call in window.calls:
            result, is_last = call.outputs, last[call.trace] is call
            is_early = call.number <= FIRST_CALLS or self.tests_all
            if type(result) is ops.EagerTensor:
                results = [result]
            elif is_last or not isinstance(result, tf.experimental.Optional):
                results = results_of(call)
            else:
                continue
            for index, value in enumerate(results):
                if is_last or is_early or value._num_elements() <= SMALL_ELEMENTS:
                    nan, bad = count_bad(value)
                    if bad:
                        window.bad_calls.append(call)
                        yield call.trace.name, index, bool(nan), bad == value._num_elements()

    def _keep(self, window: Window) -> None:
        window.number, self._ended = self._ended, self._ended + 1
        for name in {call.trace.name for call in window.calls}:
            self._needed.setdefault(("first", name), window)
            self._needed["last", name] = window
        if window in self.suspects:
            self._needed["suspect", window.number] = window
            if window.calls[0].trace.is_gradient and self._previous():
                self._needed["forward", window.number] = self._previous()
        self._previous = weakref.ref(window)
        self._recent.append(window)
        self._recent_size += _size(window)
        self._recent_calls += len(window.calls)
        while self._recent_size > WINDOW_BYTES or self._recent_calls > RECENT_CALLS:
            self._recent_size -= _size(dropped := self._recent.popleft())
            self._recent_calls -= len(dropped.calls)
        while sum(map(_size, needed := set(self._needed.values()))) > MAX_BYTES - WINDOW_BYTES:
            if not (others := needed - {window, *self.suspects[:1]}):
                break
            dropped = min(others, key=lambda each: (each in self.suspects, each.number))
            self.suspects = [each for each in self.suspects if each is not dropped]
            self._needed = {why: each for why, each in self._needed.items() if each is not dropped}

    @property
    def windows(self) -> list[Window]:
        """Those that have ended and are kept, oldest first."""
        return sorted({*self._recent, *self._needed.values()}, key=lambda window: window.number)

    def close(self) -> None:
        """Call when the run has ended."""
        self.end_window()
        self._needed = {
            why: window
            for why, window in self._needed.items()
            if self.is_dense or _size(window) <= MAX_BYTES
        }
        self.suspects = [each for each in self.suspects if each in self._needed.values()]
        self._is_attached, self._ends = True, {}
        if tf.config.list_physical_devices("GPU"):
            self._detach_tensors()

    def _detach_tensors(self) -> None:
        """Holds new tensors in host memory, since the user's may carry layers as attributes."""
        for call in self.calls() if self._is_attached else ():
            call.inputs = list(map(_detached_tensor, call.inputs))
            if not isinstance(call.outputs, tf.experimental.Optional):
                call.outputs = list(map(_detached_tensor, results_of(call)))
        self._is_attached = False

    def calls(self) -> Iterator[Call]:
        """Yields those that are kept, oldest first."""
        return (call for window in self.windows for call in window.calls)

    def calls_before(self, call: Call) -> list[Call]:
        """Returns those that are kept, newest first."""
        return list(itertools.takewhile(lambda each: each is not call, self.calls()))[::-1]

    def loosen(self) -> None:
        """From now on a call can be replayed only while the user keeps its function."""
        for trace in self._traces:
            trace.loosen()
        self._traces = []
        self._detach_tensors()


def _size(window: Window) -> int:
    return window.size + window.variable_bytes


def _detached_tensor(value: Any) -> Any:
    if type(value) is not ops.EagerTensor or value.dtype in (tf.resource, tf.variant):
        return value
    return value._copy_to_device(f"{context.context().host_address_space()}/device:CPU:0")
