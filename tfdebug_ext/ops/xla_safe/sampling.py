"""Images read at computed coordinates: crops and projective transforms."""

from typing import Any

import tensorflow as tf

from tfdebug_ext.ops.xla_safe.resizing import channels_last
from tfdebug_ext.ops.xla_safe.support import dimension, drop_in, over, times, with_dense_gradient


def _pixels(images: Any, owners: Any, y: Any, x: Any) -> Any:
    """The pixels at whole coordinates `[n, rows, columns]`, clamped to the image."""
    height, width = dimension(images, 1), dimension(images, 2)
    y = tf.clip_by_value(tf.cast(y, tf.int32), 0, height - 1)
    x = tf.clip_by_value(tf.cast(x, tf.int32), 0, width - 1)
    flat = tf.reshape(images, [-1, dimension(images, 3)])
    return tf.gather(flat, (owners[:, None, None] * height + y) * width + x)


def _round(x: Any) -> Any:
    """Halves go away from zero, as in C++. `tf.round` takes them to the even side."""
    whole = tf.floor(tf.abs(x))
    return tf.sign(x) * (whole + tf.cast(tf.abs(x) - whole >= 0.5, x.dtype))


def _crop_axis(low: Any, high: Any, size: Any, steps: Any, for_boxes: bool) -> tuple[Any, Any]:
    """Where each box samples one axis, and whether that is inside the image."""
    last, gaps = tf.cast(size - 1, tf.float32), tf.maximum(steps - 1, 1)
    # The kernel of the boxes' gradient rounds in another order, which shows on whole pixels.
    step = times(high - low, over(last, gaps)) if for_boxes else over(times(high - low, last), gaps)
    spaced = times(low, last)[:, None] + times(tf.range(steps), step[:, None])
    position = tf.where(steps > 1, spaced, times(0.5 * (low + high), last)[:, None])
    inside = (position >= 0) & (position <= last)
    return tf.where(inside, position, 0.0), inside


def _bilinear_crop(image: Any, owners: Any, y: Any, x: Any) -> Any:
    def row(at: Any) -> Any:
        left, right = (_pixels(image, owners, at, side(x)) for side in (tf.floor, tf.math.ceil))
        return left + (right - left) * (x - tf.floor(x))[..., None]

    top, bottom = row(tf.floor(y)), row(tf.math.ceil(y))
    return top + (bottom - top) * (y - tf.floor(y))[..., None]


