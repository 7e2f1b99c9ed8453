"""Tells whether something has changed, where its old state cannot be kept or put back."""

from __future__ import annotations

import inspect
import io
import pickle
import types
import warnings
import zlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import lookup_ops

from tfdebug_ext.runtime.objects import user_owned
from tfdebug_ext.runtime.state import slots

MAX_BYTES = 2**30
"""That are read for checksums, in one reading of all sensors."""
TABLES = (lookup_ops.MutableHashTable, lookup_ops.DenseHashTable)


class Allowance:
    """The bytes that may still be read."""

    def __init__(self) -> None:
        self.left = MAX_BYTES

    def grants(self, size: int) -> bool:
        """Takes so many bytes off, if they are left."""
        if size > self.left:
            return False
        self.left -= size
        return True

    def spend(self, size: int) -> None:
        if not self.grants(size):
            raise OverflowError


class Sensor:
    def __init__(self, value: Any, kind: str, passes_over: Callable[[Any], bool]) -> None:
        """`kind` says what it is. The parts that it `passes_over` are listed in `parts`."""
        self.kind, self.value, self._passes_over = kind, slots.loosely(value), passes_over
        self.parts: list[Any] = []

    @property
    def is_gone(self) -> bool:
        return self.value() is None

    def read(self, allowance: Allowance) -> Hashable:
        """Returns a checksum of its state, or None if there is no telling."""
        try:
            return self._checksum(self.value(), allowance)
        except Exception:
            return None  # It cannot be pickled, has no position, or is past the allowance.

    def _checksum(self, value: Any, allowance: Allowance) -> Hashable:
        kind = type(value)
        if kind is types.GeneratorType:
            state = inspect.getgeneratorstate(value)
            return state if state in (inspect.GEN_CREATED, inspect.GEN_CLOSED) else None
        if issubclass(kind, io.IOBase) and kind not in (io.StringIO, io.BytesIO):
            return "closed" if value.closed else value.tell()
        if issubclass(kind, tf.Variable):
            allowance.spend((slot := slots.Variable(value)).size)
            return slot.mark(slot.read())
        if issubclass(kind, np.ndarray):
            allowance.spend(value.nbytes)
            return slots.checksum(np.asarray(value))
        if issubclass(kind, TABLES):
            return tuple(slots.checksum(column.numpy()) for column in value.export())
        if self._passes_over(value):
            return None
        sink = _Sink(allowance)
        pickler = _Pickler(sink, self._passes_over)
        with warnings.catch_warnings(action="ignore"):
            pickler.dump(value)
        self.parts = pickler.parts
        return sink.checksum


class _Sink:
    def __init__(self, allowance: Allowance) -> None:
        self.checksum, self._allowance = 0, allowance

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self._allowance.spend(view.nbytes)
        self.checksum = zlib.crc32(view, self.checksum)


class _Pickler(pickle.Pickler):
    """Its output is only summed, never loaded."""

    def __init__(self, sink: Any, passes_over: Callable[[Any], bool]) -> None:
        super().__init__(sink, protocol=5)
        self._passes_over = passes_over
        self.parts: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if value is str:
            return NotImplemented
        if self._passes_over(value):
            self.parts.append(value)
            return str, ()
        if user_owned.is_users(type(value).__module__) and user_owned.attributes(value):
            return str, (), user_owned.attributes(value)  # None of the user's Python runs.
        return NotImplemented
