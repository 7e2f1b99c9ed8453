"""Tells the user's own classes, attributes and containers from a library's."""

from __future__ import annotations

import dis
import functools
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, cast

import tensorflow as tf

from tfdebug_ext.runtime.objects import heap, keras_types, values
from tfdebug_ext.runtime.objects.callables import python_function
from tfdebug_ext.runtime.objects.libraries import is_users as is_users

CONTAINERS = (list, dict, set, deque)
REFLECTIVE = frozenset({"globals", "eval", "exec"})
"""Code that uses one of these may reach any of the notebook's names."""
_KERAS_OWN = frozenset({"built", "compiled", "stop_training", "history", "supports_masking"})
_HOLDERS = ("Layer", "Metric", "Loss", "Callback", *keras_types.OPTIMIZERS)


def attributes(value: Any) -> dict[str, Any]:
    found = values.own_attributes(value)
    return found if type(found) is dict else {}


def codes(code: CodeType) -> Iterator[CodeType]:
    """It, and that of each function inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes(constant)


def words(function: FunctionType) -> set[str]:
    """The global names and the attributes that its code spells."""
    return {name for code in codes(function.__code__) for name in code.co_names}


def globals_used(function: FunctionType) -> frozenset[str]:
    """The global names that its code reads, binds or deletes."""
    return _globals_used(function.__code__)


@functools.lru_cache(maxsize=256)
def _globals_used(code: CodeType) -> frozenset[str]:
    steps = (step for inner in codes(code) for step in dis.get_instructions(inner))
    return frozenset(step.argval for step in steps if step.opname.endswith(("_GLOBAL", "_NAME")))


def names_spelled(value: Any) -> set[str]:
    """The attributes that the user's own methods may set on a Keras object or a `tf.Module`."""
    kind = type(value)
    return _spelled_by(kind) - _KERAS_OWN if is_users(kind.__module__) else set()


def names_added(value: Any) -> list[str]:
    """The public attributes of a Keras object or a `tf.Module` that its library never spells."""
    if (known := _library_words(cast(Any, type(value)))) is None:
        return []
    return [name for name in attributes(value).keys() - known if not str(name).startswith("_")]


@functools.lru_cache(maxsize=256)
def _library_words(kind: Any) -> frozenset[str] | None:
    """None for the inner parts of a library, which its other classes write to."""
    if not issubclass(kind, tf.Module) and keras_types.library_bases(kind).isdisjoint(_HOLDERS):
        return None
    libraries = (base for base in kind.__mro__ if not is_users(base.__module__))
    return _KERAS_OWN.union(*map(_class_words, libraries))


@functools.lru_cache(maxsize=256)
def _class_words(kind: Any) -> frozenset[str]:
    return frozenset().union(*map(words, filter(None, map(python_function, vars(kind).values()))))


def own_attributes(value: Any) -> list[str] | None:
    """Of an instance of the user's class, less those that TensorFlow and Keras keep on it."""
    kind = type(value)
    if not is_users(kind.__module__) or issubclass(kind, type):
        return None
    names = [name for name in attributes(value) if not name.startswith("_self_")]
    if not any(base.__module__.startswith(("keras.", "tf_keras.")) for base in kind.__mro__):
        return names
    spelled = names_spelled(value)
    return [name for name in names if name in spelled]


def _methods(kind: type) -> list[FunctionType]:
    own = (vars(base).values() for base in kind.__mro__ if is_users(base.__module__))
    return [function for members in own for m in members if (function := python_function(m))]


def _spelled_by(kind: type) -> set[str]:
    return {name for function in _methods(kind) for name in words(function)}


def progress_of(kind: type) -> set[str]:
    """The attributes that change as an object is used, unlike its settings."""
    later = (f.__code__ for f in _methods(kind) if f.__name__ not in ("__init__", "build"))
    steps = (step for code in later for step in dis.get_instructions(code))
    return {step.argval for step in steps if step.opname == "STORE_ATTR"}


def container(value: Any) -> Any:
    """The list, dict or set that holds a value's items, or None."""
    held = values.unwrapped(value)
    return held if issubclass(type(held), CONTAINERS) else None


def refill(value: Any, items: Any) -> None:
    """Without the tracking that TensorFlow and Keras add to a container."""
    held = container(value)
    kind = _base(cast(Any, type(held)))
    kind.clear(held)
    if issubclass(kind, dict):
        for key, item in items.items():
            kind.__setitem__(held, key, item)
    else:
        (kind.update if kind is set else kind.extend)(held, items)
    if held is not value:
        value._update_snapshot()  # Otherwise a checkpoint would refuse it.


@functools.lru_cache(maxsize=256)
def _base(kind: Any) -> Any:
    """Its methods run none of a subclass's code."""
    return next(b for b in (OrderedDict, *CONTAINERS, tuple, frozenset) if issubclass(kind, b))


def contents(value: Any) -> Any:
    """Returns a plain dict or list with the items of a container or a tuple."""
    kind: Any = type(value)
    return _reader(kind)(value)


@functools.lru_cache(maxsize=256)
def _reader(kind: Any) -> Callable[[Any], Any]:
    if kind.__name__ in values.PROXIES:
        return lambda proxy: _copy(held := values.unwrapped(proxy), _base(cast(Any, type(held))))
    if (base := _base(kind)) is list or kind is dict:
        return cast(Callable[[Any], Any], base.copy)
    return functools.partial(_copy, base=base)


def _copy(held: Any, base: Any) -> Any:
    return dict(base.items(held)) if issubclass(base, dict) else list(base.__iter__(held))


def length(value: Any) -> int:
    if type(value) in CONTAINERS:
        return len(value)
    held = values.unwrapped(value)
    return int(_base(cast(Any, type(held))).__len__(held))


def walk(namespace: Mapping[str, Any]) -> Iterator[tuple[heap.Reached, list[str] | None, bool]]:
    """Each object, its own attributes, and whether the user's code put it where it is."""
    holds: dict[int, list[str] | bool] = {}
    for reached in heap.walk(namespace):
        value, parent = reached.value, reached.parent
        above = parent is None or holds.get(id(parent.value), False)
        placed = above if isinstance(above, bool) else reached.step[1:] in above
        if (own := own_attributes(value)) is not None:
            holds[id(value)] = own
        elif issubclass(type(value), FunctionType | type):
            holds[id(value)] = is_users(value.__module__)
        elif placed:
            holds[id(value)] = issubclass(type(value), (*CONTAINERS, tuple))
        yield reached, own, placed
