"""Ops of different arms and functions share names. The right one gets the error and the time."""

import pytest

ARMS = """
    @tf.function
    def f(x, i):
        if i < 0:
            return {first}
        return {second}
"""
CALLS = """
    def one(x, i): return {first}
    def two(x, i): return {second}
    one, two = tf.function(one), tf.function(two)
    f = tf.function(lambda x, i: one(x, i) + two(x, i), jit_compile={compiled})
"""


def line_of(cell, text):
    """The cell's first line is the magic."""
    return next(n for n, line in enumerate(cell.strip().splitlines(), 2) if text in line)


@pytest.mark.parametrize("code", [ARMS, CALLS], ids=["arms", "calls"])
@pytest.mark.parametrize("bad", ["first", "second"])
def test_an_error_is_on_the_line_that_raised_it(nb, code, bad):
    parts = {"first": "tf.linalg.inv(x)", "second": "tf.linalg.inv(x)", bad: "tf.linalg.inv(x * 0)"}
    call = f"    f(tf.eye(2), tf.constant({-1 if bad == 'first' else 1}))"
    cell = code.format(**parts, compiled=False) + call
    (finding,) = nb.check(cell).alarms
    assert (finding.rule, finding.location.line) == ("graph-error", line_of(cell, "x * 0"))


@pytest.mark.parametrize("bad", ["first", "second"])
def test_the_message_alone_tells_the_arms_apart(nb, bad):
    parts = {"first": "tf.linalg.inv(x)", "second": "tf.linalg.inv(x)", bad: "tf.linalg.inv(x * 0)"}
    cell = f"""
    from tfdebug_ext.runtime.graphs import graphs, op_names
    given, known = (tf.eye(2), tf.constant({-1 if bad == "first" else 1})), graphs.Graphs()
    try:
        f(*given)
    except tf.errors.OpError as error:
        node = op_names.blamed(str(error), known.add(f.get_concrete_function(*given).graph), known)
    """
    nb.run(ARMS.format(**parts) + cell)
    assert nb.value("known.op(node).inputs[0].op.type") == "Mul"


def test_xla_refuses_the_op_of_one_function_and_not_its_namesake(nb):
    second = "tf.cast(tf.cumsum(tf.cast(x, tf.int8)), tf.float32)"
    cell = CALLS.format(first="tf.cumsum(x)", second=second, compiled=True)
    cell += "    f(tf.eye(2), tf.constant(1))"
    (finding,) = nb.check(cell).alarms
    assert (finding.rule, finding.location.line) == ("unsupported-op", line_of(cell, second))


def test_the_time_is_on_the_arm_that_ran(nb):
    nb.run("x = tf.random.normal((600, 600))")
    cell = ARMS.format(first="x @ x", second="x @ x  # runs")
    cell += "    for _ in range(6): f(x, tf.constant(1))"
    profile = nb.check(cell, "--profile").report.profile
    assert profile.lines[0].location.line == line_of(cell, "# runs")
