import pytest
from support.text import Cells, refused

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.graph import TensorType
from tfdebug_ext.refactor import array_size, first_value, graph_loop, indexing

FLOATS = TensorType("float32", (3,))


def convert(text):
    cells = Cells(text, x="float32", w="float32")
    graph_loop.convert(cells.patch, cells.node("for i"), FLOATS)
    return cells


def test_a_counter_that_meets_floats_is_cast():
    cells = convert("def f(x):\n    for i in range(300):\n        x = x * i\n    return x\n")
    cells.gives("""
        def f(x):
            for i in tf.range(300):
                x = x * tf.cast(i, x.dtype)
            return x
    """)
    assert cells.fix().safety == "safe"


def test_a_state_that_another_tensor_may_broadcast_is_a_caveat():
    cells = convert("def f(x, w):\n    for i in range(300):\n        x = x + w\n    return x\n")
    assert cells.fix().safety == "review"


@pytest.mark.parametrize(
    ("body", "result", "reason"),
    [
        ("x = tf.cos(x)", "x / (i + 1)", "`i` is read after the loop"),
        ("x = x + np.random.rand()", "x", "another value each time"),
        ("x = tf.concat([x, x], 0)", "x", "another shape"),
    ],
)
def test_a_loop_that_needs_python_stays(body, result, reason):
    with refused(reason):
        convert(f"def f(x):\n    for i in range(300):\n        {body}\n    return {result}\n")


def test_a_list_becomes_a_tensor_array():
    convert("""
        def f(x):
            rows = []
            for i in range(300):
                rows.append(x)
            return tf.stack(rows)
    """).gives("""
        def f(x):
            rows = tf.TensorArray(tf.float32, size=300)
            for i in tf.range(300):
                rows = rows.write(i, x)
            return rows.stack()
    """)


FILLS = """
    def f(x, n):
        out = tf.TensorArray(tf.float32, {})
        for i in tf.range(n):
            out = out.write(i, x)
        return {}.stack()
"""


def size(result):
    cells = Cells(FILLS.format("size=0, dynamic_size=True", result), x="float32", n="int32")
    made = syntax.assigned_value(cells.node("out"))
    writing = (syntax.frame_of(cells.node("out.write(i, x)")),)
    array_size.fix_size(cells.patch, made, writing, (3,))
    return cells


def test_a_growing_array_gets_the_size_that_its_loop_fills():
    size("out").gives(FILLS.format("size=n", "out"))


def test_an_array_that_a_helper_may_write_to_keeps_growing():
    with refused("may write more"):
        size("add_eos(out)")


def test_only_an_index_into_a_tensor_is_a_candidate_for_a_gather():
    cells = Cells("y = kept[-2] * self.heads[-1](x)\n", kept="float32", self__heads=[1, 2])
    found = indexing.tensor_indices(cells.program, syntax.frame_of(cells.node("y =")))
    assert [syntax.text(item) for item, *_ in found] == ["kept[-2]"]


def test_a_random_mask_is_drawn_once_for_the_gather_and_its_size():
    sample = "def sample(x):\n    return tf.random.uniform([3]) > x\n"
    cells = Cells(sample, "y = tf.boolean_mask(x, sample(x))[-1]\n", x="float32")
    item = cells.node("tf.boolean_mask(x, sample(x))[-1]")
    indexing.to_gather(cells.patch, item, 0, "{tf}.shape({x})[0] - 1")
    assert cells.texts()[1].count("sample(x)") == 1


def test_a_name_that_one_branch_sets_gets_a_first_value():
    cells = Cells("def f(x):\n    if x > 0:\n        y = x * 2\n    return y\n", x="float32")
    first_value.set_before(cells.patch, cells.node("if x"), "y")
    cells.gives("""
        def f(x):
            y = tf.zeros_like(x * 2)
            if x > 0:
                y = x * 2
            return y
    """)
