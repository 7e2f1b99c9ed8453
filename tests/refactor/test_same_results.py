"""Python that has been rewritten as ops computes what it did before, or is refused."""

import ast

import numpy as np
import pytest
import tensorflow as tf
from support.text import Cells, refused

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.python import Draw, Value
from tfdebug_ext.refactor import branches, draws, indexing, iterating, sizes, to_ops
from tfdebug_ext.refactor.promotion import Promotion

X = np.arange(9, dtype="float32").reshape(3, 3)


def cells_for(body, **given):
    """A function `f` of the given values. Arrays count as tensors."""
    seen = {
        name: Value("symbolic", "", str(value.dtype), value.shape)
        if isinstance(value, np.ndarray)
        else value
        for name, value in given.items()
    }
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return Cells(f"def f({', '.join(given)}):\n{lines}", **seen)


def run(text, given, convert=tf.constant):
    exec(text, names := {"np": np, "tf": tf})
    return names["f"](*(convert(v) if isinstance(v, np.ndarray) else v for v in given.values()))


def assert_same(cells, given, convert=tf.constant):
    old, new = run(cells.sources[0].text, given, convert), run(cells.texts()[0], given)
    assert tf.is_tensor(new) and new.shape == np.shape(old)
    np.testing.assert_allclose(new, old, rtol=1e-6)


@pytest.mark.parametrize(
    "expression",
    [
        "(x + 1).numpy() * 2",
        "-(x - 1).numpy()",
        "(x + 1).numpy()[0]",
        "((x > 1).numpy() == (x > 4).numpy())",
        "(x if flag else -x).numpy() if not flag else x + 1",
        "n.numpy().mean()",
        "n.numpy().std()",
        "(x > 1).numpy().mean()",
        "(x > 1).numpy().sum()",
        "pixels.numpy().sum()",
        "np.sum(pixels)",
        "np.cumsum(pixels)",
        "np.sum(x, axis=None)",
        "np.mean(waves) == 1j",
        "np.dot(x, x)",
        "np.trace(x)",
    ],
)
def test_numpy_becomes_ops(expression):
    given = {"x": X, "n": np.int32([1, 2]), "pixels": np.uint8([200, 100]), "flag": True}
    given["waves"] = np.complex64([1j, 1j])
    cells = cells_for(f"return {expression}", **given)
    to_ops.translate(cells.patch, cells.node("return"))
    assert_same(cells, given)


@pytest.mark.parametrize(
    "expression",
    ["np.argmax(x, axis=None)", "np.dot(x, cube)", "np.trace(cube)", "np.cumsum(x, 0, float)"],
)
def test_numpy_that_its_namesake_does_not_match_is_refused(expression):
    cells = cells_for(f"return {expression}", x=X, cube=np.stack([X] * 3))
    with refused("no op does the same"):
        to_ops.translate(cells.patch, cells.node("return"))


def test_a_printed_dict_keeps_its_keys():
    cells = Cells("print({'loss': x.numpy()}, f'and {x:.1f}')", x="float32")
    to_ops.translate(cells.patch, cells.node("print("))
    cells.gives("tf.print({'loss': x}, \"and\", x)")


@pytest.mark.parametrize(
    "body",
    [
        "return x if flag and (x > 1 or other) else -x",
        "return x if (x > 1) == (x > 2) == (x > 0) else -x",
        "if x > 9:\n    y = x\nelif flag:\n    y = x if other else -x\n"
        "else:\n    y = 2 * x\nreturn y",
    ],
)
@pytest.mark.parametrize("convert", [branches.to_cond, branches.to_where])
def test_a_condition_keeps_its_grouping(body, convert):
    given = {"x": np.array(3, "float32"), "flag": False, "other": True}
    cells = cells_for(body, **given)
    convert(cells.patch, syntax.find(cells.node("def f"), ast.If | ast.IfExp)[0])
    assert_same(cells, given)


@pytest.mark.parametrize("start", ["", ", 1", ", start=2 - 1"])
def test_a_mapped_enumerate_keeps_its_start(start):
    rows = f"[row * tf.cast(i, tf.float32) for i, row in enumerate(x{start})]"
    cells = cells_for(f"return tf.stack({rows})", x=X)
    assert iterating.iteration(cells.patch, cells.node(rows), None)
    assert_same(cells, {"x": X})


@pytest.mark.parametrize(
    "change",
    ["x[rows] = 0", "x[x > 4] = 0", "x[x > 4] += 1", "x[x > 4] = -x[x > 4]", "x[-1, 0] = 1"],
)
def test_a_change_in_place_becomes_a_copy(change):
    given = {"x": X, "rows": np.array([True, False, False])}
    cells = cells_for(f"{change}\nreturn x", **given)
    indexing.to_scatter(cells.patch, syntax.targets(cells.node("def f").body[0])[0])
    assert_same(cells, given, np.copy)


def test_a_generator_that_python_goes_on_to_consume_is_not_mapped():
    cells = cells_for("return tuple(2 * row for row in x)", x=X)
    with refused("no single op"):
        iterating.iteration(cells.patch, cells.node("(2 * row for row in x)"), None)


def test_a_shape_that_is_unpacked_with_a_stride_is_refused():
    cells = cells_for("width, height = x.shape[1::-1]", x=X)
    [read] = sizes.reads(cells.program, cells.node("def f"))
    with refused("takes the shape apart"):
        sizes.make_dynamic(Promotion(cells.patch, True), read, lambda axis: True)


@pytest.mark.parametrize(
    ("name", "given"), [("normal", "mean, 1.0"), ("binomial", "1, mean"), ("poisson", "mean, 3")]
)
def test_a_draw_for_each_element_of_an_array_is_not_shared(name, given):
    call = f"np.random.{name}({given})"
    cells = Cells(f"y = {call}", mean=Value("array", "", "float32", (3,)))
    with refused("for each element of `mean`"):
        draws.in_graph(cells.patch, cells.node(call), Draw(None, "numpy", name))


def test_the_graph_tells_that_a_computed_mask_is_of_rows(nb):
    ran = nb.check(
        """
        @tf.function
        def blank(x):
            x = x + 1
            x[tf.reduce_sum(x, axis=1) > 5] = 0
            return x
        blanked = blank(tf.constant([[1.0, 2.0], [3.0, 4.0]]))
        """,
        "--fix-all",
    )
    assert ran.error is None, ran.output
    assert nb.value("blanked.numpy().tolist()") == [[2, 3], [0, 0]]
