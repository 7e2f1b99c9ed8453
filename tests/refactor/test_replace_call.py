import pytest
from support.text import Cells, refused

from tfdebug_ext.analysis import syntax, wrappers
from tfdebug_ext.refactor import replace_call, tracing

DEFINED = "def f(x, axis=0, keep=False):\n    return x\n"


@pytest.mark.parametrize(
    "text",
    [
        "y = f(a, 1)",
        "y = f(axis=1, x=a)",
        "y = f(*(a, 1))",
        "options = dict(axis=1)\ny = f(a, **options)",
        "given = [a]\ny = f(*given, **{'axis': 1})",
    ],
)
def test_arguments_are_bound_in_any_spelling(text):
    cells = Cells(DEFINED + "a = 3", text)
    call = cells.node("y =").value
    bound = replace_call.bind(cells.program, call, "x", "axis")
    replace_call.substitute(cells.patch, call, "{tf}.g({x}, {axis})", **bound)
    assert cells.texts()[1].endswith("y = tf.g(a, 1)")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("y = f(a, keep=True)", "is given `keep`"),
        ("y = f(a, **load())", "not all the arguments"),
        ("given = (next(a), 1)\ny = f(*given)", "put together elsewhere"),
        ("given = (a, 1)\na = 4\ny = f(*given)", "put together elsewhere"),
    ],
)
def test_arguments_that_a_replacement_would_lose_are_refused(text, reason):
    cells = Cells(DEFINED + "a = 3", text)
    with refused(reason):
        replace_call.bind(cells.program, cells.node("y =").value, "x", "axis")


def test_a_draw_that_a_template_needs_twice_is_made_once():
    cells = Cells("y = f(tf.random.normal([3]))")
    call = cells.node("y =").value
    replace_call.substitute(cells.patch, call, "{x}[len({x}) - 1]", x=call.args[0])
    cells.gives("x = tf.random.normal([3])\ny = x[len(x) - 1]")


def test_an_operand_keeps_its_precedence():
    cells = Cells("y = f(a + b)")
    call = cells.node("y =").value
    replace_call.substitute(cells.patch, call, "abs({x}) * {x}", x=call.args[0])
    cells.gives("y = abs(a + b) * (a + b)")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("f(a)", "f(a, axis=2)"),
        ("f(a, 1)", "f(a, 2)"),
        ("f(\n    a,\n)", "f(\n    a,\n    axis=2,\n)"),
        ("f(n for n in a)", "f((n for n in a), axis=2)"),
        ("o = {'axis': 1}\nf(a, **o)", "o = {'axis': 2}\nf(a, **o)"),
        (
            "o = {'axis': 1}\nf(a, **o)\nprint(o)",
            "o = {'axis': 1}\nf(a, **{**o, \"axis\": 2})\nprint(o)",
        ),
    ],
)
def test_an_argument_is_set_however_it_is_passed(text, expected):
    cells = Cells(DEFINED, text)
    replace_call.set_argument(cells.patch, syntax.call_of(cells.node("f")), "axis", "2")
    cells.gives(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@tf.function\ndef f(): ...", "@tf.function(k=1)\ndef f(): ..."),
        ("@tf.function(j=2)\ndef f(): ...", "@tf.function(j=2, k=1)\ndef f(): ..."),
        ("def f(): ...\ng = tf.function(f)", "def f(): ...\ng = tf.function(f, k=1)"),
        ("def f(): ...\ng = tf.function(j=2)(f)", "def f(): ...\ng = tf.function(j=2, k=1)(f)"),
        (
            "jit = tf.function(j=2)\n@jit\ndef f(): ...\n@jit\ndef g(): ...",
            "jit = tf.function(j=2)\n@tf.function(j=2, k=1)\ndef f(): ...\n@jit\ndef g(): ...",
        ),
        (
            "from tensorflow import function as fn\n@fn\ndef f(): ...",
            "from tensorflow import function as fn\n@fn(k=1)\ndef f(): ...",
        ),
    ],
)
def test_an_option_of_one_function_is_set_however_it_is_wrapped(text, expected):
    cells = Cells(text)
    wrapper = tracing.find_wrapper(cells.patch, cells.node("def f"))
    tracing.set_option(cells.patch, wrapper, "k", "1")
    cells.gives(expected)


def test_the_last_option_goes_with_its_parentheses():
    cells = Cells("@tf.function(jit_compile=True)\ndef f(): ...")
    wrapper = wrappers.wrapper_of(cells.program, cells.node("def f"), compiled=True)
    tracing.remove_options(cells.patch, wrapper, "jit_compile")
    cells.gives("@tf.function\ndef f(): ...")


def test_a_function_with_a_python_effect_is_not_traced():
    cells = Cells("log = []\ndef note(x):\n    log.append(x)\ndef f(x):\n    note(x)\n")
    with refused("`log.append\\(x\\)` changes a Python object"):
        tracing.trace(cells.patch, cells.node("def f"))
