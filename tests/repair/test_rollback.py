"""The fixed cell starts from where the first run started."""

import pytest
from support.editing import click, fix, told


def test_counters_containers_arrays_and_new_optimizer_slots_are_put_back(nb):
    nb.run("""
        class Trainer(tf.Module):
            def __init__(self):
                self.steps, self.log, self.best = 0, [], {}
        trainer, history, epoch = Trainer(), {"loss": []}, 0
        pixels, counts = np.full(2, 8.0), np.zeros(2)
        class Flat(keras.optimizers.schedules.LearningRateSchedule):
            def __call__(self, step):
                return 0.5
        w, optimizer = tf.Variable(1.0), keras.optimizers.SGD(Flat(), momentum=0.5)
        def tick():
            global epoch
            epoch += 1
    """)
    cell = """
        pixels = pixels / 2
        counts[0] += 1
        tick()
        trainer.steps += 1
        trainer.log.append(1)
        trainer.best[len(trainer.best)] = 1
        history["loss"].append(1)
        optimizer.apply([tf.constant(1.0)], [w])
        raise KeyError
    """
    ran = fix(nb, cell, {"raise KeyError": "pass"})
    assert ran.error is None, ran.output
    assert nb.value("pixels[0], counts[0], epoch, float(w)") == (4, 1, 1, 0.5)
    assert nb.value("trainer.steps, len(trainer.log), len(trainer.best)") == (1, 1, 1)
    assert nb.value("history, int(optimizer.iterations)") == ({"loss": [1]}, 1)


def test_the_dead_tensors_of_earlier_traces_are_cleared(nb):
    nb.run("""
        import functools
        class Lazy:
            def __init__(self):
                self.window = None
        lazy, cache, seen = Lazy(), {"kept": 1}, [2]
        ones = functools.lru_cache(lambda n: tf.ones(n))
        @tf.function
        def leak():
            lazy.window = lazy.extra = cache["dead"] = ones(2)
            seen.append(lazy.window)
        leak()
    """)
    ran = fix(nb, "raise KeyError", {"raise KeyError": "total = float(sum(ones(2)))"})
    assert "a trace had left a tensor there" in ran.output
    assert nb.value("vars(lazy), cache, seen, total") == ({"window": None}, {"kept": 1}, [2], 2)


KINDS = """
import argparse, collections, dataclasses, functools, os, random, types
@dataclasses.dataclass(slots=True)
class Slotted:
    n: int = 0
class Shared:
    n = 0
def counter():
    n = 0
    def bump():
        nonlocal n
        n += 1
        return n
    return bump
def remember(seen=[]):
    seen.append(1)
    return len(seen)
def halve(a):
    a /= 2
slotted, bump = Slotted(), counter()
config, flags = types.SimpleNamespace(n=0), argparse.Namespace(n=0)
data, tally, gone = {"x": [np.full(2, 8.0)]}, collections.Counter(), [1]
view, into, log = np.full((2, 2), 8.0)[:, 0], np.full(2, 8.0), []
append, rng, many = log.append, np.random.default_rng(0), [(n, [n]) for n in range(6000)]
boxes, cached, fresh = np.empty(1, object), functools.cache(lambda: []), functools.cache(lambda: [])
boxes[0] = []
cached().append(0)
class Cursor:
    at = 0
    def take(self):
        self.at += 1
        yield self.at
pipeline = tf.data.Dataset.from_generator(Cursor().take, tf.int32)
keras.utils.set_random_seed(0)
"""


def test_state_is_found_wherever_it_lives(nb):
    nb.run(KINDS)
    cell = """
        slotted.n += 1; Shared.n += 1; config.n += 1; flags.n += 1; tally["a"] += 1
        counts = bump(), remember(), len(gone), globals().get("counts")
        del gone
        boxes[0].append(1); cached().append(1); fresh().append(1)
        os.environ["RUNS"] = os.environ.get("RUNS", "") + "1"
        taken = [int(n) for n in pipeline]
        halve(data["x"][0]); halve(view); np.divide(into, 2, out=into); append(1); many.append(0)
        drawn = [rng.random(), random.random(), np.random.rand()]
        drawn += [float(tf.random.normal([])), float(keras.random.normal([]))]
        print("drew", drawn)
        raise KeyError
    """
    ran = fix(nb, cell, {"raise KeyError": "pass"})
    assert ran.error is None, ran.output
    assert nb.value("slotted.n, Shared.n, config.n, flags.n, tally['a'], len(log)") == (1,) * 6
    assert nb.value("counts, len(many)") == ((1, 1, 1, None), 6001)
    assert nb.value("data['x'][0][0], view[0], into[0]") == (4, 4, 4)
    assert nb.value("boxes[0], cached(), fresh(), taken") == ([1], [0, 1], [1], [1])
    assert nb.value("os.environ['RUNS']") == "1"
    first, second = (line for line in ran.output.splitlines() if line.startswith("drew"))
    assert first == second


