"""Finds the state that some code can reach from the notebook's names, running none of it."""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import itertools
import os
import sys
import types
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from tfdebug_ext.runtime.objects import heap, keras_types, user_owned, values
from tfdebug_ext.runtime.objects.callables import unwrap
from tfdebug_ext.runtime.state import kinds, slots
from tfdebug_ext.runtime.state.sensors import Sensor
from tfdebug_ext.runtime.state.slots import Slot

MAX_OBJECTS = 200_000
FEW_ITEMS = 64
"""A framework's containers of up to this length are kept in one slot, to save time."""

Role = Literal["work", "bookkeeping", "scratch"]
"""`bookkeeping` is what a framework notes on its own objects. Their variables are `work`, except
in `scratch`, which is a model's metrics and seeds."""


class Found(NamedTuple):
    value: Any
    name: str
    """The notebook's name that leads to it."""
    path: str
    role: Role

    def child(self, step: str, value: Any, role: Role | None = None) -> Found:
        # A model has thousands of parts, and a `NamedTuple`'s own constructor is slow.
        return tuple.__new__(Found, (value, self.name, self.path + step, role or self.role))


class Piece(NamedTuple):
    found: Found
    state: Slot | Sensor

    @property
    def work(self) -> bool | frozenset[str]:
        """Whether a change to it is the user's work, or for which of its attributes that holds."""
        found = self.found
        if type(self.state) is slots.Variable:
            return found.role != "scratch"
        if type(self.state) is slots.Attributes and kinds.is_framework(found.value):
            return frozenset(
                (*user_owned.names_spelled(found.value), *user_owned.names_added(found.value))
            )
        return type(self.state) in (slots.Attributes, slots.Field) or found.role == "work"


def sensor(value: Any, kind: str) -> Sensor:
    return Sensor(value, kind, kinds.is_followed)


