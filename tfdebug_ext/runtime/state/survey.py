"""Finds the state that some code can reach from the notebook's names, running none of it."""

from __future__ import annotations

import argparse
import contextlib
import enum
import functools
import gc
import inspect
import io
import itertools
import operator
import os
import pathlib
import random
import sys
import threading
import types
import weakref
from collections import UserDict, UserList, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.distribute import input_lib

from tfdebug_ext.runtime.objects import heap, keras_types, user_owned, values
from tfdebug_ext.runtime.objects.callables import unwrap
from tfdebug_ext.runtime.state import sensors, slots
from tfdebug_ext.runtime.state.sensors import Sensor
from tfdebug_ext.runtime.state.slots import Slot

MAX_OBJECTS = 200_000
MAX_ITEMS = 5_000
"""Objects in one container that are followed one by one. More get one checksum between them."""

Role = Literal["work", "bookkeeping", "scratch"]
"""`bookkeeping` is what a framework notes on its own objects. Their variables are `work`, except
in `scratch`, which is a model's metrics and seeds."""

_FRAMEWORKS = frozenset({"tensorflow", "keras", "tf_keras", "tfdebug_ext"})
_DISPLAYS = frozenset(
    {"IPython", "ipykernel", "ipywidgets", "logging", "matplotlib", "tqdm", "rich", "_thread"}
)
_CONSTANTS = (
    *(np.generic, np.dtype, np.ufunc, range, slice, enum.Enum, pathlib.PurePath, BaseException),
    *(types.CodeType, types.FrameType, types.TracebackType, weakref.ref, threading.local),
    *(
        types.GetSetDescriptorType,
        types.MemberDescriptorType,
        types.MappingProxyType,
        inspect.Signature,
    ),
    *(tf.Tensor, tf.RaggedTensor, tf.SparseTensor, tf.TypeSpec, tf.TensorShape, tf.DType),
    *(tf.Graph, tf.Operation, tf.GradientTape, keras.KerasTensor),
    *(tf.distribute.Strategy, tf.distribute.StrategyExtended, tf.distribute.DistributedDataset),
    *(random.SystemRandom, input_lib.InputWorkers, operator.itemgetter, operator.attrgetter),
)
_UNRESTORABLE = {
    (tf.data.Iterator, tf.distribute.DistributedIterator): "an iterator",
    (tf.summary.SummaryWriter, tf.io.TFRecordWriter, tf.io.gfile.GFile): "a file",
    (*sensors.TABLES, tf.queue.QueueBase): "a table or a queue",
}
_BUILT_IN = frozenset(user_owned.CONTAINERS)
_IMMUTABLE_TYPE = 1 << 8
PLAIN = (types.SimpleNamespace, argparse.Namespace, UserDict, UserList)
_CACHE = type(functools.lru_cache(len))
_WRAPPERS = (
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, functools.partial),
    *(property, staticmethod, classmethod, _CACHE),
)


class Found(NamedTuple):
    value: Any
    name: str
    """The notebook's name that leads to it."""
    path: str
    role: Role

    def child(self, step: str, value: Any, role: Role | None = None) -> Found:
        return Found(value, self.name, self.path + step, role or self.role)


class Piece(NamedTuple):
    found: Found
    state: Slot | Sensor

    @property
    def work(self) -> bool | frozenset[str]:
        """Whether a change to it is the user's work, or for which of its attributes that holds."""
        found = self.found
        if type(self.state) is slots.Variable:
            return found.role != "scratch"
        if type(self.state) is slots.Attributes and is_framework(found.value):
            return frozenset(user_owned.names_spelled(found.value))
        return type(self.state) in (slots.Attributes, slots.Field) or found.role == "work"


@functools.lru_cache(maxsize=1024)
def _packages(kind: Any) -> frozenset[str]:
    return frozenset(str(base.__module__).partition(".")[0] for base in kind.__mro__)


def _is_constant(value: Any) -> bool:
    kind: Any = type(value)
    return (
        _is_constant_type(kind) or value is sys.stdout or value is sys.stderr or value is sys.stdin
    )


@functools.lru_cache(maxsize=1024)
def _is_constant_type(kind: Any) -> bool:
    if kind in heap.SCALARS or kind is object or issubclass(kind, _CONSTANTS):
        return True
    return kind.__module__ == "typing" or not _DISPLAYS.isdisjoint(_packages(kind))


