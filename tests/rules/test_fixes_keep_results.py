"""Cells on which the obvious fix is wrong. Each must be repaired rightly, or left as it was."""

import numpy as np
import pytest


@pytest.fixture(params=["--fix", "--fix-all"])
def flag(request):
    return request.param


def test_a_function_moved_out_of_a_loop_still_gets_each_default(nb, new_notebook, flag):
    ran = nb.check(
        """
        shifted = []
        for offset in tf.unstack(tf.range(10.0, 19.0)):
            @tf.function
            def shift(value, offset=offset):
                return value + offset
            shifted.append(float(shift(tf.constant(0.5))))
        """,
        flag,
    )
    assert ran.error is None, ran.output
    assert nb.value("shifted") == [n + 0.5 for n in range(10, 19)]

    # The text must not lean on a name that only the first run left behind.
    restarted = new_notebook(load=False)
    restarted.run(nb.cells[0])
    restarted.run(ran.report.source(ran.report.cell).text.partition("\n")[2])
    assert restarted.value("shifted") == nb.value("shifted")


def test_a_function_made_once_still_follows_an_object_that_changes(nb, flag):
    nb.run("""
        class Settings:
            margin = 0.0
        settings = Settings()
        def hinge(settings, score):
            @tf.function
            def shortfall(score):
                return tf.nn.relu(settings.margin - score)
            return float(shortfall(score))
    """)
    ran = nb.check(
        """
        penalties = []
        for margin in range(2, 11):
            settings.margin = float(margin)
            penalties.append(hinge(settings, tf.constant(1.5)))
        """,
        flag,
    )
    assert ran.error is None, ran.output
    assert nb.value("penalties") == [margin - 1.5 for margin in range(2, 11)]


def test_a_function_made_once_still_follows_a_dict_read_through_a_getter(nb, flag):
    nb.run("""
        options = {"floor": 0.0}
        def option(name):
            return options[name]
        def clipped_mean(values):
            return tf.reduce_mean(tf.maximum(values, option("floor")))
    """)
    ran = nb.check(
        """
        means = []
        for floor in range(1, 10):
            options["floor"] = float(floor)
            means.append(float(tf.function(clipped_mean)(tf.constant([0.0, 20.0]))))
        """,
        flag,
    )
    assert ran.error is None, ran.output
    assert nb.value("means") == [10 + floor / 2 for floor in range(1, 10)]


def test_two_layers_made_by_one_line_do_not_become_one(nb, flag):
    nb.run("""
        class Critics(keras.Model):
            def estimate(self, state):
                return keras.layers.Dense(3)(state)
            def call(self, state):
                first = self.estimate(state)
                second = self.estimate(state)
                return first - second
    """)
    ran = nb.check(
        """
        critics = Critics()
        @tf.function
        def disagreement(state):
            return critics(state)
        gap = disagreement(tf.fill((4, 5), 0.7))
        """,
        flag,
    )
    if ran.error:
        assert "late-variable" in ran.rules, ran.output
    else:
        assert nb.value("gap.numpy()").any(), ran.output


def test_a_new_parameter_does_not_break_an_overriding_method(nb, flag):
    nb.run("""
        class Trainer:
            def __init__(self):
                stack = [keras.Input((5,)), keras.layers.Dropout(0.2), keras.layers.Dense(2)]
                self.model = keras.Sequential(stack)
                self.optimizer = keras.optimizers.SGD(0.05)
            def objective(self, batch):
                return tf.reduce_sum(tf.square(self.model(batch)))
            @tf.function
            def update(self, batch):
                weights = self.model.trainable_variables
                with tf.GradientTape() as tape:
                    cost = self.objective(batch)
                self.optimizer.apply(tape.gradient(cost, weights), weights)
        class SoftTrainer(Trainer):
            def objective(self, batch):
                return tf.reduce_sum(tf.nn.softplus(self.model(batch, training=True)))
        plain, soft, batch = Trainer(), SoftTrainer(), tf.fill((6, 5), 0.3)
    """)
    ran = nb.check("plain.update(batch)", flag)
    assert ran.error is None, ran.output
    nb.run("soft.update(batch)")
    assert nb.value("int(soft.optimizer.iterations)") == 1


def test_a_number_passed_as_a_tensor_does_not_break_a_caller_with_another_dtype(nb, flag):
    nb.run("""
        @tf.function
        def lift(heights, by):
            return heights + by
        precise = tf.constant([0.1, 0.2, 0.3], tf.float64)
        lift(precise, 5)
    """)
    ran = nb.check("lifted = [lift(tf.zeros(3), by) for by in range(10, 19)]", flag)
    assert ran.error is None, ran.output
    assert nb.value("np.array(lifted).tolist()") == [[by] * 3 for by in range(10, 19)]
    nb.run("again = lift(precise, 5)")
    assert nb.value("again.numpy().tolist()") == [0.1 + 5, 0.2 + 5, 0.3 + 5]


