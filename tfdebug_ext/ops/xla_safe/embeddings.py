"""Embeddings of bags of ids."""

from typing import Any

import tensorflow as tf

from tfdebug_ext.ops.xla_safe.ragged import rows_of
from tfdebug_ext.ops.xla_safe.segments import combine, segment_count
from tfdebug_ext.ops.xla_safe.sparse import flat_positions
from tfdebug_ext.ops.xla_safe.support import dimension, drop_in, per_row, widened


def _ragged_rows(ids: Any) -> Any:
    return rows_of(ids.row_splits, dimension(ids.values, 0))[0]


def _bags(found: Any, weights: Any, rows: Any, count: Any, combiner: str | None) -> Any:
    combiner = combiner or "mean"
    if combiner not in ("sum", "mean", "sqrtn"):
        raise ValueError(f"combiner must be 'mean', 'sqrtn' or 'sum', got {combiner!r}")
    if weights is None:
        return combine(found, rows, count, combiner)
    wide = widened(found)
    weights = per_row(tf.cast(weights.values, wide.dtype), wide)
    total = combine(wide * weights, rows, count, "sum")
    if combiner == "mean":
        total = tf.math.divide_no_nan(total, combine(weights, rows, count, "sum"))
    elif combiner == "sqrtn":
        total = tf.math.divide_no_nan(total, tf.sqrt(combine(weights**2, rows, count, "sum")))
    return tf.cast(total, found.dtype)


@drop_in
def embedding_lookup_sparse(
    params: Any,
    sp_ids: Any,
    sp_weights: Any,
    combiner: str | None = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
    *,
    num_segments: Any = None,
) -> Any:
    """`tf.nn.embedding_lookup_sparse`.

    Like the original, it stops at the last row that has an id, so XLA compiles again for every new
    pattern of rows. Pass the batch size as `num_segments` to compile once.
    """
    if isinstance(sp_ids, tf.RaggedTensor):
        rows = _ragged_rows(sp_ids)
        filled = tf.where(sp_ids.row_lengths() > 0, tf.range(sp_ids.nrows()), -1)
    else:
        rows = filled = sp_ids.indices[:, 0]
    found = tf.nn.embedding_lookup(params, sp_ids.values, max_norm)
    return _bags(found, sp_weights, rows, segment_count(filled, num_segments), combiner)


@drop_in
def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: Any,
    sparse_weights: Any = None,
    combiner: str | None = "mean",
    default_id: int | None = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Any:
    """`tf.nn.safe_embedding_lookup_sparse`."""
    if isinstance(sparse_ids, tf.RaggedTensor):
        rows, count = _ragged_rows(sparse_ids), sparse_ids.nrows()
        leading = [count]
    else:
        leading = tf.unstack(sparse_ids.dense_shape)[:-1]
        rows, count = flat_positions(sparse_ids.indices, leading, range(len(leading)))
    valid = sparse_ids.values >= 0
    if sparse_weights is not None and combiner != "sum":
        valid &= sparse_weights.values > 0
    # Dropped ids go to a spare row, which keeps every shape static.
    rows = tf.where(valid, rows, count)
    ids = sparse_ids.values * tf.cast(valid, sparse_ids.dtype)
    found = tf.nn.embedding_lookup(embedding_weights, ids, max_norm)
    if sparse_weights is not None:
        kept = tf.where(valid, sparse_weights.values, tf.ones_like(sparse_weights.values))
        sparse_weights = sparse_weights.with_values(kept)
    empty = tf.equal(combine(tf.ones_like(rows), rows, count + 1, "sum")[:-1], 0)
    bags = _bags(found, sparse_weights, rows, count + 1, combiner)[:-1]
    if default_id is not None:
        default = tf.nn.embedding_lookup(embedding_weights, tf.stack([default_id]), max_norm)
        bags = tf.where(per_row(empty, bags), default, bags)
    result = tf.reshape(bags, tf.concat([leading, tf.shape(bags, count.dtype)[1:]], 0))
    return tf.ensure_shape(result, sparse_ids.shape[:-1].concatenate(found.shape[1:]))