@functools.lru_cache(maxsize=1024)
def _is_keras_object(kind: Any) -> bool:
    """Most of a model's parts are, so they are told first."""
    is_keras = not _packages(kind).isdisjoint(("keras", "tf_keras"))
    return is_keras and not issubclass(kind, (*user_owned.CONTAINERS, tuple, type, tf.Variable))


def is_followed(value: Any) -> bool:
    """Is it code or a framework's object, which a checksum of its holder leaves to the survey?"""
    kind = type(value)
    if issubclass(kind, (type, types.FunctionType, types.ModuleType, *_WRAPPERS)):
        return True
    is_data = issubclass(kind, np.generic | np.dtype | range | slice)
    return not is_data and (_is_constant(value) or is_framework(value))


def sensor(value: Any, kind: str) -> Sensor:
    return Sensor(value, kind, is_followed)


def variables_in(value: Any) -> list[Any]:
    """Reading a distributed variable may be a collective op, and reading its parts is not."""
    if issubclass(type(value), keras_types.KerasVariable):
        value = vars(value).get("_value")
    if not issubclass(type(value), tf.Variable):
        return []
    if inner := vars(value).keys() & {"_variable", "_v"}:
        return variables_in(vars(value)[inner.pop()])
    return list(value.values) if isinstance(value, tf.distribute.DistributedValues) else [value]


def is_readable(variable: Any) -> bool:
    """Not so a TensorFlow 1 variable, or one that holds a handle."""
    handle = vars(variable).get("_handle")
    is_eager = handle is not None and not tf.is_symbolic_tensor(handle)
    return is_eager and variable.dtype not in (tf.variant, tf.resource)