# A `review` fix may give up export, if it says so.
def test_a_safe_fix_leaves_a_module_that_can_be_saved(nb):
    nb.run("""
        class Loudness(tf.Module):
            @tf.function(jit_compile=True)
            def measure(self, clips):
                return tf.reduce_sum(tf.square(clips), axis=1)
        meter = Loudness()
    """)
    ran = nb.check(
        "levels = [meter.measure(tf.ones((3, n))) for n in (4, 6, 9, 11, 13, 14, 17, 19)]", "--fix"
    )
    assert ran.error is None, ran.output
    nb.run("""
        tf.saved_model.save(meter, "meter")
        restored = tf.saved_model.load("meter").measure(tf.fill((3, 4), 2.0))
    """)
    assert nb.value("restored.numpy().tolist()") == [16, 16, 16]


def test_a_number_passed_as_a_tensor_keeps_its_precision(nb, flag):
    dates = [2460000.5 + 0.013 * n for n in range(9)]
    nb.run(f"""
        @tf.function
        def phase(period, date):
            return tf.math.floormod(tf.constant(date, tf.float64), period)
        period, dates = tf.constant(0.37, tf.float64), {dates}
    """)
    ran = nb.check("phases = [phase(period, date) for date in dates]", flag)
    assert ran.error is None, ran.output
    np.testing.assert_allclose(nb.value("np.array(phases)"), np.mod(dates, 0.37), atol=1e-9)


def test_a_long_loop_still_draws_from_its_python_iterator(nb, flag):
    nb.run("""
        import itertools
        @tf.function
        def wander(position):
            strides = itertools.cycle([0.03, 0.01, -0.06, 0.04])
            for _ in range(320):
                position = position + next(strides) * tf.exp(-tf.square(position))
            return position
        start = tf.constant(-0.4)
        eager = float(wander.python_function(start))
    """)
    ran = nb.check("traced = float(wander(start))", flag)
    assert ran.error is None, ran.output
    assert nb.value("traced") == pytest.approx(nb.value("eager"), abs=1e-4)


def test_a_number_that_picks_the_variables_to_train_does_not_become_a_tensor(nb, flag):
    nb.run("""
        trunk, head = tf.Variable(2.0), tf.Variable(3.0)
        @tf.function
        def tune(stage):
            with tf.GradientTape() as tape:
                cost = tf.square(trunk) + tf.square(head)
            thawed = [head]
            if stage > 5:
                thawed = [head, trunk]
            for weight, slope in zip(thawed, tape.gradient(cost, thawed)):
                weight.assign_sub(0.25 * slope)
            return cost
    """)
    ran = nb.check(
        """
        trunk.assign(2.0), head.assign(3.0)
        costs = [tune(stage) for stage in range(9)]
        """,
        flag,
    )
    assert ran.error is None, ran.output
    assert nb.value("float(trunk), float(head)") == (2 / 2**3, 3 / 2**9)


def test_a_split_does_not_leave_a_growing_array_to_give_a_wrong_value(nb, tmp_path, flag):
    (tmp_path / "energies.py").write_text(
        "import tensorflow as tf\n"
        "def total_energy(speeds):\n"
        "    parts = tf.TensorArray(tf.float32, size=1, dynamic_size=True)\n"
        "    for n in tf.range(tf.shape(speeds)[0]):\n"
        "        parts = parts.write(n, 0.5 * tf.square(speeds[n]))\n"
        "    return tf.reduce_sum(parts.stack())\n"
    )
    nb.run(f"import sys\nsys.path.insert(0, {str(tmp_path)!r})\nimport energies")
    ran = nb.check(
        """
        @tf.function(jit_compile=True)
        def surplus(speeds):
            energy = energies.total_energy(speeds)
            budget = tf.numpy_function(np.median, [speeds], tf.float32)
            return 2.0 * (energy - budget)
        left = surplus(tf.constant([2.0, 4.0, 6.0]))
        """,
        flag,
    )
    if ran.error:
        assert "unsupported-op" in ran.rules, ran.output
    else:
        assert nb.value("float(left)") == 48, ran.output


@pytest.mark.parametrize(
    ("index", "has_fix"),
    [
        ("tf.math.is_nan(x)", True),
        ("~tf.math.is_finite(x)", True),
        ("tf.greater(x, 2.0)", True),
        ("tf.math.is_nan(x[:, 0])", True),
        ("tf.argmax(x[1])", True),
        ("-1", True),
        ("tf.argsort(x[1])[:1]", False),
        ("[0, 1]", False),
        ("0, tf.math.is_nan(x[0])", False),
    ],
)
def test_an_assignment_at_computed_places_gives_what_numpy_does(nb, index, has_fix):
    nb.run("x = np.array([[np.nan, 1], [2, 3]], 'float32')")
    clean = f"@tf.function\ndef clean(x):\n    x[{index}] = 0\n    return x"
    ran = nb.check(f"{clean}\ny = clean(tf.constant(x))")
    assert ran.rules == ["assignment-in-place"], ran.output
    for text in ran.report.fixed_cells().values():
        nb.run(text)
        nb.run(f"x[tuple(map(np.asarray, ({index},)))] = 0")
        np.testing.assert_array_equal(*nb.value("y.numpy(), x"))
    assert bool(ran.report.fixed_cells()) == has_fix
