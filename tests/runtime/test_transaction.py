"""The short cuts that saving a model's state takes lose nothing."""

import collections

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


@pytest.mark.parametrize("length", [0, 3, 200])
@pytest.mark.parametrize("wrap", [list, set, dict.fromkeys])
@pytest.mark.parametrize("make", [keras.layers.ReLU, tf.Module])
def test_a_container_on_a_frameworks_object_is_put_back(make, wrap, length):
    holder = make()
    holder.notes = wrap(map(str, range(length)))
    before = list(holder.notes)
    transaction = opened(holder)
    if wrap is list:
        holder.notes += ["new"]
    else:
        holder.notes.update(wrap(["new"]))
    transaction.close().revert()
    assert sorted(holder.notes) == sorted(before)


def test_a_value_that_is_replaced_in_a_frameworks_dict_is_put_back():
    layer = keras.layers.ReLU()
    layer.notes = {"best": 0.5}
    transaction = opened(layer)
    layer.notes["best"] = 0.9
    transaction.close().revert()
    assert layer.notes == {"best": 0.5}


def test_a_variable_with_no_value_does_not_hide_the_others():
    weights = [tf.Variable(1.0), tf.Variable(2.0)]
    weights[0]._handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=(), shared_name="unset")
    with pytest.raises(tf.errors.FailedPreconditionError):
        weights[0].numpy()
    transaction = opened(weights)
    weights[1].assign(3.0)
    transaction.close().revert()
    assert weights[1].numpy() == 2


def test_a_variable_inside_another_librarys_object_is_followed():
    weight = tf.Variable(1.0)
    names = {"model": collections.ChainMap({"weight": weight})}
    transaction, before = opened(names["model"]), fingerprints.take(names, names)["model"]
    weight.assign(2.0)
    assert not fingerprints.take(names, names)["model"].matches(before)
    transaction.close().revert()
    assert weight.numpy() == 1
    assert fingerprints.take(names, names)["model"].matches(before)
