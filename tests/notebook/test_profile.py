"""`--profile` puts the time where it was spent. Each cell has one part that dwarfs the rest."""

from xml.etree import ElementTree

import pytest
from support.graphs import picture_of

from tfdebug_ext import Report
from tfdebug_ext.views import bars

SORTING = """
    @tf.function(jit_compile={})
    def step(x):
        shifted = x + 1.0
        for _ in tf.range(2):
            shifted = tf.sort(-shifted, axis=1)  # <b>
        w.assign_add(1.0)
        return shifted[:, 0]
    for _ in range(12):
        step(x)
"""


@pytest.mark.parametrize("compiled", [False, True])
def test_the_slow_line_comes_first_and_the_cell_runs_once(nb, compiled):
    nb.run("w, x = tf.Variable(0.0), tf.random.normal((400, 800))")
    ran = nb.check(SORTING.format(compiled), "--profile")
    profile = Report.from_dict(ran.report.to_dict()).profile
    assert (profile.lines[0].location.line, nb.value("float(w)")) == (6, 12)
    assert min(profile.phases.tracing, profile.phases.compiling) > 0 == profile.phases.input
    assigned = sum(line.seconds for line in profile.lines)
    assert assigned + profile.unassigned == pytest.approx(profile.phases.running)
    assert "6 | shifted = tf.sort" in ran.output
    assert "# &lt;b&gt;" in bars.to_html(profile)
    drawn = ElementTree.fromstring(picture_of(ran.report.drawings[0]).svg)
    hot = (box for box in drawn.iter() if any(part.get("fill") == "#f7936f" for part in box))
    assert ["tf.sort" in "".join(box.itertext()) for box in hot] == [True]


def test_a_layer_of_a_sequential_gets_its_backward_pass_on_the_line_that_made_it(nb):
    nb.run("""
        net = keras.Sequential([
            keras.Input((32, 32, 1)),
            keras.layers.Conv2D(64, 1),
            keras.layers.Conv2D(128, 7, name="wide"),
            keras.layers.GlobalAveragePooling2D(),
        ])
        net.compile("sgd", "mse")
    """)
    cell = "net.fit(np.ones((64, 32, 32, 1)), np.ones((64, 128)), batch_size=16, verbose=0)"
    profile = nb.check(cell, "--profile").report.profile
    line, layer = profile.lines[0], profile.layers[0]
    assert (line.location.cell, line.location.line, layer.name) == (2, 4, "wide")
    assert 0 < line.backward < line.seconds
    assert (layer.seconds, layer.backward) == pytest.approx((line.seconds, line.backward))


def test_a_subclass_of_a_layer_gets_its_time_where_it_is_made_and_not_at_its_base(nb):
    nb.run("""
        class Wide(keras.layers.Conv2D):
            def __init__(self):
                super().__init__(128, 7)
        net = keras.Sequential([keras.Input((32, 32, 64)), Wide()])
    """)
    cell = "net.predict(np.ones((64, 32, 32, 64)), batch_size=16, verbose=0)"
    assert nb.check(cell, "--profile").report.profile.lines[0].location.line == 4


@pytest.mark.parametrize("loop", ["for row in rows:\n    step(row)", "run(iter(rows))"])
def test_waiting_for_input_and_python_are_told_apart(nb, loop):
    nb.run("""
        import time
        def produce():
            for n in range(4):
                time.sleep(0.1)
                yield n
        rows = tf.data.Dataset.from_generator(produce, output_signature=tf.TensorSpec((), "int32"))
        step = tf.function(tf.square)
        run = tf.function(lambda source: sum(next(source) for _ in range(4)), autograph=False)
    """)
    phases = nb.check(f"time.sleep(0.3)\n{loop}", "--profile").report.profile.phases
    assert phases.input > 0.25 and phases.python >= 0.3


def test_the_users_own_profiler_is_left_alone(nb):
    cell = """
        tf.profiler.experimental.start("logs")
        tf.function(lambda x: x + 1)(tf.ones(2))
        tf.profiler.experimental.stop()
    """
    ran = nb.check(cell, "--profile")
    assert (ran.error, "Another profiler was running" in ran.output) == (None, True)
    assert nb.value("len(tf.io.gfile.glob('logs/plugins/profile/*/*.xplane.pb'))") == 1


def test_there_is_no_profile_unasked_and_one_for_a_block(nb):
    assert "profile" not in nb.check("tf.function(tf.square)(2.0)").report.to_dict()
    nb.run("""
        import tfdebug_ext
        with tfdebug_ext.check(profile=True) as run:
            tf.function(tf.square)(2.0)
    """)
    assert nb.value("run.report.profile.phases.tracing") > 0
