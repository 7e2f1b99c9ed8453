"""The short cuts that saving a model's state takes lose nothing."""

import collections
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfdebug_ext.runtime.state import fingerprints, weights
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
    pair = [tf.Variable(1.0), tf.Variable(2.0)]
    pair[0]._handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=(), shared_name="unset")
    with pytest.raises(tf.errors.FailedPreconditionError):
        pair[0].numpy()
    transaction = opened(pair)
    pair[1].assign(3.0)
    transaction.close().revert()
    assert pair[1].numpy() == 2


def test_a_variable_inside_another_librarys_object_is_followed():
    weight = tf.Variable(1.0)
    names = {"model": collections.ChainMap({"weight": weight})}
    transaction, before = opened(names["model"]), fingerprints.take(names, names)["model"]
    weight.assign(2.0)
    assert not fingerprints.take(names, names)["model"].matches(before)
    transaction.close().revert()
    assert weight.numpy() == 1
    assert fingerprints.take(names, names)["model"].matches(before)


@pytest.mark.parametrize("wrap", [lambda n: [n], lambda n: {"best": n}, lambda n: [float(n)]])
def test_numbers_that_python_hashes_alike_are_told_apart(wrap):
    held = wrap(-1)
    transaction = opened(held)
    held["best" if type(held) is dict else 0] -= 1
    transaction.close().revert()
    assert held == wrap(-1)


@pytest.mark.parametrize(
    "make", [tf.constant, np.float32, lambda n: (n, 1), lambda n: (tf.constant(n), (np.int8(n),))]
)
@pytest.mark.parametrize("is_item", [False, True])
def test_a_new_value_at_an_old_ones_address_is_later_work(make, is_item):
    names = {"model": {"w": make(0)} if is_item else make(0)}
    holder, key = (names["model"], "w") if is_item else (names, "model")
    before = fingerprints.take(names, names)["model"]
    for step in range(1, 20):
        holder[key] = None
        holder[key] = make(step)
        assert not fingerprints.take(names, names)["model"].matches(before)


def test_each_name_for_another_librarys_object_has_its_variables():
    weight = tf.Variable(1.0)
    shared = collections.ChainMap({"weight": weight})
    names = {"a": shared, "b": shared}
    before = fingerprints.take(names, names)
    assert fingerprints.take(names, "b")["b"].matches(before["b"])
    weight.assign(2.0)
    assert not fingerprints.take(names, names)["b"].matches(before["b"])


def test_records_with_a_column_of_objects_are_put_back():
    rows = np.array([("cat", 1.0)], [("label", object), ("weight", float)])
    assert opened(rows).close().worked_on() == []
    transaction = opened(rows)
    rows["label"], rows["weight"] = "dog", 2.0
    transaction.close().revert()
    assert rows.tolist() == [("cat", 1.0)]


@pytest.mark.parametrize("step", [0, 1])
def test_an_array_that_was_reshaped_in_place_is_put_back(step):
    array = np.arange(6)
    transaction = opened(array)
    array.shape = (2, 3)
    array += step
    transaction.close().revert()
    assert array.tolist() == list(range(6))


@pytest.mark.parametrize("first", ["", ["", ""]])
def test_a_variable_of_strings_is_carried_to_its_successor(first):
    old, new = tf.Variable(tf.strings.join([first, "cat"])), tf.Variable(first)
    weights.Carrier().carry("words", old, new)
    assert np.all(new.numpy() == b"cat")


def test_a_masked_array_gets_its_mask_back():
    array = np.ma.array([1.0, 2.0], mask=[False, False])
    transaction = opened(array)
    array[0] = np.ma.masked
    transaction.close().revert()
    assert array.sum() == 3


@pytest.mark.parametrize("base", [random.Random, np.random.RandomState, tuple, frozenset])
def test_the_attributes_of_a_subclass_are_put_back(base):
    held = type("Counted", (base,), {"__module__": "__main__"})()
    held.uses, held.log = 0, []
    transaction = opened(held)
    held.uses += 1
    held.log.append(1)
    transaction.close().revert()
    assert (held.uses, held.log) == (0, [])


class Subclassed(keras.layers.Dense):
    pass


@pytest.mark.parametrize(
    ("first", "work"),
    [
        (list, lambda holder: holder.notes.append(1)),
        (lambda: np.zeros(2), lambda holder: holder.notes.fill(1)),
        (np.random.default_rng, lambda holder: holder.notes.normal()),
        (float, lambda holder: setattr(holder, "notes", 0.5)),
    ],
)
@pytest.mark.parametrize(
    "make", [keras.layers.ReLU, lambda: Subclassed(1), keras.optimizers.SGD, tf.Module]
)
def test_a_change_to_what_the_user_hung_on_a_frameworks_object_is_work(make, first, work):
    names = {"model": (holder := make())}
    holder.notes = first()
    transaction, before = opened(holder), fingerprints.take(names, names)["model"]
    work(holder)
    assert not fingerprints.take(names, names)["model"].matches(before)
    assert transaction.close().worked_on() == ["model"]


def test_what_keras_notes_on_a_model_that_is_only_used_is_no_work():
    model = keras.Sequential([keras.Input((3, 2)), keras.layers.GRU(2), keras.layers.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"])
    x, y, names = np.ones((2, 3, 2)), np.ones((2, 1)), {"model": model}
    model.evaluate(x, y, verbose=0)
    before = fingerprints.take(names, names)["model"]
    model.predict(x, verbose=0), model.evaluate(x, y + 1, verbose=0), model(x), model.summary()
    assert fingerprints.take(names, names)["model"].matches(before)
