"""What a cell's text says of the names that it uses."""

import ast

import pytest

from tfdebug_ext.repair.statements import read_first


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("w = w / max(w for w in ws)", {"w", "max", "ws"}),
        ("try:\n    net.fit()\n    [net for net in nets]\nfinally: ...", {"net", "nets"}),
        ("ys = [y * k for x in xs for y in x if y]", {"xs", "k"}),
        ("ys = {x: k for x in x}", {"x", "k"}),
    ],
)
def test_a_comprehension_hides_its_names_only_inside_itself(text, read):
    assert read_first(ast.parse(text).body) == read
