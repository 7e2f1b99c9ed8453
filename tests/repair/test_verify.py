"""The run after a fix says what the fix did, and can tell a wrong one from a right one."""

from importlib.metadata import version

import numpy as np
import pytest
from packaging.version import Version
from support.editing import click, fix

from tfdebug_ext import Report
from tfdebug_ext.views.html import to_html

STEP = """
w = tf.Variable([100.0, -200.0])
@tf.function
def step(x):
    w.assign_sub(0.01 * x)
    return tf.reduce_sum(w * x) / 2
"""
CALLS = "losses = [step(tf.constant([1.0, n])) for n in (2.0, 3.0)]"
WITNESS = "__import__('importlib').import_module('tfdebug_ext.runtime.record.recorded_calls')"
FITS_IN_GRAPH = Version(version("keras")) < Version("3.14")
"""There `fit` draws its batches inside the graph."""


def compared(ran):
    (comparison,) = ran.report.proof.comparisons
    return comparison


def test_a_function_that_xla_refused_is_compared_without_xla_and_nothing_is_disturbed(nb):
    nb.run("""
        import gc, random
        import tensorflow_text as text
        sizes, arcs = tf.constant([2]), tf.constant([[[1.0, 0.0], [5.0, 0.0]]])
        calls = tf.Variable(0.0)
        draw = lambda: (float(tf.random.normal([])), np.random.rand(), random.random())
        keras.utils.set_random_seed(1)
        expected = draw()
    """)
    cell = """
        keras.utils.set_random_seed(1)
        @tf.function(jit_compile=True)
        def decode(n, s):
            calls.assign_add(1.0)
            return text.max_spanning_tree(n, s)
        heads = decode(sizes, tf.tile(arcs, [1, 1, 1]) + tf.constant(0.125))
    """
    ran = nb.check(cell, "--fix")
    proof = ran.report.proof
    assert (len(proof.resolved), proof.remaining, proof.new, proof.worse) == (1, (), (), None)
    assert "`decode`: same results, largest difference 0 (2 outputs and 1 updated" in ran.output
    assert nb.value("float(calls), draw() == expected") == (1.0, True)
    assert Report.from_dict(ran.report.to_dict()).proof == proof
    assert "same results" in to_html(ran.report)
    assert not nb.value(f"[1 for o in gc.get_objects() if type(o) is {WITNESS}.RecordedCall]")


def test_a_wrong_fix_is_caught_by_its_output_or_by_a_tiny_update(nb):
    nb.run(STEP)
    assert compared(fix(nb, CALLS, {"/ 2": "* 0.5"}, "safe")).verdict == "same"
    ran = fix(nb, CALLS, {"* 0.5": "* 0.501"}, "safe")
    assert "was taken back: `step` gives other results" in ran.output
    assert compared(ran).detail.startswith("the output, in call 1")
    ran = fix(nb, CALLS, {"0.01 * x": "0.011 * x"}, "safe")
    assert (compared(ran).verdict, compared(ran).detail) == ("different", "`w`, in call 1")


def test_half_precision_inside_a_branch_does_not_excuse_a_wrong_fix(nb):
    cell = """
        @tf.function
        def f(x):
            sign = tf.cond(x[0] > 0, lambda: tf.cast(tf.cast(x, "half") > 0, x.dtype), lambda: x)
            return sign * x * 0.5
        out = f(tf.constant([1.0, 2.0]))
    """
    assert compared(fix(nb, cell, {"* 0.5": "* 0.503"}, "safe")).verdict == "different"


