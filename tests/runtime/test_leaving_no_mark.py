"""Watching and replaying a cell change nothing of the user's, and miss no lasting effect."""

import os
import pathlib
import shutil
import subprocess

import pytest
import tensorflow as tf

from tfdebug_ext.model.values import NoValues
from tfdebug_ext.runtime.record.hooks import Hooks
from tfdebug_ext.runtime.record.watch_files import FileWatcher
from tfdebug_ext.runtime.replay import pipeline


def test_eager_leaves_a_seeded_functions_draws_as_they_are(nb):
    cell = """
        tf.random.set_seed(1)
        @tf.function
        def noisy(x):
            return x + tf.random.normal(())
        drawn = [float(noisy(tf.zeros(())) + tf.random.normal(())) for _ in range(4)]
    """
    nb.run(cell)
    plain = nb.value("drawn")
    nb.check(cell, "--eager")
    assert nb.value("drawn") == plain


@pytest.mark.parametrize(
    "result", ["y + tf.random.normal(())", "tf.numpy_function(abs, [y], tf.float32)"]
)
def test_eager_does_not_vouch_for_a_result_that_it_cannot_compare(nb, result):
    cell = f"""
        @tf.function
        def f(x):
            y = x * 2
            return {result}
        f(tf.ones(()))
    """
    (note,) = [n for n in nb.check(cell, "--eager").report.notes if "plain Python" in n]
    assert "Some of its results could not be compared" in note


def test_a_tape_that_is_left_open_keeps_no_callback(nb):
    nb.check("tape = tf.GradientTape().__enter__()")
    nb.run("from tensorflow.python.eager import context")
    assert nb.value("len(context.context().op_callbacks)") == 0


@pytest.mark.parametrize(
    "write", [lambda seen: seen.assign_add([1]), lambda seen: seen.scatter_nd_add([[0]], [1])]
)
def test_a_dataset_that_writes_to_a_variable_is_not_read_again(write):
    seen = tf.Variable([0])
    dataset = tf.data.Dataset.range(4).map(lambda n: (write(seen), n)[1]).padded_batch(2)
    with pytest.raises(NoValues):
        list(pipeline.elements(dataset, None, None))
    assert seen.numpy() == [0]


@pytest.fixture
def effects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hooks, watcher = Hooks(), FileWatcher()
    watcher.install(hooks)
    yield watcher.effects
    hooks.remove()


@pytest.mark.parametrize(
    "move",
    [
        lambda old, new: os.replace(old, new),
        lambda old, new: os.rename(dst=new, src=old),
        lambda old, new: pathlib.Path(old).rename(new),
        lambda old, new: shutil.move(old, new),
        lambda old, new: tf.io.gfile.rename(old, new),
        lambda old, new: (tf.io.gfile.copy(old, new), tf.io.gfile.remove(old)),
    ],
)
def test_a_file_that_is_moved_into_place_is_an_effect(effects, move):
    pathlib.Path("best.tmp").write_text("weights")
    move("best.tmp", "best.txt")
    assert effects() == ["`best.txt` (a file)"]


def test_a_program_that_is_given_as_a_path_is_an_effect(effects):
    subprocess.run(program := pathlib.Path(shutil.which("true")), check=True)
    assert effects() == [f"what `{program}` did"]


@pytest.mark.parametrize("steps", [1, 2])
def test_eager_vouches_for_all_of_a_training_step_without_draws(nb, steps):
    cell = f"""
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("adam", "mse", steps_per_execution={steps})
        model.fit(tf.ones((4, 2)), tf.ones((4, 1)), 2, verbose=0)
    """
    (note,) = [n for n in nb.check(cell, "--eager").report.notes if "plain Python" in n]
    assert "could not be compared" not in note
