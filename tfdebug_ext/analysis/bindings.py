"""Tells which names a line gives a value to."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.values import RETURN, Statement


def describe(frame: Frame) -> Statement:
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
