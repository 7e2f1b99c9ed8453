"""An edit to an earlier cell takes effect, and costs no weights, training or download."""

import pytest
from support.editing import fix, told

from tfdebug_ext.views.html import to_html

NET = """
class Net(keras.Model):
    def __init__(self, units):
        super().__init__()
        self.hidden = keras.layers.Dense(units)
        self.scale = 1.0
    def call(self, x):
        return self.hidden(x) * self.scale
"""

TRAIN = """
x, y = tf.ones((2, 3)), tf.zeros((2, 2))
net.compile("adam", "mse")
history = net.fit(x, y, verbose=0)
state = lambda: [v.numpy().tolist() for v in (*net.weights, *net.optimizer.variables)]
trained, first, predicted = state(), net, net.predict(x, verbose=0)
"""


def test_a_changed_init_reaches_a_trained_model_and_its_optimizer(nb):
    nb.run(NET + "net = Net(2)")
    nb.run(TRAIN)
    changes = {
        "self.scale = 1.0": "self.scale = 1.0\n        self.head = keras.layers.Dense(units)",
        "self.hidden(x) * self.scale": "self.head(self.hidden(x))",
    }
    ran = fix(nb, "out = net(x)", changes)
    assert "Give `net` `self.head`, without building it again." in told(ran)
    assert "Trace afresh at the next call: `net`" in told(ran)
    assert nb.value("net is first is history.model, len(net.weights)") == (True, 4)
    assert nb.value("all(old in state() for old in trained)")
    assert nb.value("np.allclose(net.predict(x, verbose=0), out)"), "Keras's own trace is dropped"
    nb.run("head = net.head.kernel.numpy()\nnet.fit(x, y, verbose=0)")
    assert nb.value("int(net.optimizer.iterations), (head != net.head.kernel.numpy()).any()") == (
        2,
        True,
    )
    nb.run("later = state()")
    assert "later cells have changed: `" in nb.run("%tfcheck undo").output
    assert nb.value("state() == later, hasattr(Net(2), 'head')") == (True, False)


def test_undo_takes_a_new_sublayer_off_a_model_and_its_optimizer(nb):
    nb.run(NET + "net = Net(2)")
    nb.run(TRAIN)
    fix(nb, "pass", {"= 1.0": "= 1.0\n        self.extra = self.add_weight(shape=())"})
    assert nb.value("len(net.weights)") == 3
    nb.run("%tfcheck undo\nnet.fit(x, y, verbose=0)")
    assert nb.value("hasattr(net, 'extra'), len(net.weights), len(state())") == (False, 2, 8)


def test_a_factory_runs_again_only_if_it_must_and_asks_before_it_empties_anything(nb):
    nb.run("""
        def make_agent():
            seen, calls = [], 0
            def act(x):
                nonlocal calls
                calls += 1
                return x + 1
            return {"act": act, "buffer": seen, "noise": np.random.rand(3), "mode": "old"}
        agent = make_agent()
    """)
    nb.run("agent['buffer'].append('step')\nagent['act'](0)\nfirst = id(agent)")
    fix(nb, "pass", {"x + 1": "x + 2"})
    assert nb.value("id(agent) == first, agent['act'](0)") == (True, 2)
    ran = fix(nb, "pass", {'"old"': '"new"'})
    lost = "what `agent['act'].calls` holds, what `agent['buffer']` holds, what `agent['noise']`"
    assert f"Not applied yet: it would lose {lost}" in told(ran)
    assert nb.value("id(agent) == first, agent['buffer']") == (True, ["step"])


