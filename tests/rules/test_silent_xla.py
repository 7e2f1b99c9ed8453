"""What XLA does differently without saying so."""

import pytest
from support.repair import marked, quiet, repair


def compiled(body, call):
    lines = "\n".join("    " + line for line in body.split("\n"))
    return f"@tf.function(jit_compile=True)\ndef f(x):\n{lines}\nresult = {call}"


HIDDEN = {
    "labels": (
        "return tf.nn.sparse_softmax_cross_entropy_with_logits(x, weights[:2])",
        "f(tf.constant([0, 3]))",
    ),
    "a later call": (
        "return tf.gather_nd(weights * 2, x)",
        "[f(tf.constant([[i, 0]])) for i in (0, 4)]",
    ),
    "a scatter": ("return tf.scatter_nd(x, weights[0, :1], [3])", "f(tf.constant([[3]]))"),
    "a late pass of a loop": (
        "y = 0.0\nfor t in tf.range(x):\n    y += weights[t, 0]\nreturn y",
        "f(tf.constant(5))",
    ),
    "a counter": (
        "return tf.gather(weights, step.assign_add(1))",
        "[f(tf.ones(1)) for _ in range(4)]",
    ),
    "zero": ("return 7 // x", "f(tf.constant(0))"),
}
TABLE = "weights, step = tf.Variable(tf.ones((4, 3))), tf.Variable(0)"


def test_errors_that_xla_hides(nb):
    for name, (body, call) in HIDDEN.items():
        nb.run(TABLE)
        assert nb.check(compiled(body, call)).rules == ["ignored-error"], name
        nb.run(TABLE)
        plain = nb.attempt(compiled(body, call).replace("jit_compile=True", ""))
        assert plain.error.startswith("InvalidArgumentError"), name


def test_a_replay_starts_from_the_calls_own_state_and_changes_none(nb):
    nb.run(TABLE)
    body = "row = tf.gather(weights, step)\nstep.assign_add(1)\nreturn row"
    quiet(nb, compiled(body, "[f(tf.ones(1)) for _ in range(4)]"))
    assert nb.value("int(step)") == 4
    quiet(
        nb,
        compiled(
            "if x < 4:\n    return tf.gather(weights, x)\nreturn weights[0]", "f(tf.constant(9))"
        ),
    )


def test_labels_that_are_masked_afterwards_are_no_alarm(nb):
    loss = "tf.nn.sparse_softmax_cross_entropy_with_logits(x, tf.ones((2, 3)))"
    report = quiet(
        nb, compiled(f"return tf.where(x >= 0, {loss}, 0.0)", "f(tf.constant([0, -100]))")
    )
    assert [finding.rule for finding in report.findings] == ["ignored-error"]


def test_an_embedding_is_blamed_where_it_was_built(nb):
    nb.run(
        "model = keras.Sequential([keras.Input((2,), dtype='int32'), keras.layers.Embedding(3, 2)])"
    )
    ran = nb.check("model.compile(jit_compile=True)\nmodel.predict(np.array([[1, 3]]), verbose=0);")
    assert [(f.rule, f.location.cell, marked(f)) for f in ran.alarms] == [
        ("ignored-error", 2, "keras.layers.Embedding(3, 2)")
    ]


def test_a_check_that_would_have_fired_is_an_error_and_its_fix_fires_it(nb):
    body = "y = tf.math.log(x)\ny = tf.debugging.check_numerics(y, 'log')\nreturn y + 1"
    ran = nb.check(compiled(body, "f(tf.constant([-1.0]))"))
    assert [(f.rule, f.severity) for f in ran.alarms] == [("ignored-check", "error")]
    assert "had NaN" in nb.attempt(ran.report.fixed_cells()[2]).error


def test_a_librarys_check_is_only_information(nb):
    report = quiet(nb, compiled("return tf.math.confusion_matrix(x, x, 3)", "f(tf.range(3))"))
    assert {(f.rule, f.severity) for f in report.findings} == {("ignored-check", "info")}


def test_reads_of_padding(nb):
    """One notebook, so that the worker process starts once."""
    call = "f(tf.constant([5.0, -7, 9, 0, 0]))"
    for body, expected in [
        ("return tf.where(x != 0)[-1, 0]", 2),
        ("kept = x[x != 0]\nturned = tf.roll(kept, 1, 0)\nreturn turned * 2", [18, 10, -14]),
        ("kept = x[x != 0]\ntail = kept[-2:]\nreturn tf.reduce_sum(tail)", 2),
    ]:
        report, _ = repair(nb, compiled(body, call), "reads-padding")
        assert report.findings[0].severity == "error"
        assert nb.value("result.numpy().tolist()") == expected
    quiet(nb, compiled("kept = x[x != 0]\nreturn kept[0], kept[:-1], tf.sort(kept), x[-1]", call))