@drop_in
def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Any:
    """`tf.image.crop_and_resize`, with the gradients of the image and of the boxes."""
    if method not in ("bilinear", "nearest"):
        raise ValueError(f"method must be 'bilinear' or 'nearest', got {method!r}")
    image = tf.cast(with_dense_gradient(image), tf.float32)
    owners = tf.convert_to_tensor(box_indices, tf.int32)

    def crop(boxes: Any, for_boxes: bool) -> Any:
        top, left, bottom, right = tf.unstack(boxes, 4, axis=1)
        y, y_inside = _crop_axis(top, bottom, dimension(image, 1), crop_size[0], for_boxes)
        x, x_inside = _crop_axis(left, right, dimension(image, 2), crop_size[1], for_boxes)
        y, x = y[:, :, None], x[:, None, :]
        # The original gives the boxes the bilinear gradient, whatever the method.
        if method == "bilinear" or for_boxes:
            crops = _bilinear_crop(image, owners, y, x)
        else:
            crops = _pixels(image, owners, _round(y), _round(x))
        inside = y_inside[:, :, None, None] & x_inside[:, None, :, None]
        return tf.where(inside, crops, tf.cast(extrapolation_value, tf.float32))

    @tf.custom_gradient
    def with_box_gradient(crops: Any, boxes: Any) -> Any:
        def gradient(upstream: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(boxes)
                smooth = crop(boxes, for_boxes=True)
            return upstream, tape.gradient(smooth, boxes, tf.convert_to_tensor(upstream))

        return tf.identity(crops), gradient

    boxes = tf.convert_to_tensor(boxes, tf.float32)
    return with_box_gradient(crop(tf.stop_gradient(boxes), for_boxes=False), boxes)


def _fold(x: Any, size: Any, fill_mode: str) -> Any:
    """Bring coordinates from outside the image into it."""
    if fill_mode == "CONSTANT":
        return x
    size = tf.cast(size, tf.float32)
    if fill_mode == "REFLECT":
        turns = 2 * size * tf.floor(over(tf.abs(x), 2 * size))
        before, after = x + turns, x - turns
        before = tf.where(before < -size, before + 2 * size, -before - 1)
        after = tf.where(after >= size, 2 * size - after - 1, after)
    elif fill_mode == "WRAP":
        turns = tf.floor(over(tf.abs(x), tf.maximum(size - 1, 1)))
        before, after = x + size * (turns + 1), x - size * turns
    else:
        before = after = x
    return tf.clip_by_value(tf.where(x < 0, before, tf.where(x > size - 1, after, x)), 0, size - 1)


def _project(
    images: Any, transforms: Any, size: Any, fill_value: Any, interpolation: str, fill_mode: str
) -> Any:
    height, width = (tf.cast(dimension(images, axis), tf.float32) for axis in (1, 2))
    rows, columns = tf.range(size[0])[:, None], tf.range(size[1])
    t = tf.unstack(transforms[:, :, None, None], 8, axis=1)
    depth = times(t[6], columns) + times(t[7], rows) + 1
    x = _fold(over(times(t[0], columns) + times(t[1], rows) + t[2], depth), width, fill_mode)
    y = _fold(over(times(t[3], columns) + times(t[4], rows) + t[5], depth), height, fill_mode)
    fill, owners = tf.cast(fill_value, images.dtype), tf.range(dimension(images, 0))

    def read(y: Any, x: Any) -> Any:
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        return tf.where(inside[..., None], _pixels(images, owners, y, x), fill)

    def blend(at: Any, low: Any, high: Any) -> Any:
        at = at[..., None]
        return times(tf.floor(at) + 1 - at, low) + times(at - tf.floor(at), high)

    if interpolation == "NEAREST":
        moved = read(_round(y), _round(x))
    else:
        top, left = tf.floor(y), tf.floor(x)
        upper, lower = (blend(x, read(row, left), read(row, left + 1)) for row in (top, top + 1))
        moved = tf.cast(blend(y, upper, lower), images.dtype)
    return tf.where(tf.equal(depth, 0)[..., None], fill, moved)


def _inverse(transforms: Any) -> Any:
    matrices = tf.pad(transforms, [[0, 0], [0, 1]], constant_values=1)
    a, b, c = tf.unstack(tf.reshape(matrices, [-1, 3, 3]), axis=1)
    # The adjugate will do, since a projective transform is scaled to end in 1.
    adjugate = tf.stack([tf.linalg.cross(b, c), tf.linalg.cross(c, a), tf.linalg.cross(a, b)], 2)
    flat = tf.reshape(adjugate, [-1, 9])
    return over(flat[:, :8], flat[:, 8:])


@drop_in
def projective_transform(
    images: Any,
    transforms: Any,
    output_shape: Any,
    fill_value: Any,
    interpolation: str,
    fill_mode: str = "CONSTANT",
    name: str | None = None,
) -> Any:
    """`tf.raw_ops.ImageProjectiveTransformV3`.

    Like the original's, the gradient is the inverse transform of the incoming gradient, and the
    transforms get none.
    """
    if interpolation not in ("NEAREST", "BILINEAR"):
        raise ValueError(f"interpolation must be 'NEAREST' or 'BILINEAR', got {interpolation!r}")
    if fill_mode not in ("CONSTANT", "REFLECT", "WRAP", "NEAREST"):
        raise ValueError(f"unknown fill_mode {fill_mode!r}")
    transforms = tf.stop_gradient(tf.convert_to_tensor(transforms, tf.float32))
    fill_value = tf.stop_gradient(tf.cast(fill_value, tf.float32))

    @tf.custom_gradient
    def move(images: Any) -> Any:
        def gradient(upstream: Any) -> Any:
            size = dimension(images, 1), dimension(images, 2)
            return _project(upstream, _inverse(transforms), size, 0.0, interpolation, fill_mode)

        moved = _project(images, transforms, output_shape, fill_value, interpolation, fill_mode)
        return moved, gradient

    return move(tf.convert_to_tensor(images))


@drop_in
def affine_transform(
    images: Any,
    transform: Any,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: Any = 0,
    data_format: str | None = None,
) -> Any:
    """`keras.ops.image.affine_transform`."""
    transforms = tf.reshape(tf.cast(transform, tf.float32), [-1, 8])

    def apply(batch: Any) -> Any:
        size = dimension(batch, 1), dimension(batch, 2)
        return projective_transform(
            batch, transforms, size, fill_value, interpolation.upper(), fill_mode.upper()
        )

    return channels_last(apply, images, data_format)
