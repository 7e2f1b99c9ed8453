"""The rewrite that runs some statements outside XLA, and keeps the rest compiled.

The function keeps its name and signature, and loses `jit_compile=True`. Each run of statements
that XLA can take becomes a compiled function nested in it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from tfdebug_ext.edits import blocks, names, rewrite
from tfdebug_ext.edits.blocks import Piece
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import (
    DEFINITIONS,
    Definition,
    Syntax,
    find,
    last_name,
    names_in,
    parameters,
    syntax_of,
)
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.loop.counting import always_runs
from tfdebug_ext.rules.support.common import call_named, listing
from tfdebug_ext.rules.support.compilations import Compilation
from tfdebug_ext.rules.xla import switches
from tfdebug_ext.rules.xla.seams import Seams, mutates, span


@dataclass(frozen=True)
class _Item:
    piece: Piece
    outside: bool
    makes_ops: bool = True
    has_loop: bool = False
    returns: bool = False
    node: ast.stmt | None = None


def outside_xla(
    nodes: Iterable[NodeRef], compilation: Compilation, trace: Trace, probe: Probe
) -> Fix | None:
    """The split if any of the function stays compiled, and else XLA switched off for it."""
    try:
        return _split(list(nodes), compilation, trace, probe)
    except CannotEdit:
        return switches.switch_off(compilation, trace, probe)


def _split(nodes: list[NodeRef], compilation: Compilation, trace: Trace, probe: Probe) -> Fix:
    frame = probe.definition(compilation.graph.key)
    syntax = syntax_of(frame.source) if frame else None
    function = syntax.statement_at(frame.line) if syntax and frame else None
    if syntax is None or not isinstance(function, DEFINITIONS) or not compilation.function.complete:
        raise CannotEdit("there is no `def` of the user's to split")
    splitter = _Splitter(syntax, function, nodes, compilation, probe)
    tf, edits = names.tensorflow(syntax, probe)
    statements = function.body[function.body.index(rewrite.first_statement(function)) :]
    lines = splitter.rewrite(statements, f"@{tf}.function(jit_compile=True)")
    first, last = blocks.first_line(syntax, statements[0]), function.end_lineno or 0
    edits.append(rewrite.replace_lines(syntax, first, last, splitter.indent, lines))
    if not compilation.function.predicted:
        edits += switches.remove_flag(compilation, trace, probe)
    where = listing(map(str, sorted(splitter.host_lines)))
    what = f"line{'s' * (len(splitter.host_lines) > 1)} {where}" if where else "the arguments"
    effect = f"The same results as without XLA. `{function.name}` keeps its name and signature."
    if splitter.moved:
        effect += " Prints and checks move to its end, so they see variables after their updates."
    if not function.decorator_list:
        effect += f" Call it through `{tf}.function`: called directly, it would compile each time."
    return Fix(
        f"Keep {what} outside XLA, and compile the rest",
        "review" if splitter.moved or not function.decorator_list else "safe",
        effect,
        tuple(edits),
    )


class _Splitter:
    def __init__(
        self,
        syntax: Syntax,
        function: Definition,
        nodes: Sequence[NodeRef],
        compilation: Compilation,
        probe: Probe,
    ) -> None:
        self._syntax, self._function, self._probe = syntax, function, probe
        self._passes_masks = compilation.function.passes_masks
        self.indent = rewrite.indentation(syntax, function.body[0])
        self._unit = self.indent.removeprefix(rewrite.indentation(syntax, function))
        self._origins = [probe.origin(node) for node in nodes]
        self._seams = Seams(syntax, function, compilation.graph, probe)
        self.host_lines = {line for o in self._origins if (line := self._seams.line(o.stack))}
        self._pinned: set[ast.stmt] = set()
        self._parts: list[tuple[set[int], set[str], bool]] = []
        """For each compiled part: its lines, its results, and whether a tape is around it."""
        self._decorator = ""
        self.moved: list[ast.stmt] = []

    def rewrite(self, statements: list[ast.stmt], decorator: str) -> Sequence[str]:
        self._decorator = decorator
        self.moved = self._movable(statements)
        while True:
            pinned, self._parts = len(self._pinned), []
            bound = set(parameters(self._function))
            result = self._assemble(self._items(statements), bound, set(), taped=False)
            if len(self._pinned) == pinned:
                break
        if not self._parts:
            raise CannotEdit("nothing would stay compiled")
        if self._passes_masks and (self._parts[1:] or self.host_lines - self._moved_lines):
            raise CannotEdit("a Keras mask might be lost between the parts")
        for part in self._parts:
            self._seams.check_crossing(*part)
        return result.lines

    @property
    def _moved_lines(self) -> set[int]:
        return {line for statement in self.moved for line in span(statement)}

    def _movable(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """Prints and checks in the middle, which can wait until the end."""
        if any(node is not statements[-1] for s in statements for node in find(s, ast.Return)):
            return []
        flat, found = list(_through_withs(statements)), []
        for index, statement in enumerate(flat):
            before = any(
                self._seams.op_lines & set(span(s)) - self.host_lines for s in flat[:index]
            )
            after = any(
                self._seams.op_lines & set(span(s)) - self.host_lines for s in flat[index + 1 :]
            )
            later = frozenset().union(*map(blocks.writes_of, flat[index + 1 :]))
            alone = len(getattr(self._syntax.parent(statement), "body", ())) == 1
            hosted = bool(self.host_lines & set(span(statement)))
            if hosted and before and after and not alone and _only_speaks(statement):
                found += [statement] * blocks.reads_of(statement).isdisjoint(later)
        return found

    def _items(self, statements: list[ast.stmt]) -> list[_Item]:
        items = [self._item(statement) for statement in statements if statement not in self.moved]
        last = statements[-1]
        if self.moved and self._syntax.parent(last) is self._function:
            moved = [_Item(blocks.piece(self._syntax, s), outside=True) for s in self.moved]
            if not isinstance(last, ast.Return):
                return items + moved
            *items, final = items
            if final.makes_ops and last.value and not final.outside:
                name = names.unused(self._syntax, "result")
                items.append(replace(final, piece=_assigning(final.piece, name), returns=False))
                final = _Item(Piece((f"return {name}",), frozenset({name})), outside=True)
            return [*items, *moved, replace(final, outside=True)]
        if not any(item.makes_ops and not item.outside for item in items):
            return [part for item in items for part in self._extracted(item)]
        return items

    def _item(self, statement: ast.stmt) -> _Item:
        lines = set(span(statement)) - self._moved_lines
        is_last = statement is self._function.body[-1]
        returns = any(
            self._syntax.function_of(r) is self._function for r in find(statement, ast.Return)
        )
        outside = bool(lines & self.host_lines) or statement in self._pinned or mutates(statement)
        return _Item(
            blocks.piece(self._syntax, statement, self.moved),
            outside=outside or (returns and not is_last),
            makes_ops=bool(lines & self._seams.op_lines),
            has_loop=bool(lines & self._seams.loop_lines),
            returns=returns,
            node=statement,
        )

    def _extracted(self, item: _Item) -> list[_Item]:
        """Take the host call out of a statement that does more, so that the rest can compile."""
        node, syntax = item.node, self._syntax
        origins = [o for o in self._origins if node and self._seams.line(o.stack) in span(node)]
        if len({o.api for o in origins}) != 1 or not isinstance(node, ast.Assign | ast.Return):
            return [item]
        call = call_named(Frame(syntax.source, node.lineno), self._probe, origins[0].api)
        if call is None or origins[0].stack[-1].line not in span(node):
            return [item]
        nested = any(isinstance(outer, ast.Call | ast.BinOp) for outer in syntax.enclosing(call))
        if not nested or call.lineno != call.end_lineno or node in self._pinned:
            return [item]
        if not always_runs(syntax, call, self._function):
            return [item]
        name, text = names.unused(syntax, "on_host"), syntax.text(call)
        if "\n".join(item.piece.lines).count(text) != 1:
            return [item]
        rest = replace(
            item.piece, lines=tuple(line.replace(text, name) for line in item.piece.lines)
        )
        return [
            _Item(
                Piece((f"{name} = {text}",), blocks.reads_of(call), frozenset({name})), outside=True
            ),
            replace(item, piece=replace(rest, reads=rest.reads | {name}), outside=False),
        ]

    def _assemble(self, items: list[_Item], bound: set[str], later: set[str], taped: bool) -> Piece:
        bound, position = set(bound), 0
        pieces: list[Piece] = []
        for outside, group in groupby(items, key=lambda item: item.outside):
            run = list(group)
            # A tape outside cannot reach the steps that a compiled loop has saved.
            looping = taped and any(item.has_loop for item in run)
            compiles = not outside and not looping and any(item.makes_ops for item in run)
            for chunk in [run] if compiles else [[item] for item in run]:
                position += len(chunk)
                needed = later.union(*(item.piece.reads for item in items[position:]))
                if compiles:
                    pieces += [Piece(("",) * bool(pieces)), self._part(run, bound, needed, taped)]
                else:
                    pieces.append(self._opened(chunk[0], bound, needed, items[position:]))
                bound.update(*(item.piece.writes for item in chunk))
        return blocks.joined(pieces)

    def _part(self, run: list[_Item], bound: set[str], needed: set[str], taped: bool) -> Piece:
        body, returns = blocks.joined(item.piece for item in run), run[-1].returns
        statements = [item.node for item in run if item.node]
        self._pinned.update(self._seams.must_stay_outside(statements, needed, taped))
        lines = {line for statement in statements for line in span(statement)} - self._moved_lines
        self._parts.append((lines, set(body.writes & needed), taped))
        number = len(self._parts)
        name = names.unused(self._syntax, "compiled" if number == 1 else f"compiled_{number}")
        results = None if returns else needed
        return blocks.as_function(body, name, self._decorator, bound, results, self._unit)

    def _opened(
        self, item: _Item, bound: set[str], later: set[str], after: Sequence[_Item]
    ) -> Piece:
        """A `with` that stays outside can still have compiled parts in it."""
        block = item.node
        if not isinstance(block, ast.With) or not item.outside:
            return item.piece
        managers = {
            name
            for entry in block.items
            if entry.optional_vars
            for name in names_in(entry.optional_vars)
        }
        users = [*block.body, *(other.node for other in after if other.node)]
        self._pinned.update(s for s in users if blocks.reads_of(s) & managers)
        inner = [self._item(statement) for statement in block.body if statement not in self.moved]
        body = self._assemble(inner, bound | managers, later, taped=True)
        header = blocks.piece(self._syntax, block, block.body)
        return blocks.joined([header, blocks.indented(body, self._unit)])


def _through_withs(statements: Iterable[ast.stmt]) -> Iterable[ast.stmt]:
    for statement in statements:
        yield from (
            _through_withs(statement.body) if isinstance(statement, ast.With) else [statement]
        )


def _only_speaks(statement: ast.stmt) -> bool:
    """A print or a check, perhaps under an `if`."""
    if isinstance(statement, ast.If):
        return all(map(_only_speaks, (*statement.body, *statement.orelse)))
    call = statement.value if isinstance(statement, ast.Expr) else None
    name = (last_name(call.func) or "").lower() if isinstance(call, ast.Call) else ""
    return any(word in name for word in ("print", "assert", "check", "scalar", "histogram"))


def _assigning(returning: Piece, name: str) -> Piece:
    index = next(i for i, line in enumerate(returning.lines) if line.startswith("return"))
    line = f"{name} = {returning.lines[index].removeprefix('return').lstrip()}"
    lines = (*returning.lines[:index], line, *returning.lines[index + 1 :])
    return replace(returning, lines=lines, writes=returning.writes | {name})
