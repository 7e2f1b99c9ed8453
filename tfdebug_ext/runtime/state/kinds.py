"""Tells from an object's class what kind of state it has. None of the object's code runs."""

from __future__ import annotations

import argparse
import enum
import functools
import inspect
import operator
import pathlib
import random
import sys
import threading
import types
import weakref
from collections import UserDict, UserList
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.distribute import input_lib

from tfdebug_ext.runtime.objects import heap, keras_types, user_owned, values
from tfdebug_ext.runtime.state import sensors, slots

Kind = Literal[
    "constant",
    "other backend",  # A Keras object, where Keras does not run on TensorFlow.
    "keras",
    "container",
    "tuple",
    "array",
    "dataset",
    "variable",
    "stream",
    "code",
    "function",
    "trace",
    "object",
]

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
UNRESTORABLE = {
    (tf.data.Iterator, tf.distribute.DistributedIterator): "an iterator",
    (tf.summary.SummaryWriter, tf.io.TFRecordWriter, tf.io.gfile.GFile): "a file",
    (*sensors.TABLES, tf.queue.QueueBase): "a table or a queue",
}
_IMMUTABLE_TYPE = 1 << 8
PLAIN = (types.SimpleNamespace, argparse.Namespace, UserDict, UserList)
_CODE = (
    *(type, types.ModuleType, types.FunctionType),
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, functools.partial),
    *(property, staticmethod, classmethod, values.CACHE),
)
_BY_BASE: dict[Any, Kind] = {
    user_owned.CONTAINERS: "container",
    (tuple, frozenset): "tuple",
    np.ndarray: "array",
    tf.data.Dataset: "dataset",
    tf.Variable: "variable",
    slots.STREAMS: "stream",
    _CODE: "code",
    values.FUNCTION: "function",
    tf.types.experimental.ConcreteFunction: "trace",
}
_PROXIES: dict[str, Kind] = {"_DictWrapper": "container", "_TupleWrapper": "tuple"}
"""A `tf.Module` puts these around what it is given."""


@functools.lru_cache(maxsize=1024)
def of(cls: Any) -> Kind:
    packages = _packages(cls)
    if cls in heap.SCALARS or cls is object or issubclass(cls, _CONSTANTS):
        return "constant"
    if cls.__module__ == "typing" or not _DISPLAYS.isdisjoint(packages):
        return "constant"
    if keras_types.BACKEND != "tensorflow" and "keras" in packages:
        return "other backend"
    is_keras = not packages.isdisjoint(("keras", "tf_keras"))
    if is_keras and not issubclass(cls, (*user_owned.CONTAINERS, tuple, type, tf.Variable)):
        return "keras"
    found = (kind for bases, kind in _BY_BASE.items() if issubclass(cls, bases))
    return _PROXIES.get(cls.__name__) or next(found, "object")


@functools.lru_cache(maxsize=1024)
def _packages(cls: Any) -> frozenset[str]:
    return frozenset(str(base.__module__).partition(".")[0] for base in cls.__mro__)


def is_standard_stream(value: Any) -> bool:
    return value is sys.stdout or value is sys.stderr or value is sys.stdin


def is_framework(value: Any) -> bool:
    cls: Any = type(value)
    return not _FRAMEWORKS.isdisjoint(_packages(cls))


def is_followed(value: Any) -> bool:
    """Is it code or a framework's object, which a checksum of its holder leaves to the survey?"""
    cls: Any = type(value)
    if issubclass(cls, _CODE):
        return True
    if issubclass(cls, np.generic | np.dtype | range | slice):
        return False
    return of(cls) == "constant" or is_standard_stream(value) or is_framework(value)


def has_only_attributes(value: Any) -> bool:
    """Is all its state in attributes? A class written in C has state of its own."""
    cls = type(value)
    if is_framework(value) or issubclass(cls, PLAIN):
        return True
    native = (base for base in cls.__mro__[:-1] if base.__flags__ & _IMMUTABLE_TYPE)
    return user_owned.is_users(cls.__module__) and all(b.__module__ == "typing" for b in native)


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
