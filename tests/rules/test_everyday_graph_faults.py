"""Leaks, switches and seeds as people meet them, each in several spellings, with look-alikes."""

import textwrap

import pytest
from support.repair import marked, quiet

SETUP = """
    import functools
    import keras, numpy as np, tensorflow as tf
    from tensorflow.keras import backend as K
    rows = np.arange(1, 7, dtype="float32").reshape(3, 2)
"""
NORM = """
@tf.function(jit_compile=True)
def norm(x):
    return tf.sqrt(tf.reduce_sum(x * x))
"""
MAPPED = "\ngot = list(tf.data.Dataset.from_tensor_slices(rows).map(scale).as_numpy_iterator())"
SCALED = "np.allclose(got, rows / rows.sum(1, keepdims=True))"
TAPED = """
x = tf.constant(rows)
with tf.GradientTape(persistent=True) as tape:
    tape.watch(x)
    y = x**3
"""

# The rule, an earlier cell, the checked cell, and what holds after the fix.
REPAIRED = {
    "switch in an earlier cell": (
        "debug-switch-on",
        "from tensorflow import debugging\ndebugging.enable_check_numerics(stack_height_limit=5)",
        NORM + "got = norm(tf.ones(4))",
        "got == 2 and norm._jit_compile",
    ),
    "switch in a helper": (
        "debug-switch-on",
        "def debug():\n    tf.debugging.enable_check_numerics()\ndebug()",
        NORM + "got = norm(tf.ones(4))",
        "got == 2 and norm._jit_compile",
    ),
    "switch under fit": (
        "debug-switch-on",
        "net = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])",
        """
        tf.debugging.enable_check_numerics()
        net.compile("sgd", "mse", jit_compile=True)
        net.fit(rows, rows[:, :1], verbose=0)
        """,
        "net.jit_compile",
    ),
    "dump of debug events": (
        "debug-switch-on",
        "tf.debugging.experimental.enable_dump_debug_info('logs', tensor_debug_mode='FULL_HEALTH')",
        NORM + "got = norm(tf.ones(4))",
        "got == 2",
    ),
    "seed set for each run": (
        "ignored-seed",
        "",
        """
        @tf.function(jit_compile=True)
        def thin(x):
            kept = tf.nn.dropout(x, 0.5)
            return tf.tanh(kept) * 2
        got = []
        for _ in range(2):
            keras.utils.set_random_seed(1)
            got.append(thin(tf.ones(64)).numpy())
        """,
        "(got[0] == got[1]).all()",
    ),
    "closure of a numpy_function": (
        "callback-closure",
        """
        def scale(row):
            total = tf.reduce_sum(row)
            return tf.numpy_function(func=lambda r: np.divide(r, total), inp=(row,), Tout="float32")
        """,
        MAPPED,
        SCALED,
    ),
    "closure of a decorated callback": (
        "callback-closure",
        "",
        """
def scale(row):
    total = tf.reduce_sum(row)
    @tf.py_function(Tout=tf.float32)
    def divide(r):
        return r.numpy() / total.numpy()
    return divide(row)"""
        + MAPPED,
        SCALED,
    ),
    "closure of a callback without inputs": (
        "callback-closure",
        "",
        """
        @tf.function
        def total(x, y):
            def add():
                return x.numpy().sum() + float(y)
            return tf.py_function(add, [], tf.float32)
        got = total(tf.constant(rows), tf.constant(1.0))
        """,
        "got == 22",
    ),
    "legacy zeros in a layer": (
        "used-outside-graph",
        """
        class Pad(keras.layers.Layer):
            def call(self, x):
                n = K.shape(x)[0]
                left = K.zeros(shape=(n, 1))
                return tf.concat([left, x, K.ones((n, 1), dtype="float32")], 1)
        """,
        """
        source = keras.Input((2,))
        got = keras.Model(source, Pad()(source)).predict(rows, verbose=0)
        """,
        "got[0].tolist() == [0, 1, 2, 1]",
    ),
    "legacy ones of a fixed size": (
        "used-outside-graph",
        "",
        "got = tf.function(lambda x: x + K.ones((2,)))(rows)",
        "got[0, 0] == 2",
    ),
    "legacy zeros in a tf_keras Lambda": (
        "used-outside-graph",
        "import tf_keras\nfrom tf_keras.backend import zeros",
        """
        source = tf_keras.Input((2,))
        padded = tf_keras.layers.Lambda(lambda x: tf.concat([x, zeros(tf.shape(x))], 1))(source)
        got = tf_keras.Model(source, padded)(rows).numpy()
        """,
        "got[0].tolist() == [1, 2, 0, 0]",
    ),
    "list in a loop while a Sequential is built": (
        "leaked-tensor",
        """
        import tf_keras
        class Running(tf_keras.layers.Layer):
            def call(self, x):
                sums, total = [], tf.zeros_like(x[0])
                for row in x:
                    total += row
                    sums.append(total)
                return tf.stack(sums)
        """,
        "got = tf_keras.Sequential([tf_keras.Input((2,)), Running()])(rows)",
        "np.allclose(got, rows.cumsum(0))",
    ),
    "list in a loop of a mapped function": (
        "leaked-tensor",
        "",
        """
def scale(row):
    shares = []
    for i in tf.range(tf.size(row)):
        shares.append(row[i] / tf.reduce_sum(row))
    return tf.stack(shares)"""
        + MAPPED,
        SCALED,
    ),
    "target sliced in the call": (
        "unrecorded-jacobian",
        "",
        TAPED + "got = tape.batch_jacobian(y[:, :1], x)",
        "np.allclose(got[:, 0, 0], 3 * rows[:, 0] ** 2)",
    ),
    "Hessian of a gradient taken afterwards": (
        "unrecorded-jacobian",
        "w = tf.Variable([1.0, 2.0])",
        """
        with tf.GradientTape(persistent=True) as tape:
            loss = tf.reduce_sum(w**3)
        slope = tape.gradient(loss, w)
        got = tape.jacobian(slope, w)
        """,
        "np.allclose(got, np.diag([6, 12]))",
    ),
    "first derivative after both tapes": (
        "unrecorded-jacobian",
        "",
        """
        @tf.function
        def bends(x):
            with tf.GradientTape() as outer:
                outer.watch(x)
                with tf.GradientTape() as inner:
                    inner.watch(x)
                    y = x**3
            slopes = inner.gradient(y, x)
            halved = slopes / 2
            return outer.batch_jacobian(halved, x)
        got = bends(tf.constant(rows))
        """,
        "np.allclose(got[:, 0, 0], 3 * rows[:, 0])",
    ),
}


