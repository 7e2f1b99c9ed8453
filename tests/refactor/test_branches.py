"""Branches become `tf.cond` or `tf.where`, and Python's tests become ops."""

import ast

import pytest
from support.text import Cells, clean, refused

from tfdebug_ext.analysis import syntax
from tfdebug_ext.refactor import branches, choices, conditions


def in_function(body, **seen):
    lines = "".join(f"    {line}\n" for line in clean(body).splitlines())
    return Cells(f"def f(x, y, flag):\n{lines}", **{"x": "float32", "y": "float32", **seen})


def converted(convert, body, *more, **seen):
    """Converts the first branch on a tensor in a function's body, and returns the new body."""
    cells = in_function(body, **{"flag": True, **seen})
    frames = map(syntax.frame_of, syntax.find(cells.node("def f").body, ast.stmt))
    found = (node for frame in frames for node in choices.at(cells.program, frame))
    on_tensors = (
        node
        for node in found
        if not conditions.is_python(cells.program, getattr(node, "test", node))
    )
    convert(cells.patch, next(on_tensors), *more)
    return clean("\n" + cells.texts()[0].partition("\n")[2])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("return x if x > 0 else -x", "return tf.cond(x > 0, lambda: x, lambda: -x)"),
        (
            "if x > 1:\n    x /= y + 1\nreturn x",
            "x = tf.cond(x > 1, lambda: x / (y + 1), lambda: x)\nreturn x",
        ),
        (
            "if x < 1: return 0\nreturn y",
            "return tf.cond(x < 1, lambda: tf.constant(0, y.dtype), lambda: y)",
        ),
        (
            "if x < 1:\n    return x\nelif x < 2:\n    return y\nreturn -y",
            "return tf.cond(x < 1, lambda: x, lambda: tf.cond(x < 2, lambda: y, lambda: -y))",
        ),
        (
            "if flag:\n    y = x\nelif x > 0:\n    y = -x\nreturn y",
            "if flag:\n    y = x\nelse:\n    y = tf.cond(x > 0, lambda: -x, lambda: y)\nreturn y",
        ),
        (
            "sign = 1 if x > 0 else -1\nreturn sign * x",
            "sign = tf.cond(x > 0, lambda: tf.constant(1, x.dtype), "
            "lambda: tf.constant(-1, x.dtype))\nreturn sign * x",
        ),
    ],
)
def test_small_arms_become_lambdas(old, new):
    assert converted(branches.to_cond, old) == f"{new}\n"


def test_a_larger_arm_becomes_a_function_that_keeps_its_comments():
    old = """
        if x > 0:
            step = x * 2  # twice
            y = y + step
            x = step
        return x, y
    """
    assert converted(branches.to_cond, old) == clean("""
        def if_true(x=x, y=y):
            step = x * 2  # twice
            y = y + step
            x = step
            return (x, y)

        x, y = tf.cond(x > 0, if_true, lambda: (x, y))
        return x, y
    """)


def test_an_arm_of_a_cond_may_change_a_variable():
    assert converted(branches.to_cond, "if x > 0:\n    y.assign(x)") == clean("""
        def if_true():
            y.assign(x)

        tf.cond(x > 0, if_true, lambda: None)
    """)


@pytest.mark.parametrize(
    ("test", "spelled"),
    [
        ("x > 0 and not y > 0", "(x > 0) & (~(y > 0))"),
        ("x > 0 or y > 0", "(x > 0) | (y > 0)"),
        ("0 < x <= 1", "(0 < x) & (x <= 1)"),
        ("x", "tf.cast(x, tf.bool)"),
        ("tf.math.is_inf(x)", "tf.math.is_inf(x)"),
        ("flag and x > 0", "x > 0 if flag else tf.constant(False)"),
        ("flag is None or x > 0", "tf.constant(True) if (flag is None) else x > 0"),
    ],
)
def test_a_test_is_spelled_with_ops(test, spelled):
    new = converted(branches.to_where, f"return x if {test} else y")
    assert new == f"return tf.where({spelled}, x, y)\n"


def test_an_arm_that_can_give_nan_reads_guarded_inputs():
    old = """
        if x > 4:
            root = tf.sqrt(x)
            return root * 2
        return x * x
    """
    assert converted(branches.to_where, old, ["x"]) == clean("""
        taken = x > 4
        x_if = tf.where(taken, x, tf.stop_gradient(x))
        root_if = tf.sqrt(x_if)
        return tf.where(taken, root_if * 2, x * x)
    """)


def test_the_arms_of_a_cond_or_a_switch_are_taken_out_of_their_functions():
    old = """
        def doubled():
            return x * 2
        return tf.cond(pred=x > 0, false_fn=lambda: y, true_fn=doubled)
    """
    assert converted(branches.to_where, old, ()) == "return tf.where(x > 0, x * 2, y)\n"
    old = "return tf.switch_case(flag, [lambda: x, lambda: y], lambda: -y)"
    assert converted(branches.to_where, old, (), flag="int32") == (
        "return tf.where(tf.equal(flag, 0), x, tf.where(tf.equal(flag, 1), y, -y))\n"
    )


def test_inside_a_lambda_the_guards_are_written_in_place():
    new = converted(branches.to_where, "return lambda: tf.sqrt(x) if x > 0 else y", ["x"])
    assert "tf.sqrt(tf.where((x > 0), x, tf.stop_gradient(x)))" in new


def test_unknown_guards_are_a_caveat():
    cells = in_function("return x if x > 0 else y")
    branches.to_where(cells.patch, cells.node("x if x > 0 else y"))
    assert cells.fix().safety == "review"
    assert "NaN" in cells.fix().effect


@pytest.mark.parametrize("convert", [branches.to_cond, branches.to_where])
@pytest.mark.parametrize(
    ("old", "reason"),
    [
        ("if x > 0:\n    z = x\nreturn z", "`z` gets a value in only some arms"),
        ("if x > 0:\n    return x\ny = x", "only some ways"),
        ("for _ in range(3):\n    if x > 0:\n        break", "leaves the branch"),
        ("if x > 0:\n    raise ValueError\nreturn x", "whichever arm is taken"),
        ("if x > 0:\n    flag.last = x\nreturn x", "changes a Python object"),
    ],
)
def test_what_no_op_can_do_is_refused(convert, old, reason):
    with refused(reason):
        converted(convert, old)


@pytest.mark.parametrize(
    ("old", "reason"),
    [
        ("return y.assign_add(x) if x > 0 else y", "changes state"),
        ("return [x, y] if x > 0 else [y, x]", "does not just choose between tensors"),
        ("return tf.cond(x > 0, flag, lambda: y)", "defined somewhere else"),
    ],
)
def test_a_selection_needs_pure_arms_that_give_tensors(old, reason):
    with refused(reason):
        converted(branches.to_where, old)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("assert x > 0, 'low'", "tf.debugging.Assert(tf.reduce_all(x > 0), ['low'])"),
        ("if x < 0: raise ValueError", "tf.debugging.Assert(~tf.reduce_any(x < 0), ['x < 0'])"),
    ],
)
def test_a_check_moves_into_the_graph(old, new):
    cells = in_function(old)
    conditions.to_assertion(cells.patch, cells.node(old))
    assert cells.texts()[0].endswith(f"    {new}\n")


def test_the_tensor_comes_first_in_a_maximum():
    cells = in_function("return max(0, x, 2)")
    conditions.to_extreme(cells.patch, cells.node("max(0, x, 2)"))
    assert "tf.maximum(tf.maximum(x, 0), 2)" in cells.texts()[0]
