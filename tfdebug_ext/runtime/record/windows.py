"""A run's recent calls, in windows that each begin at a checkpoint, and which of them are kept."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops

from tfdebug_ext.runtime.graphs.graphs import held_type
from tfdebug_ext.runtime.record.batches import Batches, GuessedBatches

MAX_BYTES = 1024 * 2**20
"""Of all windows. One function's variables may take half, unless every call is to be kept."""
WINDOW_BYTES = 64 * 2**20
"""Of one window's arguments and results; and again of the recent windows, all told."""
RECENT_CALLS = 2_000
UNFINISHED = object()


@dataclass(frozen=True)
class Handle:
    """Stands for a variable, a table or an iterator, without keeping it alive."""

    key: int
    live: Callable[[], Any]


def with_handle(value: Any) -> Any:
    """Returns a `Handle` for a resource, and any other tensor as it is."""
    return Handle(id(value), weakref.ref(value)) if value.dtype == tf.resource else value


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
        self.largest_call = 0
        """In bytes, of the arguments and results."""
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
        self.outputs: Any = UNFINISHED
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


def results_of(call: Call) -> list[Any]:
    """Returns the tensors that a call gave, with Keras's optional results opened."""
    if type(result := call.outputs) is ops.EagerTensor:
        return [result]
    if isinstance(result, tf.experimental.Optional):
        result = result.get_value() if result.has_value() else None
    flat = tf.nest.flatten(result, expand_composites=True)
    return [value for value in flat if type(value) is ops.EagerTensor]


def _size(window: Window) -> int:
    return window.size + window.variable_bytes


class KeptWindows:
    """Each function's first and last window, the suspects, and the recent ones."""

    def __init__(self) -> None:
        self.suspects: list[Window] = []
        """Those that showed a NaN or an infinity of a new kind."""
        self._needed: dict[tuple[str, Any], Window] = {}
        """By the reason."""
        self._recent: deque[Window] = deque()
        self._recent_size = self._recent_calls = self._ended = 0
        self._previous: Callable[[], Any] = lambda: None

    def all(self) -> list[Window]:
        """Returns them oldest first."""
        return sorted({*self._recent, *self._needed.values()}, key=lambda window: window.number)

    def add(self, window: Window, is_suspect: bool) -> None:
        window.number, self._ended = self._ended, self._ended + 1
        for name in {call.trace.name for call in window.calls}:
            self._needed.setdefault(("first", name), window)
            self._needed["last", name] = window
        if is_suspect:
            self.suspects.append(window)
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
            self._drop(min(others, key=lambda each: (each in self.suspects, each.number)))

    def drop_oversized(self) -> None:
        """One call's arguments alone may pass the limit."""
        for window in self.all():
            if _size(window) > MAX_BYTES:
                self._drop(window)

    def _drop(self, window: Window) -> None:
        self.suspects = [each for each in self.suspects if each is not window]
        self._needed = {why: each for why, each in self._needed.items() if each is not window}
