import pytest
from support.text import Cells, refused

from tfdebug_ext.refactor import thread


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", "mask"),
        ("x", "x, mask"),
        ("x, /", "x, /, mask"),
        ("x, k=1", "x, k=1, *, mask"),
        ("*args, **kwargs", "*args, mask, **kwargs"),
    ],
)
def test_a_parameter_is_added_where_a_keyword_reaches_it(old, new):
    cells = Cells(f"def f({old}):\n    pass\n")
    thread.add_parameters(cells.patch, cells.node("def f"), "mask")
    cells.gives(f"def f({new}):\n    pass\n")


def test_overriding_methods_and_the_calls_in_every_cell_follow():
    base = "class A:\n    def step(self, x{}):\n        return x\n"
    derived = "class B(A):\n    def step(self, x{}):\n        return super().step(x{})\n"
    cells = Cells(base.format(""), derived.format("", ""), "a = A()\na.step(1)\n")
    thread.pass_in(cells.patch, cells.node("def step"), "mask", lambda call: "None")
    cells.gives(
        base.format(", mask"),
        derived.format(", mask", ", mask=None"),
        "a = A()\na.step(1, mask=None)\n",
    )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("def f(x):\n    pass\nlist(map(f, xs))\n", "hands `f` to other code"),
        ("def f(x):\n    pass\n", "no call"),
        ("@tf.function(input_signature=s)\ndef f(x):\n    pass\nf(1)\n", "input_signature"),
    ],
)
def test_a_function_whose_calls_cannot_follow_keeps_its_signature(text, reason):
    cells = Cells(text)
    with refused(reason):
        thread.pass_in(cells.patch, cells.node("def f"), "mask", lambda call: "None")
