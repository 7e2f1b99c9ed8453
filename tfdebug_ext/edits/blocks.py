"""Whole statements as movable text, with the names that they read and write."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tfdebug_ext.edits.rewrite import CannotEdit, indentation
from tfdebug_ext.edits.syntax import DEFINITIONS, Syntax, find


@dataclass(frozen=True)
class Piece:
    lines: tuple[str, ...]
    """Without the block's own indentation, and with the comments above the statement."""
    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()


def reads_of(node: ast.AST) -> frozenset[str]:
    updated = (n.target for n in find(node, ast.AugAssign) if isinstance(n.target, ast.Name))
    loaded = (n for n in find(node, ast.Name) if isinstance(n.ctx, ast.Load))
    return frozenset(name.id for name in (*loaded, *updated))


def writes_of(node: ast.AST) -> frozenset[str]:
    """The names that a statement binds in its own scope."""
    if isinstance(node, (*DEFINITIONS, ast.ClassDef)):
        return frozenset({node.name})
    if isinstance(node, ast.Import | ast.ImportFrom):
        return frozenset((alias.asname or alias.name).partition(".")[0] for alias in node.names)
    if isinstance(node, ast.Name):
        return frozenset({node.id} if isinstance(node.ctx, ast.Store) else ())
    if isinstance(node, ast.Lambda | ast.comprehension):
        return frozenset()
    return frozenset().union(*map(writes_of, ast.iter_child_nodes(node)))


def first_line(syntax: Syntax, statement: ast.stmt) -> int:
    """Of the statement, or of the blank lines and comments just above it."""
    line = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    while line > 1 and syntax.source.line(line - 1).lstrip()[:1] in ("", "#"):
        line -= 1
    return line


def piece(syntax: Syntax, statement: ast.stmt, without: Sequence[ast.stmt] = ()) -> Piece:
    """`without` are statements inside this one to leave out."""
    strings = (n for n in ast.walk(statement) if isinstance(n, ast.Constant | ast.JoinedStr))
    if any(
        node.lineno != node.end_lineno and '"""' in syntax.text(node).replace("'", '"')
        for node in strings
    ):
        raise CannotEdit("indenting would change a string")
    if any(isinstance(node, ast.Global | ast.Nonlocal) for node in ast.walk(statement)):
        raise CannotEdit("the statement writes to an outer scope")
    indent = indentation(syntax, statement)
    if syntax.source.text[syntax.span(statement)[1] :].lstrip(" \t").startswith(";"):
        raise CannotEdit("the statement shares its line")
    skipped = {number for inner in without for number in line_numbers(syntax, inner)}
    lines = (syntax.source.line(n) for n in line_numbers(syntax, statement) if n not in skipped)
    return Piece(
        tuple(line.removeprefix(indent) for line in lines),
        reads_of(statement),
        writes_of(statement),
    )


def line_numbers(syntax: Syntax, statement: ast.stmt) -> range:
    return range(first_line(syntax, statement), (statement.end_lineno or statement.lineno) + 1)


def joined(pieces: Iterable[Piece]) -> Piece:
    whole = Piece(())
    for part in pieces:
        whole = Piece(
            whole.lines + part.lines, whole.reads | part.reads, whole.writes | part.writes
        )
    return whole


def indented(part: Piece, unit: str) -> Piece:
    return replace(part, lines=tuple(unit + line if line else "" for line in part.lines))


def as_function(
    body: Piece, name: str, decorator: str, bound: set[str], needed: set[str] | None, unit: str
) -> Piece:
    """Define a nested function for `body`, and call it.

    It reads the outer function's names directly, except those that it also assigns. `needed` are
    the names that later code reads; None if `body` ends in the outer function's `return`.
    """
    while body.lines and not body.lines[0]:
        body = replace(body, lines=body.lines[1:])
    given = ", ".join(sorted(body.writes & bound))
    results = ", ".join(sorted(body.writes & (needed or set())))
    lines = [decorator, f"def {name}({given}):", *indented(body, unit).lines]
    if results:
        lines.append(f"{unit}return {results}")
    opening = "return " if needed is None else f"{results} = " if results else ""
    return replace(body, lines=(*lines, "", f"{opening}{name}({given})"))
