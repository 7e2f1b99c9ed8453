"""The run after a fix says what the fix did, and can tell a wrong one from a right one."""

from support.editing import fix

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
    assert not nb.value(f"[o for o in gc.get_objects() if type(o) is {WITNESS}.RecordedCall]")


def test_a_wrong_fix_is_caught_by_its_output_or_by_a_tiny_update(nb):
    nb.run(STEP)
    assert compared(fix(nb, CALLS, {"/ 2": "* 0.5"}, "safe")).verdict == "same"
    ran = fix(nb, CALLS, {"* 0.5": "* 0.501"}, "safe")
    assert "The fix made things worse: `step` gives other results" in ran.output
    assert compared(ran).detail.startswith("the output, in call 1")
    assert "* 0.5\n" in nb.run("%tfcheck undo").output
    ran = fix(nb, CALLS, {"0.01 * x": "0.011 * x"}, "safe")
    assert (compared(ran).verdict, compared(ran).detail) == ("different", "`w`, in call 1")


def test_a_model_that_the_cell_builds_again_is_compared_on_the_same_weights(nb):
    cell = """
        net = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3), keras.layers.Dense(3)])
        out = tf.function(lambda x: net(x) + 0.0)(tf.random.normal((2, 3)))
    """
    assert compared(fix(nb, cell, {"+ 0.0": "* 1.0"}, "safe")).verdict == "same"
    assert compared(fix(nb, cell, {"+ 0.0": "+ 0.1"}, "safe")).verdict == "different"


def test_what_cannot_be_compared_says_why_and_is_never_called_the_same(nb):
    def why(body, before=""):
        cell = f"{before}\n@tf.function\ndef f(x):\n    return {body} + 0\nf(tf.ones(9))"
        comparison = compared(fix(nb, cell, {"+ 0": "- 0"}, "safe"))
        assert comparison.verdict == "unknown"
        return comparison.detail

    nb.run("seen = []")
    assert "random numbers" in why("tf.random.normal([9])")
    assert "Python" in why("tf.py_function(lambda: seen.append(1) or 1.0, [], tf.float32)")
    assert nb.value("seen") == [1], "a replay calls no Python"
    assert "no finite result" in why("x * np.nan")
    assert "data that the two runs built" in why("x * noise", "noise = np.random.rand(9)")
    reduce = "tf.raw_ops.CollectiveReduceV2(input=x, group_size=1, group_key=1, instance_key=1, "
    assert "collective op" in why(reduce + "ordering_token=[], merge_op='Add', final_op='Id')")
    nb.value(f"setattr({WITNESS}, 'MAX_BYTES', 40)")
    assert "exceed" in why("x")


def test_a_fix_that_breaks_the_cell_is_worse_and_undo_brings_the_training_back(nb):
    nb.run(STEP)
    ran = fix(nb, CALLS, {"0.01 * x": "0.01 * missing"})
    assert ran.report.proof.worse.startswith("the cell ran before, and now raises `NameError`")
    assert (ran.report.proof.resolved, len(ran.report.proof.unreached)) == ((), 1)
    nb.run("%tfcheck undo")
    assert nb.value("round(float(w[0]), 2)") == 99.98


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
    assert nb.value("traces, log == [np.random.default_rng(0).random(2)[1]]") == (1, True)


def test_a_late_click_is_still_compared(nb):
    nb.run(STEP)
    fix(nb, CALLS, {"/ 2": "* 0.5"}, "safe", flags="")
    nb.run("import gc\ngc.collect()\ns = get_ipython().magics_manager.registry['TfCheck'].session")
    assert nb.value("bool(s.apply_and_rerun(s._result, s._result.report.first_fixes()))")
    assert nb.value("s._result.report.proof.comparisons[0].verdict") == "same"