class Survey:
    """Each object comes once. Without a namespace it follows what objects hold, and no code."""

    def __init__(self, namespace: Mapping[str, Any] | None = None) -> None:
        self._namespace = namespace
        self._seen: dict[int, Any] = {}
        self._queue: deque[Found] = deque()
        self._skipped: Collection[str] = ()
        self._small: dict[str, dict[int, Any]] = defaultdict(dict)
        """By name and id, the short containers in which frameworks keep their books."""
        self.names: set[str] = set()
        """Those that the code may read."""
        self.unfinished: list[str] = []
        """The names under which there were too many objects."""

    def from_names(self, names: Iterable[str], skipped: Collection[str] = ()) -> Iterator[Piece]:
        """`skipped` are names that the code binds anew before it gets here."""
        self._skipped = skipped
        self._follow_names(names)
        return self._walk()

    def from_value(self, name: str, value: Any, role: Role = "work") -> Iterator[Piece]:
        self._queue.append(Found(value, name, name, role))
        return self._walk()

    def _follow_names(self, names: Iterable[str]) -> None:
        namespace = self._namespace or {}
        for name in sorted(names):
            if name in namespace and name not in self._skipped and name not in self.names:
                self.names.add(name)
                self._queue.appendleft(Found(namespace[name], name, name, "work"))
            if name in sys.modules and name != "__main__":  # The code may import it itself.
                self._queue.append(Found(sys.modules[name], name, name, "work"))

    def _walk(self) -> Iterator[Piece]:
        queue, seen = self._queue, self._seen
        while queue:
            found = queue.popleft()
            cls: Any = type(found.value)
            if id(found.value) in seen or (kind := kinds.of(cls)) == "constant":
                continue
            if len(seen) >= MAX_OBJECTS:
                if found.name not in self.unfinished:
                    self.unfinished.append(found.name)
                continue
            seen[id(found.value)] = found.value
            for result in self._visit(found, kind):
                if type(result) is Found:
                    queue.append(result)
                    continue
                yield Piece(found, result)
                if type(result) is Sensor:
                    queue += [found.child("", part) for part in result.parts]
                    result.parts = []
        while self._small:
            name, held = self._small.popitem()
            yield Piece(Found(held, name, name, "bookkeeping"), slots.Containers(held))

    def _visit(self, found: Found, kind: kinds.Kind) -> Iterable[Any]:
        """Returns the object's slots and sensors, and what it leads to."""
        value = found.value
        match kind:
            case "keras":
                return self._attributes(found)
            case "container":
                return self._container(found)
            case "tuple":
                return [*self._items(found, user_owned.contents(value)), *self._extras(found)]
            case "variable":
                parts = kinds.variables_in(value)
                if parts and parts[0] is value:
                    return [slots.Variable(value)] if kinds.is_readable(value) else []
                return [found.child("", part) for part in parts]
            case "code":
                return self._code(found)
            case "array":
                return self._array(found)
            case "stream":
                return [slots.Stream(value), *self._extras(found)]
            case "dataset":
                parts = [*value._inputs(), *(wrapper._func for wrapper in value._functions())]
                return [found.child("", part, "bookkeeping") for part in parts]
            case "function":
                return [found.child("", v) for v in (value._python_function, unwrap(value).owner)]
            case "trace":
                with contextlib.suppress(AssertionError):  # Its variables have been deleted.
                    return [found.child("", variable) for variable in value.variables]
            case "other backend" if found.role != "scratch":
                # JAX frees a weight's old array at each step, so putting that back would ruin it.
                return [sensor(value, f"it runs on {keras_types.BACKEND}")]
            case "object" if not kinds.is_standard_stream(value):
                return self._object(found)
        return []

    def _container(self, found: Found) -> Iterator[Any]:
        value = found.value
        items, is_users = user_owned.contents(value), user_owned.is_users(type(value).__module__)
        if found.role == "work" or is_users or len(items) > FEW_ITEMS:
            yield slots.Items(value)
        else:
            self._small[found.name][id(value)] = value
        if items:
            yield from self._items(found, items)
        if is_users:
            yield from self._attributes(found)

    def _array(self, found: Found) -> Iterator[Any]:
        value = found.value
        if value.flags.writeable:
            yield sensor(value, "a file") if type(value) is np.memmap else slots.Array(value)
        if value.dtype == object:
            yield from self._items(found, value.ravel().tolist())
        if type(value) is np.ma.MaskedArray:
            yield from self._attributes(found)
        else:
            yield from self._extras(found)

    def _extras(self, found: Found) -> Iterable[Any]:
        """Returns what the user's subclass keeps beside the state of its base class."""
        kind = type(found.value)
        has_extras = kind.__dictoffset__ and user_owned.is_users(kind.__module__)
        return self._attributes(found) if has_extras else ()

    def _items(self, found: Found, items: Any) -> list[Any]:
        is_dict = isinstance(items, dict)
        if heap.SCALARS.issuperset(map(type, items.values() if is_dict else items)):
            return []
        pairs = items.items() if is_dict else enumerate(items)
        inner = [pair for pair in pairs if type(pair[1]) not in heap.SCALARS]
        if len(inner) > slots.MAX_ITEMS:
            return [sensor([item for _, item in inner], "too large to keep")]
        return [
            found.child(f"[{key!r}]" if type(key) in heap.SCALARS else "[…]", item)
            for key, item in inner
            if id(item) not in self._seen
        ]

    def _code(self, found: Found) -> Iterator[Any]:
        value, follows = found.value, self._namespace is not None
        if type(value) is values.CACHE and user_owned.is_users(getattr(value, "__module__", None)):
            yield slots.Cache(value)
            for held in gc.get_referents(value):
                if type(held) is not dict or held is not vars(value):
                    yield from self._items(
                        found, list(held.values()) if type(held) is dict else [held]
                    )
        if value is os and follows:
            yield Found(os.environ, "os.environ", "os.environ", "work")
        elif isinstance(value, type | types.ModuleType):
            home = value.__module__ if isinstance(value, type) else vars(value).get("__name__")
            if follows and user_owned.is_users(home):
                yield slots.Attributes(value)
                members = [p for p in vars(value).items() if not _is_machinery(*p)]
                yield from (found.child(f".{name}", item, "work") for name, item in members)
                yield from (found.child("", base) for base in getattr(value, "__bases__", ()))
        elif type(value) is types.FunctionType:
            yield from self._function(found)
        elif type(value) is functools.partial:
            yield from (found.child("", v) for v in (value.func, value.args, value.keywords))
        else:
            parts = ("__self__", "__func__", "__wrapped__", "fget", "fset")
            yield from (found.child("", getattr(value, name, None)) for name in parts)

    def _function(self, found: Found) -> Iterator[Any]:
        function = found.value
        home = function.__globals__.get("__name__")
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        if not user_owned.is_users(home):
            held = [item for _, cell in cells for item in gc.get_referents(cell)]
            held.append(vars(function).get("__wrapped__"))
            yield from (found.child("", item) for item in held if _leads_to_code(item))
            return
        own = found._replace(role="work")
        for name, cell in cells:
            yield slots.Field(cell, "cell_contents")
            yield from (own.child(f".{name}", item) for item in gc.get_referents(cell))
        yield slots.Attributes(function)
        yield from (own.child(f".{name}", item) for name, item in vars(function).items())
        yield from (own.child("", v) for v in (function.__defaults__, function.__kwdefaults__))
        if self._namespace is not None and home == "__main__":
            read = user_owned.globals_used(function)
            self._follow_names(self._namespace if read & user_owned.REFLECTIVE else read)
        elif self._namespace is not None:
            yield Found(sys.modules.get(home), home, home, "work")

    def _object(self, found: Found) -> Iterator[Any]:
        value, kind = found.value, type(found.value)
        unrestorable = (words for of, words in kinds.UNRESTORABLE.items() if issubclass(kind, of))
        if kind.__name__ == "_GeneratorState":
            yield found.child("", value._generator, "work")
        elif value is os.environ:
            yield slots.Environment(value)
        elif kind is np.random.Generator:
            yield found.child("", value.bit_generator)
        elif words := next(unrestorable, None):
            yield sensor(value, words)
        elif kinds.has_only_attributes(value):
            yield from self._attributes(found)
        elif found.role == "work":
            words = (
                "an iterator"
                if hasattr(kind, "__next__")
                else f"an object of type `{kind.__name__}`"
            )
            yield sensor(value, "a file" if issubclass(kind, io.IOBase) else words)

    def _attributes(self, found: Found) -> Iterator[Any]:
        value, kind = found.value, type(found.value)
        own = user_owned.own_attributes(value) or ()
        rest: Role = "work"
        if kinds.is_framework(value):
            is_tally = found.role != "work" and keras_types.is_a(value, "Metric", "SeedGenerator")
            rest = "scratch" if is_tally or found.role == "scratch" else "bookkeeping"
            if added := user_owned.names_added(value):
                own = [*own, *added]
        yield slots.Attributes(value)
        if keras_types.is_a(value, "Functional", "Sequential"):
            layers = enumerate(value._flatten_layers(include_self=False, recursive=False))
            yield from (found.child(f".layers[{n}]", layer, rest) for n, layer in layers)
        private = []
        for name, item in _stateful_attributes(value):
            role = "work" if name in own else rest
            if role != "work" and type(item) in heap.STOCK_CONTAINERS and not item:
                self._small[found.name][id(item)] = item
            elif id(item) not in self._seen:
                child = found.child("" if name == "_value" else f".{name}", item, role)
                if str(name).startswith("_"):
                    private.append(child)
                else:
                    yield child
        yield from private
        if user_owned.is_users(kind.__module__):
            yield found.child("", kind, "work")
            members = itertools.chain.from_iterable(vars(base).items() for base in kind.__mro__)
            for name, member in members:
                if type(member) is types.MemberDescriptorType and not name.startswith("__"):
                    yield (field := slots.Field(value, name))
                    yield found.child(f".{name}", field.read(), "work")


def _stateful_attributes(value: Any) -> list[tuple[str, Any]]:
    """Leaves out the parts of Keras's objects that never change. They are half of a model's."""
    attributes = user_owned.attributes(value)
    if keras_types.is_a(value, "Tracker") and "config" in attributes:
        stores = ((name, store) for name, (_, store) in attributes["config"].items())
        return [*stores, ("stored_ids", attributes.get("stored_ids"))]
    held = [pair for pair in attributes.items() if type(pair[1]) not in heap.SCALARS]
    if issubclass(type(value), keras_types.KerasVariable):
        return [pair for pair in held if not pair[0].startswith(("_self_", "_shape"))]
    return held


def _leads_to_code(value: Any) -> bool:
    """`Dataset.from_generator` keeps the user's generator on an object in a closure."""
    return callable(value) or type(value).__name__ == "_GeneratorState"


def _is_machinery(name: str, member: Any) -> bool:
    """Such as `__annotations__` and `__spec__`, unlike `__init__`."""
    is_special = name.startswith("__") and name.endswith("__")
    return name == "_abc_impl" or (
        is_special and not isinstance(member, types.FunctionType | values.FUNCTION)
    )
