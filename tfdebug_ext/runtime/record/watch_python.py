"""Watches the Python state that a trace reads and writes, and sees whether it changes later."""

from __future__ import annotations

import contextlib
import itertools
import pickle
import random
import sys
import time
import types
import weakref
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.python import NUMBERS, Value
from tfdebug_ext.runtime.graphs import errors, stacks
from tfdebug_ext.runtime.objects import heap, keras_types
from tfdebug_ext.runtime.objects.callables import closure
from tfdebug_ext.runtime.objects.paths import Path, step_into
from tfdebug_ext.runtime.objects.values import (
    FUNCTION,
    MISSING,
    describe,
    fingerprint,
    own_attributes,
)
from tfdebug_ext.runtime.record import declarations
from tfdebug_ext.runtime.record.hooks import Hooks, Watching
from tfdebug_ext.runtime.record.python_records import PythonRecord, Seen
from tfdebug_ext.runtime.record.python_state import Reach
from tfdebug_ext.runtime.record.recording import FailureRecord, Recording, Root, definition

EVERY_CALL = 64
"""After so many calls of a trace, its reads are compared on one call in `THINNED`."""
THINNED = 31
SEARCHED = 2_000
"""Objects, when looking for the functions that were traced before the check."""
_CHECK = "Python values that are frozen into a graph"
_READ: weakref.WeakKeyDictionary[Any, dict[Hashable, Seen]] = weakref.WeakKeyDictionary()
"""By graph, what its trace read. It lasts from one check to the next."""
_SEEN_TRACED: weakref.WeakSet[Any] = weakref.WeakSet()
"""The graphs for which that is known for sure, because a check saw them being traced."""


def _seen(value: Any) -> Seen:
    return Seen(fingerprint(value), describe(None if value is MISSING else value))


def _state(generator: Any) -> object:
    if issubclass(type(generator), random.Random):
        return (
            None if issubclass(type(generator), random.SystemRandom) else hash(generator.getstate())
        )
    bits = getattr(generator, "bit_generator", None) or getattr(generator, "_bit_generator", None)
    return bits and hash(pickle.dumps(bits.state))


def _reads(reach: Reach) -> Iterator[Path]:
    """What the traced code writes is another matter, so that is left out."""
    written = [path for path in reach.paths.values() if path.writes]
    for path in reach.paths.values():
        if path.reads and not any(path.overlaps(other) for other in written):
            yield path


