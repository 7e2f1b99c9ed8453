import pytest
from support.text import Cells, refused

from tfdebug_ext.refactor import loop_options

OPTIONS = "tf.autograph.experimental.set_loop_options"


def test_a_bound_opens_the_body():
    cells = Cells("while t < n: t += 1  # count\n")
    loop_options.set_option(cells.patch, cells.node("while"), "maximum_iterations", "9")
    cells.gives(f"while t < n:\n    {OPTIONS}(maximum_iterations=9)\n    t += 1  # count\n")


def test_a_bound_joins_the_options_that_are_there():
    cells = Cells(f"while t < n:\n    {OPTIONS}(swap_memory=True)\n")
    loop_options.set_option(cells.patch, cells.node("while"), "maximum_iterations", "9")
    cells.gives(f"while t < n:\n    {OPTIONS}(swap_memory=True, maximum_iterations=9)\n")


def test_invariants_are_merged():
    cells = Cells(f"for t in x:\n    {OPTIONS}(shape_invariants=[(a, A), (b, B)])\n")
    loop_options.set_shape_invariants(cells.patch, cells.node("for"), {"b": "None"})
    cells.gives(f"for t in x:\n    {OPTIONS}(shape_invariants=[(a, A), (b, None)])\n")


def test_a_while_loop_gets_an_invariant_for_each_variable():
    call = "tf.while_loop(lambda *_: True, lambda i, a, b: (i, a, b), (0, x, y)"
    cells = Cells(f"{call})\n", x="float32")
    loop_options.set_shape_invariants(cells.patch, cells.node(f"{call})"), {"b": "None"})
    cells.gives(f"{call}, shape_invariants=(tf.TensorShape([]), x.shape, None))\n")


def test_unrolling():
    cells = Cells(f"for _ in tf.range(n):\n    {OPTIONS}(shape_invariants=[])\n    x += 1\n", n=3)
    loop_options.unroll(cells.patch, cells.node("for"))
    cells.gives("for _ in range(n):\n    x += 1\n")
    assert cells.fix().safety == "safe"


@pytest.mark.parametrize("body", ["pass\ny = i", "log.append(1)"])
def test_unrolling_that_python_can_notice_is_not_safe(body):
    cells = Cells(f"log = []\nfor i in tf.range(3):\n    {body}\n")
    loop_options.unroll(cells.patch, cells.node("for"))
    assert cells.fix().safety == "review"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("for i in tf.range(n): pass", "`n` is not a Python number"),
        ("for i in tf.range(3): break", "cut a pass short"),
        (f"for i in tf.range(3): {OPTIONS}(maximum_iterations=2)", "end the loop sooner"),
    ],
)
def test_loops_that_cannot_be_unrolled(text, reason):
    cells = Cells(text, n="int32")
    with refused(reason):
        loop_options.unroll(cells.patch, cells.node("for"))
