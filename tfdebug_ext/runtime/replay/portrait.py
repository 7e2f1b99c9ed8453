"""A tensor in little: its histogram, and a slice small enough to draw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfdebug_ext.runtime.replay.line_values import as_real

BINS = 32
SIDE = 32


def portrait(tensor: Any, index: Sequence[int] = ()) -> dict[str, Any]:
    """Returns JSON. `index` picks the slice along the axes that are not drawn."""
    if not (tensor.dtype.is_numeric or tensor.dtype.is_bool) or not tensor.shape.num_elements():
        return {"histogram": None, "grid": [], "steps": [], "axes": [], "index": [], "sizes": []}
    array = as_real(tensor)
    finite = array[np.isfinite(array)].astype(np.float64)
    histogram = None
    if finite.size and np.isfinite(finite.max() - finite.min()):
        low, high = float(finite.min()), float(finite.max())
        counts = np.histogram((finite - low) / ((high - low) or 1), BINS, (0, 1))[0]
        histogram = {"counts": counts.tolist(), "low": low, "high": high}
    # An image is drawn by its height and width; anything else by its last two axes.
    axes = [1, 2] if array.ndim == 4 else list(range(array.ndim))[-2:]
    others = [axis for axis in range(array.ndim) if axis not in axes]
    sizes = [array.shape[axis] for axis in others]
    bad = np.argwhere(~np.isfinite(np.atleast_1d(array)))[:1]
    first = [int(bad[0][axis]) if len(bad) else 0 for axis in others]
    chosen = [min(max(n, 0), size - 1) for n, size in zip(index or first, sizes, strict=False)]
    picks = dict(zip(others, chosen, strict=True))
    plane = np.atleast_2d(array[tuple(picks.get(axis, slice(None)) for axis in range(array.ndim))])
    steps = [math.ceil(size / SIDE) for size in plane.shape]
    grid = [
        [
            _cell(plane[r : r + steps[0], c : c + steps[1]])
            for c in range(0, plane.shape[1], steps[1])
        ]
        for r in range(0, plane.shape[0], steps[0])
    ]
    return {
        "histogram": histogram,
        "grid": grid,
        "steps": steps,
        "axes": axes,
        "index": chosen,
        "sizes": sizes,
    }


def _cell(block: Any) -> float | str:
    """Returns a block's element of the largest magnitude, so that no NaN is hidden."""
    value = float(block.flat[np.abs(block.astype(np.float64)).argmax()])
    return value if math.isfinite(value) else str(value)
