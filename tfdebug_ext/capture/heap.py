"""Walks from the user's names to the objects that they hold, running none of their code."""

from __future__ import annotations

import functools
import gc
import itertools
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfdebug_ext.model.probe import Holder, Spelling

MAX_OBJECTS = 200_000
MAX_ITEMS = 1_000
"""Of one container."""

_SCALARS = frozenset({int, float, bool, complex, str, bytes, type(None)})
_LEAVES = (
    *(types.ModuleType, types.FrameType, types.TracebackType, BaseException),
    *(np.ndarray, np.generic, tf.Graph, tf.Operation, tf.Variable, tf.Tensor, keras.Variable),
    *(tf.types.experimental.ConcreteFunction, tf.data.Dataset, tf.GradientTape, keras.KerasTensor),
)
_HOSTS = frozenset(
    {"IPython", "ipykernel", "ipywidgets", "traitlets", "logging", "matplotlib", "pandas", "zmq"}
)
_LRU_CACHE = type(functools.lru_cache(len))
_FUNCTION = type(tf.function(len))


class Reached(NamedTuple):
    value: Any
    parent: Reached | None
    step: str
    """`name`, `.attribute`, `[index]`, or words in angle brackets where Python has no spelling."""

    @property
    def trail(self) -> list[Reached]:
        trail, link = [], self.parent
        while link is not None:
            trail.append(link)
            link = link.parent
        return [*reversed(trail), self]

    @property
    def path(self) -> str:
        return "".join(link.step for link in self.trail)


def walk(names: Mapping[str, Any]) -> Iterator[Reached]:
    """Breadth first, so each object comes once, by its shortest path."""
    queue = deque(Reached(value, None, name) for name, value in list(names.items()))
    seen: set[int] = set()
    kept = []  # An id is only unique among objects that are alive.
    while queue and len(seen) < MAX_OBJECTS:
        reached = queue.popleft()
        value = reached.value
        if type(value) in _SCALARS or id(value) in seen:
            continue
        seen.add(id(value))
        kept.append(value)
        yield reached
        if not issubclass(type(value), _LEAVES) and len(queue) < MAX_OBJECTS:
            try:
                found = [pair for pair in _children(value) if type(pair[1]) not in _SCALARS]
            except (RuntimeError, TypeError, ValueError):
                continue  # Another thread changed it, or it is a proxy with no contents of its own.
            queue.extend(Reached(child, reached, step) for step, child in found)


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if kind.__name__ == "_DictWrapper":
        value, kind = object.__getattribute__(value, "__wrapped__"), dict
    if issubclass(kind, dict):
        for key, item in itertools.islice(dict.items(value), MAX_ITEMS):
            yield f"[{key!r}]" if type(key) in _SCALARS else "<an entry>", item
    elif base := next((b for b in (list, tuple, deque) if issubclass(kind, b)), None):
        for index, item in enumerate(itertools.islice(base.__iter__(value), MAX_ITEMS)):
            yield f"[{index}]", item
    elif kind is _LRU_CACHE:
        yield from (("<cache>", item) for item in gc.get_referents(value)[:MAX_ITEMS])
    elif kind is types.MethodType:
        yield ".__self__", value.__self__
    elif kind is functools.partial:
        yield from ((".func", value.func), (".args", value.args), (".keywords", value.keywords))
    elif issubclass(kind, _FUNCTION):
        yield "", value._python_function
    elif kind is types.FunctionType:
        if value.__module__ == "__main__":
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                yield from ((f"<closure {name}>", item) for item in gc.get_referents(cell))
    elif issubclass(kind, type):
        if value.__module__ == "__main__":
            yield from ((f".{name}", item) for name, item in vars(value).items())
    elif str(kind.__module__).partition(".")[0] not in _HOSTS:
        yield from _attributes(value)


def _attributes(value: Any) -> Iterator[tuple[str, Any]]:
    if str(type(value).__module__).startswith("keras.src.models"):
        yield from ((f".layers[{index}]", layer) for index, layer in enumerate(value.layers))
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return
    # Public names first: frameworks keep the same objects in private lists too.
    for name in sorted(attributes, key=lambda name: str(name).startswith("_")):
        yield f".{name}", attributes[name]


def class_names(value: Any) -> tuple[str, ...]:
    return tuple(base.__name__ for base in type(value).__mro__)


def spellings(reached: Reached) -> tuple[Spelling, ...]:
    """Expressions for the object: from each `self` on its path, nearest first, then by name."""
    found, suffix = [], ""
    for link in reversed(reached.trail):
        found.append(Spelling("self" + suffix, class_names(link.value)))
        if link.step.startswith("<closure "):
            return (*found, Spelling(link.step[len("<closure ") : -1] + suffix))
        if link.step.startswith("<"):
            return tuple(found)
        suffix = link.step + suffix
    return (*found, Spelling(suffix))


def holder(reached: Reached) -> Holder:
    """For a tensor in a list on an object, the owner is the object."""
    links = reached.trail
    last = next((link for link in reversed(links) if link.step.startswith(".")), None)
    if last is None or last.parent is None:
        return Holder(reached.path, None, (), ())
    owner = last.parent
    return Holder(reached.path, last.step[1:], spellings(owner), class_names(owner.value))
