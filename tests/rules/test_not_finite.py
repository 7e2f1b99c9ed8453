"""The first NaN: where it is made, its cure, and the look-alikes that are no alarm."""

import textwrap

import pytest

SETUP = """
import keras, numpy as np, tensorflow as tf, tfdebug_ext
keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(64, 3)).astype("float32"), rng.normal(size=(64, 1)).astype("float32")
"""
STEP = """
w = tf.Variable({start})
@tf.function{flags}
def step():
    with tf.GradientTape() as tape:
{body}
        loss = tf.reduce_sum(y)
    w.assign_sub(1e-3 * tape.gradient(loss, w))
    return loss
losses = [float(step()) for _ in range(3)]
"""
MODEL = """
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), keras.layers.Dense(1)])
"""


@pytest.fixture
def nb(nb):
    nb.run(SETUP)
    return nb


def only(ran):
    assert ran.rules == ["not-finite"], ran.output
    return ran.alarms[0]


def marked(finding):
    where = finding.location
    return where.excerpt[where.column : where.end_column]


CURES = {
    "root": ("[0.0, 4.0]", "y = w**0.5", "w**0.5", "tf.maximum(w, 1e-12)**0.5"),
    "keras root": (
        "[-1.0, 4.0]",
        "y = keras.ops.sqrt(x=w)",
        "keras.ops.sqrt(x=w)",
        "x=tf.maximum(",
    ),
    "second log": (
        "[0.5, 1.0]",
        "y = tf.math.log(w) + tf.math.log(1 - w)",
        "tf.math.log(1 - w)",
        "log(tf.maximum(w, 1e-12)) + tf.math.log(tf.maximum(1 - w, 1e-12))",
    ),
    "norm": (
        "[[0.0, 0.0], [3.0, 4.0]]",
        "y = keras.ops.norm(w, axis=1)",
        "keras.ops.norm(w, axis=1)",
        "axis=1",
    ),
    "std": ("[2.0, 2.0]", "y = tf.math.reduce_std(w)", "tf.math.reduce_std(w)", "reduce_variance"),
    "acos": ("[1.0, 0.5]", "y = tf.acos(w)", "tf.acos(w)", "tf.clip_by_value(w, "),
    "in place": (
        "[0.0, 0.0]",
        "y = w * 2\ny /= tf.reduce_sum(w)",
        "y /= tf.reduce_sum(w)",
        "no_nan",
    ),
    "where": (
        "[-1.0, 4.0]",
        "y = tf.where(w > 0, tf.sqrt(w), 0.0)",
        "tf.sqrt(w)",
        "tf.sqrt(tf.where(w > 0, w, 1.0))",
    ),
    "where, other arm": (
        "[0.0, 4.0]",
        "zero = w == 0\nratio = tf.sin(w) / w\ny = tf.where(zero, 1.0, ratio)",
        "tf.sin(w) / w",
        "/ tf.where(zero, 1.0, w)",
    ),
    "where that takes the edge": (
        "[0.0, 4.0]",
        "y = tf.where(w >= 0, tf.sqrt(w), 0.0)",
        "tf.sqrt(w)",
        "tf.maximum(w, 1e-12)",
    ),
    "softplus": ("[100.0]", "y = tf.math.log(1 + tf.exp(w))", "tf.exp(w)", "tf.math.softplus(w)"),
    "sigmoid": ("[-100.0]", "y = 1 / (1 + tf.exp(-w))", "tf.exp(-w)", "y = tf.sigmoid(w)"),
    "log softmax": (
        "[[200.0, 0.0]]",
        "p = tf.nn.softmax(w, axis=1)\ny = tf.math.log(p)",
        "tf.math.log(p)",
        "tf.nn.log_softmax(w, axis=1)",
    ),
    "logsumexp": (
        "[[200.0, 0.0]]",
        "y = tf.math.log(tf.reduce_sum(tf.exp(w), 1))",
        "tf.exp(w)",
        "tf.reduce_logsumexp(w, axis=1)",
    ),
    "softmax by hand": (
        "[200.0, 0.0]",
        "e = tf.exp(w)\ny = e / tf.reduce_sum(e) * [1.0, 2.0]",
        "tf.exp(w)",
        "tf.exp(w - tf.reduce_max(w))",
    ),
    "float16": (
        "[200.0, 200.0]",
        "h = tf.cast(w, tf.float16)\nsize = tf.reduce_sum(h * h)\ny = tf.math.log(size) * h",
        "tf.reduce_sum(h * h)",
        "tf.math.log(size) * tf.cast(h, tf.float32)",
    ),
    "cholesky": (
        "[1.0, 1.0]",
        "cov = w[:, None] * w[None]\ny = tf.linalg.cholesky(cov)",
        "tf.linalg.cholesky(cov)",
        "cov + 1e-4 * tf.eye(",
    ),
    "row masked throughout": (
        "[[1.0, 2.0]]",
        "s = tf.where([[False, False]], w, -np.inf) + w\ny = tf.nn.softmax(s) * w",
        "tf.nn.softmax(s)",
        "w, -1e9)",
    ),
}


