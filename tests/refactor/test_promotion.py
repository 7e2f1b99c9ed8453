import pytest
from support.text import Cells, refused

from tfdebug_ext.refactor import variables
from tfdebug_ext.refactor.promotion import Promotion


def promote(body, n, converted=True):
    """Returns the dtype that `n` gets, the new body, and the caveats."""
    cells = Cells(
        f"def f(x, wide, n):\n    {body}\n",
        converted=converted,
        x="float32",
        wide="float64",
        n=n,
        heads=[1, 2],
    )
    promotion = Promotion(cells.patch, isinstance(n, int))
    promotion.follow(cells.node("n"))
    dtype = promotion.finish(is_free=True)
    text = cells.texts()[0] if cells.patch else cells.sources[0].text
    return dtype, text.partition("\n")[2].strip(), list(cells.patch.caveats)


@pytest.mark.parametrize(
    ("old", "n", "dtype", "new"),
    [
        ("return x * n", 3, "float32", None),
        ("return wide * n", 0.1, "float64", None),
        ("return x[n] * n", 3, "int32", "return x[n] * tf.cast(n, x.dtype)"),
        ("return x * n, wide * n", 0.1, "float64", "return x * tf.cast(n, x.dtype), wide * n"),
    ],
)
def test_a_number_takes_the_dtype_that_it_meets(old, n, dtype, new):
    assert promote(old, n)[:2] == (dtype, new or old)


def test_arithmetic_that_python_did_is_a_caveat():
    assert promote("return x * n", 0.5)[2] == []
    assert "round or overflow" in promote("return x * (n / 3)", 0.5)[2][0]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return heads[n]", "no tensor"),
        ("return tf.reduce_sum(x, axis=n)", "only a Python value"),
        ("return x if n else -x", "truth value"),
        ("return f'{n}'", "as a Python number"),
        ("return elsewhere(n)", "may need a Python number"),
    ],
)
def test_a_use_that_needs_the_python_number_is_refused(body, reason):
    with refused(reason):
        promote(body, 3)


def test_a_branch_that_autograph_does_not_reach_is_refused():
    with refused("AutoGraph does not reach"):
        promote("return x if n > 2 else -x", 3, converted=False)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("rate = 0.5", "rate.assign(0.5)"),
        ("rate += a", "rate.assign_add(a)"),
        ("rate *= a + b", "rate.assign(rate * (a + b))"),
    ],
)
def test_a_store_becomes_an_assignment_to_the_variable(old, new):
    cells = Cells(f"rate = a = b = 1.0\n{old}\n")
    variables.assign(cells.patch, cells.node("rate", 1))
    cells.gives(f"rate = a = b = 1.0\n{new}\n")


def test_a_variable_cannot_be_unset():
    cells = Cells("rate = None\n")
    with refused("unsets `rate`"):
        variables.assign(cells.patch, cells.node("rate"))
