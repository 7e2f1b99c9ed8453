"""Edits to syntax trees that compose, and that leave all other text as it was.

New text may quote the user's code. A quotation is filled in last, with whatever was edited inside
it, so refactorings can nest: one may move a statement in which another has replaced a call.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tfdebug_ext.analysis import syntax
from tfdebug_ext.analysis.syntax import Placed
from tfdebug_ext.model.fix import Edit
from tfdebug_ext.refactor import layout
from tfdebug_ext.refactor.refusal import Refusal

Statements = ast.stmt | Sequence[ast.stmt]
_QUOTATION = re.compile(r"\0(\d+)\0")
_ATOMS = (
    *(ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.Constant, ast.JoinedStr, ast.List),
    *(ast.Dict, ast.Set, ast.Tuple, ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp),
)
TESTS = (ast.Compare, ast.BoolOp)
_FAR = 10**6
"""The order of the two halves of a wrapper, beyond that of any inserted line."""


@dataclass(frozen=True, eq=False)
class _Region:
    """Some nodes and their text, as they were at one moment in the making of the edits."""

    owners: tuple[ast.AST, ...]
    start: int
    end: int
    moment: int

    def holds(self, change: _Change) -> bool:
        if change.owners[0] in self.owners:
            within = self.start <= change.start and change.end <= self.end
            return within and change.moment < self.moment
        return syntax.contains(self.owners, change.owners[0])


@dataclass(frozen=True, eq=False)
class _Change(_Region):
    text: str
    order: int = 0
    wraps: tuple[str, str] | None = None
    is_whole: bool = True
    """It replaces its owners, and with them the earlier changes in them."""


class Editor:
    """Lines that are given to it are indented by four spaces a level, from the statement's own."""

    def __init__(self) -> None:
        self._changes: list[_Change] = []
        self._quoted: list[_Region] = []
        self._pending: list[tuple[list[str], str]] = []

    def __bool__(self) -> bool:
        return bool(self._changes)

    def is_edited(self, node: ast.AST) -> bool:
        """Has this very node been changed, as opposed to one inside it?"""
        return any(node in change.owners and not change.wraps for change in self._changes)

    # Quoting the user's code

    def quote(self, node: Placed) -> str:
        """Returns a stand-in for the node's text, fit to be an argument."""
        self._quoted.append(_Region((node,), *syntax.span(node), len(self._changes)))
        text, mark = syntax.text(node), f"\0{len(self._quoted) - 1}\0"
        bare = (
            isinstance(node, ast.Tuple) and len(getattr(_parsed(f"[{text}, 0]"), "elts", ())) != 2
        )
        bare |= isinstance(node, ast.Tuple) and text.endswith(",")
        broken = isinstance(node, ast.expr) and "\n" in text and not _parsed(text)
        return f"({mark})" if bare or broken or isinstance(node, ast.NamedExpr) else mark

    def arguments(self, call: ast.Call) -> list[str]:
        """Returns a stand-in for each of a call's arguments."""
        return [*map(self.quote, call.args), *map(self.quote, call.keywords)]

    def operand(self, node: ast.expr) -> str:
        """Returns a stand-in for the node's text, fit to stand beside any operator."""
        mark = self.quote(node)
        return mark if isinstance(node, _ATOMS) or mark.startswith("(") else f"({mark})"

    def grouped(self, text: str, *kinds: type[ast.expr]) -> str:
        """Returns new text in parentheses if it is a conditional, a lambda or of these kinds."""
        is_quotation = _QUOTATION.fullmatch(text)
        made = _parsed(self._filled(text) if is_quotation else _QUOTATION.sub("_", text))
        is_bare = made is not None and (made.lineno, made.col_offset) == (1, 0)
        is_loose = isinstance(made, (ast.IfExp, ast.Lambda, *kinds))
        return f"({text})" if is_bare and is_loose else text

    def lines(self, statements: Statements) -> str:
        """Returns a stand-in for whole statements and their comments, to be given as one line."""
        run = self._separated(statements)
        start, end = layout.extent(run[0])[0], layout.extent(run[-1])[1]
        self._quoted.append(_Region(tuple(run), start, end, len(self._changes)))
        return f"\0{len(self._quoted) - 1}\0"

    def later(self, lines: list[str], last: str) -> str:
        """Returns a stand-in for lines that may still be added to, and one that follows them."""
        self._pending.append((lines, last))
        return f"\1{len(self._pending) - 1}\1"

    # Expressions

    def replace(self, node: Placed, text: str) -> None:
        """Puts new text in a node's place, in parentheses if its neighbours would bind tighter."""
        outer = syntax.parent(node)
        tight = isinstance(outer, ast.BinOp | ast.UnaryOp | ast.Attribute)
        tight |= bool(syntax.call_of(node))
        tight |= isinstance(outer, ast.Subscript) and outer.value is node
        if isinstance(node, ast.GeneratorExp) and syntax.span(node)[1] == _end_of_call(node):
            text = f"({text})"  # Its parentheses are the call's.
        elif isinstance(node, _ATOMS):
            if tight:
                text = self.grouped(text, *TESTS, ast.BinOp, ast.UnaryOp)
            elif isinstance(outer, ast.Compare):
                text = self.grouped(text, *TESTS)
            elif isinstance(outer, ast.BoolOp | ast.IfExp | ast.comprehension):
                text = self.grouped(text, ast.BoolOp)
        self._add((node,), *syntax.span(node), text)

    def wrap(self, node: Placed, before: str, after: str) -> None:
        """Puts text around a node, and around whatever has been done to it so far."""
        if any(c.owners == (node,) and c.wraps == (before, after) for c in self._changes):
            return
        self._add((node,), *syntax.span(node), before + self.quote(node) + after, (before, after))

    def splice(self, owner: ast.AST, start: int, end: int, text: str, order: int = 0) -> None:
        """Replaces some of the text between the parts of a node, such as a comma."""
        self._add((owner,), start, end, text, order=order, is_whole=False)

    # Statements

    def insert_before(self, statement: ast.stmt, *lines: str) -> None:
        if layout.is_elif(statement):
            raise Refusal(f"no line can go before the `elif` on line {statement.lineno}")
        at = layout.extent(self._separated(statement)[0])[0]
        self.splice(statement, at, at, _indented(statement, lines))

    def insert_after(self, statement: ast.stmt, *lines: str) -> None:
        at, depth = (
            layout.extent(self._separated(statement)[0])[1],
            len(layout.indentation(statement)),
        )
        self.splice(statement, at, at, _indented(statement, lines), order=-2 - depth)

    def replace_statements(self, statements: Statements, *lines: str) -> None:
        """Puts lines in the place of adjacent statements. Comments that they lack stay above."""
        run = self._separated(statements)
        start, end = layout.extent(run[0])[0], layout.extent(run[-1])[1]
        self._add(tuple(run), start, end, _indented(run[0], lines))

    def remove(self, statements: Statements) -> None:
        """Removes adjacent statements, and leaves `pass` if their block would be empty."""
        run = self._separated(statements)
        block, source = syntax.siblings(run[0]), syntax.source_of(run[0])
        touching = [c for c in self._changes if c.owners[0] in block and c.moment >= 0]
        gone = {*run, *(owner for c in touching if c.is_whole and not c.text for owner in c.owners)}
        if gone >= set(block) and not any(c.text and not c.is_whole for c in touching):
            self.replace_statements(run, "pass")
            return
        start, end = layout.extent(run[0])[0], layout.extent(run[-1])[1]
        if run[-1] is not block[-1] and (
            run[0] is block[0] or re.search(r"\n\s*\n$", source.text[:start])
        ):
            end = (
                layout.extent(block[block.index(run[-1]) + 1])[0]
                if not source.text[end:].lstrip().startswith("#")
                else end
            )
        self._add(tuple(run), start, end, "")

    def _separated(self, statements: Statements) -> list[ast.stmt]:
        """Gives each statement of a crowded line, such as `if a: b; c`, a line of its own."""
        run = [statements] if isinstance(statements, ast.stmt) else list(statements)
        block, text = syntax.siblings(run[0]), syntax.source_of(run[0]).text
        inline = not layout.starts_its_line(block[0])
        lines = {line for s in run for line in (s.lineno, syntax.last_line(s))}
        for each in (s for s in block if inline or lines & {s.lineno, syntax.last_line(s)}):
            start, end = syntax.span(each)
            if each is block[0] and inline:
                colon = len(text[:start].rstrip())
                self._add((syntax.parent(each) or each,), colon, start, "\n", None, -1, False, -1)
            if not layout.starts_its_line(each):
                self._add((each,), start, start, layout.indentation(each), None, 1, False, -1)
            if following := layout.next_on_line(each):
                self._add((each,), end, syntax.span(following)[0], "\n", None, 0, False, -1)
        return run

    def _add(
        self,
        owners: tuple[ast.AST, ...],
        start: int,
        end: int,
        text: str,
        wraps: tuple[str, str] | None = None,
        order: int = 0,
        is_whole: bool = True,
        moment: int | None = None,
    ) -> None:
        if syntax.source_of(owners[0]).place is None:
            raise Refusal("the code is in neither a cell nor a file")
        key = (owners, start, end, self._plain(text))
        if all(key != (c.owners, c.start, c.end, self._plain(c.text)) for c in self._changes):
            when = len(self._changes) if moment is None else moment
            self._changes.append(_Change(owners, start, end, when, text, order, wraps, is_whole))

    def _plain(self, text: str) -> str:
        """Returns a text in which two quotations of the same code are alike."""
        return _QUOTATION.sub(lambda mark: f"<{id(self._quoted[int(mark[1])].owners[0])}>", text)

    # The result

    def edits(self) -> list[Edit]:
        """Returns the changes as spans of text that do not overlap."""
        found = []
        for tree in dict.fromkeys(syntax.root(change.owners[0]) for change in self._changes):
            own = [change for change in self._changes if syntax.root(change.owners[0]) is tree]
            spans = list(self._spans(own, 0))
            found += [_edit(tree, *span) for span in (*_rescued(tree, spans), *spans)]
        return found

    def _spans(self, changes: list[_Change], depth: int) -> Iterator[tuple[int, int, str, int]]:
        for change in _outermost(changes):
            if change.wraps is None:
                yield change.start, change.end, self._filled(change.text), change.order
                continue
            # Two insertions leave the inside free for another fix. The longer span goes outside.
            before, _, after = change.text.rpartition(_own_mark(change, self._quoted))
            size = change.end - change.start - depth
            yield change.start, change.start, self._filled(before), _FAR - size
            yield from self._spans([c for c in changes if change.holds(c)], depth + 1)
            yield change.end, change.end, self._filled(after), size - _FAR

    def _filled(self, text: str) -> str:
        def fill(mark: re.Match[str]) -> str:
            region = self._quoted[int(mark[1])]
            quoted, first = self._render(region), region.owners[0]
            if not isinstance(first, ast.stmt) or not quoted.endswith("\n"):
                return quoted
            old, new = layout.indentation(first), text[: mark.start()].rpartition("\n")[2]
            lines = (line.removeprefix(old) for line in quoted.rstrip("\r\n").split("\n"))
            return "\n".join(
                new + line if line.strip() else line.strip(" \t") for line in lines
            ).removeprefix(new)

        while mark := re.search(r"([ \t]*)\x01(\d+)\x01", text):
            lines, last = self._pending[int(mark[2])]
            filled = "\n".join(mark[1] + line if line else "" for line in (*lines, last))
            text = text[: mark.start()] + filled + text[mark.end() :]
        return _QUOTATION.sub(fill, text)

    def _render(self, region: _Region) -> str:
        text, position = layout.working_text(syntax.root(region.owners[0])), region.start
        pieces = []
        for change in _outermost([c for c in self._changes if region.holds(c)]):
            pieces += [text[position : change.start], self._filled(change.text)]
            position = change.end
        return "".join(pieces) + text[position : region.end]