def test_state_in_the_users_own_module_is_put_back(nb):
    nb.run("""
        import sys
        sys.path.insert(0, ".")
        _ = open("tools.py", "w").write("seen = []\\ndef note():\\n    seen.append(1)\\n")
    """)
    for runs in (1, 2):
        fix(nb, "from tools import note\nnote()\nraise KeyError", {"raise KeyError": "pass"})
        assert nb.value("sys.modules['tools'].seen") == [1] * runs


UNRESTORABLE = {
    "iterator": ("thing = iter(range(9))", "next(thing)", "`thing` (an iterator)"),
    "generator": ("thing = [(n for n in range(9))]", "next(thing[0])", "`thing[0]` (an iterator)"),
    "dataset": ("thing = iter(tf.data.Dataset.range(9))", "next(thing)", "`thing` (an iterator)"),
    "new file": ("", "open('log.txt', 'a').write('x')", "`log.txt` (a file)"),
    "open file": ("thing = open('log.txt', 'w')", "thing.write('x')", "`thing` (a file)"),
    "numpy file": ("", "np.save('a.npy', 1)", "`a.npy` (a file)"),
    "checkpoint": ("", "tf.train.Checkpoint(w=w).write('ck')", "`ck` (a file)"),
    "log": (
        "import logging\nlogging.getLogger('a').addHandler(logging.FileHandler('a.log'))",
        "logging.getLogger('a').error('x')",
        "`a.log` (a file)",
    ),
    "database": (
        "import sqlite3",
        "sqlite3.connect('a.db').execute('create table t(a)').connection.close()",
        "`a.db` (a file)",
    ),
    "command": ("", "!true", "what `!true` did"),
    "unknown": (
        "import array\nthing = array.array('i')",
        "thing.append(1)",
        "`thing` (an object of type `array`)",
    ),
    "large": (
        "from tfdebug_ext.runtime.state import transaction\ntransaction.MAX_DATA_BYTES = 80\n"
        "thing = np.ones(11)",
        "thing[3] *= 2",
        "`thing` (too large to keep)",
    ),
}


def test_what_cannot_be_put_back_is_named_and_nothing_is_touched(nb):
    nb.run("w = tf.Variable(0)")
    for runs, (setup, use, named) in enumerate(UNRESTORABLE.values(), 1):
        nb.run(setup or "pass")
        ran = fix(nb, f"w.assign_add(1)\n{use}\ndone = 'old'", {"'old'": "'new'"})
        assert f"Not applied yet: tfcheck cannot put back {named}, so" in told(ran)
        assert nb.value("int(w), done") == (runs, "old")


def test_what_is_only_read_is_no_obstacle(nb):
    nb.run("""
        import array, pathlib, re, threading, tempfile
        from tfdebug_ext.runtime.state import transaction
        transaction.MAX_DATA_BYTES = 800
        unused = (n for n in range(9))
        big, table, it = np.ones(999), array.array("i", [1]), iter(range(9))
        things = [pathlib.Path("."), re.compile("a"), threading.Lock(), iter([1]), tf.float32]
        data, w = tf.data.Dataset.range(3), tf.Variable(0)
        _ = open("in.txt", "w").write("1")
    """)
    cell = """
        for _ in range(1):
            it = iter(data)
            w.assign_add(int(big[0]) * table[0] * int(open("in.txt").read()) + int(next(it)))
        with tempfile.NamedTemporaryFile("w"):
            done = len(things), 'old'
    """
    ran = fix(nb, cell, {"'old'": "'new'"})
    assert nb.value("int(w), done") == (1, (5, "new")), ran.output


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_what_the_run_built_and_trained_is_trained_once(nb, library):
    nb.run(f"""
        import {library} as k
        def make():
            dense = k.layers.Dense(1, kernel_initializer="ones")
            return k.Sequential([dense]), k.optimizers.Adam(0.1)
        def train(net, optimizer):
            net.compile(optimizer, "mse")
            net.fit(np.ones((4, 2)), np.zeros(4), epochs=2, verbose=0)
        (net, optimizer), twin = make(), make()
        train(*twin)
    """)
    fix(nb, "train(net, optimizer)\ndone = 'old'", {"'old'": "'new'"})
    same = "all(map(np.allclose, net.get_weights(), twin[0].get_weights()))"
    assert nb.value(f"done, int(optimizer.iterations), {same}") == ("new", 2, True)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_model_that_a_later_cell_trained_is_not_built_again_unasked(nb, on_gpu):
    cell = "net = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])\ndone = 'old'"
    fix(nb, cell, {"'old'": "'new'"}, flags="")
    nb.run("net.weights[1].assign([7.0])")
    assert "the cell would make `net` anew" in click(nb, on_gpu=on_gpu)
    assert nb.value("float(net.weights[1][0])") == 7
    click(nb, agreed=True, on_gpu=on_gpu)
    assert nb.value("float(net.weights[1][0])") == 0
    nb.run("%tfcheck undo")
    assert nb.value("float(net.weights[1][0]), done") == (7, "old")


