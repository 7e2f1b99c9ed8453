"""Ops on a `SparseTensor`. None of them builds its dense form."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfdebug_ext.ops.xla_safe.segments import combine, segment_max
from tfdebug_ext.ops.xla_safe.support import dimension, drop_in, widened, with_dense_gradient


def _rank(sparse: Any) -> int:
    return int(sparse.dense_shape.shape[0])


def _shape(sparse: Any) -> list[Any]:
    return [
        sparse.dense_shape[axis] if known is None else tf.constant(known, tf.int64)
        for axis, known in enumerate(sparse.shape)
    ]


def flat_positions(indices: Any, shape: list[Any], axes: Any) -> tuple[Any, Any]:
    """Each entry's row-major position among just these axes, and how many positions there are."""
    position, size = tf.zeros_like(indices[:, 0]), tf.constant(1, tf.int64)
    for axis in axes:
        position, size = position * shape[axis] + indices[:, axis], size * shape[axis]
    return position, size


@drop_in
def sparse_dense_matmul(
    sp_a: Any, b: Any, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None
) -> Any:
    """`tf.sparse.sparse_dense_matmul`. Either operand may be the sparse one."""
    if isinstance(b, tf.SparseTensor):
        # TensorFlow transposes this product without conjugating it, and so do we.
        return tf.transpose(sparse_dense_matmul(b, sp_a, not adjoint_b, not adjoint_a))
    b = tf.linalg.adjoint(b) if adjoint_b else with_dense_gradient(b)
    values = tf.math.conj(sp_a.values) if adjoint_a else sp_a.values
    rows, columns = (1, 0) if adjoint_a else (0, 1)
    terms = widened(values)[:, None] * widened(tf.gather(b, sp_a.indices[:, columns]))
    return tf.cast(combine(terms, sp_a.indices[:, rows], _shape(sp_a)[rows], "sum"), b.dtype)


def _reduce(sparse: Any, axis: Any, keepdims: bool | None, largest: bool) -> Any:
    rank, shape = _rank(sparse), _shape(sparse)
    axes = range(rank) if axis is None else tf.get_static_value(tf.convert_to_tensor(axis))
    if axes is None:
        raise ValueError("axis must be known while tracing")
    if any(not -rank <= a < rank for a in np.ravel(axes)):
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    reduced = {int(a) % rank for a in np.ravel(axes)}
    kept = [a for a in range(rank) if a not in reduced]
    ids, size = flat_positions(sparse.indices, shape, kept)
    if largest:
        flat = segment_max(sparse.values, ids, num_segments=size)
    else:
        flat = combine(sparse.values, ids, size, "sum")
    sizes = [1 if a in reduced else shape[a] for a in (range(rank) if keepdims else kept)]
    return tf.reshape(flat, sizes)


@drop_in
def sparse_reduce_sum(
    sp_input: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    output_is_sparse: bool = False,
    name: str | None = None,
) -> Any:
    """`tf.sparse.reduce_sum`. A sparse result comes from the original, and does not compile."""
    if output_is_sparse:
        return tf.sparse.reduce_sum(sp_input, axis, keepdims, True)
    return _reduce(sp_input, axis, keepdims, largest=False)


@drop_in
def sparse_reduce_max(
    sp_input: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    output_is_sparse: bool = False,
    name: str | None = None,
) -> Any:
    """`tf.sparse.reduce_max`. A sparse result comes from the original, and does not compile."""
    if output_is_sparse:
        return tf.sparse.reduce_max(sp_input, axis, keepdims, True)
    return _reduce(sp_input, axis, keepdims, largest=True)


@drop_in
def sparse_reorder(sp_input: Any, name: str | None = None) -> Any:
    """`tf.sparse.reorder`."""
    indices, values = sp_input.indices, with_dense_gradient(sp_input.values)
    # One stable sort for each axis, since a flat position can overflow 64 bits.
    for axis in reversed(range(_rank(sp_input))):
        order = tf.argsort(indices[:, axis], stable=True)
        indices, values = tf.gather(indices, order), tf.gather(values, order)
    return tf.SparseTensor(indices, values, sp_input.dense_shape)


@drop_in
def sparse_transpose(sp_input: Any, perm: Any = None, name: str | None = None) -> Any:
    """`tf.sparse.transpose`."""
    perm = list(reversed(range(_rank(sp_input)))) if perm is None else perm
    if (known := tf.get_static_value(tf.convert_to_tensor(perm))) is None:
        shape = tf.gather(sp_input.dense_shape, perm)
    else:
        shape = tf.stack([_shape(sp_input)[axis] for axis in known])
    indices = tf.gather(sp_input.indices, perm, axis=1)
    return sparse_reorder(tf.SparseTensor(indices, sp_input.values, shape))


@drop_in
def sparse_reshape(sp_input: Any, shape: Any, name: str | None = None) -> Any:
    """`tf.sparse.reshape`."""
    flat, size = flat_positions(sp_input.indices, _shape(sp_input), range(_rank(sp_input)))
    shape = tf.cast(shape, tf.int64)
    known = tf.get_static_value(shape)
    if known is not None and sp_input.shape.is_fully_defined():
        # A view with no strides takes no memory, and raises if the sizes disagree.
        view = np.broadcast_to(False, sp_input.shape.as_list())
        shape = tf.constant(view.reshape(known).shape, tf.int64)
    else:
        shape = tf.where(shape < 0, size // tf.maximum(tf.reduce_prod(tf.abs(shape)), 1), shape)
    steps = tf.maximum(shape, 1)
    indices = flat[:, None] // tf.math.cumprod(steps, exclusive=True, reverse=True) % steps
    return tf.SparseTensor(indices, sp_input.values, shape)


@drop_in
def sparse_softmax(sp_input: Any, name: str | None = None) -> Any:
    """`tf.sparse.softmax`. The result is in row-major order."""
    ordered = sparse_reorder(sp_input)
    rows, values = ordered.indices[:, :-1], widened(ordered.values)
    # Numbering the rows that have entries bounds the work by the entries, not the dense shape.
    before = tf.gather(rows, tf.maximum(tf.range(dimension(rows, 0)) - 1, 0))
    ids = tf.cumsum(tf.cast(tf.reduce_any(tf.not_equal(rows, before), 1), tf.int32))
    count = dimension(values, 0)
    peak = tf.stop_gradient(tf.math.unsorted_segment_max(values, ids, count))
    powers = tf.exp(values - tf.gather(peak, ids))
    totals = with_dense_gradient(tf.math.unsorted_segment_sum(powers, ids, count))
    return ordered.with_values(tf.cast(powers / tf.gather(totals, ids), sp_input.dtype))


@drop_in
def sparse_add(a: Any, b: Any, threshold: Any = 0) -> Any:
    """`tf.sparse.add`. The sum of two sparse tensors is the original's, and does not compile."""
    sparse, dense = (b, a) if isinstance(b, tf.SparseTensor) else (a, b)
    if isinstance(dense, tf.SparseTensor):
        return tf.sparse.add(a, b, threshold)
    dense = tf.convert_to_tensor(dense, sparse.dtype)
    return tf.tensor_scatter_nd_add(dense, sparse.indices, sparse.values)
