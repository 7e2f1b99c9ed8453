"""What the notebook's objects lead to, through attributes, closures, classes and global names."""

from __future__ import annotations

import copy
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

import keras
import tensorflow as tf

from tfdebug_ext.model.reachable import reachable
from tfdebug_ext.runtime.objects import heap, keras_types, user_owned, values
from tfdebug_ext.runtime.objects.callables import closure, python_function
from tfdebug_ext.runtime.objects.libraries import is_users

Function = values.FUNCTION
_LEAVES: tuple[Any, ...] = (*heap.LEAVES, *heap.SCALARS)
_KEEP_CODE = (
    FunctionType,
    Function,
    keras.Layer,
    keras.Metric,
    keras.Loss,
    keras.KerasTensor,
    tf.Module,
)
_KEEP_GRAPHS = (tf.data.Dataset, tf.types.experimental.ConcreteFunction)


def children(value: Any) -> list[tuple[str, Any]]:
    """What an object holds."""
    if issubclass(type(value), _LEAVES):
        return []
    try:
        found = list(heap.children(value))
        if type(value) is FunctionType and not is_users(value.__module__):
            found += [(f"<closure {name}>", item) for name, item in closure(value).items()]
    except (RuntimeError, TypeError, ValueError):
        return []
    return [pair for pair in found if type(pair[1]) not in heap.SCALARS]


def _members(value: Any) -> dict[str, Any]:
    """Returns what a module of the user's defines or imports."""
    held = user_owned.attributes(value) if issubclass(type(value), ModuleType) else {}
    if held.get("__name__") == "__main__" or not is_users(held.get("__name__")):
        return {}
    return {name: member for name, member in held.items() if not name.startswith("__")}


class ReferrerGraph:
    def __init__(self, namespace: Mapping[str, Any], modules: Iterable[ModuleType] = ()) -> None:
        """`modules` are searched too, though no name may lead to them."""
        self._names = namespace
        self._objects: dict[int, Any] = {}
        self._holders: dict[int, list[int]] = defaultdict(list)
        self._users: dict[int, list[int]] = defaultdict(list)
        """Those that run an object's code, or look it up by name, without holding it."""
        queue = deque([*namespace.values(), *modules])
        while queue and len(self._objects) < heap.MAX_OBJECTS:
            if id(value := queue.popleft()) in self._objects:
                continue
            self._objects[id(value)] = value
            queue += _members(value).values()
            for _, child in children(value):
                self._holders[id(child)].append(id(value))
                queue.append(child)
            for user, used in self._uses(value):
                self._users[id(used)].append(id(user))
                queue += (user, used)

    def _uses(self, value: Any) -> Iterator[tuple[Any, Any]]:
        kind = type(value)
        if kind is FunctionType and is_users(value.__module__):
            named = self._named_by(value)
            yield from ((value, used) for used in named if type(used) not in heap.SCALARS)
        elif kind is MethodType:
            yield value, value.__func__
        elif issubclass(kind, type):
            yield from ((value, base) for base in value.__bases__ if is_users(base.__module__))
        elif issubclass(kind, Function):
            for instance, bound in list(value._descriptor_cache.items()):
                yield from ((bound, instance), (bound, value))
        elif is_users(kind.__module__):
            yield value, kind
        if issubclass(kind, property | staticmethod | classmethod) or callable(value):
            inner = python_function(value)
            if inner is not None and inner is not value and is_users(inner.__module__):
                yield value, inner

    def _named_by(self, function: FunctionType) -> Iterable[Any]:
        """Returns the globals that a function spells, and the members of the user's modules."""
        words = user_owned.words(function)
        names = self._names if function.__module__ == "__main__" else function.__globals__
        found = [names[word] for word in words if word in names]
        searched = set()
        for value in found:
            if id(value) not in searched:
                searched.add(id(value))
                found += [member for name, member in _members(value).items() if name in words]
        return found

    def named_by(self, namespace: Mapping[str, Any]) -> ReferrerGraph:
        """Returns the same graph, which answers with the names of another namespace."""
        view = copy.copy(self)
        view._names = namespace
        return view

    def of(self, kind: Any) -> list[Any]:
        return [value for value in self._objects.values() if issubclass(type(value), kind)]

    def _above(self, objects: Iterable[Any], *links: dict[int, list[int]]) -> set[int]:
        return set(
            reachable(
                map(id, objects), lambda key: (k for link in links for k in link.get(key, ()))
            )
        )

    def names_holding(self, objects: Iterable[Any]) -> list[str]:
        keys = self._above(objects, self._holders)
        return [name for name, value in self._names.items() if id(value) in keys]

    def name_of(self, value: Any) -> str:
        """Returns the object's own name, or else that of a holder."""
        holders = self.names_holding([value])
        return next((n for n in holders if self._names[n] is value), holders[0] if holders else "")

    def _using(self, objects: Iterable[Any], names: Collection[str]) -> set[int]:
        ours = (f for f in self.of(FunctionType) if is_users(f.__module__))
        readers = [f for f in ours if not user_owned.words(f).isdisjoint(names)]
        return self._above([*objects, *readers], self._holders, self._users)

    def names_using(self, objects: Iterable[Any], names: Collection[str]) -> set[str]:
        """Those whose value may run these objects' code, or read these names."""
        keys = self._using(objects, names)
        return {name for name, value in self._names.items() if id(value) in keys}

    def traced_with(self, objects: Iterable[Any], names: Collection[str]) -> list[Any]:
        """The `tf.function`s, Keras's included, whose traces may have the old code in them."""
        keys = self._using(objects, names)
        return [f for f in self.of(Function) if id(f) in keys and len(f._function_cache)]


def _holds(value: Any, kinds: Any) -> bool:
    return any(issubclass(type(reached.value), kinds) for reached in heap.walk({"": value}))


def keeps_code(value: Any) -> bool:
    """Is it a tool, such as a model or a function, rather than data?"""
    return is_users(type(value).__module__) or _holds(value, (*_KEEP_CODE, *_KEEP_GRAPHS))


def keeps_a_graph(value: Any) -> bool:
    """Such an object traced its function once, and never looks at it again."""
    return _holds(value, _KEEP_GRAPHS)


def is_derived(value: Any) -> bool:
    """It is a step in a pipeline or a functional model, and keeps the steps before it."""
    return issubclass(type(value), (*_KEEP_GRAPHS, keras.KerasTensor))


def parts(value: Any) -> list[Any]:
    """It, and the layers and variables in it, which other objects may hold too."""
    kinds = (keras.Layer, keras.Optimizer, keras_types.KerasVariable, tf.Module, tf.Variable)
    inner = (r.value for r in heap.walk({"": value}) if issubclass(type(r.value), kinds))
    return [] if type(value) in heap.SCALARS else [value, *inner]
