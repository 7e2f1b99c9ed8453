"""The values inside a call: `--values`, `%tfcheck values`, `value()` and `%tfcheck debug`."""

import json

import numpy as np
import pytest

from tfdebug_ext import Report

SETUP = """
import keras, numpy as np, tensorflow as tf, tfdebug_ext
from tfdebug_ext import value
keras.utils.set_random_seed(0)
X = np.random.default_rng(0).normal(size=(24, 3)).astype("float32")
"""
STEP = """
w = tf.Variable([[1.0], [2.0]])
def project(x):
    hidden = x @ w
    return hidden * 2
@tf.function(jit_compile=True)
def step(x):
    with tf.GradientTape() as tape:
        hidden = project(x)
        low, high = tf.reduce_min(hidden), tf.reduce_max(hidden)
        loss = tf.reduce_sum(hidden)
    slopes = tape.gradient(loss, [w])
    w.assign_add([[1.0], [1.0]])
    return loss
x = tf.constant([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])
"""
LAYER = """
class Gate(keras.layers.Layer):
    def call(self, x):
        opened = tf.sigmoid(x)
        return opened * x
seen = tf.Variable(tf.zeros((8, 1)), trainable=False)
def cost(truth, guess):
    miss = truth - guess
    seen.assign(miss)
    return tf.reduce_mean(miss**2)
layers = keras.layers
model = keras.Sequential([keras.Input((3,)), Gate(), layers.Dropout(0.5), layers.Dense(1)])
"""


@pytest.fixture
def nb(nb):
    nb.run(SETUP)
    return nb


def rows(ran):
    return {(row.location.line, row.name): row for row in ran.report.values}


def held(nb, arguments):
    return nb.value(f"value({arguments}).numpy().tolist()")


def test_each_line_has_its_value_and_its_gradient(nb):
    ran = nb.check(STEP + "for _ in range(3): step(x)", "--values")
    found = rows(ran)
    assert list(found) == [
        *((7, "x"), (3, "x"), (4, "hidden"), (5, "return"), (9, "hidden")),
        *((10, "low"), (10, "high"), (11, "loss"), (12, "slopes[0]")),
    ]
    inner = found[4, "hidden"]
    assert (inner.call, inner.shape, inner.min, inner.max, inner.nan) == (3, (3, 1), 3, 7, 0)
    assert inner.gradient == pytest.approx(np.sqrt(12))
    assert (found[10, "low"].min, found[10, "high"].min) == (6, 14)
    assert "# hidden: float32[3, 1] 3 to 7, mean 4.667, gradient 3.464" in ran.output
    assert held(nb, "'hidden'") == [[6], [8], [14]]
    assert held(nb, "'hidden', line=4") == [[3], [4], [7]]
    assert nb.value("w.numpy().tolist()") == [[4], [5]]
    stored = json.loads(json.dumps(ran.report.to_dict(), allow_nan=False))
    assert Report.from_dict(stored) == ran.report


def test_any_kept_call_afterwards_of_a_function_traced_earlier(nb):
    nb.run(STEP + "step(x)")
    nb.check("for n in range(3000):\n    step(x)\n    if n == 2990: w.assign([[0.0], [0.0]])")
    assert rows(nb.run("%tfcheck values"))[4, "hidden"].call == 3000
    assert held(nb, "'hidden', 4") == [[8], [8], [16]]
    nb.run("%tfcheck values step --call 2900")
    assert held(nb, "'hidden', 4") == [[2901], [2902], [5803]]
    assert "not among those kept: 1" in nb.attempt("%tfcheck values --call 500").error
    assert "There are `step`" in nb.attempt("%tfcheck values stop").error
    assert "`hidden`" in nb.attempt("value('hiden')").error
    assert "only on line 4 and 9" in nb.attempt("value('hidden', 5)").error
    assert "[FUNCTION] [--call N]" in nb.attempt("%tfcheck values --call x").error