class Survey:
    """Each object comes once. Without a namespace it follows what objects hold, and no code."""

    def __init__(self, namespace: Mapping[str, Any] | None = None) -> None:
        self._namespace = namespace
        self._seen: dict[int, Any] = {}
        self._queue: deque[Found] = deque()
        self._skipped: Collection[str] = ()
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
        empty: dict[str, list[Any]] = defaultdict(list)
        while self._queue:
            found = self._queue.popleft()
            if id(found.value) in self._seen or _is_constant(found.value):
                continue
            if len(self._seen) >= MAX_OBJECTS:
                self.unfinished += [found.name] * (found.name not in self.unfinished)
                continue
            self._seen[id(found.value)] = found.value
            if found.role != "work" and user_owned.is_empty(found.value):
                empty[found.name].append(found.value)
                continue
            for result in self._visit(found):
                if type(result) is Found:
                    self._queue.append(result)
                    continue
                yield Piece(found, result)
                if type(result) is Sensor:
                    self._queue += [found.child("", part) for part in result.parts]
                    result.parts = []
        for name, held in empty.items():
            yield Piece(Found(held, name, name, "bookkeeping"), slots.EmptyContainers(held))

    def _visit(self, found: Found) -> Iterator[Any]:
        """Yields the object's slots and sensors, and what it leads to."""
        value = found.value
        kind: Any = type(value)
        if keras_types.BACKEND != "tensorflow" and "keras" in _packages(kind):
            # JAX frees a weight's old array at each step, so putting that back would ruin it.
            if found.role != "scratch":
                yield sensor(value, f"it runs on {keras_types.BACKEND}")
        elif _is_keras_object(kind):
            yield from self._attributes(found)
        elif kind in _BUILT_IN or user_owned.container(value) is not None:
            yield slots.Items(value)
            if items := user_owned.contents(value):
                yield from self._items(found, items)
            if kind not in _BUILT_IN and user_owned.is_users(kind.__module__):
                yield from self._attributes(found)
        elif issubclass(type(values.unwrapped(value)), tuple | frozenset):
            yield from self._items(found, user_owned.contents(value))
        elif issubclass(kind, np.ndarray):
            if value.flags.writeable:
                yield sensor(value, "a file") if kind is np.memmap else slots.Array(value)
            if value.dtype == object:
                yield from self._items(found, value.ravel().tolist())
        elif issubclass(kind, tf.data.Dataset):
            mapped = (wrapper._func for wrapper in value._functions())
            yield from (
                found.child("", part, "bookkeeping") for part in (*value._inputs(), *mapped)
            )
        elif kind.__name__ == "_GeneratorState":
            yield found.child("", value._generator, "work")
        elif value is os.environ:
            yield slots.Environment(value)
        elif issubclass(kind, tf.Variable):
            for part in variables_in(value):
                if part is not value:
                    yield found.child("", part)
                elif is_readable(part):
                    yield slots.Variable(part)
        elif issubclass(kind, slots.STREAMS):
            yield slots.Stream(value)
        elif kind is np.random.Generator:
            yield found.child("", value.bit_generator)
        elif issubclass(kind, (type, types.ModuleType, types.FunctionType, *_WRAPPERS)):
            yield from self._code(found)
        elif issubclass(kind, values.FUNCTION):
            inner = unwrap(value)
            yield from (found.child("", v) for v in (value._python_function, inner.owner))
        elif issubclass(kind, tf.types.experimental.ConcreteFunction):
            with contextlib.suppress(AssertionError):  # Its variables have been deleted.
                yield from (found.child("", variable) for variable in value.variables)
        else:
            yield from self._object(found)

    def _items(self, found: Found, items: Any) -> Iterator[Any]:
        is_dict = isinstance(items, dict)
        if heap.SCALARS.issuperset(map(type, items.values() if is_dict else items)):
            return
        pairs = items.items() if is_dict else enumerate(items)
        inner = [pair for pair in pairs if type(pair[1]) not in heap.SCALARS]
        if len(inner) > MAX_ITEMS:
            yield sensor([item for _, item in inner], "too large to keep")
            return
        for key, item in inner:
            yield found.child(f"[{key!r}]" if type(key) in heap.SCALARS else "[…]", item)

    def _code(self, found: Found) -> Iterator[Any]:
        value, follows = found.value, self._namespace is not None
        if type(value) is _CACHE and user_owned.is_users(getattr(value, "__module__", None)):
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
        for kinds, words in _UNRESTORABLE.items():
            if issubclass(kind, kinds):
                yield sensor(value, words)
                return
        if is_framework(value) or issubclass(kind, PLAIN) or _is_users(kind):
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
        if is_framework(value):
            is_tally = found.role != "work" and keras_types.is_a(value, "Metric", "SeedGenerator")
            rest = "scratch" if is_tally or found.role == "scratch" else "bookkeeping"
        yield slots.Attributes(value)
        if keras_types.is_a(value, "Functional", "Sequential"):
            layers = enumerate(value._flatten_layers(include_self=False, recursive=False))
            yield from (found.child(f".layers[{n}]", layer, rest) for n, layer in layers)
        held = [pair for pair in _stateful_attributes(value) if not _is_constant(pair[1])]
        for name, item in sorted(held, key=lambda pair: str(pair[0]).startswith("_")):
            step = "" if name == "_value" else f".{name}"
            yield found.child(step, item, "work" if name in own else rest)
        if user_owned.is_users(kind.__module__):
            yield found.child("", kind, "work")
            members = itertools.chain.from_iterable(vars(base).items() for base in kind.__mro__)
            for name, member in members:
                if type(member) is types.MemberDescriptorType and not name.startswith("__"):
                    yield (field := slots.Field(value, name))
                    yield found.child(f".{name}", field.read(), "work")


def _stateful_attributes(value: Any) -> Iterable[tuple[str, Any]]:
    """Leaves out the parts of Keras's objects that never change. They are half of a model's."""
    attributes = user_owned.attributes(value)
    if issubclass(type(value), keras_types.KerasVariable):
        return [pair for pair in attributes.items() if not pair[0].startswith("_self_")]
    if keras_types.is_a(value, "Tracker") and "config" in attributes:
        stores = ((name, store) for name, (_, store) in attributes["config"].items())
        return [*stores, ("stored_ids", attributes.get("stored_ids"))]
    return attributes.items()


def _leads_to_code(value: Any) -> bool:
    """`Dataset.from_generator` keeps the user's generator on an object in a closure."""
    return callable(value) or type(value).__name__ == "_GeneratorState"


def _is_users(kind: type) -> bool:
    """Is all its state in attributes? A class written in C has state of its own."""
    native = (base for base in kind.__mro__[:-1] if base.__flags__ & _IMMUTABLE_TYPE)
    return user_owned.is_users(kind.__module__) and all(b.__module__ == "typing" for b in native)


def _is_machinery(name: str, member: Any) -> bool:
    """Such as `__annotations__` and `__spec__`, unlike `__init__`."""
    is_special = name.startswith("__") and name.endswith("__")
    return name == "_abc_impl" or (
        is_special and not isinstance(member, types.FunctionType | values.FUNCTION)
    )


def is_framework(value: Any) -> bool:
    kind: Any = type(value)
    return not _FRAMEWORKS.isdisjoint(_packages(kind))