@pytest.mark.parametrize(
    ("left", "told"),
    [
        ("{'a': [1, 2], 'b': ['x' * 40], 'c': set()}", "`v`"),
        ("{k, 9}", "part of `v`"),
        ("['x' * 40 + str(k)]", "part of `v`"),
        ("[[k * (n == 150)] for n in range(300)]", "part of `v`"),
        ("{(1, 2): k}", "part of `v`"),
        ("{k: 1}", "part of `v`"),
        ("[[[[[[[[k]]]]]]]]", "part of `v`"),
        ("[1, np.array([None, k])]", "part of `v`"),
        ("{n: k * (n == 5_999) for n in range(6_000)}", "part of `v`"),
    ],
)
def test_a_name_that_was_not_compared_whole_is_not_vouched_for_whole(nb, left, told):
    cell = f"tf.function(lambda: tf.ones(2))()\nv = (lambda k: {left})(1 + 0)"
    (*_, comparison) = fix(nb, cell, {"1 + 0": "2 + 0"}, "safe").report.proof.comparisons
    assert comparison.verdict == "same"
    assert comparison.detail.rpartition("also ")[2] == f"{told} as the cell left them"


def test_variables_that_are_nan_in_both_runs_do_not_count_as_agreeing(nb):
    cell = """
        good, bad = tf.Variable(1.0), tf.Variable(np.nan)
        out = tf.function(lambda: good + 0)()
    """
    assert (
        "and 1 variable as the cell left" in compared(fix(nb, cell, {"+ 0": "- 0"}, "safe")).detail
    )


def test_a_model_that_the_cell_builds_again_is_compared_on_the_same_weights(nb):
    cell = """
        net = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3), keras.layers.Dense(3)])
        out = tf.function(lambda x: net(x) + 0.0)(tf.random.normal((2, 3)))
    """
    assert compared(fix(nb, cell, {"+ 0.0": "* 1.0"}, "safe")).verdict == "same"
    assert compared(fix(nb, cell, {"+ 0.0": "+ 0.1"}, "safe")).verdict == "different"


def test_what_cannot_be_compared_says_why_and_is_never_called_the_same(nb):
    def why(body, before="", given="tf.ones(9)"):
        cell = f"{before}\n@tf.function\ndef f(x):\n    return {body} + 0\nf({given});"
        comparison = compared(fix(nb, cell, {"+ 0": "- 0"}, "safe"))
        assert comparison.verdict == "unknown"
        return comparison.detail

    nb.run("seen = []")
    assert "random numbers" in why("tf.random.gamma([9], 1.0)")
    logs = "tf.py_function(lambda x: seen.append(1) or x, [x], tf.float32)"
    assert "other numbers in each run" in why(logs, given="tf.random.normal([9])")
    assert nb.value("seen") == [1], "a replay calls no Python"
    assert "no finite result" in why("x * np.nan")
    assert "without a seed" in why("x * noise", "noise = np.random.default_rng().random(9)")
    nb.value(f"setattr({WITNESS}, 'MAX_BYTES', 30)")
    assert "exceed" in why("x")


def test_a_replay_runs_no_collective_op(nb):
    cell = """
        @tf.function
        def f(x):
            return tf.raw_ops.CollectiveReduceV2(
                input=x, group_size=1, group_key=1, instance_key=1, ordering_token=[],
                merge_op="Add", final_op="Id") + 0
        f(tf.ones(9)), missing
    """
    changes = {"+ 0": "- 0", "tf.ones(9)), missing": "tf.zeros(9))"}
    assert compared(fix(nb, cell, changes, "safe")).verdict == "unknown"


LATE = {
    "the last call": ("for i in range(500):\n    f(tf.constant(i), tf.ones(2))", "i < 499"),
    "a new Python value": ("for i in range(30):\n    f(i, tf.ones(2))", "i != 22"),
    "a new shape": (
        "for i in range(200):\n    f(tf.constant(i), tf.ones(3 if i == 150 else 2))",
        "tf.size(x) == 2",
    ),
    "a bound number": (
        "total = sum(float(f(tf.constant(i), tf.ones(2))[0]) for i in range(200))",
        "i != 120",
    ),
}