def test_python_values_become_variables_that_keep_their_values(nb):
    nb.run("""
        class Meter(tf.Module):
            def __init__(self, width):
                self.__count = 0
                self.total = tf.zeros(width)
            def add(self, x):
                self.__count += 1
                self.total += x
        class Table(keras.Layer):
            def build(self, shape):
                depth = shape[-1]
                self.table = tf.ones(depth)
            def call(self, x):
                return x + self.table
        meters, table, rate = [Meter(2)], Table(), 0.5
        table(tf.ones((1, 3)))
    """)
    nb.run("meters[0].add(tf.ones(2))\nrate *= 0.5")
    changes = {
        "self.__count = 0": "self.__count = tf.Variable(0)",
        "= tf.zeros(width)": "= tf.Variable(tf.zeros(width))",
        "self.__count += 1": "self.__count.assign_add(1)",
        "self.total += x": "self.total.assign_add(x)",
        "tf.ones(depth)": "tf.fill([depth], 2.0)",
        "def call(self, x)": "def call(self, x, training=False)",
        "x + self.table": "x + self.table * training",
        "Table(), 0.5": "Table(), tf.Variable(0.5)",
        "rate *= 0.5": "rate.assign(rate * 0.5)",
    }
    ran = fix(nb, "tf.function(meters[0].add)(tf.ones(2))", changes)
    assert ran.error is None, ran.output
    assert nb.value("int(meters[0]._Meter__count), meters[0].total.numpy().tolist()") == (2, [2, 2])
    assert nb.value("table(tf.zeros((1, 3)), training=True).numpy().tolist()") == [[2, 2, 2]]
    assert nb.value("isinstance(rate, tf.Variable), float(rate)") == (True, 0.25)


def test_a_helper_reaches_traces_closures_and_datasets_but_nothing_else_runs(nb):
    nb.run("""
        loads = []
        def load_data():
            loads.append(1)
            return tf.data.Dataset.range(1, 3)
        def scale(x):
            return x * 2
        def make_step():
            def step(x):
                return x + 100
            return step
        @tf.function
        def decorated(x):
            return x
    """)
    nb.run("""
        raw = load_data()
        data = raw.map(scale)
        data = data.batch(2)
        traced, other, held = tf.function(lambda x: scale(x)), tf.function(tf.abs), [decorated]
        steps = {"train": make_step()}
        traced(tf.constant(1)), other(tf.constant(1))
    """)
    changes = {
        "x * 2": "x * 3",
        "x + 100": "x + 200",
        "@tf.function\n": "@tf.function(jit_compile=True)\n",
    }
    ran = fix(nb, "pass", changes)
    assert "Run In [3], line 2, `data = raw.map(scale)`." in told(ran)
    assert nb.value("loads, next(data.as_numpy_iterator()).tolist()") == ([1], [3, 6])
    assert nb.value("int(traced(tf.constant(1))), steps['train'](0)") == (3, 200)
    assert nb.value("held[0]._jit_compile, len(other._function_cache)") == (True, 1)
    nb.run("%tfcheck undo")
    assert nb.value("int(traced(tf.constant(1))), held[0]._jit_compile") == (2, None)
    assert nb.value("next(data.as_numpy_iterator()).tolist()") == [2, 4]


def test_a_model_that_must_be_built_again_keeps_weights_and_optimizer_state(nb):
    nb.run("""
        def make_net():
            h = inputs = keras.Input((3,))
            h = keras.layers.Dense(2)(h)
            return keras.Model(inputs, h)
    """)
    nb.run("net = make_net()\nfrozen = net.layers[-1]\nunrelated = object()")
    nb.run(TRAIN + "mark = unrelated, history")
    changes = {
        "    h = keras.layers.D": "    h = keras.layers.Rescaling(1.0)(h)\n    h = keras.layers.D"
    }
    planned = fix(nb, "pass", changes, flags="").report.findings[0].fixes[0].plan
    assert nb.value("len(net.layers)") == 2, "a plan runs nothing"
    assert "Run In [3], line 1, `net = make_net()`." in planned
    assert not [step for step in planned if "fit(" in step]

    ran = fix(nb, "pass", changes)
    assert "Carry the weights and optimizer state of `net`" in told(ran)
    assert nb.value("len(net.layers), state() == trained, mark == (unrelated, history)") == (
        3,
        True,
        True,
    )
    assert nb.value("frozen is net.layers[2]")
    nb.run("import tfdebug_ext\nnet.fit(x, y, verbose=0)")
    assert nb.value("int(net.optimizer.iterations), len(tfdebug_ext.replaced()['net'].layers)") == (
        2,
        2,
    )


