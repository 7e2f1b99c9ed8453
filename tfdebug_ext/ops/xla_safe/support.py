"""What the drop-ins share: a decorator, and arithmetic that XLA cannot round its own way."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import tensorflow as tf

P = ParamSpec("P")
R = TypeVar("R")


def drop_in(function: Callable[P, R]) -> Callable[P, R]:
    """Group the ops under `name`, and skip AutoGraph: no drop-in branches on a tensor."""

    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        with tf.name_scope(kwargs.get("name") or function.__name__):
            return function(*args, **kwargs)

    unconverted = tf.autograph.experimental.do_not_convert(scoped)
    return cast(Callable[P, R], functools.wraps(function)(unconverted))


def dimension(tensor: Any, axis: int) -> Any:
    """A Python integer where the size is known, so that results keep their static shapes."""
    known = tensor.shape[axis]
    return tf.shape(tensor)[axis] if known is None else known


def per_row(vector: Any, like: Any) -> Any:
    """Add axes to `vector` until it broadcasts along the leading axes of `like`."""
    return vector[(..., *[None] * (like.shape.rank - vector.shape.rank))]


def with_dense_gradient(tensor: Any) -> Any:
    """The gradient of a gather is an `IndexedSlices`, which a reshape turns into a tensor."""
    tensor = tf.convert_to_tensor(tensor)
    return tf.reshape(tensor, tf.shape(tensor))


def widened(tensor: Any) -> Any:
    """Long sums in 16 bits stop growing: bfloat16 cannot count past 256."""
    return tf.cast(tensor, tf.float32) if tensor.dtype in (tf.float16, tf.bfloat16) else tensor


def times(a: Any, b: Any) -> Any:
    """A float32 product, rounded before XLA can fuse it into a sum.

    A coordinate that is off in its last bit picks another pixel, or falls off the image.
    """
    wide = tf.cast(tf.cast(a, tf.float32), tf.float64) * tf.cast(tf.cast(b, tf.float32), tf.float64)
    return _opaque(tf.cast(wide, tf.float32))


def over(a: Any, b: Any, dtype: Any = tf.float32) -> Any:
    """A true quotient. XLA would multiply by the rounded reciprocal of a constant."""
    a, b = tf.cast(a, dtype), tf.cast(b, dtype)
    return a / tf.where(tf.math.is_nan(a), a, b)


def _opaque(x: Any) -> Any:
    """The same values, behind a select that the simplifier does not see through."""
    return tf.where(tf.math.is_nan(x), tf.constant(float("nan"), x.dtype), x)
