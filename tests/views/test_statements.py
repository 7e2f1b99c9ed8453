"""The first view of a graph is the user's code, and each box opens into what that code ran."""

import re

from support.graphs import Tour, groups, picture_of

BLOCKS = """
class Block(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.mix = keras.layers.Dense(4, "relu")
    def call(self, x):
        mixed = self.mix(x)
        return x + mixed
model = keras.Sequential([
    keras.Input((4,)),
    *(Block() for _ in range(3)),
    keras.layers.Dense(2, name="head"),
])
"""
STEP = """
optimizer = keras.optimizers.SGD()
@tf.function
def step(x, y):
    with tf.GradientTape() as tape:
        guesses = model(x)
        penalty = tf.reduce_mean(
            (guesses - y) ** 2  # squared
        )
    slopes = tape.gradient(penalty, model.weights)
    optimizer.apply(slopes, model.weights)
    return penalty
step(tf.ones((5, 4)), tf.ones((5, 2)));
"""


def drawing(nb, cell):
    return nb.check(cell).report.drawings[0]


def test_a_training_step_is_its_statements_and_opens_into_layers_and_their_mirror(nb):
    nb.run(BLOCKS)
    drawn = drawing(nb, STEP)
    tour = Tour(drawn)
    assert tour.titles() == [
        *("x", "y", "guesses = model(x)", "penalty = tf.reduce_mean((guesses - y) ** 2)"),
        *(
            "slopes = tape.gradient(penalty, model.weights)",
            "optimizer.apply(slopes, model.weights)",
        ),
        "result",
    ]
    assert {"guesses: f32[5,2]", "slopes: 8 tensors", "penalty: f32"} <= set(tour.words("edge"))
    assert [tour.box(name).frame.line for name in ("x", "penalty", "result")] == [4, 7, 12]

    assert tour.open("guesses") == ["sequential", "Block", "head"]
    assert "Block \N{MULTIPLICATION SIGN}3 block … block_2 · In [2], line 11" in tour.words("node")
    assert tour.open("Block") == ["block", "block_1", "block_2"]
    assert tour.open("block_1") == ["mixed = self.mix(x)", "return x + mixed"]
    assert tour.open("mixed") == ["dense_1", "MatMul", "BiasAdd", "Relu"]
    assert [tour.box(name).frame.line for name in ("dense_1", "head")] == [5, 12]

    assert [title[:19] for title in tour.open("slopes")] == [
        *("gradient of penalty", "gradient of guesses")
    ]
    assert tour.open("gradient of guesses")[1:] == ["gradient of head", "gradient of Block"]
    assert tour.box("gradient of head").frame.line == 12

    by_scope = Tour(drawn, "scope")
    assert "gradient_tape" in by_scope.titles()
    assert by_scope.box("gradient_tape").frame


def test_under_fit_the_boxes_are_the_phases_of_the_step(nb):
    nb.run(BLOCKS + "model.compile('adam', 'mse', metrics=['mae'])")
    tour = Tour(drawing(nb, "model.fit(np.ones((4, 4)), np.ones((4, 2)), verbose=0);"))
    lines = {
        name: (tour.box(name).frame.source.cell, tour.box(name).frame.line)
        for name in tour.titles()
        if "result" not in name
    }
    assert lines == {
        **dict.fromkeys(("data", "gradients"), (3, 2)),
        **dict.fromkeys(("loss", "optimizer", "metrics"), (2, 14)),
        "model": (2, 9),
    }
    assert any(re.fullmatch(r"predictions: f32\[.,2\]", words) for words in tour.words("edge"))
    assert tour.open("model")[1:] == ["Block", "head"]


def test_the_blocks_of_a_flat_model_fold_by_their_names(nb):
    tour = Tour(
        drawing(
            nb,
            """
            x = start = keras.Input((2,))
            for n in range(7):
                x = keras.layers.Dense(n + 1, name=f"block_{n}_wide")(x)
                x = keras.layers.ReLU(name=f"block_{n}_relu")(x)
            flat = keras.Model(start, x, name="flat")
            tf.function(lambda x: flat(x))(tf.ones((1, 2)));
            """,
        )
    )
    assert tour.titles() == ["x", "lambda x: flat(x)", "flat", "block_0 … block_6", "result"]
    assert tour.box("block_0").count == 7


def test_loops_and_branches_show_with_their_conditions(nb):
    tour = Tour(
        drawing(
            nb,
            """
            total = tf.Variable(0)
            @tf.function
            def f(n):
                low, high = 0, 1
                while high < n:
                    if high % 2 == 0:
                        total.assign_add(high)
                    low, high = high, low + high
                spare = n * 2
                return tf.cond(low > 3, lambda: low + total, lambda: -low)
            f(tf.constant(9));
            """,
        )
    )
    assert tour.words("cluster") == [
        "while high < n: graph loop · line 6",
        "if high % 2 == 0: graph branch · line 7",
        "if true line 8",
        "return tf.cond(low > 3, lambda: low + total, lambda: -low) graph branch · line 11",
        *("if true line 11", "if false line 11"),
    ]
    assert {
        *("condition high < n · line 6", "condition high % 2 == 0 · line 7"),
        *("low, high = high, low + high line 9", "if false computes nothing · line 7"),
        *("lambda: low + total line 11", "lambda: -low line 11"),
        "spare = n * 2 nothing uses its result · line 10",
    } <= set(tour.words("node"))
    assert "updated variable" in tour.words("edge")


def test_the_passes_of_a_python_loop_are_one_box_for_each_line(nb):
    cell = """
        @tf.function
        def f(h):
            for _ in range(20):
                h = tf.tanh(h + 1)
            for _ in range(3):
                g = tf.exp(h)
                h = g * h
            return h
        f(tf.ones(2));
    """
    tour = Tour(drawing(nb, cell))
    assert len(tour.titles()) == 7
    assert [tour.box(start).count for start in ("h = tf.tanh", "g =", "h = g")] == [20, 3, 3]
    assert tour.open("g =") == ["g = tf.exp(h)"] * 3


def test_a_function_that_was_traced_before_the_check_has_its_statements_too(nb):
    nb.run("@tf.function\ndef f(x):\n    y = tf.exp(x)\n    return y * x\nf(tf.ones(2));")
    svg = picture_of(drawing(nb, "f(tf.ones(2));")).svg
    assert {"y = tf.exp(x) In [2], line 3", "return y * x In [2], line 4"} <= {*groups(svg, "node")}
    assert "y: f32[2]" in groups(svg, "edge")


def test_an_edge_is_not_named_after_a_result_that_nothing_reads(nb):
    nb.run(BLOCKS)
    svg = picture_of(drawing(nb, STEP.replace("    return penalty\n", ""))).svg
    assert "penalty =" in svg
    assert "penalty: f32[" not in svg