def test_an_object_whose_arguments_are_unknown_is_built_again(nb):
    nb.run(NET + "net = Net(1 + 1)")
    nb.run(TRAIN)
    changes = {"self.scale = 1.0": "self.scale = 1.0\n        self.width = units"}
    assert "`net = Net(1 + 1)`" in told(fix(nb, "pass", changes))
    assert nb.value("net.width, state() == trained") == (2, True)


def test_a_functional_model_and_a_changed_compile_line_keep_their_state(nb):
    nb.run("""
        inputs = keras.Input((3,))
        h = keras.layers.Dense(2)(inputs)
        h = keras.layers.Activation("linear")(h)
        net = keras.Model(inputs, h)
    """)
    nb.run(TRAIN.replace("first, ", "").replace(" net, net", " net"))
    fix(nb, "pass", {'"mse")': '"mae")'})
    assert nb.value("net.loss, state() == trained") == ("mae", True)
    fix(nb, "pass", {'"linear"': '"tanh"'})
    assert nb.value("net.layers[2].activation.__name__, net.loss") == ("tanh", "mae")
    assert nb.value("state() == trained")


def test_what_cannot_be_carried_over_is_named_and_waits_for_consent(nb):
    nb.run(NET + "net = Net(2)")
    nb.run(TRAIN)
    ran = fix(nb, "pass", {"Dense(units)": "Dense(units + 1)"})
    assert "Not applied yet: it would lose `net.hidden.bias`, `net.hidden.kernel`" in told(ran)
    assert nb.value("state() == trained, net(x).shape[1], Net(2).hidden.units") == (True, 2, 2)
    assert "Lost, unless you undo" in nb.run("%tfcheck proceed").output
    assert nb.value("net(x).shape[1]") == 3
    assert "No fix is waiting" in nb.run("%tfcheck proceed").output
    nb.run("%tfcheck undo")
    assert nb.value("state() == trained, net(x).shape[1]") == (True, 2)


def test_a_download_that_the_edit_needs_waits_for_consent(nb):
    nb.run("""
        loads = []
        def load_data():
            loads.append(1)
            return tf.data.Dataset.range(1, 3)
        def scale(x):
            return x * 2
        data = load_data()
        data = data.map(scale)
    """)
    ran = fix(nb, "pass", {"x * 2": "x * 3"})
    assert "Not applied yet: In [2], line 7, `data = load_data()` has to run again" in told(ran)
    assert nb.value("loads, scale(1)") == ([1], 2)
    nb.run("%tfcheck proceed")
    assert nb.value("loads, [int(n) for n in data]") == ([1, 1], [3, 6])


def test_cells_that_ran_twice_or_were_superseded_or_timed(nb):
    kind = "class Box:\n    def size(self):\n        return 1"
    nb.run(kind)
    nb.run("older = Box()")
    nb.run(kind)
    nb.run("newer = Box()\ndef double(x):\n    return x + x\nkept = [double]")
    nb.run("def double(x):\n    return 'mine'")
    nb.run("""
        %%time
        steps = 0
        for _ in range(3):
            def bump(x):
                return x + 10
            steps = bump(steps)
    """)
    changes = {
        "return 1": "return 2",
        "x + x": "x + x + x",
        "for _ in range(3):\n    def bump(x):\n        return x + 10\n": "def bump(x):\n"
        "    return x + 20\nfor _ in range(3):\n",
    }
    ran = fix(nb, "pass", changes)
    assert nb.value("older.size(), newer.size(), isinstance(newer, Box)") == (2, 2, True)
    assert nb.value("kept[0](1), double(1), bump(0), steps") == (3, "mine", 20, 30)
    assert "Do not repeat In [7], line 5" in told(ran)


