"""Reductions over sorted segments.

The result has `max(segment_ids) + 1` rows, so XLA compiles again for every new `segment_ids`.
Passing `num_segments` fixes the number of rows, and one compilation serves all.
"""

from typing import Any

import tensorflow as tf

from tfdebug_ext.ops.xla_safe.support import drop_in, per_row, widened, with_dense_gradient


def segment_count(ids: Any, num_segments: Any = None) -> Any:
    return tf.maximum(tf.reduce_max(ids), -1) + 1 if num_segments is None else num_segments


def _prepared(data: Any, segment_ids: Any, num_segments: Any) -> tuple[Any, Any, Any]:
    ids = tf.convert_to_tensor(segment_ids)
    return tf.convert_to_tensor(data), ids, segment_count(ids, num_segments)


def _sizes(data: Any, ids: Any, count: Any) -> Any:
    return per_row(tf.math.unsorted_segment_sum(tf.ones_like(ids), ids, count), data)


def combine(data: Any, segment_ids: Any, num_segments: Any, combiner: str) -> Any:
    """The `sum`, `mean` or `sqrtn` of each segment, and 0 for an empty one."""
    data, ids, count = _prepared(data, segment_ids, num_segments)
    total = tf.math.unsorted_segment_sum(widened(data), ids, count)
    if combiner != "sum":
        sizes = tf.cast(tf.maximum(_sizes(data, ids, count), 1), total.dtype)
        divide = tf.truncatediv if data.dtype.is_integer else tf.divide
        total = divide(total, tf.sqrt(sizes) if combiner == "sqrtn" else sizes)
    return tf.cast(total, data.dtype)


def _extreme(data: Any, segment_ids: Any, num_segments: Any, largest: bool) -> Any:
    data, ids, count = _prepared(data, segment_ids, num_segments)
    reduce = tf.math.unsorted_segment_max if largest else tf.math.unsorted_segment_min
    found, sizes = reduce(data, ids, count), _sizes(data, ids, count)
    if not data.dtype.is_floating:
        return tf.where(sizes > 0, found, tf.zeros_like(found))
    # The unsorted op starts from a finite number, which a segment of infinities never beats.
    # The mean of such a segment has the right value and gradient, and is 0 for an empty one.
    beyond = tf.equal(data, float("-inf" if largest else "inf"))
    all_beyond = tf.math.unsorted_segment_sum(tf.cast(beyond, ids.dtype), ids, count) >= sizes
    mean = combine(tf.where(beyond, data, tf.zeros_like(data)), ids, count, "mean")
    return tf.where(all_beyond, mean, found)


@drop_in
def segment_sum(
    data: Any, segment_ids: Any, name: str | None = None, *, num_segments: Any = None
) -> Any:
    """`tf.math.segment_sum`."""
    return combine(data, segment_ids, num_segments, "sum")


@drop_in
def segment_mean(
    data: Any, segment_ids: Any, name: str | None = None, *, num_segments: Any = None
) -> Any:
    """`tf.math.segment_mean`."""
    return combine(data, segment_ids, num_segments, "mean")


@drop_in
def segment_max(
    data: Any, segment_ids: Any, name: str | None = None, *, num_segments: Any = None
) -> Any:
    """`tf.math.segment_max`. An empty segment gives 0, which the unsorted op does not."""
    return _extreme(data, segment_ids, num_segments, largest=True)


@drop_in
def segment_min(
    data: Any, segment_ids: Any, name: str | None = None, *, num_segments: Any = None
) -> Any:
    """`tf.math.segment_min`. An empty segment gives 0, which the unsorted op does not."""
    return _extreme(data, segment_ids, num_segments, largest=False)


@drop_in
def segment_prod(
    data: Any, segment_ids: Any, name: str | None = None, *, num_segments: Any = None
) -> Any:
    """`tf.math.segment_prod`."""
    return tf.math.unsorted_segment_prod(*_prepared(data, segment_ids, num_segments))


def _rows(data: Any, indices: Any, sparse_gradient: bool) -> Any:
    return tf.gather(data if sparse_gradient else with_dense_gradient(data), indices)


@drop_in
def sparse_segment_sum(
    data: Any,
    indices: Any,
    segment_ids: Any,
    num_segments: Any = None,
    name: str | None = None,
    sparse_gradient: bool = False,
) -> Any:
    """`tf.sparse.segment_sum`."""
    return combine(_rows(data, indices, sparse_gradient), segment_ids, num_segments, "sum")


@drop_in
def sparse_segment_mean(
    data: Any,
    indices: Any,
    segment_ids: Any,
    num_segments: Any = None,
    name: str | None = None,
    sparse_gradient: bool = False,
) -> Any:
    """`tf.sparse.segment_mean`."""
    return combine(_rows(data, indices, sparse_gradient), segment_ids, num_segments, "mean")


@drop_in
def sparse_segment_sqrt_n(
    data: Any,
    indices: Any,
    segment_ids: Any,
    num_segments: Any = None,
    name: str | None = None,
    sparse_gradient: bool = False,
) -> Any:
    """`tf.sparse.segment_sqrt_n`."""
    return combine(_rows(data, indices, sparse_gradient), segment_ids, num_segments, "sqrtn")
