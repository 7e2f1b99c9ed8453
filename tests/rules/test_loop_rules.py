import textwrap

import numpy as np
import pytest
from support.repair import quiet, repair


def compiled(body, header="def f(x, n):"):
    lines = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    call = "result = f(tf.constant([1.0, -2.0, 3.0, 4.0, 0.5]), tf.constant(4))"
    return f"@tf.function(jit_compile=True)\n{header}\n{lines}\n{call}"


def same_as_without_xla(nb, source):
    ours = nb.value("result.numpy()")
    nb.run(source.replace("jit_compile=True", "jit_compile=False"))
    np.testing.assert_allclose(ours, nb.value("result.numpy()"), rtol=1e-5)


ARRAYS = {
    "appended": """
        out = tf.TensorArray(tf.float32, 0, True)
        for i in tf.range(n):
            out = out.write(out.size(), x[i])
        return out.stack()
    """,
    "over a tensor": """
        out = tf.TensorArray(dtype=tf.float32, dynamic_size=True, size=0)  # grows
        for value in x:
            out = out.write(out.size(), 2 * value)  # doubled
        return out.stack()
    """,
    "own counter": """
        out, k = tf.TensorArray(tf.float32, size=0, dynamic_size=True), 0
        for value in x:
            out = out.write(k, value)
            k += 1
        return out.stack()
    """,
    "size known later": """
        out = tf.TensorArray(tf.float32, size=0, dynamic_size=True)  # moves
        steps = tf.shape(x)[0] - 1
        t = tf.constant(0)
        while t < steps:
            out = out.write(t, x[t + 1] - x[t])
            t = t + 1
        return out.stack()
    """,
    "first state": """
        out = tf.TensorArray(tf.float32, size=1, dynamic_size=True)
        out = out.write(0, 7.0)
        for t in tf.range(n):
            out = out.write(t + 1, x[t])
        return out.stack()
    """,
    "while_loop": """
        def body(t, out):
            return t + 1, out.write(t, x[t] ** 2)
        start = (0, tf.TensorArray(tf.float32, size=0, dynamic_size=True))
        return tf.while_loop(lambda t, _: tf.less(t, n), body, start)[1].stack()
    """,
    "Python loop": """
        out = tf.TensorArray(tf.float32, size=2, dynamic_size=True)
        for t in range(5):
            out = out.write(t, x[t])
        return out.stack()
    """,
    "filtered": """
        out = tf.TensorArray(tf.float32, size=0, dynamic_size=True)
        for value in x:
            if value > 0:
                out = out.write(out.size(), value)
        return out.stack()
    """,
    "stops early": """
        out = tf.TensorArray(tf.float32, size=0, dynamic_size=True)
        t, total = 0, 0.0
        while t < n and total < 1.5:
            total += x[t]
            out = out.write(t, total)
            t += 1
        return tf.reduce_mean(out.stack())
    """,
}


@pytest.mark.parametrize("name", ARRAYS)
def test_a_growing_array_gets_its_size(nb, name):
    source = compiled(ARRAYS[name])
    report, _ = repair(nb, source, "growing-tensorarray")
    partial = name in ("filtered", "stops early")
    assert report.findings[0].fixes[0].safety == ("review" if partial else "safe")
    same_as_without_xla(nb, source)


@pytest.mark.parametrize(
    "body",
    [
        "out = tf.TensorArray(tf.float32, size=n, dynamic_size=True)\nfor t in tf.range(n):",
        "out = tf.TensorArray(tf.float32, size=9, dynamic_size=True)\nfor t in tf.range(n):",
        "out, t = tf.TensorArray(tf.float32, size=4, dynamic_size=True), -1\n"
        "while t < 3:\n    t += 1",
    ],
)
def test_an_array_that_may_grow_but_has_room(nb, body):
    source = compiled(body + "\n    out = out.write(t, x[t])\nreturn out.stack()")
    quiet(nb, source)
    same_as_without_xla(nb, source)


THREE = "out = tf.TensorArray(tf.float32, size=3, dynamic_size=True, element_shape=())\n"
BOUNDED = """_, out = tf.while_loop(
    lambda t, out: t < {}, lambda t, out: (t + 1, out.write(t, x[t])), (0, out),
    maximum_iterations=100,
)"""


