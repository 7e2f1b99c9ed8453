"""Calls past a trace's first 64 are entered in bulk, and the record must come out the same."""

import pytest

SETUP = """
import numpy as np, tensorflow as tf
from tfdebug_ext import value
w = tf.Variable(0.0)
@tf.function
def add(x):
    total = w.assign_add(x) + 0
    return total
@tf.function
def double():
    twice = w * 2
    return twice
one = tf.constant(1.0)
"""


@pytest.fixture
def nb(nb):
    nb.run(SETUP)
    return nb


def held(nb, name, arguments):
    """Returns the number of the call that is shown, and a value in it."""
    rows = nb.run(f"%tfcheck values {arguments}").report.values
    return rows[0].call, nb.value(f"float(value({name!r}))")


def test_functions_that_take_turns_keep_their_order_and_eager_writes(nb):
    nb.check("""
        for n in range(1, 301):
            add(one)
            if n == 200:
                w.assign(1000.0)
            double()
    """)
    assert held(nb, "twice", "double --call 199") == (199, 398)
    assert held(nb, "twice", "double --call 200") == (200, 2000)
    assert held(nb, "twice", "double") == (300, 2200)
    assert held(nb, "total", "add") == (300, 1100)


def test_a_call_made_from_inside_another(nb):
    nb.check("""
        @tf.function
        def outer(x):
            shifted = x + 1
            return tf.py_function(lambda: double(), [], tf.float32) + shifted
        for n in range(150):
            outer(tf.constant(float(n)))
            add(one)
    """)
    assert held(nb, "total", "add --call 140") == (140, 140)
    assert held(nb, "twice", "double") == (150, 298)


def test_a_call_that_raises(nb):
    ran = nb.check("""
        @tf.function
        def pick(index):
            wanted = index + 1
            return tf.gather(tf.ones(100), wanted)
        for n in range(150):
            pick(tf.constant(n))
    """)
    assert "indices = 100" in ran.error
    assert held(nb, "wanted", "pick") == (100, 100)


def test_one_nan_among_many_results(nb):
    ran = nb.check("""
        @tf.function
        def ratio(x):
            return x / x
        for n in range(300):
            ratio(tf.constant(n - 222.0))
    """)
    assert [finding.rule for finding in ran.report.findings] == ["not-finite"]
    assert held(nb, "x", "ratio") == (223, 0)


def test_a_python_value_that_changes_late(nb):
    ran = nb.check("""
        rate = 0.1
        @tf.function
        def scale(x):
            return x * rate
        for n in range(300):
            if n == 250:
                rate = 0.01
            scale(one)
    """)
    assert [finding.rule for finding in ran.report.findings] == ["stale-trace"]


@pytest.mark.parametrize(
    "write", ["w.assign_add(tf.one_hot(7, 60_000, root))", "w.scatter_nd_add([[7]], [root])"]
)
def test_a_nan_in_a_large_variable_beside_a_frozen_one(nb, write):
    ran = nb.check(f"""
        w, frozen = tf.Variable(tf.zeros(60_000)), tf.Variable(tf.ones(60_000))
        @tf.function
        def step(x):
            root = tf.sqrt(frozen[0] * x)
            {write}
        for k in range(100):
            step(tf.constant(90.0 - k))
    """)
    assert ran.rules == ["not-finite"]
    assert "92" in ran.report.findings[0].message
