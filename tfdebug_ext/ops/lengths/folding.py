"""Evaluates the small integer tensors from which a graph computes shapes, axes and indices."""

import operator
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
import tensorflow as tf

from tfdebug_ext.ops.lengths.site import Site
from tfdebug_ext.ops.lengths.slicing import slice_spec
from tfdebug_ext.ops.lengths.values import (
    MAX_ENTRIES,
    Entry,
    Index,
    Length,
    UnsafeOpError,
    Value,
    add,
    multiply,
    opaque,
    product,
)


def fold(site: Site) -> list[Value] | None:
    """The op's outputs with their entries, or None if they cannot be worked out."""
    evaluate = _FOLDS.get(site.node.op)
    arrays = [value.array() for value in site.inputs]
    if evaluate is None or any(array is None for array in arrays):
        return None
    try:
        results = evaluate(site, *arrays)
    except (UnsafeOpError, IndexError, ValueError):
        return None
    derived = any(value.derived for value in site.inputs)
    outputs = []
    for result in results if isinstance(results, list) else [results]:
        array = np.array(result, object)
        if array.size > MAX_ENTRIES:
            return None
        varies = any(isinstance(entry, Length | Index) for entry in array.flat)
        outputs.append(Value(array.shape, tuple(array.flat), derived and varies))
    return outputs


def _elementwise(function: Callable[[Entry, Entry], Entry]) -> Callable[..., Any]:
    return lambda site, a, b: np.frompyfunc(function, 2, 1)(a, b)


def _on_ints(function: Callable[[int, int], int]) -> Callable[[Entry, Entry], Entry]:
    def apply(a: Entry, b: Entry) -> Entry:
        try:
            return function(a, b) if isinstance(a, int) and isinstance(b, int) else opaque(a, b)
        except ZeroDivisionError:
            return None

    return apply


def _subtract(a: Entry, b: Entry) -> Entry:
    return add(a, -b) if isinstance(b, int) else opaque(a, b)


def _maximum(site: Site, a: Any, b: Any) -> Any:
    length = a.item() if a.shape == b.shape == () and b.item() == 0 else None
    if isinstance(length, Length):
        site.context.needs.at_least(length.name, -length.offset)
        return length
    return _elementwise(_on_ints(max))(site, a, b)


def _stitch(site: Site, *arrays: Any) -> Any:
    half = len(arrays) // 2
    merged = {
        index: entry
        for part in range(half)
        for index, entry in zip(site.ints(part), arrays[half + part].flat, strict=True)
    }
    return tuple(merged.get(index) for index in range(max(merged, default=-1) + 1))


def _strided_slice(site: Site, array: Any, *_: Any) -> Any:
    for position in (1, 2, 3):
        site.ints(position)
    return array[tuple(slice_spec(site, array.ndim))]


def _slice(site: Site, array: Any, *_: Any) -> Any:
    spans = zip(site.ints(1), site.ints(2), strict=True)
    return array[tuple(slice(at, None if size < 0 else at + size) for at, size in spans)]


def _gather(site: Site, array: Any, indices: Any, _: Any) -> Any:
    if site.attr("batch_dims").i:
        raise UnsafeOpError
    return np.take(array, np.array(site.ints(1), int).reshape(indices.shape), site.ints(2)[0])


def _product(site: Site, array: Any, _: Any) -> Any:
    if array.ndim != 1 or not site.ints(1):
        raise UnsafeOpError
    return (product(array),) if site.attr("keep_dims").b else product(array)


def _range(site: Site, *_: Any) -> Any:
    return tuple(range(*(site.ints(position)[0] for position in range(3)))[: MAX_ENTRIES + 1])


def _fill(site: Site, _: Any, value: Any) -> Any:
    if np.prod(site.ints(0), dtype=float) > MAX_ENTRIES:
        raise UnsafeOpError
    return np.full(site.ints(0), value.item(), object)


def _broadcast_gradient_args(site: Site, a: Any, b: Any) -> Any:
    rank = max(len(a), len(b))
    padded = [[1] * (rank - len(shape)) + list(shape) for shape in (a, b)]
    if any(isinstance(size, Index) for shape in padded for size in shape):
        raise UnsafeOpError
    if padded[0] == padded[1] and len(a) == len(b):
        return [(), ()]
    return [tuple(axis for axis, size in enumerate(shape) if size == 1) for shape in padded]


def _concat_offset(site: Site, _: Any, *shapes: Any) -> Any:
    rank = len(shapes[0])
    (axis,) = site.axes(0, rank)
    starts = accumulate([0, *(shape[axis] for shape in shapes[:-1])], add)
    return [tuple(start if at == axis else 0 for at in range(rank)) for start in starts]


def _cast(site: Site, array: Any) -> Any:
    # A narrower type could wrap around.
    if site.attr("DstT").type not in (tf.int32.as_datatype_enum, tf.int64.as_datatype_enum):
        raise UnsafeOpError
    return array


_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": _elementwise(add),
    "AddV2": _elementwise(add),
    "Sub": _elementwise(_subtract),
    "Mul": _elementwise(multiply),
    "FloorDiv": _elementwise(_on_ints(operator.floordiv)),
    "FloorMod": _elementwise(_on_ints(operator.mod)),
    "Maximum": _maximum,
    "Minimum": _elementwise(_on_ints(min)),
    "Neg": lambda site, a: np.frompyfunc(_subtract, 2, 1)(0, a),
    "Cast": _cast,
    "Pack": lambda site, *parts: np.stack(parts, site.attr("axis").i),
    "Unpack": lambda site, a: list(np.moveaxis(a, site.attr("axis").i, 0)),
    "ConcatV2": lambda site, *parts: np.concatenate(parts[:-1], site.ints(-1)[0]),
    "Reshape": lambda site, a, _: a.reshape(site.ints(1)),
    "ExpandDims": lambda site, a, _: np.expand_dims(a, site.ints(1)[0]),
    "InvertPermutation": lambda site, _: tuple(np.argsort(site.ints(0)).tolist()),
    "StridedSlice": _strided_slice,
    "Slice": _slice,
    "GatherV2": _gather,
    "Prod": _product,
    "Range": _range,
    "Fill": _fill,
    "DynamicStitch": _stitch,
    "BroadcastGradientArgs": _broadcast_gradient_args,
    "ConcatOffset": _concat_offset,
}