def test_a_function_that_is_wrapped_elsewhere_takes_a_new_parameter(nb):
    nb.run("def shift(x):\n    return x\nfast = tf.function(shift)")
    fix(nb, "pass", {"(x):\n    return x": "(x, by=0):\n    return x + by"})
    assert nb.value("int(fast(1, by=2))") == 3


def test_an_edit_that_raises_changes_nothing(nb):
    nb.expects_faults = True
    nb.run("def one():\n    return 1\nlimit = 5")
    ran = fix(nb, "pass", {"return 1": "return 2", "limit = 5": "limit = 1 / 0"})
    assert "nothing was changed: the edited code raised ZeroDivisionError" in told(ran)
    assert nb.value("one(), limit") == (1, 5)


def test_the_widgets_ask_before_a_loss_and_the_plan_stays_text_in_html(nb):
    nb.run("w = tf.Variable([1.0, 2.0], name='<b>')")
    ran = fix(nb, "pass", {"[1.0, 2.0]": "[0.0]"}, flags="")
    assert "&lt;b&gt;" in to_html(ran.report).partition("<b>Plan</b>")[2]
    nb.run("""
        from tfdebug_ext.notebook.ui.buttons import Buttons
        session = get_ipython().magics_manager.registry["TfCheck"].session
        buttons = Buttons(session, session._result)
        buttons.show()
        state = lambda: (w.numpy().tolist(), buttons._anyway.layout.display)
    """)
    assert nb.value("state()") == ([1, 2], "none")
    assert nb.value("buttons._apply_buttons[0].click() or state()") == ([1, 2], None)
    assert nb.value("buttons._anyway.click() or state()") == ([0], "none")
    assert nb.value("buttons._undo.click() or state()") == ([1, 2], "none")


def test_plain_variables_counters_and_a_closures_optimizer_are_carried_over(nb):
    nb.run("""
        !true
        class Line(tf.Module):
            def __init__(self, start):
                self.w, self.steps, self.log, self.rate = tf.Variable(start), 0, [], 1.0
            def train(self, optimizer):
                optimizer.apply([tf.constant(1.0)], [self.w])
                self.steps += 1
                self.log.append(self.steps)
        def make():
            return Line(4.0)
        def make_step(line):
            inner = keras.optimizers.SGD(1.0, momentum=0.5)
            def step():
                inner.apply([(lambda: tf.constant(1.0))()], [line.w])
            return step
        with tf.device("CPU"):
            line = make()
        outer, step = keras.optimizers.SGD(1.0, momentum=0.5), make_step(line)
    """)
    nb.run("line.train(outer)\nstep()")
    changes = {"Line(4.0)": "Line(5.0)", "    def step": "    @tf.function\n    def step"}
    ran = fix(nb, "pass", changes)
    assert nb.value("float(line.w), line.steps, list(line.log)") == (2, 1, [1]), ran.output
    nb.run("line.train(outer)\nstep()")
    assert nb.value("float(line.w), len(step._function_cache) > 0") == (-1, True)


def test_an_lstm_under_a_strategy_is_built_again_as_a_masked_one(nb):
    nb.run("""
        strategy = tf.distribute.MirroredStrategy(["CPU:0"])
        with strategy.scope():
            net = keras.Sequential([keras.Input((3, 1))])
            net.add(keras.layers.LSTM(2))
            net.compile("adam", "mse")
            net.optimizer.build(net.trainable_weights)
        values = lambda: [v.numpy().tolist() for v in (*net.weights, *net.optimizer.variables)]
    """)
    nb.run("net.optimizer.variables[-1].assign(tf.ones(8))\ntrained = values()")
    changes = {
        "keras.layers.LSTM": "MaskedLSTM",
        "with ": "from tfdebug_ext.layers import *\nwith ",
    }
    fix(nb, "pass", changes)
    assert nb.value("type(net.layers[0]).__qualname__, values() == trained") == ("MaskedLSTM", True)


