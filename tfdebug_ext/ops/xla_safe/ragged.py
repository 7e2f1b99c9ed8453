"""Ops on a `RaggedTensor`. Where the row lengths set the result's size, XLA compiles for each."""

from typing import Any

import tensorflow as tf

from tfdebug_ext.ops.xla_safe.support import dimension, drop_in, per_row, with_dense_gradient


def rows_of(splits: Any, count: Any) -> tuple[Any, Any]:
    """The row and column of each of `count` values.

    `value_rowids` takes the count from the splits, which makes XLA compile for each new set.
    """
    positions = tf.range(tf.cast(count, splits.dtype))
    # Counting the rows that have ended is linear, where XLA's `searchsorted` compares all pairs.
    ends = splits[1:]
    rows = tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, count + 1))[:-1]
    return rows, positions - tf.gather(splits, rows)


def _coordinates(ragged: Any) -> Any:
    """`[values, ragged_rank + 1]`: where each of the flat values sits."""
    rows, columns = rows_of(
        ragged.row_splits,
        dimension(ragged.flat_values, 0) if ragged.ragged_rank == 1 else ragged.values.nrows(),
    )
    here = tf.stack([rows, columns], 1)
    if ragged.ragged_rank == 1:
        return here
    inner = _coordinates(ragged.values)
    return tf.concat([tf.gather(here, inner[:, 0]), inner[:, 1:]], 1)


def _wanted_sizes(ragged: Any, shape: Any) -> list[Any]:
    rank = ragged.shape.rank
    if tf.is_tensor(shape):
        shape = tf.unstack(shape, rank)
    elif shape is None or (isinstance(shape, tf.TensorShape) and shape.rank is None):
        shape = [None] * rank
    sizes, bounds = [], tf.cast(ragged.bounding_shape(), tf.int32)
    for axis, (wanted, known) in enumerate(zip(shape, ragged.shape, strict=True)):
        natural = bounds[axis] if known is None else known
        if tf.is_tensor(wanted):
            wanted = tf.where(wanted < 0, natural, tf.cast(wanted, tf.int32))
        elif wanted is None or wanted < 0:
            wanted = natural
        sizes.append(wanted)
    return sizes


@drop_in
def ragged_to_tensor(
    rt_input: Any, default_value: Any = None, name: str | None = None, shape: Any = None
) -> Any:
    """`RaggedTensor.to_tensor`. With a `shape`, new row lengths need no new compilation."""
    sizes, levels = _wanted_sizes(rt_input, shape), rt_input.ragged_rank + 1
    values, outer, inner = rt_input.flat_values, sizes[:levels], sizes[levels:]
    default = tf.zeros((), values.dtype) if default_value is None else default_value
    default = tf.convert_to_tensor(default, values.dtype)
    # Each cell names the value that it holds, counting from 1. Cut-off values all name none.
    places = tf.cast(_coordinates(rt_input), tf.int32)
    fits = tf.reduce_all(places < tf.stack(outer), 1)
    numbers = tf.where(fits, tf.range(dimension(values, 0)) + 1, 0)
    places = tf.where(fits[:, None], places, 0)
    cells = tf.scatter_nd(places, numbers, [size + 1 for size in outer])
    cells = cells[tuple(slice(size) for size in outer)]
    dense = tf.gather(with_dense_gradient(tf.pad(values, [[1, 0]] + [[0, 0]] * len(inner))), cells)
    dense = tf.where(per_row(cells > 0, dense), dense, default)
    return tf.ensure_shape(dense, [None if tf.is_tensor(size) else size for size in sizes])


def _spans(lengths: Any) -> tuple[Any, Any, Any]:
    """The splits of rows with these lengths, and the row and column of each value."""
    splits = tf.concat([tf.zeros(1, lengths.dtype), tf.cumsum(lengths)], 0)
    return splits, *rows_of(splits, tf.reduce_sum(lengths))


@drop_in
def ragged_range(
    starts: Any,
    limits: Any = None,
    deltas: Any = 1,
    dtype: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = tf.int64,
) -> Any:
    """`tf.ragged.range`. Floats are `start + i * delta`, where the original adds up `delta`."""
    given = (0, starts, deltas) if limits is None else (starts, limits, deltas)
    bounds = [tf.convert_to_tensor(bound, dtype) for bound in given]
    order = [tf.int32, tf.int64, tf.float32, tf.float64]
    dtype = max((bound.dtype for bound in bounds), key=order.index)
    bounds = [tf.reshape(tf.cast(bound, dtype), [-1]) for bound in bounds]
    zeros = tf.zeros_like(bounds[0] + bounds[1] + bounds[2])
    starts, limits, deltas = (bound + zeros for bound in bounds)
    if dtype.is_integer:
        steps = -((starts - limits) // deltas)
    else:
        steps = tf.math.ceil((limits - starts) / deltas)
    splits, rows, columns = _spans(tf.cast(tf.maximum(steps, 0), row_splits_dtype))
    values = tf.gather(starts, rows) + tf.cast(columns, dtype) * tf.gather(deltas, rows)
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def _take(params: Any, starts: Any, limits: Any) -> Any:
    """The rows from each start up to its limit, joined.

    Ranges are passed down the levels as ranges, so that XLA can work out every size.
    """
    _, ranges, offsets = _spans(limits - starts)
    picks = tf.gather(starts, ranges) + offsets
    if not isinstance(params, tf.RaggedTensor):
        return tf.gather(params, picks)
    values = _take(params.values, *(tf.gather(params.row_splits, at) for at in (starts, limits)))
    if params.uniform_row_length is not None:
        return tf.RaggedTensor.from_uniform_row_length(
            values, params.uniform_row_length, tf.size(picks, picks.dtype), validate=False
        )
    return tf.RaggedTensor.from_row_lengths(
        values, tf.gather(params.row_lengths(), picks), validate=False
    )


@drop_in
def ragged_gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Any:
    """`tf.gather` of whole rows of a ragged tensor. Any other gather is the original's."""
    if not isinstance(params, tf.RaggedTensor) or axis or batch_dims:
        return tf.gather(params, indices, axis=axis, batch_dims=batch_dims)
    if isinstance(indices, tf.RaggedTensor):
        return indices.with_values(ragged_gather(params, indices.values))
    indices = tf.convert_to_tensor(indices)
    starts = tf.cast(tf.reshape(indices, [-1]), params.row_splits.dtype)
    taken = _take(params, starts, starts + 1)
    if indices.shape.rank == 0:
        return taken.values
    shape = tf.shape(indices, params.row_splits.dtype)
    for level in reversed(range(1, indices.shape.rank)):
        length = indices.shape[level]
        taken = tf.RaggedTensor.from_uniform_row_length(
            taken,
            shape[level] if length is None else length,
            tf.reduce_prod(shape[:level]),
            validate=False,
        )
    return taken