@pytest.mark.parametrize("case", REPAIRED)
def test_one_finding_and_a_fix_that_works_in_the_kernel(nb, case):
    rule, earlier, cell, holds = REPAIRED[case]
    nb.run(SETUP)
    nb.run(textwrap.dedent(earlier) or "pass")
    ran = nb.check(cell, "--fix-all")
    first = ran.output.partition("Applied")[0]
    assert (first.count("error[") + first.count("warning["), f"[{rule}]" in first) == (1, True), (
        first
    )
    assert (ran.error, ran.rules) == (None, []), ran.output
    assert nb.value(f"bool({holds})"), ran.output


def test_undo_switches_the_checks_on_again(nb):
    nb.run(SETUP + "    tf.debugging.enable_check_numerics()")
    nb.check(NORM + "got = norm(tf.ones(4))", "--fix-all")
    nb.run("tf.sqrt(-1.0)")
    nb.run("%tfcheck undo")
    assert "Detected Infinity or NaN" in nb.attempt("tf.sqrt(-1.0)").error


def test_what_has_no_fix_is_still_named(nb):
    nb.run(SETUP)
    (lifted,) = nb.check("""
        @tf.function
        def centre(x):
            with tf.init_scope():
                mean = tf.reduce_mean(x)
            return x - mean
        centre(tf.ones(2))
    """).alarms
    assert (lifted.rule, marked(lifted), lifted.fixes) == ("used-outside-graph", "x", ())
    (bound,) = nb.check("""
        @tf.function
        def shift(x, by):
            return tf.py_function(functools.partial(tf.add, y=by), [x], tf.float32)
        shift(tf.ones(2), tf.ones(2))
    """).alarms
    assert (bound.rule, marked(bound), bound.fixes) == ("callback-closure", "by", ())