def test_iterations_and_the_branch_taken(nb):
    ran = nb.check(
        """
        @tf.function
        def collatz(n):
            while n > 1:
                if n % 2 == 0:
                    n = n // 2
                else:
                    n = 3 * n + 1
            if n < 0:
                n = -n
            return n
        collatz(tf.constant(6))""",
        "--values",
    )
    by_line = {}
    for row in ran.report.values:
        by_line.setdefault(row.location.line, []).append((row.iteration, row.min))
    assert by_line[6] == [(1, 3), (2, 5), (3, 8), (4, 4), (5, 2), (6, 1)]
    assert by_line[8] == [(1, 10), (2, 16)] and 10 not in by_line


@pytest.mark.parametrize("options", ["", "jit_compile=True", "steps_per_execution=2"])
def test_layers_and_losses_under_fit_have_the_real_values(nb, options):
    fit = f"model.compile('sgd', cost, {options})\nmodel.fit(X, X[:, :1], 8, epochs=3, verbose=0)"
    nb.check(LAYER + fit)
    weights = nb.value("model.get_weights()")
    ran = nb.run("%tfcheck values fit")
    assert {"opened", "miss"} <= {row.name for row in ran.report.values}
    assert not any(row.caveat for row in ran.report.values), ran.output
    np.testing.assert_allclose(held(nb, "'miss'"), nb.value("seen.numpy()"), atol=1e-5)
    nb.run("keras.utils.set_random_seed(0)" + LAYER + fit)
    for ours, plain in zip(weights, nb.value("model.get_weights()"), strict=True):
        np.testing.assert_array_equal(ours, plain)


def test_aliases_unpacked_parts_and_composites_have_rows(nb):
    ran = nb.check(
        """
        @tf.function
        def f(pair):
            left, right = pair
            left, right = right, left
            same = left * 1
            alias = same
            words = tf.RaggedTensor.from_row_lengths(alias + right, [2])
            return tf.reduce_sum(words) + left
        f((tf.constant([1, 2]), tf.constant([10, 20])))""",
        "--values",
    )
    assert (held(nb, "'left', 5"), held(nb, "'right', 5")) == ([10, 20], [1, 2]), ran.output
    assert held(nb, "'left'") == held(nb, "'alias'") == [10, 20]
    assert held(nb, "'words.flat_values'") == [11, 22]


@pytest.mark.parametrize("skips", [False, True])
def test_a_batch_from_an_iterator_is_real_only_if_the_result_bears_it_out(nb, skips):
    nb.run("it = iter(tf.data.Dataset.range(99, output_type=tf.float32))" + "\nnext(it)" * skips)
    ran = nb.check(
        """
        @tf.function
        def step():
            x = next(it)
            return x * 2
        for _ in range(4): step()""",
        "--values",
    )
    row = rows(ran)[4, "x"]
    assert bool(row.caveat) == skips and (skips or row.min == 3)


def test_a_function_that_a_dataset_maps(nb):
    nb.check("""
        def double(n):
            twice = 2 * n
            return twice + 1
        data = tf.data.Dataset.range(9).skip(2).map(double).batch(3)
        total = [tf.function(tf.reduce_sum)(batch) for batch in data]""")
    assert "element 3" in nb.run("%tfcheck values double --call 3").output
    assert held(nb, "'twice'") == 8


def test_a_failed_call_shows_all_up_to_its_line(nb):
    nb.check("""
        @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
        def look_up(ids):
            shifted = ids + 1
            found = tf.gather(tf.ones(4), shifted)
            after = shifted * 2
            return found, after
        for top in range(1, 400): look_up(tf.range(top) // 100)""")
    ran = nb.run("%tfcheck values")
    assert [(row.call, row.name) for row in ran.report.values] == [(301, "ids"), (301, "shifted")]
    assert "is not in [0, 4)" in ran.output


