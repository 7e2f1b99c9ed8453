"""Tells which names a line gives a value to."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.values import RETURN, Statement


def describe(frame: Frame) -> Statement:
    """Returns the statement that is on a line."""
    if frame.function == "<lambda>":
        return Statement(frame, (RETURN,))
    statement = syntax.statement_at(frame)
    if statement is None or (frame.function or "").startswith("<"):
        return Statement(frame, ())  # A comprehension's frame lies inside its statement's.
    names: tuple[str, ...] = ()
    if isinstance(statement, ast.Return):
        names = (RETURN,)
    elif isinstance(statement, syntax.Assignment):
        names = tuple(map(ast.unparse, syntax.targets(statement)))
    return Statement(replace(frame, line=statement.lineno), names)


def source_of_name(frame: Frame, name: str) -> Statement | None:
    """Returns the statement that gave a name the value that it has on a line, if that is certain
    and the statement computes nothing: a `def` for its parameter, an alias, or an unpacking.
    """
    statement = syntax.statement_at(frame)
    if isinstance(statement, syntax.Definition) and statement.name == frame.function:
        statement = statement.body[0]
    if statement is None or (function := syntax.function_of(statement)) is None:
        return None
    loops = [n for n in (statement, *syntax.enclosing(statement)) if isinstance(n, syntax.Loop)]
    stores = [
        node
        for node in syntax.find(function.body, ast.Name)
        if node.id == name and syntax.is_store(node)
        if node.lineno < statement.lineno or syntax.contains(loops, node)
    ]
    if not stores:
        is_given = any(parameter.arg == name for parameter in syntax.parameters(function))
        return Statement(replace(frame, line=function.lineno), ()) if is_given else None
    last = syntax.statement_of(stores[-1])
    is_passed = last.lineno < statement.lineno and syntax.contains(syntax.siblings(last), statement)
    if is_passed and isinstance(last, ast.Assign) and not syntax.find(last.value, ast.BinOp):
        return describe(replace(frame, line=last.lineno))
    return None
