"""`--eager` names the first line at which the graph and plain Python part."""

import pytest

SETUP = """
import keras, numpy as np, tensorflow as tf
keras.utils.set_random_seed(0)
X = np.random.default_rng(0).normal(size=(24, 3)).astype("float32")
"""


@pytest.fixture
def nb(nb):
    nb.run(SETUP)
    return nb


def differing(ran):
    found = [f for f in ran.alarms if f.rule == "eager-differs"]
    return [finding.location.excerpt.strip() for finding in found]


def test_a_value_that_is_frozen_only_for_a_while_in_a_helper(nb):
    ran = nb.check(
        """
        import os
        def offset(x):
            centred = x - 1
            moved = centred + float(os.getenv("OFF" + "SET"))
            return moved * 2
        f = tf.function(lambda x: offset(x) + 1)
        for text in "1", "5", "1":
            os.environ["OFFSET"] = text
            f(tf.ones(2))""",
        "--eager",
    )
    assert differing(ran) == ['moved = centred + float(os.getenv("OFF" + "SET"))'], ran.output
    assert "the graph gives 1 at [0], and Python 5" in " ".join(ran.output.split())


def test_a_frozen_branch(nb):
    ran = nb.check(
        """
        import sys
        @tf.function
        def f(x):
            if hasattr(sys, "tfcheck_flag"):
                y = x * 3
            else:
                y = x * 2
            return y
        f(tf.ones(2))
        sys.tfcheck_flag = 1
        f(tf.ones(2))""",
        "--eager",
    )
    assert differing(ran) == ["y = x * 3"], ran.output


@pytest.mark.parametrize("options", ["", "jit_compile=True", "steps_per_execution=2"])
def test_training_is_no_alarm_and_is_left_as_it_would_be(nb, options):
    cell = f"""
        keras.utils.set_random_seed(1)
        class Noisy(keras.layers.Layer):
            def call(self, x):
                noise = tf.random.normal(tf.shape(x)) * 0
                for _ in range(2):
                    x = tf.tanh(x)
                return x + noise
        layers = keras.layers
        model = keras.Sequential(
            [layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.3), Noisy()]
        )
        model.compile("adam", "mse", {options})
        log = model.fit(X, X[:, :1], 8, epochs=2, verbose=0).history"""
    ran = nb.check(cell, "--eager")
    assert ran.alarms == [] and "gave the graph's values" in ran.output, ran.output
    state = "log, [w.tolist() for w in model.get_weights()], float(tf.random.normal(()))"
    checked = nb.value(state)
    nb.run(cell)
    assert nb.value(state) == checked


def test_python_state_and_output_are_put_back(nb):
    ran = nb.check(
        """
        traces, total = [], tf.Variable(0.0)
        @tf.function
        def f(x):
            traces.append(1)
            print("traced")
            return total.assign_add(x)
        for _ in range(3): f(tf.constant(1.0))""",
        "--eager",
    )
    assert nb.value("traces, float(total)") == ([1], 3.0) and ran.output.count("traced\n") == 1


@pytest.mark.parametrize(
    ("effect", "told"),
    [
        ("next(numbers)", "`numbers` (an iterator)"),
        ("open('log', 'a').write('x')", "`log` (a file)"),
    ],
)
def test_it_repeats_nothing_that_cannot_be_put_back(nb, effect, told):
    ran = nb.check(
        f"""
        numbers = (n for n in range(9))
        open("log", "w").close()
        @tf.function
        def f(x):
            {effect}
            return x + 1
        f(tf.ones(2))""",
        "--eager",
    )
    assert told in " ".join(ran.report.notes)
    assert nb.value("next(numbers) + len(open('log').read())") == 1
