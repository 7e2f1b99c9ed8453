"""Says whether two tensors are the same but for rounding. Every comparison goes through here."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

_TOLERANCES = {
    "float64": (1e-9, 1e-7),
    "complex128": (1e-9, 1e-7),
    "float16": (2e-2, 2e-2),
    "bfloat16": (1e-1, 1e-1),
}
_SINGLE = (1e-4, 1e-3)
"""Relative, for the same kernels and for XLA's, which reorder sums and approximate functions."""
_HUGE = 1e8


def tolerance(dtypes: Iterable[str], across_xla: bool = False) -> float:
    """Returns the relative error that rounding gives in the coarsest of these dtypes."""
    inexact = (dtype for dtype in dtypes if "float" in dtype or "complex" in dtype)
    return max((_TOLERANCES.get(dtype, _SINGLE)[across_xla] for dtype in inexact), default=0.0)


def is_inexact(value: Any) -> bool:
    return bool(value.dtype.is_floating or value.dtype.is_complex)


def wide(value: Any) -> Any:
    """Returns a tensor as an array of 64-bit floats."""
    return np.asarray(value.numpy()).astype(np.complex128 if value.dtype.is_complex else np.float64)


def size(values: Any) -> float:
    """Returns the largest magnitude in an array, leaving out masks such as -1e9."""
    return float(np.max(np.abs(values), initial=0, where=np.abs(values) < _HUGE))


def gaps(a: Any, b: Any) -> Any:
    """Returns how far apart two tensors of one shape are. NaN is equal to NaN only."""
    if not (is_inexact(a) or is_inexact(b)):
        apart = np.abs(wide(a) - wide(b)) if a.dtype.is_integer and b.dtype.is_integer else np.inf
        return np.where(np.asarray(a.numpy() == b.numpy()), 0, np.maximum(apart, 1))
    x, y = wide(a), wide(b)
    found = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.abs(x - y))
    return np.where(np.isnan(found), np.inf, found)


def gap(a: Any, b: Any) -> float:
    """Returns the largest difference, which is infinite where no number can say it."""
    if a.shape != b.shape or (
        a.dtype != b.dtype and not (a.dtype.is_numeric and b.dtype.is_numeric)
    ):
        return np.inf
    return float(np.max(gaps(a, b), initial=0))
