"""The short cuts that saving a model's state takes lose nothing."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfdebug_ext.runtime.state import fingerprints
from tfdebug_ext.runtime.state.transaction import Transaction


def opened(value):
    transaction = Transaction()
    transaction.watch("model", value)
    return transaction


def test_a_layer_that_was_built_can_be_put_back_and_built_again():
    layer = keras.layers.Dense(2)
    transaction = opened(layer)
    layer(np.ones((1, 3)))
    redo = transaction.close().revert()
    assert (layer.built, layer.weights) == (False, [])
    redo.revert().revert()
    assert layer(np.ones((1, 5))).shape == (1, 2)
    assert [weight.shape for weight in layer.weights] == [(5, 2), (2,)]


@pytest.mark.parametrize("change", [lambda x: x[::-1], lambda x: -x, lambda x: x * np.nan])
def test_a_change_late_in_a_large_variable_is_seen(change):
    first = np.random.default_rng(0).normal(size=(1000, 200))
    names = {"model": tf.Variable(first)}
    transaction, before = opened(names["model"]), fingerprints.take(names, names)["model"]
    names["model"].assign(np.concatenate([first[:-2], change(first[-2:])]))
    tf.debugging.enable_check_numerics()
    try:
        changes, after = transaction.close(), fingerprints.take(names, names)["model"]
    finally:
        tf.debugging.disable_check_numerics()
    assert changes.worked_on() == ["model"]
    assert not after.matches(before)
    changes.revert()
    assert fingerprints.take(names, names)["model"].matches(before)
