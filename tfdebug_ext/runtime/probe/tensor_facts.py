"""Describes any tensor or array in plain data, and finds it again by its key."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.ops import EagerTensor, SymbolicTensor

from tfdebug_ext.model.data import Tensor
from tfdebug_ext.model.graph import Shape
from tfdebug_ext.runtime.graphs.graphs import held_type
from tfdebug_ext.runtime.graphs.shapes import plain_shape
from tfdebug_ext.runtime.objects import keras_types
from tfdebug_ext.runtime.record import tensor_notes
from tfdebug_ext.runtime.replay.failing import Reals

MAX_SCANNED = 50_000_000
_NUMBERS = (int, float, np.number, np.bool_)


def is_tensor(value: Any) -> bool:
    return (
        issubclass(type(value), tf.Tensor | np.ndarray)
        or keras_types.is_a(value, "KerasTensor")
        or keras_types.is_variable(value)
    )


def is_array(value: Any) -> bool:
    """Tables from pandas count too."""
    return is_tensor(value) or type(value).__name__ in ("DataFrame", "Series")


def _from_list(rows: list[Any]) -> Any:
    try:
        return np.asarray(rows)
    except ValueError:  # Its rows differ in length.
        return np.fromiter(rows, object)


def dtype_of(value: Any) -> str:
    dtype = value.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "US":
        return "string"
    if type(value) is SymbolicTensor and dtype == tf.resource:
        dtype = held_type(value)[0]
    return str(getattr(dtype, "name", dtype))


def with_range(known: Tensor, array: Any) -> Tensor:
    """Returns the description with the range of an array's elements, if they are real numbers."""
    if array.dtype.kind in "US" or (array.dtype.kind == "O" and known.dtype == "object"):
        odd = (type(item).__name__ for item in array.flat if not isinstance(item, _NUMBERS))
        return replace(known, holds=next(odd, None), converts=_converts(array))
    if array.dtype.kind not in "biuf" or not array.size:
        return known
    part = array if array.size <= MAX_SCANNED else array[: len(array) * MAX_SCANNED // array.size]
    if not part.size:
        return known
    with np.errstate(all="ignore"):
        low, high = float(part.min()), float(part.max())
        is_whole = array.dtype.kind != "f" or bool((part == np.floor(part)).all())
    if not np.isfinite([low, high]).all():
        return known
    return replace(known, low=low, high=high, is_whole=is_whole, is_complete=part is array)


def _converts(array: Any) -> bool:
    try:
        return bool(np.isfinite(np.stack(array).astype(np.float32)).all())
    except (TypeError, ValueError):
        return False


class TensorFacts:
    def __init__(self) -> None:
        self.reals = Reals()
        self._live: dict[int, Any] = {}

    def live(self, tensor: Tensor) -> Any:
        return self._live[tensor.key]

    def shape(self, value: Any) -> Shape:
        if type(value) is SymbolicTensor and value.dtype == tf.resource:
            shape = held_type(value)[1]
        else:
            shape = self.reals.shapes.get(id(value), value.shape)
        return plain_shape(shape)

    def array(self, value: Any) -> Any:
        """Returns a tensor's elements, or None where they are not known."""
        value = self.reals.values.get(id(value), value)
        if type(value) is EagerTensor:
            return np.asarray(value._numpy()) if value.dtype.is_numpy_compatible else None
        if type(value) is SymbolicTensor and value.op.type == "Const":
            return np.asarray(tf.get_static_value(value))
        return value if issubclass(type(value), np.ndarray) else None

    def describe(self, value: Any) -> Tensor:
        if type(value) is list:
            return replace(self.describe(_from_list(value)), is_list=True)
        value = value if is_tensor(value) else value.to_numpy()
        self._live[id(value)] = value
        known = Tensor(id(value), dtype_of(value), self.shape(value), _name(value))
        known = replace(known, is_declared=keras_types.is_a(value, "KerasTensor"))
        array = self.array(value)
        return known if array is None else with_range(known, array)


def _name(value: Any) -> str | None:
    if type(value) is not SymbolicTensor:
        return None
    sightings = tensor_notes.of(value.graph).names.get(value.name, ())
    return next((name + step for name, step, _ in reversed(sightings)), None)
