import pytest
from support.text import Cells, refused

from tfdebug_ext.analysis import wrappers
from tfdebug_ext.refactor import hoist_function, hoist_state, move


def hoist(cells, function, repeating):
    defined = cells.node(function)
    wrapper = wrappers.wrapper_of(cells.program, defined)
    hoist_function.hoist(cells.patch, defined, wrapper, [cells.node(repeating)])


def test_a_default_that_held_the_counter_is_passed_in():
    cells = Cells("""
        for rate in range(1, 9):
            @tf.function
            def step(v, rate=rate):
                return v * rate
            out.append(step(x))
    """)
    hoist(cells, "def step", "for rate")
    cells.gives("""
        @tf.function
        def step(v, rate=None):
            return v * rate

        for rate in range(1, 9):
            out.append(step(x, rate=rate))
    """)


def test_the_options_of_the_outer_function_are_passed_in():
    cells = Cells("""
        def predict(x, **options):
            @tf.function
            def run(v):
                return tf.reduce_sum(v, **options)
            return run(x)
    """)
    hoist(cells, "def run", "def predict")
    cells.gives("""
        @tf.function
        def run(v, options):
            return tf.reduce_sum(v, **options)

        def predict(x, **options):
            return run(x, options=options)
    """)


def test_a_function_that_reads_a_global_no_longer_sees_it_replaced():
    text = "def outer(x):\n    @tf.function\n    def run(v):\n        return v * gain\n    run(x)\n"
    cells = Cells("gain = 2.0\n", text, gain=2.0)
    hoist(cells, "def run", "def outer")
    assert cells.fix().safety == "review"
    assert "A later change to `gain`" in cells.fix().effect


@pytest.mark.parametrize(
    ("body", "after", "reason"),
    [
        ("v + np.random.rand()", "run(x)", "only once"),
        ("v * i", "kept.append(run)", "hands `run` to other code"),
        ("v * state['gain']", "state['gain'] += 1; run(x)", "changes what it reads"),
    ],
)
def test_a_function_that_one_trace_cannot_serve_stays(body, after, reason):
    loop = f"for i in range(9):\n    @tf.function\n    def run(v):\n        return {body}\n"
    with refused(reason):
        hoist(Cells("state = {}\n", f"{loop}    {after}\n"), "def run", "for i")


def test_a_layer_moves_to_the_constructor():
    cells = Cells("""
        class Net(keras.Model):
            def __init__(self):
                super().__init__()
            def call(self, x):
                return keras.layers.Dense(4)(x) + keras.layers.Dense(4)(x)
    """)
    hoist_state.hoist(cells.patch, cells.node("def call"))
    cells.gives("""
        class Net(keras.Model):
            def __init__(self):
                super().__init__()
                self.dense = keras.layers.Dense(4)
                self.dense_2 = keras.layers.Dense(4)
            def call(self, x):
                return self.dense(x) + self.dense_2(x)
    """)


def test_a_metric_that_began_afresh_is_reset():
    cells = Cells("""
        @tf.function
        def score(x):
            mean = keras.metrics.Mean()
            return mean(x)
    """)
    hoist_state.hoist(cells.patch, cells.node("def score"))
    cells.gives("""
        mean = keras.metrics.Mean()

        @tf.function
        def score(x):
            mean.reset_state()
            return mean(x)
    """)


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ("    return keras.layers.Dense(1)(x)\ndef f(x):\n    return head(x), head(x)", "share"),
        ("    for _ in 'ab':\n        x = keras.layers.Dense(1)(x)", "each pass"),
        ("    return keras.layers.Dense(x)", "belongs to the call"),
    ],
)
def test_layers_that_must_stay_apart_are_not_merged(rest, reason):
    cells = Cells(f"def head(x):\n{rest}\n")
    with refused(reason):
        hoist_state.hoist(cells.patch, cells.node("def head"))


def test_an_expression_is_hoisted_only_if_it_is_always_the_same():
    cells = Cells("for i in range(3):\n    f(dict(a=1), dict(b=i))\n")
    with refused("`i`, which may change"):
        move.hoist(cells.patch, cells.node("dict(b=i)"), "options")
    move.hoist(cells.patch, cells.node("dict(a=1)"), "options")
    cells.gives("options = dict(a=1)\nfor i in range(3):\n    f(options, dict(b=i))\n")


def test_a_statement_moves_down_unless_it_is_needed_sooner():
    cells = Cells("a = 1\nb = 2\nc = a\nd = b\n")
    with refused("needs `a` sooner"):
        move.down(cells.patch, cells.node("a = 1"), cells.node("d = b"))
    move.down(cells.patch, cells.node("b = 2"), cells.node("d = b"))
    cells.gives("a = 1\nc = a\nb = 2\nd = b\n")