POOLED = """
@tf.function(input_signature=[tf.TensorSpec([None, 2])])
def step(x):
    kept = {}
    return tf.function(lambda: tf.reduce_sum(tf.tanh(kept)), jit_compile=True)()
got = [step(tf.ones((n, 2))) for n in range(3, 10)]
"""
LOOK_ALIKES = [
    POOLED.format("tf.math.segment_sum(x, tf.zeros(tf.shape(x)[0], tf.int32))"),
    POOLED.format("tf.py_function(lambda x: x[:2], [x], tf.float32)"),
    """
    @tf.custom_gradient
    def clipped(x):
        limit = tf.abs(x) + 1
        return x * 2, lambda upstream: tf.minimum(upstream, limit)
    net = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(clipped)])
    net.export("saved", verbose=False)
    """,
    """
    offset = tf.constant(2.0)
    @tf.function
    def shift(x):
        wide = tf.concat([x, K.zeros_like(x)], 0)
        return tf.py_function(lambda v: v + offset + wide.shape[0], [wide], tf.float32)
    shift(tf.ones(2))
    """,
    """
    tf.random.set_seed(0)
    stream = tf.random.Generator.from_seed(1)
    @tf.function(jit_compile=True)
    def noisy(x, seed=None):
        x += tf.random.normal((2,), seed=seed)
        return x + stream.normal((2,)) + tf.random.stateless_normal((2,), seed=(1, 2))
    [noisy(tf.ones(2)) for _ in range(2)]
    """,
    """
    net = keras.Sequential([keras.layers.Dropout(0.5, seed=1), keras.layers.Dense(1)])
    net.compile("sgd", "mse", jit_compile=True)
    for seed in (0, 1):
        keras.utils.set_random_seed(seed)
        net.fit(rows, rows[:, :1], verbose=0)
    """,
    """
    tf.debugging.enable_check_numerics()
    tf.function(lambda x: x * 2)(tf.ones(2))
    tf.debugging.disable_check_numerics()
    tf.function(lambda x: x * 2, jit_compile=True)(tf.ones(2))
    """,
]


def test_look_alikes_are_quiet(nb):
    nb.run(SETUP)
    for cell in LOOK_ALIKES:
        quiet(nb, cell)
    assert nb.check(POOLED.format("x * 2")).rules == ["recompiles-per-length"]


def test_an_argument_is_named_as_the_user_would_spell_it(nb):
    nb.run(SETUP)
    (finding,) = nb.check("""
        @tf.function(jit_compile=True, reduce_retracing=True)
        def total(batch):
            return tf.reduce_sum(batch["ids"][1]) + batch["bias"]
        for n in range(3, 10):
            total({"ids": (tf.ones(1), tf.ones(n)), "bias": tf.ones(())})
    """).alarms
    assert "axis 0 of `batch['ids'][1]`" in finding.explanation


def test_a_split_says_how_much_stays_compiled(nb):
    nb.run(SETUP + "    w = tf.ones((64, 64))")
    cell = """
        def network(x):
            return tf.math.real(tf.linalg.eigvals(tf.tanh(x @ w) @ w))
        @tf.function(jit_compile=True)
        def step(x):
            y = network(x)
            return tf.reduce_sum({})
        step(tf.eye(64))
    """
    (little,) = nb.check(cell.format("y")).alarms[0].fixes
    assert little.title == "Run `step` without XLA"
    assert "a split would leave under 5% of the work compiled" in little.effect
    (much,) = nb.check(cell.format("y * (x @ w @ w)")).alarms[0].fixes
    assert "about 50% stays compiled" in much.effect


def test_the_report_of_a_cell_that_raised_says_what_was_not_examined(nb):
    nb.run(SETUP)
    ran = nb.check("tf.function(tf.square)(2.0)\nmisspelt\ntf.function(tf.sqrt)(2.0)")
    assert (ran.report.findings, ran.report.raised) == ((), "NameError")
    assert "no findings" not in ran.output
    assert "stopped at line 3, so nothing after that was examined" in ran.output
    assert "name 'misspelt' is not defined" in ran.output


def test_validation_is_not_a_second_fit(nb):
    nb.run(
        SETUP + "    net = keras.Sequential([keras.layers.Dense(2)])\n    net.compile('sgd', 'mse')"
    )
    summary = quiet(nb, "net.fit(rows, rows, validation_data=(rows, rows), verbose=0)").summary
    assert summary.startswith("Checked `fit` (")
    assert "; the validation in `fit` (" in summary


def test_the_switch_that_is_named_is_the_newest(nb):
    nb.run("import os\nimport sys\ntf.debugging.enable_check_numerics()")
    ran = nb.check(f"tf.debugging.enable_check_numerics()\n{NORM}norm(tf.ones(4))")
    assert ran.rules == ["debug-switch-on"]
    assert ran.alarms[0].location.cell == ran.report.cell
