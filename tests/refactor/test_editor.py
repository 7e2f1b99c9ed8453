import ast

import pytest
from support.text import Cells, refused

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.source import Source
from tfdebug_ext.refactor import tracing


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x = 1", "import a\n\nx = a"),
        ("%%tfcheck\n%%time\nx = 1", "%%tfcheck\n%%time\nimport a\n\nx = a"),
        ("import b  # why\n\nx = 1", "import b  # why\nimport a\n\nx = a"),
        ("import b; x = 1", "import a\nimport b; x = a"),
        ("%%tfcheck\r\nx = 1\r\n", "%%tfcheck\r\nimport a\r\n\r\nx = a\r\n"),
        ("import a as z\nx = 1", "import a as z\nx = z"),
    ],
)
def test_where_an_import_goes(text, expected):
    cells = Cells(text)
    cells.patch.replace(cells.node("1"), cells.patch.module("a", cells.node("1")))
    cells.gives(expected)


def test_a_generator_leaves_its_call_the_parentheses():
    cells = Cells("y = []\nprint(x for x in y)")
    cells.patch.replace(cells.node("(x for x in y)"), "y")
    cells.gives("y = []\nprint(y)")


def test_an_import_never_lands_between_a_new_decorator_and_its_function():
    cells = Cells("@old\ndef f(): ...")
    function = cells.node("def f")
    name = cells.patch.module("a", function)
    tracing.add_decorator(cells.patch, function, name, function.decorator_list[0])
    cells.gives("import a\n\n@a\n@old\ndef f(): ...")


def test_a_modulo_or_a_string_is_not_taken_for_a_magic():
    tree = syntax.tree_of(Source('%time a = 1\nb = (7\n  % 2)\nc = """\n!kept\n"""\nlen?'))
    assert [ast.unparse(s) for s in tree.body] == ["pass", "b = 7 % 2", "c = '\\n!kept\\n'", "pass"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("if a: b()", "if a:\n    print()\n    b()"),
        ("a = 1; b(); c = 2", "a = 1\nprint()\nb()\nc = 2"),
        (
            "for a in z: c = 1; b()  # why\n",
            "for a in z:\n    c = 1\n    print()\n    b()  # why\n",
        ),
    ],
)
def test_a_statement_that_shares_its_line_gets_one_of_its_own(text, expected):
    cells = Cells(text)
    cells.patch.insert_before(syntax.statement_of(cells.node("b()")), "print()")
    cells.gives(expected)


def test_new_text_gets_parentheses_where_its_neighbours_bind_tighter():
    cells = Cells("y = 2 * f(x) + g(f(z))")
    cells.patch.replace(cells.node("f(x)"), "x + 1")
    cells.patch.replace(cells.node("f(z)"), "z + 1")
    cells.gives("y = 2 * (x + 1) + g(z + 1)")


def test_a_comment_in_replaced_text_moves_above_its_statement():
    cells = Cells("y = f(\n    x,  # the input\n)\n")
    cells.patch.replace(cells.node("y =").value, "x")
    cells.gives("# the input\ny = x\n")


def test_a_block_that_loses_its_last_statement_gets_a_pass():
    cells = Cells("if a:\n    b()\n    c()\nd()\n")
    for statement in cells.node("if a").body:
        cells.patch.remove(statement)
    cells.gives("if a:\n    pass\nd()\n")


def test_a_fresh_name_means_nothing_yet():
    cells = Cells("def f(total):\n    return total\n")
    at = cells.node("return")
    assert [cells.patch.fresh(stem, at) for stem in ("total", "total", "sum", "for", "new")] == [
        *("total_2", "total_3", "sum_2", "for_2", "new")
    ]


def test_a_fix_is_safe_only_if_it_is_exact_and_has_no_caveat():
    cells = Cells("x = 1")
    cells.patch.replace(cells.node("1"), "2")
    assert cells.patch.fix("", "").safety == "review"
    assert cells.fix().safety == "safe"
    cells.patch.caveat("It rounds.")
    assert (cells.fix().safety, cells.fix().effect) == ("review", "It rounds.")


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        ("g(1", "not be valid Python"),
        ("(yield)", "not be valid Python"),
        ("nowhere", "`nowhere` could be read before it has a value"),
        ("later", "`later` could be read before it has a value"),
        ("g(1, 2)", "a call of `g` would fail"),
        ("g(b=1)", "a call of `g` would fail"),
    ],
)
def test_a_fix_that_would_not_run_is_refused(new, reason):
    cells = Cells("def g(a):\n    return a\n", "x = 7\nlater = 1\n")
    cells.patch.replace(cells.node("7"), new)
    with refused(reason):
        cells.fix()


def test_a_change_of_signature_must_suit_the_calls_in_other_cells():
    cells = Cells("def g(a):\n    return a\n", "x = g(a=1)\n")
    cells.patch.replace(cells.node("a"), "a, b")
    with refused("a call of `g` would fail"):
        cells.fix()
