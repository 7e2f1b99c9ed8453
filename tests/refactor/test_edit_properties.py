"""Edits to generated source: the result parses, means what was asked, and keeps all else."""

import ast

import pytest
from support.text import Cells
from support.writer import Writer, comments

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.fix import Fix, apply_fixes
from tfdebug_ext.model.source import Source
from tfdebug_ext.refactor import replace_call

SAMPLES = 150


def expression(text):
    return ast.parse(text, mode="eval").body


def target(tree):
    return next(c for c in syntax.find(tree, ast.Call) if getattr(c.func, "id", "") == "target")


def block_of(tree):
    """Returns the block that holds the call, and the index of its statement there."""
    blocks = (getattr(node, "body", None) for node in ast.walk(tree))
    return next(
        (block, index)
        for block in blocks
        for index, statement in enumerate(block if isinstance(block, list) else ())
        if getattr(statement, "value", None) is target(tree)
    )


# Each makes its edits at `call`, and then changes a copy of the tree to what they should give.


def set_keyword(patch, call, tree):
    replace_call.set_argument(patch, call, "k", "new")
    if given := syntax.keyword(target(tree), "k"):
        given.value = expression("new")
    else:
        target(tree).keywords.append(ast.keyword("k", expression("new")))


def remove_keywords(patch, call, tree):
    replace_call.remove_arguments(patch, call, "k", "m")
    target(tree).keywords = [given for given in target(tree).keywords if given.arg == "j"]


def rename_and_import(patch, call, tree):
    patch.replace(call.func, patch.module("some.module", call) + ".f")
    target(tree).func = expression("some.module.f")
    tree.body.insert(isinstance(tree.body[0], ast.Import), ast.parse("import some.module").body[0])


def wrap(patch, call, tree):
    patch.wrap(call, "outer(", ", 1)")
    block, index = block_of(tree)
    block[index].value = ast.Call(expression("outer"), [target(tree), expression("1")], [])


def insert_around(patch, call, tree):
    statement = syntax.statement_of(call)
    patch.insert_before(statement, "if u:", "    first()")
    patch.insert_after(syntax.siblings(statement)[-1], "last()")
    block, index = block_of(tree)
    block += ast.parse("last()").body
    block[index:index] = ast.parse("if u: first()").body


def remove_statement(patch, call, tree):
    patch.remove(syntax.siblings(syntax.statement_of(call))[-1])
    block_of(tree)[0].pop()


def edit_and_indent(patch, call, tree):
    statement = syntax.statement_of(call)
    set_keyword(patch, call, tree)
    patch.replace_statements(statement, "if u:", f"    {patch.lines(statement)}")
    block, index = block_of(tree)
    block[index] = ast.If(expression("u"), [block[index]], [])


def swap_statements(patch, call, tree):
    statement = syntax.statement_of(call)
    last = syntax.siblings(statement)[-1]
    patch.insert_before(statement, patch.lines(last))
    patch.remove(last)
    block, index = block_of(tree)
    block.insert(index, block.pop())


@pytest.mark.parametrize(
    "change",
    [
        set_keyword,
        remove_keywords,
        rename_and_import,
        wrap,
        insert_around,
        remove_statement,
        edit_and_indent,
        swap_statements,
    ],
)
def test_an_edit_does_what_it_says_and_no_more(change):
    for seed in range(SAMPLES):
        old = Writer(seed).cell()
        cells, tree = Cells(old), ast.parse(old)
        call = target(syntax.tree_of(cells.sources[0]))
        touched = range(call.lineno - 2, call.end_lineno + 2)
        kept = [line.rstrip() for n, line in enumerate(Source(old).lines, 1) if n not in touched]
        change(cells.patch, call, tree)
        new = apply_fixes([Fix("", "safe", "", tuple(cells.patch.edits()))], {1: old}).get(1, old)
        told = f"seed {seed}:\n{old}\n---\n{new}"
        assert ast.dump(ast.parse(new)) == ast.dump(tree), told
        assert comments(new) == comments(old), told
        remaining = (line.rstrip() for line in Source(new).lines)
        assert all(line in remaining for line in kept), told
        assert new.count("\r") == (new.count("\n") if "\r" in old else 0), told
