"""The test for NaN over many results at once."""

import numpy as np
import pytest
import tensorflow as tf

from tfdebug_ext.runtime.graphs.finite import are_finite


@pytest.mark.parametrize("shape", [(), (2, 3)])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
)
def test_one_bad_result_is_seen_in_every_dtype(dtype, bad, shape):
    good, spoilt = (tf.cast(np.full(shape, number), dtype) for number in (60_000.0, bad))
    assert are_finite([good, good])
    assert not are_finite([good, spoilt, good])


def test_empty_results_are_finite():
    assert are_finite([tf.zeros((0, 3))] * 2)
