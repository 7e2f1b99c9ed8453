"""A cell's syntax tree, with IPython's own syntax passed over."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import TypeVar

from tfdebug_ext.model.source import Frame, Location, Source

N = TypeVar("N", bound=ast.AST)
Placed = ast.expr | ast.stmt | ast.keyword | ast.arg
Definition = ast.FunctionDef | ast.AsyncFunctionDef
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

_IPYTHON_LINE = re.compile(r"(\s*)(?:[%!?]|[\w.,\s]+=\s*[%!]|[\w.*]+\?+\s*$)")


def parse(source: Source) -> ast.Module | None:
    """None if the text is not Python. Only lines that the parser rejects are taken as magics."""
    lines = list(source.lines)
    while True:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse("".join(lines))
        except SyntaxError as error:
            index = (error.lineno or 0) - 1
            if not (0 <= index < len(lines) and (magic := _IPYTHON_LINE.match(lines[index]))):
                return None
            continued = lines[index].rstrip().endswith("\\")
            lines[index] = f"{magic[1]}pass\n"
            if continued and index + 1 < len(lines):
                lines[index + 1] = f"{magic[1]}!{lines[index + 1]}"
        except (ValueError, RecursionError):
            return None


def dotted(node: ast.AST) -> str | None:
    """`a.b.c` for a chain of attributes on a name."""
    if isinstance(node, ast.Attribute):
        return (base := dotted(node.value)) and f"{base}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def last_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else None


def find(root: ast.AST, kind: type[N]) -> list[N]:
    """Nodes of one kind under `root`, in the order of the text."""
    found = [node for node in ast.walk(root) if isinstance(node, kind)]
    return sorted(found, key=lambda n: (getattr(n, "lineno", 0), getattr(n, "col_offset", 0)))


def names_in(node: ast.AST) -> set[str]:
    return {name.id for name in find(node, ast.Name)}


def stores(root: ast.AST, name: str) -> list[ast.Name]:
    return [n for n in find(root, ast.Name) if n.id == name and isinstance(n.ctx, ast.Store)]


def parameters(function: Definition | ast.Lambda) -> list[str]:
    spec = function.args
    return [parameter.arg for parameter in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs)]


def keyword(call: ast.Call, name: str) -> ast.keyword | None:
    return next((given for given in call.keywords if given.arg == name), None)


def argument(call: ast.Call, position: int, name: str) -> ast.expr | None:
    if position < len(call.args):
        return call.args[position]
    return given.value if (given := keyword(call, name)) else None


def constant(node: ast.AST | None) -> object:
    """The value of a literal, or None."""
    return node.value if isinstance(node, ast.Constant) else None


class Syntax:
    """Text that is not Python gives an empty tree, so findings there simply have no fix."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.tree = parse(source) or ast.Module(body=[], type_ignores=[])
        self._starts = [0, *accumulate(map(len, source.lines))]
        self._parents = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }

    def line_start(self, line: int) -> int:
        return self._starts[min(line, len(self._starts)) - 1]

    def _offset(self, line: int, utf8_column: int) -> int:
        before = self.source.lines[line - 1].encode()[:utf8_column]
        return self.line_start(line) + len(before.decode(errors="ignore"))

    def span(self, node: Placed) -> tuple[int, int]:
        end = self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return self._offset(node.lineno, node.col_offset), end

    def text(self, node: Placed) -> str:
        start, end = self.span(node)
        return self.source.text[start:end]

    def location(self, node: Placed) -> Location:
        """The part of the node that lies on its first line."""
        function = self.function_of(node)
        frame = Frame(self.source, node.lineno, function.name if function else None)
        start, end = (offset - self.line_start(node.lineno) for offset in self.span(node))
        return frame.location(start, min(end, len(self.source.line(node.lineno))))

    def parent(self, node: ast.AST) -> ast.AST | None:
        return self._parents.get(node)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while (parent := self.parent(node)) is not None:
            yield (node := parent)

    def contains(self, outer: ast.AST | None, node: ast.AST) -> bool:
        return any(ancestor is outer for ancestor in self.ancestors(node))

    def function_of(self, node: ast.AST) -> Definition | None:
        return next((a for a in self.ancestors(node) if isinstance(a, DEFINITIONS)), None)

    def class_of(self, node: ast.AST) -> ast.ClassDef | None:
        return next((a for a in self.ancestors(node) if isinstance(a, ast.ClassDef)), None)

    def scope_of(self, node: ast.AST) -> Definition | ast.Module:
        return self.function_of(node) or self.tree

    def enclosing(self, node: ast.AST) -> Iterator[ast.AST]:
        """Ancestors, up to but without the function that the node is in."""
        for ancestor in self.ancestors(node):
            if isinstance(ancestor, (*DEFINITIONS, ast.Module)):
                return
            yield ancestor

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(n for n in (node, *self.ancestors(node)) if isinstance(n, ast.stmt))

    def statement_at(self, line: int) -> ast.stmt | None:
        """The innermost statement on a line. A definition starts at its first decorator."""
        found = None
        for node in find(self.tree, ast.stmt):
            first = min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))
            if first <= line <= (node.end_lineno or first):
                found = node
        return found

    def calls_at(self, line: int) -> list[ast.Call]:
        """The calls of the statement on a line, without those of the statements inside it."""
        statement = self.statement_at(line)
        calls = find(statement, ast.Call) if statement else []
        return [call for call in calls if self.statement_of(call) is statement]

    def imported(self, name: str) -> str | None:
        """The dotted name that an import anywhere in this cell binds to `name`."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    if (alias.asname or alias.name) == name:
                        return package + alias.name
        return None


@lru_cache(maxsize=64)
def syntax_of(source: Source) -> Syntax:
    return Syntax(source)
