"""What a run records of the user's lines, asked as the analysis asks it."""

import pytest

SPY = """
from tfdebug_ext.model.source import Frame
from tfdebug_ext.rules import engine

def _spy(trace, probe, *args, diagnose=engine.diagnose):
    def at(mark, sources=(*trace.sources[::-1], *probe.observed.files())):
        ends = (Frame(s, n) for s in sources for n, line in enumerate(s.lines, 1)
                if line.rstrip().endswith("# " + mark))
        return next(ends)

    seen = probe.observed
    tools = dict(
        seen=seen, at=at, Frame=Frame,
        kinds=lambda name, mark: [value.kind for value in seen.values(name, at(mark))],
        texts=lambda name, mark: [value.text for value in seen.values(name, at(mark))],
        calls=lambda mark: [f.source.line(f.line).strip() for f in seen.callees(at(mark))],
        signature=lambda name, *at: str(seen.symbol(name, *at).signature),
    )
    _answers[:] = [eval(question, tools) for question in _questions]
    return diagnose(trace, probe, *args)

_answers = []
engine.diagnose = _spy
"""


@pytest.fixture
def expect(nb):
    """Run a cell, and compare the answers to some questions with the expected ones."""
    nb.run(SPY)

    def expect(cell, answers, run=nb.check):
        nb.run(f"_questions = {list(answers)!r}")
        ran = run(cell)
        assert dict(zip(answers, nb.value("_answers"), strict=True)) == answers
        return ran

    return expect


def test_converted_lines(expect):
    cell = """
        import collections, types
        x, scale = "a global", 2.0
        def helper(v):
            return v  # helper
        @tf.function
        def step(x, cfg, n, **opts):  # def
            kept = collections.deque([x])
            rate = 1
            rate = rate / 2  # before
            for i in tf.range(3):
                if i > 1:
                    x = helper(x) * scale  # block
            rows = [row * 2 for row in (x, x)]  # rows
            y = tf.map_fn(  # first
                lambda item: item + cfg.scale,  # second
                x)
            if n > 100:
                y = y + 1  # never
            return y  # return
        Config = collections.namedtuple("Config", "scale")
        for n in range(12):
            step(tf.ones(3), Config(0.5), n, fast=True)  # cell
        scale = "later"
    """
    expect(
        cell,
        {
            "kinds('x', 'block'), kinds('i', 'block')": (["symbolic"], ["symbolic"]),
            "kinds('rate', 'before'), kinds('rate', 'block')": (["int"], ["float"]),
            "kinds('y', 'before'), kinds('x', 'never')": ([], []),
            "texts('scale', 'block'), texts('cfg.scale', 'first')": (["2.0"], ["0.5"]),
            "kinds('kept', 'return'), kinds('v', 'helper')": (["list"], ["symbolic"]),
            "kinds('row', 'rows'), kinds('item', 'second')": (["symbolic"], ["symbolic"]),
            "seen.values('opts', at('def'))[0].keys": ("fast",),
            "len(texts('n', 'return')), texts('n', 'return')[-1]": (8, "11"),
            "calls('cell'), calls('block')": (["@tf.function"], ["def helper(v):"]),
            "calls('rows'), calls('first')": ([], ["lambda item: item + cfg.scale,  # second"]),
            "[seen.converted(at(m)) for m in ('block', 'cell', 'never')]": [True, False, None],
            "'Mul' in {node.op for node in seen.ops(at('block'))}": True,
            "seen.symbol('range', at('block')).module": "builtins",
            "seen.symbol('tf.map_fn', at('first')).package": "tensorflow",
            "seen.values('scale', Frame(at('cell').source, 0))[0].kind": "str",
        },
    )


def test_unconverted_lines_and_other_tracers(expect):
    cell = """
        class Net(keras.Model):
            def __init__(self, width=2):
                super().__init__()
                self.dense, self.last = keras.layers.Dense(width), None
            def twice(self, v):
                return v * 2  # twice
            @tf.autograph.experimental.do_not_convert
            def call(self, x, training=False):
                self.last = self.twice(x)  # call
                return self.dense(x)
        def main(size):
            net = Net()
            tf.function(net)(tf.ones((1, size)))  # main
            net.last = 0
            tf.data.Dataset.range(3).map(lambda n: n + size)  # map
            tf.vectorized_map(lambda row: row * size, tf.ones((2, 3)))  # pfor
        main(3)  # cell
    """
    expect(
        cell,
        {
            "seen.converted(at('call')), kinds('self.last', 'call')[0]": (False, "none"),
            "'Layer' in seen.symbol('self.dense', at('call')).classes": True,
            "signature('self.twice', at('call'))": "(v)",
            "signature('net', at('main'))": "(x, training=False)",
            "seen.symbol('self.weights', at('call'))": None,
            "calls('cell'), calls('call')": (["def main(size):"], ["def twice(self, v):"]),
            "seen.callees(at('main')) == (seen.symbol('net', at('main')).definition,)": True,
            "texts('size', 'main'), kinds('n', 'map')": (["3"], ["symbolic"]),
            "kinds('row', 'pfor')": ["symbolic"],
        },
    )


