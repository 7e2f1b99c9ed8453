"""Walks from the user's names to the objects that they hold, running none of their code."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import re
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.src.utils import tracking
from tensorflow.python.framework.ops import SymbolicTensor

from tfdebug_ext.model.probe import Holder, Spelling
from tfdebug_ext.runtime.objects import keras_types
from tfdebug_ext.runtime.objects.callables import closure
from tfdebug_ext.runtime.objects.libraries import is_users
from tfdebug_ext.runtime.objects.values import CACHE, FUNCTION, own_attributes, unwrapped

MAX_OBJECTS = 200_000
MAX_ITEMS = 1_000
"""Of one container, from its start."""
NEWEST = 20
"""And from its end, where a trace appends."""

SCALARS = frozenset({int, float, bool, complex, str, bytes, type(None)})
STOCK_CONTAINERS = frozenset(
    {list, dict, set, deque, tracking.TrackedList, tracking.TrackedDict, tracking.TrackedSet}
)
LEAVES = (
    *(types.ModuleType, types.FrameType, types.TracebackType, BaseException),
    *(
        np.ndarray,
        np.generic,
        tf.Graph,
        tf.Operation,
        tf.Variable,
        tf.Tensor,
        keras_types.KerasVariable,
    ),
    *(tf.types.experimental.ConcreteFunction, tf.data.Dataset, tf.GradientTape, keras.KerasTensor),
    tracking.Tracker,  # It only lists what its layer holds.
)
_HOSTS = frozenset(
    {"IPython", "ipykernel", "ipywidgets", "traitlets", "logging", "matplotlib", "pandas", "zmq"}
)
_PLAIN_SEQUENCES = frozenset({list, tuple, tracking.TrackedList})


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
    """Breadth first, so each object comes once, by its shortest path.

    A graph tensor comes once for each of its holders.
    """
    return walk_from(Reached(value, None, name) for name, value in list(names.items()))


def walk_from(starts: Iterable[Reached]) -> Iterator[Reached]:
    queue = deque(starts)
    seen: set[int] = set()
    leaves: dict[int, bool] = {}
    kept: list[Any] = []  # An id is only unique among objects that are alive.
    while queue and len(kept) < MAX_OBJECTS:
        reached = queue.popleft()
        value = reached.value
        if type(value) in SCALARS or id(value) in seen:
            continue
        if type(value) is not SymbolicTensor:
            seen.add(id(value))
        kept.append(value)
        yield reached
        if id(kind := type(value)) not in leaves:
            leaves[id(kind)] = issubclass(kind, LEAVES)
        if not leaves[id(kind)] and len(queue) < MAX_OBJECTS:
            try:
                found = [
                    tuple.__new__(Reached, (item, reached, step))
                    for step, item in children(value)
                    if type(item) not in SCALARS and id(item) not in seen
                ]
            except (RuntimeError, TypeError, ValueError):
                continue  # Another thread changed it, or it is a proxy with no contents of its own.
            queue += found


def children(value: Any) -> Iterator[tuple[str, Any]]:
    value = unwrapped(value)
    kind = type(value)
    if kind in _PLAIN_SEQUENCES and len(value) <= MAX_ITEMS:
        yield from [(f"[{n}]", item) for n, item in enumerate(value) if type(item) not in SCALARS]
    elif issubclass(kind, dict):
        entries = dict.items(value)
        newest = itertools.islice(reversed(entries), min(NEWEST, max(0, len(entries) - MAX_ITEMS)))
        for key, item in (*itertools.islice(entries, MAX_ITEMS), *newest):
            yield f"[{key!r}]" if type(key) in SCALARS else "<an entry>", item
    elif base := next((b for b in (list, tuple, deque) if issubclass(kind, b)), None):
        size = base.__len__(value)
        for index in (*range(min(size, MAX_ITEMS)), *range(max(MAX_ITEMS, size - NEWEST), size)):
            yield f"[{index}]", base.__getitem__(value, index)
    elif kind is CACHE:
        yield from (("<cache>", item) for item in gc.get_referents(value)[:MAX_ITEMS])
    elif kind is types.MethodType:
        yield ".__self__", value.__self__
    elif kind is functools.partial:
        yield from ((".func", value.func), (".args", value.args), (".keywords", value.keywords))
    elif issubclass(kind, FUNCTION):
        yield "", value._python_function
    elif kind is types.FunctionType:
        if is_users(value.__module__):
            yield from ((f"<closure {name}>", item) for name, item in closure(value).items())
            names = value.__code__.co_varnames[: value.__code__.co_argcount]
            for name, default in zip(names[::-1], (value.__defaults__ or ())[::-1], strict=False):
                yield f"<closure {name}>", default
            yield from ((f".{name}", item) for name, item in vars(value).items())
    elif issubclass(kind, type):
        if is_users(value.__module__):
            yield from ((f".{name}", item) for name, item in vars(value).items())
    elif str(kind.__module__).partition(".")[0] not in _HOSTS:
        yield from _attributes(value)


def _attributes(value: Any) -> Iterator[tuple[str, Any]]:
    if str(type(value).__module__).startswith("keras.src.models"):
        yield from ((f".layers[{index}]", layer) for index, layer in enumerate(value.layers))
    is_own = is_users(type(value).__module__)
    if is_own:
        yield ".__class__", type(value)
        for name, member in vars(type(value)).items():
            if type(member) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    yield f".{name}", member.__get__(value)
    attributes = own_attributes(value)
    if issubclass(type(value), keras.Optimizer):
        # It goes on listing a weight that the model has dropped, and that is lost all the same.
        listings = ("_trainable_variables", "_self_")
        attributes = {k: v for k, v in attributes.items() if not k.startswith(listings)}
    # Public names first: frameworks keep the same objects in private lists too.
    private = []
    for name, item in list(attributes.items()):
        if type(item) in SCALARS:
            continue
        if not str(name).startswith("_"):
            yield f".{name}", item
        elif is_own or type(item) not in STOCK_CONTAINERS or item:  # Most of a layer's are empty.
            private.append((f".{name}", item))
    yield from private


def class_names(value: Any) -> tuple[str, ...]:
    kind = value if issubclass(type(value), type) else type(value)
    return tuple(base.__name__ for base in kind.__mro__)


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
    named = (
        link
        for link in reversed(links)
        if link.step.startswith((".", "<closure "))
        if link.parent is None or type(link.parent.value) is not functools.partial
    )
    last, memoised = next(named, links[0]), any(link.step == "<cache>" for link in links)
    if memoised:
        last = links[next(i for i, link in enumerate(links) if link.step == "<cache>") - 1]
    path = re.sub(r"^<closure (\w+)>", r"\1", reached.path.partition("<cache>")[0])
    name = last.step.removeprefix("<closure ").strip(".>")
    if last.parent is None or not last.step.startswith("."):
        return Holder(path, None, (), (), name, memoised, last.step.startswith("<closure "))
    owner = last.parent
    classes = class_names(owner.value)
    return Holder(path, name, spellings(owner), classes, name, memoised)