def test_a_failed_trace_shows_shapes_and_dtypes(nb):
    nb.check("""
        @tf.function
        def mix(x):
            wide = tf.concat([x, x], 1)
            return wide @ x
        mix(tf.ones((2, 3)))""")
    row = rows(nb.run("%tfcheck values"))[4, "wide"]
    assert (row.name, row.dtype, row.shape, row.nan) == ("wide", "float32", (2, 6), None)


def test_what_a_replay_cannot_have_is_marked_and_no_stream_moves(nb):
    cell = """
        tf.random.set_seed(3)
        calls = []
        @tf.function
        def noisy(x):
            plain = x * 2
            drawn = plain + tf.random.normal(())
            told = tf.py_function(lambda v: calls.append(1) or v, [plain], tf.float32)
            return drawn + told
        noisy(tf.constant(1.0))"""
    found = {row.name: row for row in nb.check(cell, "--values").report.values}
    assert found["plain"].caveat == "" and "random" in found["drawn"].caveat
    assert "Python" in found["told"].caveat and found["told"].min is None
    assert nb.value("calls") == [1]
    following = "float(noisy(tf.constant(1.0))), float(tf.random.normal(()))"
    checked = nb.value(following)
    nb.run(cell)
    assert nb.value(following) == checked


def test_a_replay_that_disagrees_with_the_real_call_says_so(nb):
    nb.check("""
        keys, numbers = tf.constant([1], tf.int64), tf.constant([5.0])
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
        @tf.function
        def read():
            found = table.lookup(keys) + 1
            return found
        read()
        table.insert(keys, numbers)""")
    ran = nb.run("%tfcheck values")
    assert "not the real call's" in ran.output and all(row.caveat for row in ran.report.values)


@pytest.mark.parametrize("under_fit", [False, True])
def test_the_debugger_steps_through_the_call_and_puts_the_state_back(nb, under_fit):
    if under_fit:
        nb.check(
            LAYER + "model.compile('sgd', cost, steps_per_execution=3)\n"
            "model.fit(X, X[:, :1], 8, verbose=0, shuffle=False)"
        )
        state, keys = "[v.numpy().tolist() for v in model.variables]", "p x.shape"
        expected, command = "TensorShape([8, 3])", "%tfcheck debug"
    else:
        nb.check(STEP + "for _ in range(3): step(x)")
        state, keys = "w.numpy().tolist()", "n\\nn\\np hidden.numpy().tolist()"
        expected, command = "[[4.0], [6.0], [10.0]]", "%tfcheck debug step --call 2"
    before = nb.value(state)
    nb.run(f"import io, sys\nsys.stdin = io.StringIO('{keys}\\nc\\n')")
    assert expected in nb.run(command).output
    assert nb.value(state) == before and not nb.value("tf.config.functions_run_eagerly()")


def test_only_so_much_is_kept_of_large_calls(nb):
    nb.check("""
        import psutil
        @tf.function
        def total(x):
            return tf.reduce_sum(x)
        before = psutil.Process().memory_info().rss
        for n in range(400): total(tf.fill((2**21,), float(n)))
        grown = psutil.Process().memory_info().rss - before""")
    assert nb.value("grown") < 2**30  # The arguments come to more than 3 GB.
    assert nb.value("float(value('x')[0])") == 399


def test_the_calls_keep_no_variable_alive(nb):
    nb.check(STEP + "step(x);")
    nb.run("import gc, weakref\nhandle = weakref.ref(w.handle)")
    nb.run("del step, w\ngc.collect()\ngc.collect()")
    assert nb.value("handle() is None")
    assert "no longer in memory" in nb.attempt("%tfcheck values").error


def test_a_block_takes_the_flags(nb):
    ran = nb.run(STEP + "with tfdebug_ext.check(values=True, nan=True) as run: step(x)")
    assert rows(ran)[4, "hidden"].max == 3