def test_symbols_are_seen_through_wrappers(expect):
    cell = """
        import functools
        def logged(f):
            @functools.wraps(f)
            def wrapper(*args, **kwargs):
                return f(*args, **kwargs)
            return wrapper
        @logged  # f
        def f(a: int, b=np.ones(2), *, c=(1, "x")): ...
        class Box:
            def __init__(self, size): ...  # init
            def __call__(self, x): ...
            def __getattr__(self, name): raise SystemExit
            @tf.function
            def step(self, x): ...
            @staticmethod
            def fixed(x): ...
            @classmethod
            def make(cls, x): ...
            @property
            def costly(self): raise SystemExit
        box, part, traced, max = Box(1), functools.partial(f, 1, c=2), tf.function(f), f
        tf.function(tf.square)(1.0)
    """
    expect(
        cell,
        {
            "signature('f'), signature('part')": (
                "(a, b=Ellipsis, *, c=(1, 'x'))",
                "(b=Ellipsis, *, c=2)",
            ),
            "{seen.symbol(n).definition.line - at('f').line for n in ('part', 'traced')}": {0},
            "{signature('box' + n) for n in ('', '.step', '.fixed', '.make')}": {"(x)"},
            "signature('Box'), seen.symbol('Box').definition.line - at('init').line": ("(size)", 0),
            "seen.symbol('Box').is_class, seen.symbol('box').is_class": (True, False),
            "[seen.symbol(n).name for n in ('np.sum', 'np.exp', 'traced')]": ["sum", "exp", "f"],
            "seen.symbol('box').classes": ("Box", "object"),
            "seen.symbol('box.costly'), seen.symbol('box.absent')": (None, None),
            "signature('tf.reduce_sum')": "(input_tensor, axis=None, keepdims=False, name=None)",
            "signature('tensorflow.concat')": "(values, axis, name='concat')",
            "seen.symbol('max').module, seen.symbol('min').module": ("__main__", "builtins"),
        },
    )


@pytest.mark.parametrize("watched", [True, False])
def test_the_frames_of_a_failure_in_a_module(nb, expect, tmp_path, watched):
    (tmp_path / "shapes.py").write_text("LIMIT = 3\ndef size(v):\n    return v.numpy()  # fails\n")
    nb.run(f"import sys\nsys.path.insert(0, {str(tmp_path)!r})\nimport shapes")
    cell = """
        @tf.function
        def step(x):
            half = x / 2
            return shapes.size(half)  # step
        step(tf.ones(2))  # cell
    """
    answers = {
        "kinds('v', 'fails'), kinds('half', 'step')": (["symbolic"], ["symbolic"]),
        "calls('cell'), calls('step')": (["@tf.function"], ["def size(v):"]),
        "seen.values('LIMIT', Frame(at('fails').source, 0))[0].number": 3,
        "[source.file for source in seen.files()]": [str(tmp_path / "shapes.py")],
    }
    expect(cell, answers, nb.check if watched else lambda c: nb.attempt(c) and nb.run("%tfcheck"))


def test_recording_keeps_nothing_alive_and_leaves_locals_alone(nb):
    ran = nb.check("""
        import weakref
        def frees():
            held = tf.Variable(1.0)
            alive = weakref.ref(held)
            tf.function(lambda x: x + 1)(1.0)
            del held
            return alive() is None
        def settings(a, b):
            given = locals()
            del given["a"]
            tf.function(lambda x: x + 1)(1.0)
            return list(given)
        result = frees(), settings(1, 2)
    """)
    assert ran.error is None
    assert nb.value("result") == (True, ["b"])


def test_recording_runs_no_code_of_the_users_and_leaves_arrays_resizable(nb):
    ran = nb.check("""
        asked = []
        class Decorator:
            def __get__(self, owner, kind): return self
            def __call__(self): ...
            def __getattr__(self, name): asked.append(name)
            def __eq__(self, other): asked.append("==")
            def __bool__(self): asked.append("bool")
        decorated, grown = Decorator(), np.zeros(2)
        tf.function(lambda x: x + 1)(1.0)
        grown.resize(3, refcheck=False)
    """)
    assert (ran.error, nb.value("asked")) == (None, [])
