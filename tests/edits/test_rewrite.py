import ast
import random

import pytest

from tfdebug_ext.edits import rewrite
from tfdebug_ext.edits.syntax import Syntax, find
from tfdebug_ext.model.fix import Fix, apply_fixes
from tfdebug_ext.model.source import Source


def edited(text, make):
    syntax = Syntax(Source(text, cell=1))
    return apply_fixes([Fix("", "safe", "", tuple(make(syntax)))], {1: text})[1]


def outer_call(syntax):
    return find(syntax.tree, ast.Call)[0]


def generated_calls():
    rng = random.Random(0)
    gaps = ["", " ", "\n    ", "  # a, (comment)\n    ", "\t"]
    for _ in range(300):
        arguments = rng.sample(["(a)", "'é, #)'", "g(1, 2)", "(b + 1)"], rng.randint(0, 2))
        arguments += rng.sample(["flag=(True)", "k=[1, 2]", "z='😀'"], rng.randint(0, 3))
        inner = ",".join(rng.choice(gaps) + text + rng.choice(gaps) for text in arguments)
        trailing = rng.choice(["", "," + rng.choice(gaps)]) if arguments else ""
        yield f"%%tfcheck\n!ls\ny = f({inner}{trailing})  # end\n"


def shape(text):
    call = outer_call(Syntax(Source(text)))
    return list(map(ast.unparse, call.args)), {k.arg: ast.unparse(k.value) for k in call.keywords}


def test_keywords_are_set_and_removed_in_any_layout():
    for text in generated_calls():
        positional, named = shape(text)
        with_flag = edited(text, lambda s: rewrite.set_keyword(s, outer_call(s), "flag", "7"))
        assert shape(with_flag) == (positional, named | {"flag": "7"}), text
        without = edited(with_flag, lambda s: rewrite.remove_keyword(s, outer_call(s), "flag"))
        named.pop("flag", None)
        assert shape(without) == (positional, named), with_flag
        assert without.count("(comment)") == text.count("(comment)")
        assert without.startswith("%%tfcheck\n!ls\n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x = 1", "import a\n\nx = 1"),
        ("%%tfcheck\n%%time\nx = 1", "%%tfcheck\n%%time\nimport a\n\nx = 1"),
        ("import b  # why\n\nx = 1", "import b  # why\nimport a\n\nx = 1"),
        ("import b; x = b.y", "import a\nimport b; x = b.y"),
        ("%%tfcheck\r\nx = 1\r\n", "%%tfcheck\r\nimport a\r\n\r\nx = 1\r\n"),
    ],
)
def test_where_an_import_goes(text, expected):
    assert edited(text, lambda syntax: [rewrite.add_import(syntax, "import a")]) == expected


def test_an_import_never_lands_between_a_new_decorator_and_its_function():
    def make(syntax):
        function = syntax.tree.body[0]
        decorator = rewrite.add_decorator(syntax, function, "new", function.decorator_list[0])
        return [decorator, rewrite.add_import(syntax, "import a")]

    assert edited("@old\ndef f(): ...", make) == "import a\n\n@new\n@old\ndef f(): ..."


def test_a_modulo_or_a_string_is_not_taken_for_a_magic():
    syntax = Syntax(Source('%time a = 1\nb = (7\n  % 2)\nc = """\n!kept\n"""\nlen?'))
    assert [ast.unparse(s) for s in syntax.tree.body] == [
        "pass",
        "b = 7 % 2",
        "c = '\\n!kept\\n'",
        "pass",
    ]


def test_a_statement_that_shares_its_line_is_left_alone():
    syntax = Syntax(Source("if a: b()", cell=1))
    with pytest.raises(rewrite.CannotEdit):
        rewrite.insert_before(syntax, syntax.tree.body[0].body[0], ["c()"])
