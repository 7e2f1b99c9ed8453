"""Each transformation does what it says, on a small text and without TensorFlow."""

import textwrap
from random import Random

import pytest
from support.cases import Case
from variants import variations
from variants.program import WORDS
from variants.sampling import variants

IMPORT = "import tensorflow as tf"
WITHOUT_TENSORFLOW = [kind for kind in variations.KINDS if kind != "library-keywords"]


class Scripted(Random):
    """Takes the names in turn, and otherwise always the first choice, or always the last."""

    def __init__(self, last):
        super().__init__(0)
        self._words, self._index = iter(WORDS), -1 if last else 0

    def choice(self, options):
        return next(self._words) if options is WORDS else options[self._index]

    def randrange(self, stop):
        return range(stop)[self._index]

    def random(self):
        return 0.99 if self._index else 0.0


def vary(transform, cell, setup="", verify="", last=False):
    """The lines of all three sections, less the blank ones."""
    case = transform(Case("", setup, textwrap.dedent(cell), verify), Scripted(last))
    return case and [line for line in (case.setup + case.cell + case.verify).splitlines() if line]


def test_names_change_in_every_section_but_not_where_something_else_spells_them():
    cell = "def f(x, rate, training): return x.x * k\ny = f(k, rate=2, training=True)"
    assert vary(variations.names, cell, "k = 1", "assert y") == [
        "birch = 1",
        "def alder(cedar, rate, training):",
        "    return cedar.x * birch",
        "delta = alder(birch, rate=2, training=True)",
        "assert delta",
    ]


def test_modules_get_other_aliases():
    assert vary(variations.module_aliases, "y = tf.exp(x)", IMPORT, "tf.exp(y)") == [
        *("import tensorflow as alder", "y = alder.exp(x)", "alder.exp(y)")
    ]


def test_functions_are_imported_directly_or_aliased_locally():
    cell = "@tf.function\ndef f(x): return tf.nn.relu(x)"
    assert vary(variations.function_aliases, cell, IMPORT) == [
        *("from tensorflow import function as birch", "from tensorflow import nn as alder", IMPORT),
        *("@birch", "def f(x):", "    return alder.relu(x)"),
    ]
    assert vary(variations.function_aliases, cell, IMPORT, last=True) == [
        *(IMPORT, "@tf.function", "def f(x):", "    alder = tf.nn.relu", "    return alder(x)")
    ]


def test_keywords_reach_functions_wrappers_classes_and_methods():
    setup = f"{IMPORT}\ndef f(x, y): pass\ng = tf.function(f)"
    setup += "\nclass A:\n def __init__(self, size): pass\n def run(self, batch): pass"
    cell = "f(1, 2), g(1, 2), A(3).run(4), f(*pair)"
    assert vary(variations.keywords, cell, setup)[-1] == (
        "(f(x=1, y=2), g(x=1, y=2), A(size=3).run(batch=4), f(*pair))"
    )
    assert vary(variations.keywords, "f(1, 2)", setup, last=True)[-1] == "f(1, y=2)"


def test_signatures_gain_stars_unless_keras_reads_them():
    cell = "def f(x): pass\nclass A:\n def call(self, x): pass"
    assert vary(variations.star_parameters, cell, last=True) == [
        *("def f(x, *alder_args, **birch_kwargs):", "    pass"),
        *("class A:", "    def call(self, x):", "        pass"),
    ]


def test_options_and_arguments_are_unpacked():
    cell = "@tf.function(jit_compile=True)\ndef f(x, k): pass\ny = f(1, k=2)"
    assert vary(variations.star_arguments, cell, IMPORT)[1:3] == [
        *("alder = {'jit_compile': True}", "@tf.function(**alder)")
    ]
    assert vary(variations.star_arguments, cell, IMPORT, last=True)[-3:] == [
        *("alder = (1,)", "birch = {'k': 2}", "y = f(*alder, **birch)")
    ]


def test_a_faulty_value_moves_to_a_function():
    assert vary(variations.helper, "def f(self, x):\n return self.g(x, scale)  # cause") == [
        *("def alder(birch, x):", "    return birch.g(x, scale)"),
        *("def f(self, x):", "    return alder(self, x)"),
    ]


def test_a_faulty_block_moves_with_its_inputs_and_outputs():
    cell = """
        def f(x, n):
            for i in range(n):  # cause
                x = y = x + i
            return y
    """
    assert vary(variations.helper, cell) == [
        *("def alder(n, x):", "    for i in range(n):", "        x = y = x + i"),
        *("    return (x, y)", "def f(x, n):", "    x, y = alder(n, x)", "    return y"),
    ]


def test_a_function_becomes_a_method():
    assert vary(variations.method, "@traced\ndef f(x): pass\nf(1)", verify="f(2)") == [
        *("class AlderUnit:", "    @traced", "    def f(self, x):", "        pass"),
        *("birch = AlderUnit()", "birch.f(1)", "birch.f(2)"),
    ]


def test_a_class_gains_a_base_or_a_subclass():
    cell = "class A(Layer):\n def call(self): pass\na = A()"
    assert vary(variations.inheritance, cell) == [
        *("class AlderUnit(Layer):", "    def call(self):", "        pass"),
        *("class A(AlderUnit):", "    pass", "a = A()"),
    ]
    assert vary(variations.inheritance, cell, last=True)[3:] == [
        *("class AlderUnit(A):", "    pass", "a = AlderUnit()")
    ]


@pytest.mark.parametrize(("body", "run"), [("return x", ["birch = alder()"]), ("w.assign(x)", [])])
def test_a_second_caller_runs_in_the_cell_only_if_that_changes_no_state(body, run):
    cell = f"def f(x): {body}\nfor n in range(3): f(n)"
    assert vary(variations.second_caller, cell, verify="assert w")[4:] == [
        *("def alder():", "    return [f(n) for n in range(3)]", *run, "assert w", "alder()")
    ]


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ("tf.cast(x.astype('float32'), tf.float32)", "tf.cast(x.astype('float64'), tf.float64)"),
        ("tf.zeros(tf.ones(1, tf.int32))", "tf.zeros(tf.ones(1, tf.int32), dtype=tf.float64)"),
        ("tf.Variable([-1.0])[tf.range(1)]", "tf.Variable([-1.0], dtype=tf.float64)[tf.range(1)]"),
        ("tf.fill([2], 0.5)", "tf.fill([2], tf.constant(0.5, tf.float64))"),
    ],
)
def test_floats_widen_and_integers_stay(narrow, wide):
    assert vary(variations.float64, narrow, IMPORT) == [IMPORT, wide]


@pytest.mark.parametrize("kind", WITHOUT_TENSORFLOW)
def test_a_transformation_that_does_not_apply_gives_none(kind):
    assert vary(variations.KINDS[kind], "print(1)") is None


@pytest.mark.parametrize("kind", WITHOUT_TENSORFLOW)
def test_a_seed_gives_the_same_variants_and_they_compile(kind):
    made = variants(seed=1, size=10, kinds=[kind])
    assert len(made) == 10
    assert made == variants(seed=1, size=10, kinds=[kind])
    for variant in made:
        compile(variant.setup + variant.cell + variant.verify, variant.name, "exec")