class PythonWatcher:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._notes: dict[str, str] = {}
        self._mapping: Any = None
        self._newest: dict[int, Root] = {}
        self._called_inside: set[tuple[int, int]] = set()

    def install(self, hooks: Hooks) -> None:
        self._notes, python = hooks.notes, "tensorflow.python"
        hooks.observe(
            f"{python}.data.ops.structured_function:StructuredFunctionWrapper.__init__",
            self._map,
            "the functions that datasets map",
        )
        hooks.observe(f"{python}.framework.tensor:Tensor._disallow", self._refuse, "control flow")
        hooks.observe("keras.src.backend:compute_output_spec", self._infer, "shape inference")
        for module in (f"{python}.util.traceback_utils", "keras.src.utils.traceback_utils"):
            hooks.observe(
                f"{module}:_process_traceback_frames", errors.note_raiser, "whose error it is"
            )
        with self._guarded():
            for function in declarations.functions(_traced_functions):
                self._remember(function)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """The other checks go on, whatever odd object this one meets."""
        try:
            yield
        except Exception as error:
            self._notes.setdefault(
                _CHECK, f"Not fully checked: {_CHECK}. It met {own_fault(error)}."
            )

    def _remember(self, function: Any) -> None:
        """An older trace has read what is there now, or else it was stale already."""
        traces = vars(function).get("_function_cache")  # Its `__init__` may have raised.
        graphs = [c.graph for c in (traces.values() if traces else ()) if c.graph not in _READ]
        if graphs:
            reach = Reach(self._recording.locate).start(function, function._name)
            read = {path.key: _seen(path.value()) for path in _reads(reach)}
            _READ.update(dict.fromkeys(graphs, read))

    def _map(self, wrapper: Any, func: Any, *args: Any, **kwargs: Any) -> Watching:
        self._mapping = func
        yield
        self._mapping = None

    def _refuse(self, tensor: Any, task: str) -> Watching:
        if error := (yield).error:
            self._recording.refused = error, tensor

    def _infer(self, *args: Any, **kwargs: Any) -> Watching:
        if isinstance(error := (yield).error, Exception):
            ours = errors.about_a_graph(error)
            self._recording.inferring = FailureRecord(error, "tracing", None, stacks.here(), ours)

    @contextlib.contextmanager
    def tracing(self, root: Root, args: Any, kwargs: Any, dispatched: Any) -> Iterator[None]:
        """`dispatched` is the `tf.function` that is being called, with its caller's arguments."""
        record, options = root.python, root.options
        record.mapped, self._mapping = self._mapping, None
        states: list[object] = []
        self._newest[id(options.function_cache)] = root
        with self._guarded():
            function = record.mapped or options.python_function
            record.reach = Reach(self._recording.locate).start(function, options.name, args, kwargs)
            record.before = {p.key: _seen(v) for p, v in record.reach.values() if p.writes}
            states = [_state(drawn.source) for drawn in record.reach.draws]
            record.arguments = tuple(_arguments(options, args, kwargs))
            if dispatched and dispatched[0]._function_cache is options.function_cache:
                record.made_tensors = tuple(_made_tensors(options, *dispatched[1:]))
        began = time.perf_counter()
        yield
        record.seconds = time.perf_counter() - began
        with self._guarded():
            if record.reach:
                record.after = {p.key: _seen(v) for p, v in record.reach.values() if p.writes}
                pairs = zip(record.reach.draws, states, strict=False)
                record.reach.draws = [
                    d
                    for d, state in pairs
                    if (d.via.certain if state is None else state != _state(d.source))
                ]
                record.left = list(_left_behind(record))
                _SEEN_TRACED.add(root.graph)
                _READ[root.graph] = {p.key: _seen(p.value()) for p in _reads(record.reach)}

    def traced_inside(self, graph: Any, options: Any, args: Any, kwargs: Any) -> None:
        """Notes what a trace within a trace read, since a later one may call it again."""
        with self._guarded():
            if definition(options, self._recording.locate):
                reach = Reach(self._recording.locate)
                reach.start(options.python_function, options.name, args, kwargs)
                _SEEN_TRACED.add(graph)
                _READ[graph] = {path.key: _seen(path.value()) for path in _reads(reach)}

    def calling_inside(
        self, outer: Root, concrete: Any, function: Any, args: Any, kwargs: Any
    ) -> None:
        """Looks for what has changed since an older trace, which a new one calls, was made."""
        graph = concrete.graph
        if id(graph) in outer.nested_options or (outer.key, id(graph)) in self._called_inside:
            return
        self._called_inside.add((outer.key, id(graph)))
        with self._guarded():
            if concrete not in function._function_cache.values():
                return
            reach = Reach(self._recording.locate).start(function, function._name, args, kwargs)
            read = _READ.setdefault(graph, {})
            watched = [(p, read.setdefault(p.key, _seen(p.value()))) for p in _reads(reach)]
            changed: list[tuple[Path, Value | None]] = [
                (path, seen.value)
                for path, seen in watched
                if fingerprint(path.value()) != seen.fingerprint and seen.value.kind != "symbolic"
            ]
            if graph not in _SEEN_TRACED:
                changed += [(path, None) for path in _replaced(graph, watched)]
            outer.python.inner_changes += [
                (function, path, before, describe(path.value())) for path, before in changed
            ]

    def calling(self, root: Root, function: Any, args: Any, kwargs: Any) -> None:
        record = root.python
        record.calls += 1
        if record.calls > EVERY_CALL and record.calls % THINNED:
            return
        if record.calls == 1:
            with self._guarded():
                self._first_call(root, function, args, kwargs)
        self.compare(root)

    def compare(self, root: Root) -> None:
        """Notes which of the values that a trace read have changed, as it is about to be called."""
        record = root.python
        record.revisited |= self._newest.get(id(root.options.function_cache), root) is not root
        if not record.watched:
            return
        with self._guarded():
            for entry in list(record.watched):
                path, seen = entry
                if (value := path.value()) is not MISSING and fingerprint(
                    value
                ) != seen.fingerprint:
                    record.watched.remove(entry)
                    record.changes.append((path, seen.value, describe(value), stacks.here()))

    def _first_call(self, root: Root, function: Any, args: Any, kwargs: Any) -> None:
        record = root.python
        if function._function_cache is not root.options.function_cache:
            return  # TensorFlow's own, which initializes new variables.
        record.function = function
        if record.reach is None:
            record.reach = Reach(self._recording.locate).start(
                function, function._name, args, kwargs
            )
        read = _READ.setdefault(root.graph, {})
        for path in _reads(record.reach):
            record.watched.append((path, read.setdefault(path.key, _seen(path.value()))))
        if not root.traced_here:
            record.arguments = tuple(_arguments(root.options, args, kwargs))
            for path in _replaced(root.graph, record.watched):
                record.changes.append((path, None, describe(path.value()), stacks.here()))


