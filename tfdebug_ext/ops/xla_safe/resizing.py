"""Image resizing. Every method is a weighted sum of a few source rows, then of a few columns."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfdebug_ext.ops.xla_safe.support import dimension, drop_in, over, times

Taps = tuple[Any, Any]
"""For each output pixel, the source pixels that it reads and their weights: `[new, taps]` each."""

_BICUBIC_STEPS = 1024
"""TensorFlow reads its bicubic weights from a table with this many steps to a pixel."""


def _lanczos(radius: float) -> Callable[[Any], Any]:
    def kernel(x: Any) -> Any:
        angle = math.pi * tf.maximum(x, 1e-3)
        wave = radius * tf.sin(angle) * tf.sin(angle / radius) / angle**2
        return tf.where(x <= 1e-3, 1.0, wave)

    return kernel


def _keys(x: Any) -> Any:
    return tf.where(x >= 1, ((-0.5 * x + 2.5) * x - 4) * x + 2, (1.5 * x - 2.5) * x * x + 1)


def _mitchell(x: Any) -> Any:
    far = ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return tf.where(x >= 1, far, (7 / 6 * x - 2) * x * x + 8 / 9)


_KERNELS: dict[str, tuple[float, Callable[[Any], Any]]] = {
    "bilinear": (1.0, lambda x: 1 - x),
    "bicubic": (2.0, _keys),
    "mitchellcubic": (2.0, _mitchell),
    "gaussian": (1.5, lambda x: tf.exp(-2 * x * x)),
    "lanczos3": (3.0, _lanczos(3.0)),
    "lanczos5": (5.0, _lanczos(5.0)),
}


def _centres(new: Any, scale: Any) -> Any:
    return times(tf.cast(tf.range(new), tf.float32) + 0.5, scale)


def _window(first: Any, width: Any) -> Any:
    return first[:, None] + tf.cast(tf.range(tf.cast(width, tf.int32)), tf.float32)


def _normalized(sources: Any, weights: Any, old: Any) -> Taps:
    weights = tf.where((sources >= 0) & (sources < tf.cast(old, tf.float32)), weights, 0.0)
    return sources, tf.math.divide_no_nan(weights, tf.reduce_sum(weights, 1, keepdims=True))


def _kernel_taps(old: Any, new: Any, method: str, antialias: bool) -> Taps:
    radius, kernel = _KERNELS[method]
    scale = over(1.0, over(new, old))
    spread = tf.maximum(scale, 1.0) if antialias else tf.constant(1.0)
    centres, reach = _centres(new, scale), times(radius, spread)
    sources = _window(tf.math.ceil(centres - reach - 0.5), tf.math.ceil(2 * reach) + 1)
    distance = tf.abs(times(sources + 0.5 - centres[:, None], over(1.0, spread)))
    within = (distance < radius) & (sources <= tf.floor(centres + reach - 0.5)[:, None])
    return _normalized(sources, tf.where(within, kernel(distance), 0.0), old)


def _bicubic_taps(old: Any, new: Any) -> Taps:
    position = _centres(new, over(old, new)) - 0.5
    whole = tf.floor(position)
    part = tf.round((position - whole) * _BICUBIC_STEPS) / _BICUBIC_STEPS
    distance = tf.abs(part[:, None] - [-1.0, 0.0, 1.0, 2.0])
    return _normalized(_window(whole - 1, 4), _keys(distance), old)


def _area_taps(old: Any, new: Any) -> Taps:
    scale = over(old, new)
    start, end = times(tf.range(new), scale), times(tf.range(new) + 1, scale)
    sources = _window(tf.floor(start), tf.math.ceil(scale) + 1)
    overlap = tf.minimum(sources + 1, end[:, None]) - tf.maximum(sources, start[:, None])
    return sources, tf.maximum(overlap, 0.0) / scale


def _resize_axis(images: Any, axis: int, new: Any, method: str, antialias: bool) -> Any:
    old = dimension(images, axis)
    if method == "nearest":
        sources = tf.cast(_centres(new, over(old, new)), tf.int32)
        return tf.gather(images, tf.minimum(sources, old - 1), axis=axis)
    if method == "area":
        sources, weights = _area_taps(old, new)
    elif method == "bicubic" and not antialias:
        sources, weights = _bicubic_taps(old, new)
    else:
        sources, weights = _kernel_taps(old, new, method, antialias)
    sources = tf.clip_by_value(tf.cast(sources, tf.int32), 0, old - 1)
    pixels = tf.gather(tf.cast(images, tf.float32), sources, axis=axis)
    weights = weights[(..., *[None] * (3 - axis))]
    # Taps with no weight are padding, and must not spread a NaN to where it does not belong.
    return tf.reduce_sum(tf.where(tf.equal(weights, 0), 0.0, pixels) * weights, axis + 1)


@drop_in
def resize(
    images: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Any:
    """`tf.image.resize`, with every method and its gradient."""
    if isinstance(images, tf.RaggedTensor) or (method == "bilinear" and not antialias):
        return tf.image.resize(images, size, method, preserve_aspect_ratio, antialias)
    if method not in (*_KERNELS, "nearest", "area"):
        raise ValueError(f"Resize method is not implemented: {method}")
    images, size = tf.convert_to_tensor(images), tf.convert_to_tensor(size, tf.int32)
    if images.shape.rank not in (3, 4):
        raise ValueError("'images' must have either 3 or 4 dimensions.")
    batch = images if images.shape.rank == 4 else images[None]
    if preserve_aspect_ratio:
        old = tf.stack([dimension(batch, 1), dimension(batch, 2)])
        size = tf.cast(tf.round(times(tf.reduce_min(over(size, old)), old)), tf.int32)
    known = tf.get_static_value(size, partial=True)
    for axis in (1, 2):
        new = size[axis - 1] if known is None or known[axis - 1] is None else int(known[axis - 1])
        batch = _resize_axis(batch, axis, new, method, antialias)
    return batch if images.shape.rank == 4 else batch[0]


def channels_last(apply: Callable[[Any], Any], images: Any, data_format: str | None) -> Any:
    """Run `apply` on a channels-last batch, whichever layout Keras has."""
    images = tf.convert_to_tensor(images)
    batch = images if images.shape.rank == 4 else images[None]
    if (data_format or tf.keras.backend.image_data_format()) == "channels_first":
        batch = tf.transpose(apply(tf.transpose(batch, (0, 2, 3, 1))), (0, 3, 1, 2))
    else:
        batch = apply(batch)
    return batch if images.shape.rank == 4 else batch[0]


@drop_in
def keras_resize(
    images: Any,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    *,
    data_format: str | None = None,
) -> Any:
    """`keras.ops.image.resize` without cropping or padding. It keeps the dtype."""

    def apply(batch: Any) -> Any:
        resized = resize(batch, size, interpolation, antialias=antialias)
        if resized.dtype == batch.dtype:
            return resized
        return tf.saturate_cast(
            tf.round(resized) if batch.dtype.is_integer else resized, batch.dtype
        )

    return channels_last(apply, images, data_format)
