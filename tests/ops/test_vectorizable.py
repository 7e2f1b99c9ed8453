import numpy as np
import pytest
import tensorflow as tf

from tfdebug_ext.ops import pad_by_gather, resize_by_matmul


@pytest.mark.parametrize("method", ["bilinear", "nearest", "bicubic", "area", "lanczos3"])
@pytest.mark.parametrize("antialias", [False, True])
def test_the_pixels_are_those_of_tensorflow(method, antialias):
    images = tf.random.stateless_normal((2, 9, 4, 3), (1, 2))
    for given in (images, images[0]):
        want = tf.image.resize(given, (5, 7), method, antialias=antialias)
        ours = resize_by_matmul(given, (5, 7), method, antialias=antialias)
        np.testing.assert_allclose(ours, want, atol=1e-5)


@pytest.mark.parametrize("mode", ["REFLECT", "SYMMETRIC", "CONSTANT", "constant"])
def test_the_padding_is_that_of_tensorflow(mode):
    values, paddings = tf.random.stateless_normal((3, 2, 4), (1, 2)), [[1, 2], [0, 0], [0, 3]]
    unknown = [tf.TensorSpec([None] * 3), tf.TensorSpec([3, 2], tf.int32)]
    traced = tf.function(lambda x, p: pad_by_gather(x, p, mode), input_signature=unknown)
    for ours in (pad_by_gather(values, paddings, mode, name="pad"), traced(values, paddings)):
        np.testing.assert_array_equal(ours, tf.pad(values, paddings, mode))