def test_weights_in_a_modules_list_are_carried_over_or_named(nb):
    nb.run("""
        class Stack(tf.Module):
            def __init__(self, width):
                self.kernels = [tf.Variable(tf.zeros(width)) for _ in range(2)]
        stack = Stack(2)
    """)
    nb.run("stack.kernels[1].assign([3.0, 4.0])")
    fix(nb, "pass", {"range(2)": "range(3)"})
    assert nb.value("[k.numpy().tolist() for k in stack.kernels]") == [[0, 0], [3, 4], [0, 0]]
    nb.run("%tfcheck undo")
    ran = fix(nb, "pass", {"tf.zeros(width)": "tf.zeros(width + 1)"})
    assert "it would lose `stack.kernels[0]`, `stack.kernels[1]`" in told(ran)


@pytest.mark.parametrize(
    "making",
    [
        "class Tuner:\n    def __call__(self):\n        w.assign_add(1)\n        return source()\n"
        "tuner = Tuner()\ndata = tuner()",
        "def train():\n    w.assign_add(1)\n    return source()\n"
        "data = source().take(0)\n%time data = train()",
        "def make():\n    %time w.assign_add(1)\n    return source()\ndata = make()",
    ],
    ids=["an instance", "bound under a magic", "done under a magic"],
)
def test_training_that_is_out_of_plain_sight_waits_for_consent(nb, making):
    nb.run("w, source = tf.Variable(0), lambda: tf.data.Dataset.range(1, 3)")
    nb.run(f"def scale(x):\n    return x * 2\n{making}\ndata = data.map(scale)")
    assert "has to run again, and may train" in told(fix(nb, "pass", {"x * 2": "x * 3"}))
    assert nb.value("int(w)") == 1
    nb.run("%tfcheck proceed")
    assert nb.value("[int(n) for n in data]") == [3, 6]


def test_later_lines_of_init_follow_a_changed_attribute(nb):
    nb.run("""
        class Grid(tf.Module):
            def __init__(self):
                self.n = 2
                self.w = tf.Variable(0.0)
                self.cells = self.n * self.n
                self.label = f"{self.cells} cells"
                self.edge = self.around()
            def around(self):
                return 4 * self.n
        grid = Grid()
    """)
    nb.run("w = grid.w\nw.assign(7.0)")
    fix(nb, "pass", {"self.n = 2": "self.n = 3"})
    assert nb.value("grid.n, grid.cells, grid.label, grid.edge") == (3, 9, "9 cells", 12)
    assert nb.value("grid.w is w, float(w)") == (True, 7)


def test_a_later_line_of_init_sees_the_first_value_of_what_becomes_a_variable(nb):
    nb.run("""
        class Meter(tf.Module):
            def __init__(self):
                self.total = tf.ones(())
                self.start = self.total * 2
                self.parts = {"total": self.total}
        meter = Meter()
    """)
    nb.run("meter.total += 4")
    fix(nb, "pass", {"tf.ones(())": "tf.Variable(tf.ones(()))"})
    assert nb.value("float(meter.total), float(meter.start)") == (5, 2)
    assert nb.value("meter.parts['total'] is meter.total")


def test_a_later_line_of_init_does_not_empty_a_buffer_or_draw_again_unasked(nb):
    nb.run("""
        class Replay:
            def __init__(self):
                self.size = 2
                self.rows = np.zeros(self.size)
                self.noise = np.random.rand(3) * self.size
                self.last = self.size - 1
            def store(self, row):
                self.rows[0] = row
        replay = Replay()
    """)
    nb.run("replay.store(7)")
    ran = fix(nb, "pass", {"size = 2": "size = 3"})
    assert "Not applied yet: `replay` would get `noise`, `rows` anew" in told(ran)
    assert nb.value("replay.rows.tolist()") == [7, 0]
    nb.run("%tfcheck proceed")
    assert nb.value("replay.rows.tolist(), replay.last") == ([0, 0, 0], 2)
