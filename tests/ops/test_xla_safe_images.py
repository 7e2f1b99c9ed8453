"""The image drop-ins under XLA against their originals, on seeded random inputs."""

import numpy as np
import pytest
import tensorflow as tf
from ops.test_xla_safe import agree, normal, plain, seeded


@pytest.fixture
def rng(request):
    return seeded(request)


@pytest.mark.parametrize(
    ("method", "antialias"),
    [
        ("nearest", False),
        ("area", False),
        ("bicubic", False),
        ("bicubic", True),
        ("bilinear", True),
        ("lanczos3", False),
        ("lanczos5", True),
        ("gaussian", True),
        ("gaussian", False),
        ("mitchellcubic", True),
    ],
)
def test_resize(rng, method, antialias):
    def sizes(op, x):
        return op(x, (21, 4), method, antialias=antialias), op(
            x[0], (5, 9), method, True, antialias
        )

    agree("resize", sizes, (normal(rng, 2, 6, 14, 2),), gradient=method != "area")


def test_nearest_picks_the_same_pixel_at_every_ratio(rng):
    def sizes(op, x):
        return tuple(op(x[:old], (new, 1), "nearest") for old, new in pairs)

    pairs = [(2, 41), (14, 23), (26, 11), *rng.integers(1, 120, (10, 2)).tolist()]
    agree("resize", sizes, (tf.range(120)[:, None, None],))


def test_keras_resize_keeps_the_dtype_and_layout(rng):
    def sizes(op, x):
        return op(x, (5, 7), "bicubic"), op(x[0], (6, 3), "nearest", data_format="channels_first")

    pixels = tf.cast(rng.integers(0, 256, (1, 4, 4, 3)), tf.uint8)
    agree("keras_resize", sizes, (normal(rng, 1, 4, 4, 3),), (pixels,))


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_crops_inside_outside_flipped_and_on_the_edge(rng, method):
    def draw():
        boxes = np.concatenate([rng.uniform(-0.3, 1.3, (20, 4)), rng.integers(0, 11, (60, 4)) / 10])
        boxes[-30:, 2:] = 1
        return (
            normal(rng, 2, 8, 11, 2),
            tf.cast(boxes, tf.float32),
            tf.cast(rng.integers(0, 2, 80), tf.int32),
        )

    def crops(op, *arguments):
        return op(*arguments, (4, 7), method, 5.0), op(*arguments, (1, 3), method)

    agree("crop_and_resize", crops, *(draw() for _ in range(5)), tolerance=5e-4)


@pytest.mark.parametrize(
    ("interpolation", "fill_mode"),
    [
        ("NEAREST", "CONSTANT"),
        ("BILINEAR", "CONSTANT"),
        ("BILINEAR", "REFLECT"),
        ("BILINEAR", "WRAP"),
        ("NEAREST", "NEAREST"),
    ],
)
def test_projective_transform(rng, interpolation, fill_mode):
    def draw():
        noise = rng.normal(size=(3, 8)) * [0.3, 0.3, 6, 0.3, 0.3, 6, 0.01, 0.01]
        return normal(rng, 3, 5, 6, 2), tf.cast(noise + np.eye(3).ravel()[:8], tf.float32)

    def moved(op, images, transforms):
        return op(
            images=images,
            transforms=transforms,
            output_shape=[7, 4],
            fill_value=3.0,
            interpolation=interpolation,
            fill_mode=fill_mode,
        )

    halves = normal(rng, 3, 5, 6, 2), tf.constant([[1, 0, -1.5, 0, 1, 2.5, 0, 0]] * 3)
    agree("projective_transform", moved, draw(), draw(), halves, tolerance=5e-4)


def test_affine_transform(rng):
    turn = tf.constant([0.8, -0.6, 1.3, 0.6, 0.8, -0.4, 0, 0])
    pixels = tf.cast(rng.integers(0, 256, (2, 9, 9, 3)), tf.uint8)
    agree("affine_transform", plain, (normal(rng, 5, 6, 2), turn), (pixels, turn))