@pytest.mark.parametrize("kind", CURES)
def test_the_op_is_named_and_its_cure_works(nb, kind):
    start, body, expression, cure = CURES[kind]
    flags = "(jit_compile=True)" if len(kind) % 2 else ""
    cell = STEP.format(start=start, flags=flags, body=textwrap.indent(body, " " * 8))
    ran = nb.check(cell)
    assert marked(only(ran)) == expression
    assert only(ran).fixes[0].safety == "review", ran.output
    assert cure in (fixed := ran.report.fixed_cells()[ran.report.cell])
    assert nb.run(fixed).alarms == []
    assert nb.value("bool(np.isfinite([*losses, *w.numpy().ravel()]).all())")


LATE = """
level = tf.Variable(5000.0)
@tf.function(jit_compile={jit})
def drain(amounts):
    left = level - amounts
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sqrt(level - amounts))
    level.assign_sub(1.0 + 0 * tape.gradient(loss, level))
amounts = tf.constant([0.0, 0.0, 1.5, 0.0])
for done in range(5200):
    drain(amounts)
"""


@pytest.mark.parametrize("jit", [False, True])
def test_a_late_nan_has_its_step_row_and_weights(nb, jit):
    finding = only(nb.check(LATE.format(jit=jit)))
    assert "training turns NaN at step 5,000" in finding.message
    assert "`level - amounts` is -0.5 in row 2 of that batch" in finding.explanation
    assert nb.value("tfdebug_ext.value('left').numpy().tolist()") == [1.0, 1.0, -0.5, 1.0]
    assert "before step 5,000" in nb.run("%tfcheck restore").output
    assert nb.value("float(level)") == 1.0
    nb.run("level.assign(7.0)")
    assert "nothing was changed" in nb.attempt("%tfcheck restore").error
    assert nb.value("float(level)") == 7.0


def test_the_flag_stops_at_the_first(nb):
    ran = nb.check(LATE.format(jit=False).replace("5000.0", "300.0"), "--nan")
    assert "step 300" in ran.error and ran.report.explains_error
    assert "step 300" in only(ran).message and nb.value("done") == 299


@pytest.mark.parametrize("steps", [1, 3])
def test_a_nan_in_the_data_is_traced_to_its_array(nb, steps):
    nb.run("labels = Y.astype('float64')\nlabels[41] = np.nan" + MODEL)
    finding = only(
        nb.check(
            f"model.compile('adam', 'mse', steps_per_execution={steps})\n"
            "model.fit(X, labels, batch_size=8, shuffle=False, epochs=2, verbose=0)"
        )
    )
    assert finding.message == "`labels` holds NaN, and training turns NaN at step 6"
    assert finding.location.excerpt == "labels[41] = np.nan"
    assert "in row 1" in finding.explanation and "its row 41" in finding.explanation


def test_a_nan_from_a_dataset_is_traced_to_its_map(nb):
    cell = f"""{MODEL}
def scale(x, y):
    return x / tf.reduce_max(tf.abs(x)), y
X[50] = 0
data = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(64, seed=1).map(scale).batch(8)
model.compile("sgd", "mse")
model.fit(data, epochs=1, verbose=0)
order = [float(y[0, 0]) for _, y in data]
"""
    ran = nb.check(cell)
    assert "in the input pipeline" in only(ran).message
    assert marked(only(ran)) == "x / tf.reduce_max(tf.abs(x))"
    after = "[float(y[0, 0]) for _, y in data]"
    checked = nb.value(after)
    nb.run("keras.utils.set_random_seed(0)" + cell)
    assert checked == nb.value(after)  # Looking for it has not moved the shuffle on.