def test_a_difference_is_found_wherever_in_the_run_it_shows(nb):
    nb.run("@tf.function(reduce_retracing=True)\ndef f(i, x):\n    return x * 2")
    for where, (cell, condition) in LATE.items():
        ran = fix(nb, cell, {"x * 2": f"x * tf.where({condition}, 2.0, 3.0)"}, "safe")
        assert (compared(ran).verdict, ran.report.proof.taken_back) == ("different", True), where


def test_a_python_value_that_the_fix_changed_at_the_call_is_a_difference(nb):
    cell = "f = tf.function(lambda k: tf.ones(2) * k)\nfor k in (1.0, 2.5):\n    f(k)"
    ran = fix(nb, cell, {"f(k)": "f(tf.floor(k))"}, "safe")
    assert (compared(ran).verdict, compared(ran).detail) == ("different", "the output, in call 2")


def test_times_trace_counts_and_later_changes_are_no_difference(nb):
    nb.run("import time\nrate, times = 1.0, []\ndef timed(f):\n    times.append(time.time())")
    cell = """
        f = tf.function(lambda k: tf.ones(2) * k)
        began = time.perf_counter()
        out = [f(k * rate) for k in (1.0, 2.0)]
        timed(f)
        took, traces = (time.perf_counter() - began) * 1e6, f.experimental_get_tracing_count()
    """
    changes = {"f(k * rate)": "f(tf.constant(k * rate))"}
    ran = fix(nb, cell, changes, "safe")
    assert compared(ran).detail == "1 output, in 2 calls; also `out` as the cell left them"
    nb.run("%tfcheck undo")
    nb.run("rate = 0.5")
    assert "taken back" not in click(nb)
    assert nb.value("float(out[1][0])") == 1


TRAINING = """
class Squash({k}.layers.Layer):
    def call(self, x):
        return tf.tanh(x)
net = {k}.Sequential([{k}.Input(({n},)), {k}.layers.Dense({n}), {k}.layers.Dropout(0.5), Squash()])
net.compile("adam", "mse")
x = np.random.rand(8, {n}).astype("float32") / {n}
"""


@pytest.mark.parametrize(("k", "n"), [("keras", 4), ("tf_keras", 4), ("keras", 3200)])
def test_fit_with_dropout_and_shuffling_gets_a_verdict_up_to_ten_million_weights(nb, k, n):
    nb.run(f"import {k}" + TRAINING.format(k=k, n=n))
    cell = f"history = net.fit(x, x, batch_size=2, verbose=0, shuffle={not FITS_IN_GRAPH})"
    if k == "tf_keras":  # Its `fit` draws batches inside the graph, where they cannot be recorded.
        cell = """
            @tf.function
            def step(x):
                return net.train_step((x, x))
            losses = [step(x[i : i + 2]) for i in (0, 2, 4)]
        """
    ran = fix(nb, cell, {"tf.tanh(x)": "tf.tanh(x + 0.0)"}, "safe")
    assert compared(ran).verdict == "same"
    assert "updated variables" in compared(ran).detail
    if k == "keras" and n == 4:
        assert compared(fix(nb, cell, {"x + 0.0": "x + 0.1"}, "safe")).verdict == "different"


def test_a_weight_whose_gradient_is_only_rounding_does_not_spoil_the_verdict(nb):
    nb.run("""
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(4), keras.layers.BatchNormalization(), keras.layers.Dense(1)]
        net, optimizer = keras.Sequential([keras.Input((3,)), *layers]), keras.optimizers.Adam()
        x = tf.random.normal((8, 3))
        @tf.function
        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((net(x, training=True) - 1) ** 2)
            optimizer.apply(tape.gradient(loss, net.trainable_weights), net.trainable_weights)
            return loss
    """)
    ran = fix(
        nb,
        "losses = [step(x) for _ in range(30)]",
        {"net(x, ": "net(tf.sinh(tf.asinh(x)), "},
        "safe",
    )
    assert compared(ran).verdict == "same"
    assert "that rounding alone moves as far" in compared(ran).detail