def test_what_an_earlier_cell_has_made_anew_is_no_obstacle_but_a_copy_is(nb):
    making = "w, x = tf.Variable(0), np.full(1, 8.0)"
    nb.run(making)
    fix(nb, "w.assign_add(1)\nx /= 2\ndone = 'old'", {"'old'": "'new'"}, flags="")
    nb.run("x = x.copy()")
    assert "both changed `x`" in click(nb)
    nb.run(making)
    click(nb)
    assert nb.value("int(w), x[0], done") == (1, 4, "new")


def test_a_rerun_on_the_gpu_does_not_train_twice(nb):
    nb.run("w = tf.Variable(0.0)")
    fix(nb, "tf.function(lambda: w.assign_add(1.0))()", {"1.0": "2.0"}, flags="")
    assert "Put back as before the earlier run: `w`" in click(nb, on_gpu=True)
    assert nb.value("float(w)") == 1


def test_a_fix_can_be_undone_once_the_reruns_on_the_gpu_after_it_are(nb):
    nb.run("w = tf.Variable(0.0)")
    fix(nb, "w.assign_add(1.0)", {"1.0": "5.0"})
    nb.run("""
        from tfdebug_ext.notebook.fixing import Request
        session = get_ipython().magics_manager.registry["TfCheck"].session
        fixed = session.newest_fix
        on_gpu = lambda: session.carry_out(Request(session.newest_result, (), on_gpu=True))
    """)
    assert nb.value("bool(on_gpu()), bool(on_gpu()), float(w)") == (True, True, 5)
    assert "Undo the run on the GPU first" in nb.run("session.undo(fixed)").output
    assert "Undone:" in nb.run("%tfcheck undo").output
    assert nb.value("float(w)") == 5
    assert "Undone:" in nb.run("%tfcheck undo").output
    assert nb.value("float(w)") == 1
    assert "no fix to undo" in nb.run("%tfcheck undo").output


def test_a_run_that_was_not_watched_asks_if_it_could_have_changed_anything(nb):
    nb.run("w = tf.Variable(0)\nf = tf.function(tf.unique_with_counts, jit_compile=True)")
    fix(nb, "pass", {"ones(1)": "ones(2)"}, flags="")
    nb.attempt("w.assign_add(1)\nf(tf.ones(1))")
    nb.run("%tfcheck")
    assert "what `w` held before this run was not recorded" in click(nb)


def test_what_a_failed_trace_half_built_works_afterwards(nb):
    nb.run("""
        net = keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones")])
        w, optimizer = tf.Variable(1.0), keras.optimizers.Adam(0.5)
    """)
    cell = """
        @tf.function
        def step(x):
            optimizer.apply([tf.reduce_sum(net(x))], [w])
            raise KeyError
        step(tf.ones((1, 2)))
    """
    ran = fix(nb, cell, {"raise KeyError": "pass"})
    assert ran.error is None, ran.output
    assert nb.value("round(float(w), 3), float(net(tf.ones((1, 2)))[0, 0])") == (0.5, 2)


def test_a_replaced_function_stays_reachable_without_its_graphs(nb):
    cell = "f = tf.function(lambda x: x + 0)\nf(1), f(2)"
    fix(nb, cell, {"+ 0": "- 0"})
    nb.run("import tfdebug_ext\nold = tfdebug_ext.replaced()['f']")
    assert nb.value("old is f, len(old._function_cache), int(old(3))") == (False, 0, 3)


def test_an_overwritten_weight_and_an_optimizer_that_was_refused_its_slots(nb):
    nb.run("""
        class Count(keras.Metric):
            def __init__(self):
                super().__init__()
                self.count = self.add_weight(shape=(), initializer="zeros")
            def update_state(self):
                self.count += 1.0
        count, w = Count(), tf.Variable(1.0)
        first, second = keras.optimizers.Adam(0.5), keras.optimizers.Adam(0.25)
        @tf.function
        def step(optimizer):
            optimizer.apply([tf.constant(1.0)], [w])
    """)
    cell = "tf.function(count.update_state)()\nstep(first)\nstep(second)"
    changes = {
        "self.count += 1.0": "self.count.assign_add(1.0)",
        "step(first)": "step(first)\nsecond.build([w])",
    }
    ran = fix(nb, cell, changes)
    assert ran.error is None, ran.output
    assert nb.value("float(count.count), round(float(w), 3)") == (1, 0.25)


@pytest.mark.parametrize(
    "rest",
    [
        "%time step()",
        "class Schedule:\n    def step(self): ...\nstep()",
        "step()\ndef step(): ...",
    ],
    ids=["under a magic", "beside a method of its name", "defined again"],
)
def test_what_a_function_of_the_cell_changes_is_put_back(nb, rest):
    nb.run("w, log = tf.Variable(0.0), []")
    cell = f"def step():\n    w.assign_add(1.0)\n    log.append(1)\n{rest}\nraise KeyError"
    ran = fix(nb, cell, {"raise KeyError": "pass"})
    assert ran.error is None, ran.output
    assert nb.value("float(w), log") == (1, [1])