def _own_mark(change: _Change, quoted: list[_Region]) -> str:
    marks = _QUOTATION.finditer(change.text)
    return next(mark[0] for mark in marks if quoted[int(mark[1])].owners == change.owners)


def _end_of_call(node: ast.expr) -> int | None:
    outer = syntax.parent(node)
    return syntax.span(outer)[1] if isinstance(outer, ast.Call) else None


def _outermost(changes: list[_Change]) -> list[_Change]:
    kept = [c for c in changes if not any(o.is_whole and o.holds(c) for o in changes)]
    kept.sort(key=lambda change: (change.start, change.end, change.order))
    for first, second in pairwise(kept):
        if second.start < first.end:
            line = getattr(second.owners[0], "lineno", 1)
            raise Refusal(f"two parts of the change to line {line} get in each other's way")
    return kept


def _parsed(text: str) -> ast.expr | None:
    try:
        return ast.parse(text, mode="eval").body
    except SyntaxError:
        return None


def _indented(statement: ast.stmt, lines: Sequence[str]) -> str:
    indent, unit = layout.indentation(statement), layout.unit(statement)
    parts = (part for line in lines for part in line.split("\n"))
    levelled = (re.sub(r"^(?: {4})+", lambda m: unit * (len(m[0]) // 4), part) for part in parts)
    return "".join(f"{indent}{part}\n" if part else "\n" for part in levelled)


def _rescued(
    tree: ast.Module, spans: list[tuple[int, int, str, int]]
) -> Iterator[tuple[int, int, str, int]]:
    """Yields an insertion, above its statement, for each comment that the new text would lose."""
    new = "\n".join(text for _, _, text, _ in spans)
    for start, end, _, _ in spans:
        for comment in layout.comments(tree, start, end):
            if comment[0] in new:
                new = new.replace(comment[0], "", 1)
                continue
            holding = (s for s in syntax.find(tree, ast.stmt) if layout.starts_its_line(s))
            around = [s for s in holding if layout.extent(s)[0] <= start < layout.extent(s)[1]]
            at = min(start, syntax.line_start(tree, syntax.first_line(around[-1])))
            yield at, at, f"{layout.indentation(around[-1])}{comment[0]}\n", 0


def _edit(tree: ast.Module, start: int, end: int, text: str, order: int) -> Edit:
    source = syntax.source_of(tree)
    if end > len(source.text):  # The source lacks the final line break of the working text.
        text = ("\n" if start == end else "") + text.removesuffix("\n")
        start, end = min(start, len(source.text)), len(source.text)
    text = text.replace(layout.KEPT_NEWLINE, "\n")
    if "\r\n" in source.text:
        text = re.sub(r"\r?\n", "\r\n", text)
    file = source if source.file else None
    return Edit(source.cell, source.hash, start, end, text, order, source.file, file)