LOOPS = {
    "for": "def train():\n    for x in data:\n        step(x)\ntf.function(train)()",
    "argument": "def train(data):\n    for n, x in enumerate(data):\n        step(x)\n"
    "tf.function(train)(data)",
    "iter": "def train():\n    for x in iter(data):\n        step(x)\ntf.function(train)()",
    "next": "it = iter(data)\nf = tf.function(lambda it: step(next(it)))\nfor _ in range(8): f(it)",
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("shuffle", ["", ".cache().shuffle(64, seed=2)"])
def test_a_graph_that_draws_its_own_batches(nb, loop, shuffle):
    cell = f"""
w = tf.Variable(1.0)
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.math.log(w * x))
    w.assign_sub(0.001 * tape.gradient(loss, w))
sizes = np.arange(1, 65, dtype="float32")
sizes[20] = 0
data = tf.data.Dataset.from_tensor_slices(sizes){shuffle}.batch(8)
{LOOPS[loop]}"""
    finding = only(nb.check(cell))
    if not (shuffle and loop == "next"):  # There the bad batch may lie outside the window.
        assert marked(finding) == "tf.math.log(w * x)" and "in row 4" in finding.explanation
        assert (" 3" in finding.message) and ("a replay's" in finding.explanation) == bool(
            shuffle or loop == "next"
        )
    following = "[x.numpy().tolist() for x in data]"
    checked = nb.value(following)
    nb.run(cell)
    assert nb.value(following) == checked


@pytest.mark.parametrize("masking", ["seen * miss", "tf.where(seen > 0, miss, 0.0)"])
def test_missing_labels_that_are_masked_too_late(nb, masking):
    ran = nb.check(f"""{MODEL}
Y[::9] = np.nan
def cost(truth, guess):
    seen = tf.cast(tf.math.is_finite(truth), tf.float32)
    miss = (truth - guess) ** 2
    return tf.reduce_mean({masking})
model.compile("adam", cost)
log = model.fit(X, Y, batch_size=8, verbose=0).history""")
    assert masking in only(ran).location.excerpt
    assert nb.run(ran.report.fixed_cells()[ran.report.cell]).alarms == []
    assert nb.value("bool(np.isfinite(log['loss'] + [model.get_weights()[0].sum()]).all())")


def test_a_loss_that_is_nan_while_loss_scaling_skips_every_step(nb):
    ran = nb.check(f"""{MODEL}
scaler = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())
model.compile(scaler, lambda truth, guess: tf.math.log(guess - 100))
model.fit(X, Y, batch_size=8, verbose=0)""")
    assert "a loss or a metric is NaN at step 1" in only(ran).message
    assert "kept no good weights" in nb.attempt("%tfcheck restore").error


@pytest.mark.parametrize("flags", ["", "--nan"])
def test_weights_are_restored_from_before_an_infinity_that_no_replay_shows(nb, flags):
    ran = nb.check(
        """
        w, target = tf.Variable([1.0, 1.0]), tf.Variable([1.0, 1.0])
        @tf.function
        def step(n):
            size = tf.numpy_function(lambda n: np.float32(np.inf if n == 5 else 1), [n], tf.float32)
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(w * w * size)
            w.assign_sub(0.01 * tape.gradient(loss, w))
        follow = tf.function(lambda: target.assign(0.5 * (w + target)))
        for n in tf.range(600):
            step(n)
            follow()""",
        flags,
    )
    assert "cannot say" in only(ran).explanation
    nb.run("%tfcheck restore")
    assert nb.value("bool(np.isfinite([w, target]).all())")


def test_weights_that_an_optimizer_outside_the_function_spoils(nb):
    ran = nb.check("""
        w, adam = tf.Variable([0.25, 1.0]), keras.optimizers.Adam(0.1)
        @tf.function
        def slope():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.sqrt(w))
            return tape.gradient(loss, w)
        for _ in range(9): adam.apply([slope()], [w])""")
    assert "training turns NaN at step 4" in only(ran).message
    assert "`adam." in nb.run("%tfcheck restore").output
    assert nb.value("bool(np.isfinite(w).all())")


def test_weights_under_a_mirrored_strategy(new_notebook):
    nb = new_notebook()
    nb.run("""
        import keras, numpy as np, tensorflow as tf
        parts = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    """)
    ran = nb.check("""
        def cost(truth, guess):
            return tf.sqrt(truth - guess)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        with strategy.scope():
            model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
            model.compile("sgd", cost)
            model.optimizer.build(model.trainable_weights)
        def learn(x):
            with tf.GradientTape() as tape:
                loss = cost(-9.0, model(x))
            model.optimizer.apply(tape.gradient(loss, model.trainable_weights))
        tf.function(lambda x: strategy.run(learn, (x,)))(tf.ones((4, 3)))""")
    assert only(ran).message == "`tf.sqrt` gives NaN, and training turns NaN at step 1"
    nb.run("%tfcheck restore")
    assert nb.value("all(np.isfinite(w).all() for w in model.get_weights())")


def test_divergence_points_at_the_optimizer(nb):
    finding = only(
        nb.check(
            MODEL + "model.compile(keras.optimizers.SGD(3.0), 'mse')\n"
            "model.fit(X, Y, batch_size=8, epochs=4, verbose=0)"
        )
    )
    assert "diverges" in finding.message and marked(finding) == "keras.optimizers.SGD(3.0)"


def test_a_tape_and_an_optimizer_outside_a_function_traced_earlier(nb):
    nb.run("""
        w, sgd = tf.Variable([3.0, 5.0]), keras.optimizers.SGD(1.0)
        @tf.function
        def cost():
            return tf.reduce_sum(w + 1e-12 * tf.sqrt(w))
        def train():
            with tf.GradientTape() as tape:
                loss = cost()
            sgd.apply([tape.gradient(loss, w)], [w])
        train()""")
    finding = only(nb.check("for _ in range(5): train()"))
    assert marked(finding) == "tf.sqrt(w)" and "gradient of" in finding.message


def test_random_draws_are_not_passed_off_as_the_real_ones(nb):
    finding = only(
        nb.check("""
        w = tf.Variable(1.0)
        @tf.function
        def step():
            w.assign(w - 0.1 + 0 * tf.math.log(w + tf.random.uniform((), 0, 0.01)))
        for _ in range(20): step()""")
    )
    assert marked(finding).startswith("tf.math.log(")
    assert "other random numbers" in finding.explanation


def test_what_cannot_be_replayed_is_still_noticed(nb):
    finding = only(
        nb.check("""
        w = tf.Variable(1.0)
        @tf.function
        def step():
            w.assign(tf.numpy_function(lambda v: np.log(v), [w], tf.float32))
        for _ in range(4): step()""")
    )
    assert "cannot say" in finding.explanation and "Python" in finding.explanation


def test_a_harmless_infinity_hides_no_later_nan(nb):
    finding = only(
        nb.check("""
        @tf.function
        def score(x, shift):
            masked = tf.where(x > 0, x, -np.inf)
            return masked, tf.reduce_sum(tf.nn.softmax(masked)) * tf.sqrt(shift)
        for shift in np.arange(700, -9, -1, dtype="float32"):
            score(tf.constant([1.0, -1.0]), tf.constant(shift))""")
    )
    assert marked(finding) == "tf.sqrt(shift)" and "call 702" in finding.message


def test_compare_does_not_blame_xla_for_a_nan(nb):
    body = "        y = tf.math.log(1 - tf.sigmoid(tf.nn.relu(w)))"
    only(nb.check(STEP.format(start="[30.0]", flags="(jit_compile=True)", body=body), "--compare"))


HARMLESS = {
    "best so far": """
        best = tf.Variable(0.0)
        @tf.function
        def note(loss, restart):
            best.assign(tf.where(restart, np.inf, tf.minimum(best, loss)))
            return best + 0
        for n in range(9): note(tf.constant(1.0 + n), tf.constant(n % 4 == 0))""",
    "masked missing data": MODEL
    + """
Y[::5] = np.nan
def masked(truth, guess):
    known = tf.math.is_finite(truth)
    return tf.reduce_mean(tf.where(known, tf.where(known, truth, 0.0) - guess, 0.0) ** 2)
model.compile("adam", masked)
model.fit(X, Y, batch_size=8, epochs=2, verbose=0)""",
    "missing data that is stored": """
        X[3] = np.nan
        kept = tf.Variable(tf.zeros((64, 3)))
        @tf.function
        def store(x):
            kept.assign(2 * x)
            return x + 1
        store(X)""",
    "a step that skips itself": """
        w = tf.Variable([0.0, 1.0])
        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.sqrt(w))
            slope = tape.gradient(loss, w)
            if tf.reduce_all(tf.math.is_finite(slope)):
                w.assign_sub(slope)
            return tf.norm(slope)
        step()""",
    "log of a probability of zero": """
        logs = tf.function(lambda p: tf.math.log(p))(tf.constant([0.0, 1.0]))""",
    "a class that a batch lacks": """
        w = tf.Variable([1.0, 2.0])
        @tf.function
        def step(totals):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(w**2)
            w.assign_sub(0.1 * tape.gradient(loss, w))
            return loss, totals / totals
        mean = np.nanmean(step(tf.constant([2.0, 0.0]))[1])""",
    "a NaN that the user expects": """
        @tf.function
        def recall(hits, totals):
            return hits / totals
        mean = np.nanmean(recall(tf.constant([1.0, 0.0]), tf.constant([2.0, 0.0])))""",
}


@pytest.mark.parametrize("kind", HARMLESS)
@pytest.mark.parametrize("flags", ["", "--nan"])
def test_look_alikes_are_no_alarm(nb, kind, flags):
    ran = nb.check(HARMLESS[kind], flags)
    assert ran.error is None and ran.alarms == [], ran.output