@pytest.mark.skipif(FITS_IN_GRAPH, reason="a replay cannot have the batches")
def test_xlas_own_dropout_masks_are_not_blamed_on_the_fix(nb):
    nb.run("""
        class Pool(keras.Layer):
            def call(self, x):
                return x * tf.math.segment_max(tf.ones(2), [0, 0])
        net = keras.Sequential([keras.layers.Dense(9), keras.layers.Dropout(0.5), Pool()])
        net.compile("sgd", "mse", jit_compile=True)
        net(tf.ones((1, 9)))
    """)
    cell, old = (
        "net.fit(np.eye(9), np.eye(9), verbose=0)",
        "tf.math.segment_max(tf.ones(2), [0, 0])",
    )
    assert compared(fix(nb, cell, {old: "2.0"}, "safe")).verdict == "different"
    assert compared(fix(nb, cell, {old: "1.0"}, "safe")).verdict == "same"


def test_a_result_that_xla_got_wrong_is_not_the_one_to_keep(nb):
    cell = """
        @tf.function(jit_compile=True)
        def last_token(ids):
            return tf.boolean_mask(ids, ids != 0)[-1]
        last = last_token(tf.constant([5, 9, 0]))
    """
    ran = nb.check(cell, "--fix")
    assert (nb.value("int(last)"), compared(ran).verdict) == (9, "same")
    assert compared(ran).detail.endswith("differ, since the first run's results were wrong")


def test_a_trace_that_raised_is_compared_with_the_original_run_eagerly(nb):
    nb.run("w, log = tf.Variable(1.0), []")
    cell = """
        @tf.function
        def f(x, by):
            log.append(by)
            w.assign_add(by)
            return x * w * float(x.numpy().sum())
        out = [f(n * tf.random.uniform([2]), by=2.0) for n in (1, -1, 1)]
    """
    old = "float(x.numpy().sum())"
    ran = fix(nb, cell, {old: "tf.abs(tf.reduce_sum(x))"}, "safe")
    assert (compared(ran).verdict, ran.report.proof.taken_back) == ("different", True)
    assert compared(ran).detail.startswith("the output, in call 2")
    assert nb.value("float(w), log") == (1, [2])
    ran = fix(nb, cell, {old: "tf.reduce_sum(x)"}, "safe")
    assert compared(ran).verdict == "same"
    assert compared(ran).detail.endswith("variable, in 3 calls, against the original run eagerly")
    assert nb.value("float(w), log, len(out), f(tf.ones(2), 2.0)[0].numpy()") == (7, [2, 2], 3, 18)


def test_a_replay_does_not_vouch_for_an_edit_that_lies_outside_it(nb):
    cell = """
        data = tf.data.Dataset.range(50).shuffle(50).map(lambda n: n / 255)
        f = tf.function(lambda x: x * 2)
        out = [f(x) for x in data]
    """
    comparison = compared(fix(nb, cell, {"/ 255": "/ 128"}, "safe"))
    assert comparison.verdict == "unknown" and comparison.detail.endswith("in each run")


def test_labels_count_and_a_mask_does_not_pass_for_rounding(nb):
    nb.run("f = tf.function(lambda x: tf.nn.softmax(x * 2 + [0, 0, -1e9]))")
    cell = "labels = ['ab'[int(p > 0.5)] for p in f(tf.range(3.0))[:2]]"
    assert compared(fix(nb, cell, {"> 0.5": "> 0.1"}, "safe")).verdict == "different"
    assert compared(fix(nb, cell, {"x * 2": "x * 3"}, "safe")).verdict == "different"