@pytest.mark.parametrize(
    "loop",
    [
        "for t in tf.range(30):\n    out = out.write(t % 3, x[t % 5])",
        "for t in tf.range(n):\n    if t < 3:\n        out = out.write(t, x[t])",
        "t = tf.constant(0)\nwhile t < n - 1:\n    out = out.write(t, x[t])\n    t += 1",
        BOUNDED.format(3),
    ],
    ids=["a ring", "a guard", "no bound", "a loose bound"],
)
def test_a_loop_may_make_more_passes_than_an_array_has_places(nb, loop):
    source = compiled(f"{THREE}{loop}\nreturn out.stack()")
    quiet(nb, source)
    same_as_without_xla(nb, source)


@pytest.mark.parametrize(
    ("loop", "severity"),
    [
        (BOUNDED.format("n"), "error"),
        ("for t in tf.range(3):\n    out = out.write(t + 1, x[t])", "error"),
        ("t = tf.constant(0)\nwhile t < n:\n    out = out.write(t, x[t])\n    t += 1", "error"),
        (
            "for t in tf.range(30):\n"
            "    out = out.write(tf.random.uniform((), 0, 3, 'int32'), 1.0)",
            "warning",
        ),
    ],
    ids=["a loose bound", "a shifted index", "no bound", "an index that no replay knows"],
)
def test_only_a_write_that_is_seen_past_the_end_is_an_error(nb, loop, severity):
    ran = nb.check(compiled(f"{THREE}{loop}\nreturn out.stack()"))
    assert [(f.rule, f.severity) for f in ran.alarms] == [("growing-tensorarray", severity)]


def test_growing_is_fine_without_xla(nb):
    quiet(nb, compiled(ARRAYS["appended"]).replace("jit_compile=True", ""))


@pytest.mark.parametrize(
    "step",
    [
        "out = out.write(2 * t, x[t])\n    out = out.write(2 * t + 1, -x[t])",
        "out = out.write(t, x[t] * tf.cast(out.size(), tf.float32))",
        "out = out.write(t, x[t])\n    x += tf.reduce_mean(out.stack())",
    ],
    ids=["two writes a pass", "its size is read", "it is stacked"],
)
def test_no_size_is_given_where_it_could_change_the_results(nb, step):
    array = "out = tf.TensorArray(tf.float32, size=0, dynamic_size=True)"
    ran = nb.check(compiled(f"{array}\nfor t in tf.range(n):\n    {step}\nreturn out.stack()"))
    assert ran.rules == ["growing-tensorarray"]
    assert ran.report.fixed_cells() == {}


LOOPS = {
    "while": (
        "n",
        """
        t, y = tf.constant(0), 1.0
        while t < n:  # counts
            y = tf.sin(y * w)
            t += 1
        """,
    ),
    "inclusive": (
        "n + 1",
        """
        t, y = 0, 1.0
        while n >= t:
            y = y * w + 1
            t += 1
        """,
    ),
    "any row left": (
        "tf.reduce_max(lengths)",
        """
        lengths = tf.stack([n, n - 2])
        def going(t, y):
            return tf.reduce_any(t < lengths)
        def step(t, y):
            y = tf.where(t < lengths, y * w, y)
            return [t + 1, y]
        _, y = tf.while_loop(cond=going, body=step, loop_vars=[tf.constant(0), tf.ones(2)])
        """,
    ),
    "int64": (
        "tf.cast(last, tf.int32)",
        """
        last, t, y = tf.cast(n, tf.int64), tf.constant(0, tf.int64), 1.0
        while tf.logical_and(t < last, y > 0.2):
            y, t = y * w, t + 1
        """,
    ),
    "a clock": (
        "tf.cast(1.01 * 1.0 / dt, tf.int32) + 2",
        """
        t, y, dt = tf.constant(0.0), tf.constant(1.0), 0.1
        while t < 1.0:
            y -= dt * w * y
            t += dt
        """,
    ),
    "until a value": (
        "tf.shape(x)[0]",
        """
        t, y = tf.constant(0), tf.constant(1.0)
        while y < 2.0:
            y = y * w + x[t]
            t += 1
        """,
    ),
}


