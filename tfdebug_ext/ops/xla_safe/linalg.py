"""Complex linear systems, solved as real ones of twice the size."""

from typing import Any

import tensorflow as tf

from tfdebug_ext.ops.xla_safe.support import dimension, drop_in


@drop_in
def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Any:
    """`tf.linalg.solve`, also of complex matrices."""
    matrix = tf.convert_to_tensor(matrix)
    if not matrix.dtype.is_complex:
        return tf.linalg.solve(matrix, rhs, adjoint)
    rhs = tf.convert_to_tensor(rhs, matrix.dtype)
    re, im = tf.math.real(matrix), tf.math.imag(matrix)
    blocks = tf.concat([tf.concat([re, -im], -1), tf.concat([im, re], -1)], -2)
    stacked = tf.concat([tf.math.real(rhs), tf.math.imag(rhs)], -2)
    return tf.complex(*tf.split(tf.linalg.solve(blocks, stacked, adjoint), 2, -2))


@drop_in
def inv(input: Any, adjoint: bool = False, name: str | None = None) -> Any:
    """`tf.linalg.inv`, also of complex matrices."""
    matrix = tf.convert_to_tensor(input)
    if not matrix.dtype.is_complex:
        return tf.linalg.inv(matrix, adjoint)
    identity = tf.eye(dimension(matrix, -1), dtype=matrix.dtype)
    return solve(matrix, tf.broadcast_to(identity, tf.shape(matrix)), adjoint)
