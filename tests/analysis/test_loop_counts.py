import ast
import textwrap

import pytest
from support.text import Cells

from tfdebug_ext.analysis import loops, symbols, syntax


def loop_in(body, **seen):
    text = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    cells = Cells(f"def f(x, n, state):\n{text}\n", **seen)
    tree = syntax.tree_of(cells.sources[0])
    found = [node for node in syntax.find(tree, ast.stmt) if isinstance(node, syntax.Loop)]
    return cells.program, (found or symbols.calls_of(cells.program, tree, "tf.while_loop"))[0]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for t in tf.range(n): pass", (0, "n", "value", True)),
        ("for t in tf.range(start=1, limit=n): pass", (1, "n", "value", True)),
        ("for t, row in enumerate(x): pass", (0, "x", "length", True)),
        ("for row in x:\n    if row: break", (0, "x", "length", False)),
        ("t = 0\nwhile t < n:\n    t += 1", (0, "n", "value", True)),
        (
            "t = tf.constant(2)\nwhile n > t:\n    j = t + 1\n    t = j + 1",
            (2, "n", "value", False),
        ),
        ("t = 0\nwhile t < n and x:\n    x, t = x, 1 + t", (0, "n", "value", False)),
        ("t = 0\nwhile tf.reduce_any(t < n):\n    t += 1", (0, "n", "largest", True)),
        ("t = 0\nwhile t < n:\n    if x: break\n    t += 1", (0, "n", "value", False)),
        ("t = 0\nwhile t < state['n']:\n    t += 1", (0, "state['n']", "value", True)),
        (
            "def step(i, y):\n    i += 1\n    return i, y\nstart = (0, x)\n"
            "tf.while_loop(body=step, cond=lambda t, _: tf.less(t, n), loop_vars=start)",
            (0, "n", "value", True),
        ),
    ],
)
def test_counts(body, expected):
    _, start, limit, exact = loops.count(*loop_in(body))
    assert (start, syntax.text(limit.node), limit.measure, exact) == expected


@pytest.mark.parametrize(
    "body",
    [
        "for t in range(0, n, 2): pass",
        "t = -1\nwhile t < n:\n    t += 1",
        "t = 0\nwhile t < n:\n    if x:\n        t += 1",
        "t = 0\nwhile t < n:\n    if x: continue\n    t += 1",
        "t = 0\nwhile t < n:\n    t += 1\n    if x:\n        t = 0",
        "t = 0\nwhile t < n:\n    if x:\n        t = 0\n    t += 1",
        "t = 0\nwhile t < n:\n    t += x",
    ],
)
def test_no_counter(body):
    assert loops.count(*loop_in(body)) is None


@pytest.mark.parametrize(
    ("limit", "change"),
    [
        ("n", "n += 1"),
        ("state['budget']", "state['budget'] += 1"),
        ("state['budget']", "state.update(budget=9)"),
        ("state.budget", "state.budget = 9"),
        ("state['budget']", "extend(state)"),
        ("budget()", "extend(state)"),
        ("spare", "spare.assign_add(1)"),
        ("tf.random.uniform(())", "pass"),
    ],
)
def test_a_limit_that_the_loop_changes_is_none(limit, change):
    body = f"""
        def extend(held):
            held['budget'] += 1
        def budget():
            return state['budget']
        t = 0
        while t < {limit}:
            {change}
            t += 1
    """
    assert loops.count(*loop_in(body, spare="variable int32")).limit is None


def test_a_limit_that_is_a_loop_variable_is_none():
    body = "tf.while_loop(lambda t, n: t < n, lambda t, n: (t + 1, n + 1), (0, n))"
    assert loops.count(*loop_in(body)).limit is None


def test_the_lengths_that_a_counter_indexes_on_every_pass():
    program, loop = loop_in("""
        t, y = 0, x
        while y:
            y = x[:, t + 1] + y[t] + (state[t] if y else 0)
            t += 1
    """)
    lengths = loops.indexed_lengths(program, loop, loops.count(program, loop).counter)
    assert [(syntax.text(each.node), each.axis) for each in lengths] == [("x", 1)]