def test_what_the_clock_decides_is_no_difference(nb):
    nb.run("""
        import time
        class Meter:
            total = 0.0
            def update(self, value):
                self.total += value
        w, meter = tf.Variable(0.0), Meter()
        f = tf.function(lambda: w.assign_add(1.0 + 0))
    """)
    ran = fix(
        nb, "t = time.time()\nf()\nmeter.update((time.time() - t) * 1e6)", {"+ 0": "- 0"}, "safe"
    )
    assert compared(ran).verdict == "same"
    cell = "t = time.time()\nwhile time.time() < t + 0.2 or not w:\n    f()"
    assert fix(nb, cell, {"- 0": "* 1"}, "safe").report.proof.worse is None


def test_the_report_tells_resolved_from_remaining_and_new(nb):
    ran = nb.check(
        """
        import tensorflow_text as text
        @tf.function(jit_compile=True)
        def decode(n, s):
            return text.max_spanning_tree(n, s)[1]
        @tf.function(jit_compile=True)
        def spectrum(x):
            return tf.linalg.eig(x)
        @tf.function(jit_compile=True)
        def values(x):
            return tf.linalg.eigvals(x)
        try:
            values(tf.eye(2))
        except tf.errors.OpError:
            pass
        decode(tf.constant([1]), tf.ones((1, 1, 1)))
        spectrum(tf.eye(2))
        """,
        "--fix",
    )
    proof = ran.report.proof
    assert [len(found) for found in (proof.resolved, proof.remaining, proof.new)] == [1, 1, 1]
    assert "max_spanning_tree" in proof.resolved[0] and "eigvals" in proof.remaining[0]
    assert proof.worse is None, "the first run never got as far as the new error"


def test_a_speed_fix_gives_its_counts(nb):
    cell = "f = tf.function(lambda x: x * 2.0)\nfor n in range(4):\n    f(float(n))"
    ran = fix(nb, cell, {"f(float(n))": "f(tf.constant(float(n)))"}, "safe")
    proof = ran.report.proof
    assert (proof.before.traces, proof.after.traces, compared(ran).verdict) == (4, 1, "same")
    assert "Before: 4 traces, 0 compilations, " in ran.output


def test_a_keras_training_step_is_compared_with_its_optimizer(nb):
    nb.run("""
        class Squash(keras.Layer):
            def call(self, x):
                return tf.tanh(x)
        net = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2), Squash()])
        net.compile("adam", "mse")
    """)
    cell = "net.train_on_batch(np.eye(3), np.ones((3, 2)))"
    same = {"tf.tanh(x)": "2 * tf.sigmoid(2 * x) - 1"}
    assert compared(fix(nb, cell, same, "safe")).verdict == "same"
    assert compared(fix(nb, cell, {"2 * x)": "3 * x)"}, "safe")).verdict == "different"
    assert nb.value("int(net.optimizer.iterations)") == 2


def test_an_original_that_pfor_refused_is_traced_with_a_loop_and_leaves_no_mark(nb):
    nb.run("""
        rng, traces, log = np.random.default_rng(0), 0, []
        def row(x):
            global traces
            traces += 1
            log.append(rng.random())
            return tf.reduce_sum(tf.unique(x).y)
    """)
    cell = """
        @tf.function
        def totals(x):
            return tf.vectorized_map(row, x, fallback_to_while_loop=False)
        totals(tf.constant([[1.0, 1.0], [2.0, 3.0]]))
    """
    changes = {"vectorized_map(row, x, fallback_to_while_loop=False)": "map_fn(row, x)"}
    assert compared(fix(nb, cell, changes, "safe")).verdict == "same"
    assert nb.value("traces, log") == (1, [np.random.default_rng(0).random()])


def test_a_late_click_is_still_compared(nb):
    nb.run(STEP)
    fix(nb, CALLS, {"/ 2": "* 0.5"}, "safe", flags="")
    nb.run("import gc\ngc.collect()\ns = get_ipython().magics_manager.registry['TfCheck'].session")
    nb.run("from tfdebug_ext.notebook.fixing import Request")
    assert nb.value("bool(s.carry_out(Request(s._result, s._result.report.first_fixes())))")
    assert nb.value("s._result.report.proof.comparisons[0].verdict") == "same"