def _left_behind(record: PythonRecord) -> Iterator[heap.Reached]:
    """The cell may overwrite these, or keep their holder where the notebook has no name for it."""
    assert record.reach
    for key, seen in record.after.items():
        if key in record.before and record.before[key].fingerprint != seen.fingerprint:
            found = itertools.islice(heap.walk_from([_reached(record.reach.paths[key])]), SEARCHED)
            yield from (reached for reached in found if describe(reached.value).kind == "symbolic")


def _reached(path: Path) -> heap.Reached:
    if not path.steps or path.kind == "global":
        name = f"<closure {path.text}>" if path.kind == "closure" else path.text
        return heap.Reached(path.value(), None, name)
    is_item, key = path.steps[-1]
    step = f"[{key!r}]" if is_item else f".{key}"
    steps = path.steps[:-1]
    is_global = len(steps) == 1 and steps[0][0] and type(path.root) is dict
    owner = Path(path.root, steps, path.text.removesuffix(step), "global" if is_global else "item")
    return heap.Reached(path.value(), _reached(owner), step)


def _replaced(graph: Any, watched: list[tuple[Path, Seen]]) -> Iterator[Path]:
    """Objects of which the graph has no variable, though it has some that nothing accounts for."""
    captured = {id(handle) for handle, _ in graph.captures if handle.dtype == tf.resource}
    strangers = []
    for path, seen in watched:
        value = path.value()
        own = {handle for v in keras_types.variables_of(value) for handle in keras_types.handles(v)}
        if own and not own & captured and fingerprint(value) == seen.fingerprint:
            strangers.append(path)
    known = (heap.Reached(path.value(), None, path.text) for path, _ in watched)
    reached = (found.value for found in heap.walk_from(known))
    if strangers and captured - {h for value in reached for h in keras_types.handles(value)}:
        yield from strangers


def _traced_functions() -> Iterator[Any]:
    names = {k: v for k, v in list(vars(sys.modules["__main__"]).items()) if not k.startswith("_")}
    for reached in itertools.islice(heap.walk(names), SEARCHED):
        value = reached.value
        if issubclass(type(value), FUNCTION):
            yield value
            yield from list(value._descriptor_cache.values())
        elif keras_types.is_a(value, "Model"):
            for kind in ("train", "test", "predict"):
                yield from _inside(own_attributes(value).get(f"{kind}_function"), depth=3)
                if issubclass(type(step := step_into(value, (False, f"{kind}_step"))), FUNCTION):
                    yield step._descriptor_cache.get(value, step)


def _inside(function: Any, depth: int) -> Iterator[Any]:
    """Keras wraps its traced steps in plain functions."""
    if issubclass(type(function), FUNCTION):
        yield function
    elif depth and type(function) is types.FunctionType:
        for held in closure(function).values():
            yield from _inside(held, depth - 1)


def _made_tensors(options: Any, args: Any, kwargs: Any) -> Iterator[tuple[str, Value]]:
    """Arrays always become tensors. Under an `input_signature`, numbers do too."""
    kinds = ("array",) if options.input_signature is None else ("array", "bool", *NUMBERS)
    try:
        given = options.polymorphic_type.bind(*args, **kwargs).arguments
    except TypeError:
        return
    for name, argument in given.items():
        is_plain = type(argument) in (list, tuple, dict) and options.input_signature is None
        parts = list(map(describe, tf.nest.flatten(argument)[:64] if is_plain else [argument]))
        if parts and all(part.kind in kinds for part in parts):
            is_mixed = len({part.dtype for part in parts}) > 1
            yield name, replace(parts[0], dtype=None) if is_mixed else parts[0]


def _arguments(options: Any, args: Any, kwargs: Any) -> Iterator[tuple[str, Value]]:
    if options.polymorphic_type is None or options.input_signature is not None:
        return
    try:
        given = options.polymorphic_type.bind(*args, **kwargs).arguments
    except TypeError:
        return
    for name, argument in given.items():
        value = describe(argument)
        if value.kind in ("list", "dict"):
            parts = [describe(part) for part in tf.nest.flatten(argument)[:64]]
            if parts and all(part.dtype for part in parts):
                shapes = ", ".join(str(part.shape) for part in parts[:4])
                value = replace(
                    value, text=f"{len(parts)} tensors of shapes {shapes}", item=parts[0]
                )
            else:
                value = replace(value, number=hash(tuple(part.text for part in parts)))
        elif value.kind == "other" and issubclass(
            type(argument), tf.RaggedTensor | tf.SparseTensor
        ):
            value = Value("eager", f"{value.text} of shape {argument.shape}")
        yield name, value
