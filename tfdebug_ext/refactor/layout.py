"""Where statements lie in their text: their lines, their indentation and their comments."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from tfdebug_ext.analysis import syntax

KEPT_NEWLINE = "\x02"
"""Stands for a line break inside a string literal, after which no indentation may be added."""


@syntax.cached
def _strings(tree: ast.Module) -> list[ast.expr]:
    nodes = (n for n in syntax.find(tree, ast.expr) if isinstance(n, ast.Constant | ast.JoinedStr))
    return [
        n for n in nodes if not isinstance(syntax.parent(n), ast.JoinedStr | ast.FormattedValue)
    ]


@syntax.cached
def working_text(tree: ast.Module) -> str:
    """Returns the source's text with a final line break, and with those in strings protected."""
    text = syntax.source_of(tree).text
    for node in _strings(tree):
        start, end = syntax.span(node)
        is_docstring = isinstance(syntax.parent(node), ast.Expr)
        if not is_docstring and re.search(r"\"\"\"|'''|\\\r?\n", text[start:end]):
            text = text[:start] + text[start:end].replace("\n", KEPT_NEWLINE) + text[end:]
    return text if text.endswith(("\n", "\r")) else text + "\n"


def comments(tree: ast.Module, start: int, end: int) -> Iterator[re.Match[str]]:
    """Yields the comments between two offsets."""
    text = syntax.source_of(tree).text[:end]
    for opens, closes in map(syntax.span, _strings(tree)):
        if start < closes <= end and "#" in text[opens:closes]:
            text = text[:opens] + text[opens:closes].replace("#", " ") + text[closes:]
    return re.compile(r"#[^\r\n]*").finditer(text, start)


def line_end(node: ast.AST, line: int) -> int:
    """Returns the offset in the working text just after a line's break."""
    is_last = line >= len(syntax.source_of(node).lines)
    return len(working_text(syntax.root(node))) if is_last else syntax.line_start(node, line + 1)


def _before(statement: ast.stmt) -> str:
    start = syntax.line_start(statement, statement.lineno)
    return syntax.source_of(statement).text[start : syntax.span(statement)[0]]


def starts_its_line(statement: ast.stmt) -> bool:
    return not _before(statement).strip()


def next_on_line(statement: ast.stmt) -> ast.stmt | None:
    """Returns the statement that follows this one after a `;`."""
    block = syntax.siblings(statement)
    following = block[block.index(statement) + 1 :][:1]
    return next((s for s in following if s.lineno == syntax.last_line(statement)), None)


def indentation(statement: ast.stmt) -> str:
    """Returns the statement's indentation, or what it would be on a line of its own."""
    first, outer = syntax.siblings(statement)[0], syntax.parent(statement)
    if starts_its_line(first):
        return _before(first)
    while outer is not None and not isinstance(outer, ast.stmt):
        outer = syntax.parent(outer)
    return indentation(outer) + unit(statement) if outer else ""


def unit(node: ast.AST) -> str:
    """Returns one level of the source's indentation."""
    inner = (body[0] for s in syntax.root(node).body if (body := getattr(s, "body", None)))
    return next((_before(first) for first in inner if starts_its_line(first)), "    ")


def is_elif(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and syntax.text(statement).startswith("elif")


def extent(statement: ast.stmt) -> tuple[int, int]:
    """Returns the offsets of a statement's whole lines, with the comments just above it."""
    start, source = syntax.span(statement)[0], syntax.source_of(statement)
    if starts_its_line(statement):
        line, block = syntax.first_line(statement), syntax.siblings(statement)
        floor = max((syntax.last_line(s) for s in block[: block.index(statement)]), default=0)
        floor = max(floor, 2) if source.file and source.text.startswith("#!") else floor
        while line - 1 > floor and source.line(line - 1).startswith(f"{_before(statement)}#"):
            line -= 1
        start = syntax.line_start(statement, line)
    following = next_on_line(statement)
    end = (
        syntax.span(following)[0] if following else line_end(statement, syntax.last_line(statement))
    )
    return start, end


def import_offset(tree: ast.Module) -> tuple[int, bool]:
    """Returns where a new import goes, and whether a blank line should follow it.

    That is after the opening magics, docstring and imports, and below a file's opening comments.
    """
    source, line, after_import = syntax.source_of(tree), 1, False
    for node in tree.body:
        is_import = isinstance(node, ast.Import | ast.ImportFrom)
        opens = node is tree.body[0] and ast.get_docstring(tree) is not None
        if not (is_import or opens or source.line(node.lineno).startswith(("%", "!"))):
            while source.file and line < 3 and source.line(line).startswith("#"):
                line += 1  # A shebang and an encoding must stay first.
            line = min(line, node.lineno)
            break
        line, after_import = syntax.last_line(node) + 1, is_import
    return syntax.line_start(tree, line), not after_import and bool(source.line(line))
