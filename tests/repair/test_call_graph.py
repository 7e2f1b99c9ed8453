"""A statement that may train is not run again unasked."""

import ast

import pytest

from tfdebug_ext.repair.call_graph import CallGraph

INNER = "def make():\n    def step():\n        optimizer.apply_gradients(pairs)\n    "


@pytest.mark.parametrize(
    ("cells", "is_work"),
    [
        ([INNER + "step()"], True),
        ([INNER + "def epoch():\n        step()\n    epoch()"], True),
        ([INNER + "return step"], False),
        (["class Lab:\n    def make(self):\n        net.fit(x)", "def make(): ..."], True),
        (["def make():\n    net.fit(x)", "def make(): ..."], False),
    ],
    ids=["inner", "inner of inner", "handed out", "a method's namesake", "replaced"],
)
def test_work_is_found_in_all_that_a_call_may_run(cells, is_work):
    (statement,) = ast.parse("model = make()").body
    assert CallGraph(map(ast.parse, cells)).is_work(statement) == is_work


TUNER = "class Tuner:\n    def __call__(self): net.fit(x)\n"
LAYER = "class Block(keras.Layer):\n    def call(self, x): "


@pytest.mark.parametrize(
    ("cell", "is_work"),
    [
        (TUNER + "make = Tuner()", True),
        (TUNER + "class Sub(Tuner): ...\ndef make(): Sub()()", True),
        (TUNER + "def new(): return Tuner()\nmake = tf.function(new())", True),
        (TUNER + "def use(it): it()\ndef make(): use(Tuner())", True),
        (TUNER + "tuners = [Tuner()]\ndef make(): tuners[0]()", True),
        (TUNER + "def make(): return Tuner()", False),
        (TUNER + "class Other:\n    def __call__(self): ...\nmake = Other()", False),
        (LAYER + "self.optimizer.apply(g)\nmake = Block()", True),
        (LAYER + "self.seen.assign_add(1)\ndef make(): return Block()(inputs)", False),
        (INNER.replace("make", "outer") + "return step\nmake = outer()", True),
    ],
)
def test_a_called_value_is_followed_to_its_code(cell, is_work):
    (statement,) = ast.parse("model = make()").body
    assert CallGraph([ast.parse(cell)]).is_work(statement) == is_work
