import pytest
from support.text import Cells

from tfdebug_ext.analysis import arguments, calls, effects, places, symbols, syntax, types, wrappers
from tfdebug_ext.model.python import Place

CLASSES = """
    class Base:
        def __call__(self, x):
            return self.score(x)
        def score(self, x): ...
    class Child(Base):
        def score(self, x):
            return super().score(x)
    class Stranger:
        def score(self, x): ...
    def plain(x): ...
"""


def lines_reached(cells, text):
    return [function.lineno for function in calls.callees(cells.program, cells.node(text))]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("use = plain", [10]),
        ("use = tf.function(plain)", [10]),
        ("use = tf.function(jit_compile=True)(plain)", [10]),
        ("import functools\nuse = functools.partial(plain)", [10]),
        ("use = Child()", [2]),
        ("thing = Stranger()\nuse = thing.score", [9]),
        ("use = np.sum", []),
    ],
)
def test_a_call_is_followed_through_aliases_wrappers_and_objects(text, lines):
    assert lines_reached(Cells(CLASSES, f"{text}\nuse(1)"), "use(1)") == lines


def test_a_call_on_self_may_reach_an_overriding_method_but_no_stranger():
    cells = Cells(CLASSES)
    assert lines_reached(cells, "self.score(x)") == [4, 6]
    assert lines_reached(cells, "super().score(x)") == [4]


def test_callers_are_found_in_all_cells_and_an_escape_is_told():
    cells = Cells("def f(x): ...", "g = tf.function(f)\ng(1)", "f(2)\nrows.map(f)")
    found = calls.callers(cells.program, cells.node("def f"))
    assert sorted(map(syntax.text, found.calls)) == ["f(2)", "g(1)"]
    assert [syntax.text(syntax.parent(node)) for node in found.escapes] == ["rows.map(f)"]


def test_a_cell_that_was_replaced_is_no_longer_live():
    cells = Cells("def f(x): ...\nf(1)", "def f(x, y): ...\nf(1, 2)")
    found = calls.callers(cells.program, cells.node("def f", 1))
    assert list(map(syntax.text, found.calls)) == ["f(1, 2)"]


def test_options_are_followed_through_a_function_that_forwards_them():
    cells = Cells("def make(f, **options):\n    return wrap(f, **options)\nmake(g, fast=True)")
    given = arguments.argument(cells.program, cells.node("wrap(f, **options)"), "fast")
    assert syntax.literal(given) is True


@pytest.mark.parametrize(
    ("opening", "callee", "matches"),
    [
        ("import tensorflow as flow", "flow.range", True),
        ("from tensorflow import range as count", "count", True),
        ("count = tf.range", "count", True),
        ("def count(n): ...", "count", False),
        ("", "range", False),
    ],
)
def test_a_library_function_is_known_under_any_name(opening, callee, matches):
    cells = Cells(opening, f"{callee}(3)")
    assert bool(symbols.called(cells.program, cells.node(f"{callee}(3)"), "tf.range")) == matches


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ("return tf.reduce_sum(random_features) * np.sqrt(2.0)", set()),
        ("rows = []\n    rows.append(x)\n    return rows", set()),
        ("log.append(x)", {"write"}),
        ("alias = log\n    alias.append(x)", {"write"}),
        ("note(log)", {"write"}),
        ("note([])", set()),
        ("setattr(x, 'a', 1)", {"write"}),
        ("return next(x)", {"draw"}),
        ("return np.random.rand()", {"draw"}),
        ("return tf.random.normal([])", {"op"}),
        ("return tf.py_function(note, [x], [])", {"op"}),
        ("x.assign_add(1)", {"op"}),
        ("return keras.layers.Dense(2)", {"create"}),
        ("return float(t)", {"value"}),
        ("print(x)", {"output"}),
        ("return mystery(x)", {"unknown"}),
    ],
)
def test_effects(body, kinds):
    helper = "log = []\ndef note(rows):\n    rows.append(1)\n"
    cells = Cells(helper, f"def f(x):\n    {body}\n", t="float32")
    assert {e.kind for e in effects.effects(cells.program, cells.node("def f").body)} == kinds


@pytest.mark.parametrize(
    ("statement", "interferes"),
    [
        ("state['budget'] += 1", True),
        ("raise_budget()", True),
        ("same = state\n    same['budget'] = 2", True),
        ("other['budget'] = 2", False),
        ("t += 1", False),
    ],
)
def test_a_loop_that_changes_what_an_expression_reads(statement, interferes):
    helper = "state, other = {}, {}\ndef raise_budget():\n    state.update(budget=9)\n"
    cells = Cells(helper, f"while t < state['budget']:\n    {statement}\n")
    loop = cells.node("while")
    found = effects.interference(cells.program, loop.body, loop.test.comparators[0])
    assert bool(found) == interferes