def test_values_that_are_compiled_in(nb):
    """One notebook, so that the worker process starts once."""
    nb.run("table = tf.reshape(tf.range(20.0), (2, 10))")
    calls = "[f(i).numpy().tolist() for i in tf.range(6)]"
    repair(
        nb,
        compiled("start = x + 1\nreturn table[:, start : start + 2]", calls),
        "recompiles-per-value",
    )
    assert nb.value("result[2]") == [[3, 4], [13, 14]]
    ran = nb.check(compiled("return tf.sequence_mask(x + 1)", calls))
    assert (ran.rules, ran.report.fixed_cells()) == (["recompiles-per-value"], {})
    quiet(nb, compiled("return tf.gather(table[0], x) * tf.sequence_mask(x, 9, tf.float32)", calls))


def test_recompilation_inside_a_plain_function(nb):
    nb.run("inner = tf.function(lambda x: x * 2, jit_compile=True)")
    outer = "f = tf.function(lambda x: inner({}))\nfor n in range(1, 8):\n    f(tf.ones(n))"
    assert nb.check(outer.format("x")).rules == ["recompiles-per-length"]
    assert nb.check(outer.format("tf.reduce_sum(x)")).rules == ["retracing"]


TRAINING = """
keras.utils.set_random_seed(0)
keras.config.set_dtype_policy({policy!r})
layers = keras.layers
model = keras.Sequential([
    keras.Input((4,), dtype="int32"), layers.Embedding(9, 8), layers.Conv1D(8, 2),
    layers.BatchNormalization(), layers.Dropout(0.5), layers.GRU(4), layers.Dense(3),
])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True), jit_compile=True)
batch = tf.constant(np.random.randint(9, size=(8, 4))), tf.range(8) % 3
model.optimizer.build(model.trainable_weights)
tf.function(model.train_step, jit_compile=True)(batch)
noisy = tf.function(lambda x: tf.nn.dropout(x, 0.5) @ tf.random.normal((4, 4)), jit_compile=True)
tf.function(lambda x: noisy(x + 1))(tf.ones((4, 4)))
state = [w.numpy().tolist() for w in model.variables + model.optimizer.variables]
"""
STATE = "[w.numpy().tolist() for w in model.variables + model.optimizer.variables]"


def test_compare(nb):
    """One notebook, so that the worker process starts once."""
    for policy in ("mixed_bfloat16", "float32"):
        report = quiet(nb, TRAINING.format(policy=policy), "--compare")
        assert [note.partition("` ")[2] for note in report.notes] == [
            "gives the same values without XLA, op by op, on the CPU."
        ] * 2
        assert nb.value(f"state == {STATE}")
    drawn = nb.value("float(tf.random.uniform(())), np.random.rand()")
    nb.run(TRAINING.format(policy="float32"))
    assert nb.value("float(tf.random.uniform(())), np.random.rand()") == drawn

    chaos = "for _ in tf.range(200):\n    x = 3.9 * x * (1 - tf.sin(x) / tf.cos(x / 3))\nreturn x"
    quiet(nb, compiled(chaos, "f(tf.linspace(0.2, 0.7, 64))"), "--compare")

    nb.run("scores = tf.Variable([0.0, 1.0, 9.0])")
    picks = compiled("return tf.gather(x, tf.argmax(scores))", "f(tf.ones(2))")
    quiet(nb, picks)
    assert nb.check(picks, "--compare").rules == ["ignored-error"]

    loop = compiled(
        "for _ in tf.range(2):\n    x += tf.random.normal([1])\nreturn x", "f(tf.ones(1))"
    )
    assert "could not be compared in full" in quiet(nb, loop, "--compare").notes[0]


@pytest.mark.parametrize("reason", ["run_functions_eagerly", "run_eagerly"])
def test_xla_that_was_asked_for_and_is_not_used(nb, reason):
    source = {
        "run_functions_eagerly": "tf.config.run_functions_eagerly(True)\n"
        + compiled("return x", "f(1)"),
        "run_eagerly": "keras.Sequential().compile(jit_compile=True, run_eagerly=True)",
    }[reason]
    (finding,) = nb.check(source).alarms
    assert finding.rule == "xla-not-used"
    assert reason in finding.explanation


def test_the_indices_of_unique_have_no_padding(nb):
    quiet(nb, compiled("return tf.unique(x).idx[-1]", "f(tf.constant([5, 7, 5, 7]))"))