def differentiated(loop):
    inner = textwrap.indent(textwrap.dedent(loop).strip(), "    ")
    return compiled(f"with tf.GradientTape() as tape:\n{inner}\nreturn tape.gradient(y, w)")


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_gets_a_bound_that_it_cannot_pass(nb, name):
    bound, loop = LOOPS[name]
    nb.run("w = tf.Variable(0.5)")
    _, text = repair(nb, differentiated(loop), "unbounded-loop")
    assert f"maximum_iterations={bound})" in text
    same_as_without_xla(nb, differentiated(loop))


def test_no_bound_is_guessed_for_a_loop_that_converges(nb):
    nb.run("w = tf.Variable(0.5)")
    ran = nb.check(differentiated("y = x[3]\nwhile y > 0.1:\n    y = y * w"))
    assert [(f.rule, f.location.excerpt.strip()) for f in ran.alarms] == [
        ("unbounded-loop", "while y > 0.1:")
    ]
    assert ran.report.fixed_cells() == {}


def test_a_loop_with_no_gradient_needs_no_bound(nb):
    quiet(nb, compiled("y = x[3]\nwhile y > 0.1:\n    y = y * 0.5\nreturn y"))


LENGTHS = "results = [f({}) for n in range(3, 9)]"


@pytest.mark.parametrize(
    ("source", "arguments", "wrapped"),
    [
        (
            "lstm = keras.layers.LSTM(2, kernel_initializer='ones', recurrent_initializer='ones')\n"
            "lstm.build((None, None, 1))\n"
            "def encode(x):\n    return lstm(x)\nf = tf.function(encode, jit_compile=True)",
            "tf.ones((2, n, 1)) / n",
            "f = bucketed(tf.function(encode, jit_compile=True), axis=1)",
        ),
        (
            "class Pool:\n    @tf.function(jit_compile=True)\n    def mean(self, scale, x, mask):\n"
            "        return scale * tf.reduce_sum(x * mask, 1)\nf = Pool().mean",
            "tf.constant(2.0), tf.ones((2, n)), mask=tf.ones((2, n))",
            '    @bucketed(axis={"x": 1, "mask": 1})',
        ),
    ],
    ids=["a stock LSTM", "a method with two sequences"],
)
def test_bucketing(nb, source, arguments, wrapped):
    source = f"{source}\n{LENGTHS.format(arguments)}"
    _, text = repair(nb, source, "recompiles-per-length")
    assert wrapped in text.splitlines()
    ours = nb.value("np.array(results)")
    nb.run(source.replace("jit_compile=True", ""))
    np.testing.assert_allclose(ours, nb.value("np.array(results)"), rtol=1e-5)


@pytest.mark.parametrize(
    "body", ["x[:, -1]", "tf.reduce_sum(x, 1) / x.shape[1]", "sum(tf.unstack(x, axis=1))"]
)
def test_bucketing_is_not_offered_where_it_would_be_refused(nb, body):
    source = f"@tf.function(jit_compile=True)\ndef f(x):\n    return {body}\n"
    ran = nb.check(source + LENGTHS.format("tf.ones((2, n))"))
    assert ran.rules == ["recompiles-per-length"]
    assert "would refuse" in ran.alarms[0].no_fix.reason
    assert ran.report.fixed_cells() == {}


def test_buckets_of_the_users_own_are_no_alarm(nb):
    quiet(
        nb,
        """
        f = tf.function(lambda x: tf.reduce_sum(x, 1), jit_compile=True)
        for n in [8, 16, 32, 64, 128, 256] * 2:
            f(tf.ones((2, n)))
        """,
    )


def test_a_few_sizes_that_are_used_often_are_no_alarm(nb):
    source = "f = tf.function(lambda x: x * 2, jit_compile=True)\n"
    quiet(nb, source + "[f(tf.ones(n)) for n in [3, 5, 9, 17, 33] * 20];")


def test_a_loop_that_its_bound_cuts_short_is_not_unrolled(nb):
    source = compiled("""
        for _ in tf.range(5):
            tf.autograph.experimental.set_loop_options(
                maximum_iterations=2, shape_invariants=[(x, tf.TensorShape([None]))]
            )
            x = tf.concat([x, x[:1]], 0)
        return x * 2
    """)
    repair(nb, source, "growing-loop-variable")
    assert nb.value("result.shape.as_list()") == [7]
