"""Counts, running totals and order statistics."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfdebug_ext.ops.xla_safe.ragged import rows_of
from tfdebug_ext.ops.xla_safe.support import dimension, drop_in, over

_NAN_BITS = 0x7FF8 << 48


class UniqueWithCounts(NamedTuple):
    y: tf.Tensor
    idx: tf.Tensor
    count: tf.Tensor


def _keys(x: Any, positions: Any) -> Any:
    """Integers that are equal where `x` is: XLA's `tf.unique` mistakes NaN and negative zero."""
    if not x.dtype.is_floating:
        return x
    bits = tf.bitcast(tf.cast(tf.where(tf.equal(x, 0), tf.zeros_like(x), x), tf.float64), tf.int64)
    return tf.where(tf.math.is_nan(x), _NAN_BITS + tf.cast(positions, tf.int64), bits)


@drop_in
def unique_with_counts(
    x: Any, out_idx: Any = tf.int32, name: str | None = None
) -> UniqueWithCounts:
    """`tf.unique_with_counts`."""
    x = tf.convert_to_tensor(x)
    size = dimension(x, 0)
    positions = tf.range(size)
    idx = tf.gather(tf.unique(_keys(x, positions)).idx, positions)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(idx), idx, size)
    firsts = tf.math.unsorted_segment_min(positions, idx, size)
    # The `y` of XLA's `tf.unique` counts the padding of a masked tensor as a value.
    used = tf.where(counts > 0)[:, 0]
    y = tf.gather(x, tf.gather(firsts, used))
    return UniqueWithCounts(y, tf.cast(idx, out_idx), tf.cast(tf.gather(counts, used), out_idx))


@drop_in
def histogram_fixed_width(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = tf.int32, name: str | None = None
) -> Any:
    """`tf.histogram_fixed_width`, whose edges differ from those of `histogram_fixed_width_bins`."""
    values = tf.reshape(values, [-1])
    low, high = tf.unstack(tf.convert_to_tensor(value_range, values.dtype), 2)
    values, low, high = (tf.cast(x, tf.float64) for x in (values, low, high))
    step = over(high, nbins, tf.float64) - over(low, nbins, tf.float64)
    bins = over(tf.maximum(values, low) - low, step, tf.float64)
    bins = tf.cast(tf.minimum(bins, tf.cast(nbins - 1, tf.float64)), tf.int32)
    return tf.math.unsorted_segment_sum(tf.ones_like(bins, dtype), bins, nbins)


@drop_in
def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = tf.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Any:
    """`tf.math.bincount`, also of a sparse or ragged tensor.

    With `minlength` equal to `maxlength`, new values need no new compilation.
    """
    if axis not in (None, 0, -1):
        raise ValueError(f"axis must be 0 or -1, got {axis}")
    if weights is not None and binary_output:
        raise ValueError("weights and binary_output are mutually exclusive")
    if not isinstance(arr, tf.SparseTensor | tf.RaggedTensor):
        arr = tf.convert_to_tensor(arr)
    values = tf.cast(_flat(arr), tf.int64)
    if isinstance(minlength, int) and minlength == maxlength:
        size = tf.constant(minlength, tf.int64)
    else:
        size = tf.maximum(tf.reduce_max(values), -1) + 1
        size = size if minlength is None else tf.maximum(size, tf.cast(minlength, tf.int64))
        size = size if maxlength is None else tf.minimum(size, tf.cast(maxlength, tf.int64))
    by_row = axis == -1 and arr.shape.rank > 1
    rows, count = _rows(arr) if by_row else (0, 1)
    bins = tf.where(values < size, tf.cast(rows, tf.int64) * size + values, -1)
    count = tf.cast(count, tf.int64)
    amounts = tf.ones_like(values, dtype) if weights is None else _flat(weights)
    totals = tf.math.unsorted_segment_sum(amounts, bins, count * size)
    totals = tf.minimum(totals, 1) if binary_output else totals
    return tf.reshape(totals, [count, size]) if by_row else totals


def _flat(tensor: Any) -> Any:
    if isinstance(tensor, tf.RaggedTensor):
        tensor = tensor.flat_values
    return tensor.values if isinstance(tensor, tf.SparseTensor) else tf.reshape(tensor, [-1])


def _rows(matrix: Any) -> tuple[Any, Any]:
    if matrix.shape.rank != 2:
        raise ValueError(f"counting along axis -1 needs rank 1 or 2, got {matrix.shape.rank}")
    if isinstance(matrix, tf.SparseTensor):
        return matrix.indices[:, 0], matrix.dense_shape[0]
    if isinstance(matrix, tf.RaggedTensor):
        return rows_of(matrix.row_splits, dimension(matrix.values, 0))[0], matrix.nrows()
    return tf.range(tf.size(matrix)) // tf.maximum(dimension(matrix, 1), 1), dimension(matrix, 0)


def _scan(scan: Callable[..., Any], x: Any, *settings: Any) -> Any:
    x = tf.convert_to_tensor(x)
    if not x.dtype.is_integer:
        return scan(x, *settings)
    # Casting back wraps around just as the narrow arithmetic does.
    wide = tf.int32 if x.dtype.size <= 4 else tf.int64
    return tf.cast(scan(tf.cast(x, wide), *settings), x.dtype)


@drop_in
def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Any:
    """`tf.cumsum`, for every dtype."""
    return _scan(tf.cumsum, x, axis, exclusive, reverse)


@drop_in
def cumprod(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Any:
    """`tf.math.cumprod`, for every dtype."""
    return _scan(tf.math.cumprod, x, axis, exclusive, reverse)


@drop_in
def nth_element(input: Any, n: Any, reverse: bool = False, name: str | None = None) -> Any:
    """`tf.raw_ops.NthElement`."""
    x = tf.convert_to_tensor(input)
    ordered = tf.sort(tf.stop_gradient(x), direction="DESCENDING" if reverse else "ASCENDING")
    found = tf.gather(ordered, n, axis=x.shape.rank - 1)
    if not x.dtype.is_floating:
        return found
    # The original shares the gradient among equal values, where a sort picks one of them.
    ties = tf.equal(x, found[..., None])
    nothing = tf.where(ties & tf.math.is_finite(x), x - tf.stop_gradient(x), tf.zeros_like(x))
    count = tf.maximum(tf.reduce_sum(tf.cast(ties, x.dtype), -1), 1)
    return found + tf.reduce_sum(nothing, -1) / count
