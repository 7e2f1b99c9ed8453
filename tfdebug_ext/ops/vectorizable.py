"""Twins of ops that pfor runs in a loop. It vectorizes these, and their gradients."""

from __future__ import annotations

from typing import Any

import tensorflow as tf


def pad_by_gather(tensor: Any, paddings: Any, mode: str, *, name: str | None = None) -> Any:
    """`tf.pad` with the mode "REFLECT" or "SYMMETRIC", for a tensor of known rank.

    Other callers of a fixed line may ask for "CONSTANT", which is left to the original.
    """
    if mode.upper() == "CONSTANT":
        return tf.pad(tensor, paddings, name=name)
    with tf.name_scope(name or "pad_by_gather"):
        paddings = tf.convert_to_tensor(paddings)
        tensor, known = tf.convert_to_tensor(tensor), tf.get_static_value(paddings)
        for axis, size in enumerate(tensor.shape):
            if known is None or known[axis].any():
                places = tf.range(tf.shape(tensor)[axis] if size is None else size)
                tensor = tf.gather(
                    tensor, tf.pad(places, paddings[axis : axis + 1], mode), axis=axis
                )
        # A gather's gradient is an `IndexedSlices`, which a reshape turns into a tensor.
        return tf.reshape(tensor, tf.shape(tensor))


def resize_by_matmul(
    images: Any,
    size: Any,
    method: str = "bilinear",
    *,
    antialias: bool = False,
    name: str | None = None,
) -> Any:
    """`tf.image.resize` for floating-point results, as one matrix product for each axis.

    The matrices are TensorFlow's own resize of an identity. The work for a pixel grows with the
    side of the image, and a NaN or an infinity spreads over the whole image.
    """
    with tf.name_scope(name or "resize_by_matmul"):
        images = tf.convert_to_tensor(images)
        nearest = method == "nearest"
        images = images if nearest else tf.cast(images, tf.float32)

        def weights(axis: int, new: Any) -> Any:
            old = tf.shape(images)[axis] if images.shape[axis] is None else images.shape[axis]
            basis = tf.eye(old, dtype=images.dtype)[:, None]
            return tf.image.resize(basis, (new, 1), method, antialias=antialias)[:, 0]

        rows = tf.einsum("yh,...hwc->...ywc", weights(-3, size[0]), images)
        return tf.einsum("xw,...ywc->...yxc", weights(-2, size[1]), rows)
