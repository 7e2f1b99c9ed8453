"""Describes live objects, and tells whether one would give a trace the same graph as another."""

from __future__ import annotations

import dis
import itertools
import types
from collections import deque
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.ops import SymbolicTensor

from tfdebug_ext.model.python import Kind, Value
from tfdebug_ext.runtime.objects import keras_types

MISSING: Any = object()
"""Stands for a name or an attribute that is not there."""
MAX_KEYS = 32
SAMPLE = 256
"""Elements of an array, or items of a container, that a fingerprint covers."""
FUNCTION = type(tf.function(len))
CACHE = type(lru_cache(len))
_SCALARS: dict[type, Kind] = {
    type(None): "none",
    bool: "bool",
    int: "int",
    float: "float",
    str: "str",
}
SEQUENCES = (list, tuple, deque)
_DATA = (tf.data.Dataset, tf.data.Iterator)
PROXIES = ("ListWrapper", "_DictWrapper", "_TupleWrapper")


def unwrapped(value: Any) -> Any:
    """A `tf.Module` puts a proxy around each list, dict and tuple that it is given."""
    if (name := type(value).__name__) not in PROXIES:
        return value
    if name == "ListWrapper":
        return own_attributes(value).get("_storage", value)
    return object.__getattribute__(value, "__wrapped__")


@lru_cache(maxsize=1024)
def _has_plain_dict(kind: Any) -> bool:
    found = next(
        (vars(base)["__dict__"] for base in kind.__mro__ if "__dict__" in vars(base)), None
    )
    return type(found) in (types.GetSetDescriptorType, types.MemberDescriptorType)


def own_attributes(value: Any) -> Any:
    kind: Any = type(value)
    try:
        return object.__getattribute__(value, "__dict__") if _has_plain_dict(kind) else {}
    except (AttributeError, TypeError):
        return {}


def length(value: Any) -> int:
    """Of a list, tuple or deque, whatever its subclass says."""
    base: Any = next(base for base in SEQUENCES if issubclass(type(value), base))
    return int(base.__len__(value))


def _items(value: Any) -> list[Any] | None:
    base = next((base for base in SEQUENCES if issubclass(type(value), base)), None)
    return None if base is None else list(itertools.islice(base.__iter__(value), SAMPLE))


def _dtype(value: Any) -> str:
    return str(getattr(value.dtype, "name", value.dtype))


def _shape(shape: Any) -> tuple[int | None, ...] | None:
    return None if getattr(shape, "rank", 0) is None else tuple(shape)


def _scalar_text(value: Any) -> str:
    if type(value) is float:
        text = f"{value:.6g}"
        return f"{text}.0" if text.lstrip("-").isdigit() else text
    if type(value) is int and value.bit_length() > 128:
        return "a huge number"
    return repr(value[:40] if type(value) is str else value)


def describe(value: Any) -> Value:
    value = unwrapped(value)
    kind = type(value)
    if issubclass(kind, np.generic) and value.dtype.kind in "biuf":
        plain = describe(value.item())
        return Value(plain.kind, plain.text, value.dtype.name, (), plain.number)
    if kind in _SCALARS:
        number = value if kind in (bool, int, float) else None
        return Value(_SCALARS[kind], _scalar_text(value)[:40], number=number)
    if issubclass(kind, np.ndarray | tf.Tensor | tf.TensorSpec) or keras_types.is_variable(value):
        sort: Kind = "array" if issubclass(kind, np.ndarray) else "eager"
        if keras_types.is_variable(value):
            sort = "variable"
        elif kind is SymbolicTensor or issubclass(kind, tf.TensorSpec):
            sort = "symbolic"
        noun = {"array": "an array", "variable": "a variable"}.get(sort, "a tensor")
        shape = _shape(value.shape)
        return Value(sort, f"{noun} of shape {shape}", _dtype(value), shape)
    if kind is tf.TensorShape:
        return Value("shape", str(value), shape=_shape(value))
    if (items := _items(value)) is not None:
        last = describe(items[-1]) if items and _items(items[-1]) is None else None
        short = len(items) <= 4 and all(type(item) in _SCALARS for item in items)
        text = repr(items)[:40] if short else f"a list of {length(value)}"
        return Value("list", text, shape=(length(value),), item=last)
    keys = tuple(itertools.islice(dict.keys(value), MAX_KEYS + 1)) if issubclass(kind, dict) else ()
    if len(keys) > MAX_KEYS or any(type(key) is not str for key in keys):
        keys = ()
    return Value(_kind(value), f"a `{kind.__name__}`", keys=keys)


def _kind(value: Any) -> Kind:
    kind = type(value)
    if issubclass(kind, dict):
        return "dict"
    if issubclass(kind, types.FunctionType | types.MethodType | FUNCTION):
        return "function"
    if issubclass(kind, _DATA):
        return "data"
    if keras_types.is_a(value, "Metric"):
        return "metric"
    return (
        "layer"
        if keras_types.is_layer(value)
        else "optimizer"
        if keras_types.is_optimizer(value)
        else "other"
    )


def fingerprint(value: Any, depth: int = 2) -> Hashable:
    """Plain data, equal for two values wherever we cannot be sure that a trace would differ."""
    kind = type(value)
    if kind in _SCALARS:
        return "nan" if value != value else value
    value = unwrapped(value)
    kind = type(value)
    if issubclass(kind, np.generic):
        return fingerprint(value.item())
    if keras_types.is_variable(value) or kind is SymbolicTensor:
        return "object", id(value)
    if issubclass(kind, tf.Tensor):
        if value.dtype in (tf.resource, tf.variant) or value._num_elements() > SAMPLE:
            return "object", id(value)
        return fingerprint(value.numpy())
    if issubclass(kind, np.ndarray):
        sample = np.asarray(value).flat[:: max(1, value.size // SAMPLE)]
        return value.shape, b"" if value.dtype.hasobject else sample.tobytes()
    if depth and (items := _items(value)) is not None:
        return length(value), tuple(fingerprint(item, depth - 1) for item in items)
    sort = _kind(value)
    if sort == "dict" and depth:
        entries = itertools.islice(dict.values(value), SAMPLE)
        return dict.__len__(value), tuple(fingerprint(item, depth - 1) for item in entries)
    if sort == "function":
        return _function(value, depth)
    if sort in ("data", "optimizer", "metric") or (
        sort == "layer" and keras_types.variables_of(value)
    ):
        return "object", id(value)
    # Of a loss or a schedule, it is the settings that count.
    settings = (
        own_attributes(value) if keras_types.is_a(value, "Loss", "LearningRateSchedule") else {}
    )
    return kind.__name__, tuple(v for v in settings.values() if type(v) in (bool, int, float))


def _function(function: Any, depth: int) -> Hashable:
    """Its code, without the line numbers, so that running a cell again changes nothing."""
    function = own_attributes(function).get("_python_function", function)
    function = getattr(function, "__func__", function)
    if type(function) is not types.FunctionType:
        return "function"
    return _code(function.__code__), fingerprint(function.__defaults__, min(depth, 1))


@lru_cache(maxsize=256)
def _code(code: types.CodeType) -> int:
    steps = ((step.opname, step.argval) for step in dis.get_instructions(code))
    return hash(tuple((op, _code(v) if type(v) is types.CodeType else repr(v)) for op, v in steps))
