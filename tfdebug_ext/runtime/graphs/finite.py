"""Counts the elements of a tensor that are not finite."""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import ops

_INEXACT = {
    dtype.as_datatype_enum
    for dtype in (tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.complex64, tf.complex128)
}


def count_bad(value: Any) -> tuple[int, int]:
    """Returns how many elements of a tensor are NaN, and how many are NaN or infinite."""
    if type(value) is not ops.EagerTensor or value._datatype_enum() not in _INEXACT:
        return 0, 0
    array = value._numpy()
    if array.itemsize >= 4 and cmath.isfinite(np.vdot(array, array)):  # The quickest test.
        return 0, 0
    finite = np.isfinite(array)
    return int(np.isnan(array).sum()), int(finite.size - finite.sum())


def are_finite(values: Sequence[Any]) -> bool:
    """For eager tensors of one dtype."""
    first = values[0]
    if first._datatype_enum() not in _INEXACT:
        return True
    try:
        joined = np.frombuffer(b"".join(values), first.dtype.as_numpy_dtype)
    except TypeError:  # Only a tensor on a CPU lends its buffer, and not in `bfloat16`.
        joined = np.concatenate([value._numpy() for value in values], axis=None)
    return bool(np.isfinite(joined).all())


def is_worse(old: Any, new: Any) -> bool:
    bad = count_bad(new)
    return any(bad) and any(now > was for now, was in zip(bad, count_bad(old), strict=True))
