"""A statement that may train is not run again unasked."""

import ast

import pytest

from tfdebug_ext.repair.statements import CallGraph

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