@pytest.mark.parametrize(
    ("text", "kind", "dtype"),
    [
        ("x * 2 + n", "symbolic", "float64"),
        ("tf.cast(x, tf.int64)[0]", "symbolic", "int64"),
        ("tf.shape(x)[0]", "symbolic", "int32"),
        ("x.shape[0]", "int", None),
        ("n / 2", "float", None),
        ("x > n", "symbolic", "bool"),
        ("x is None", "bool", None),
        ("double(x)", "symbolic", "float64"),
    ],
)
def test_a_value_is_inferred_from_what_the_run_saw(text, kind, dtype):
    cells = Cells(f"def double(x):\n    return 2 * x\ny = {text}", x="float64", n=3)
    value = types.value_of(cells.program, cells.node("y =").value)
    assert (value.kind, value.dtype) == (kind, dtype)


@pytest.mark.parametrize(
    ("body", "is_cache"),
    [
        ("if self.mask is None:\n        self.mask = x", True),
        ("if not hasattr(self, 'mask'):\n        self.mask = x", True),
        ("if self.mask is not None:\n        return\n    self.mask = x", True),
        ("if not self.ready:\n        self.mask = x\n        self.ready = True", True),
        ("if x is not None:\n        self.mask = x", False),
    ],
)
def test_a_store_under_a_test_of_its_own_place_is_a_cache(body, is_cache):
    cells = Cells(f"def f(self, x):\n    {body}\n")
    store = syntax.targets(cells.node("self.mask = x"))[0]
    assert bool(places.cache_guard(cells.program, store)) == is_cache


def test_the_newest_wrapper_comes_first_whatever_its_line():
    cells = Cells("def f(x): ...\n\nold = tf.function(f)", "new = tf.function(f, jit_compile=True)")
    found = wrappers.wrappers(cells.program, cells.node("def f"))
    assert [syntax.source_of(each.node).cell for each in found] == [2, 1]


def test_a_trace_began_with_the_store_of_the_latest_cell():
    cells = Cells("steps = 1\n\nrate = 0.1", "rate = 0.2", "def f(x):\n    return rate * x")
    place, traced_at = Place("rate", "rate", "global"), syntax.frame_of(cells.node("return"))
    found = places.references(cells.program, place)
    assert [syntax.source_of(node).cell for node in found] == [1, 2, 3]
    assert places.first_store(cells.program, place, found, traced_at) is found[1]


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ("tf.math.is_nan(x)", "bool"),
        ("~tf.math.is_finite(x)", "bool"),
        ("tf.greater(x, 0) & tf.not_equal(x, 2)", "bool"),
        ("keras.ops.isnan(x)", "bool"),
        ("np.isinf(x)", "bool"),
        ("tf.sequence_mask(n)", "bool"),
        ("tf.sequence_mask(n, dtype=tf.float32)", "float32"),
        ("tf.where(x > 0)", "int64"),
        ("tf.where(x > 0, n, 0)", "int32"),
        ("tf.where(x > 0, 1, 0)", None),
        ("tf.math.count_nonzero(x > 0)", "int64"),
        ("tf.argsort(x)", "int32"),
        ("tf.argmax(x)", "int64"),
        ("tf.argmax(x, output_type=tf.int32)", "int32"),
        ("tf.shape(x, out_type=tf.int64)", "int64"),
        ("tf.sqrt(x)", "float32"),
        ("n / 2", "float64"),
        ("n // 2", "int32"),
    ],
)
def test_the_dtype_of_a_result_need_not_be_that_of_its_operands(expression, dtype):
    cells = Cells(f"y[{expression}] = 0", x="float32", n="int32")
    assert types.value_of(cells.program, cells.node(expression)).dtype == dtype


@pytest.mark.parametrize(
    ("made", "is_shared"),
    [
        ("log or []", True),
        ("first if x else second", True),
        ("logs.get('loss')", True),
        ("getattr(model, 'log')", True),
        ("[] if x else [0]", False),
        ("list(log)", False),
    ],
)
def test_a_write_to_an_object_that_was_only_picked_is_an_effect(made, is_shared):
    cells = Cells(f"def f(x):\n    own = {made}\n    own.append(x)")
    assert bool(effects.effects(cells.program, cells.node("def f").body, "write")) == is_shared
