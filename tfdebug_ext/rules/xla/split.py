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
from tfdebug_ext.model.source import Frame, Stack
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.common import call_named, listing
from tfdebug_ext.rules.loop.counting import always_runs
from tfdebug_ext.rules.xla import switches
from tfdebug_ext.rules.xla.compilations import Compilation

_MUTATORS = ("append", "extend", "insert", "update", "setdefault", "pop", "add_loss")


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
        self.host_lines = {line for o in self._origins if (line := self._line(o.stack))}
        graph = compilation.graph
        made = [(n, self._line(probe.stack(NodeRef(graph.key, n.name)))) for n in graph.nodes]
        self._op_lines = {line for node, line in made if node.op not in ("Const", "Placeholder")}
        self._loop_lines = {
            line
            for node, line in made
            if any(
                "While" in op.op
                for op in (node, *(n for b in node.bodies for _, n in b.graph.walk()))
            )
        }
        self._pinned: set[ast.stmt] = set()
        self._parts = 0
        self.moved: list[ast.stmt] = []

    def _line(self, stack: Stack) -> int | None:
        """The line of the function's own body that was running."""
        lines = [frame.line for frame in stack if frame.source == self._syntax.source]
        inside = [n for n in lines if self._function.lineno < n <= (self._function.end_lineno or 0)]
        statements = ((n, self._syntax.statement_at(n)) for n in inside)
        own = [n for n, s in statements if s and self._syntax.function_of(s) is self._function]
        return own[-1] if own else None

    def rewrite(self, statements: list[ast.stmt], decorator: str) -> Sequence[str]:
        self._decorator = decorator
        self.moved = self._movable(statements)
        while True:
            pinned, self._parts = len(self._pinned), 0
            result = self._assemble(
                self._items(statements), set(parameters(self._function)), set(), False
            )
            if len(self._pinned) == pinned:
                break
        if not self._parts:
            raise CannotEdit("nothing would stay compiled")
        if self._passes_masks and (self._parts > 1 or self.host_lines - self._moved_lines):
            raise CannotEdit("a Keras mask might be lost between the parts")
        return result.lines

    @property
    def _moved_lines(self) -> set[int]:
        return {line for statement in self.moved for line in _span(statement)}

    def _movable(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """Prints and checks in the middle, which can wait until the end."""
        if any(node is not statements[-1] for s in statements for node in find(s, ast.Return)):
            return []
        flat, found = list(_through_withs(statements)), []
        for index, statement in enumerate(flat):
            before = any(self._op_lines & set(_span(s)) - self.host_lines for s in flat[:index])
            after = any(self._op_lines & set(_span(s)) - self.host_lines for s in flat[index + 1 :])
            later = frozenset().union(*map(blocks.writes_of, flat[index + 1 :]))
            alone = len(getattr(self._syntax.parent(statement), "body", ())) == 1
            hosted = bool(self.host_lines & set(_span(statement)))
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
        lines = set(_span(statement)) - self._moved_lines
        is_last = statement is self._function.body[-1]
        returns = any(
            self._syntax.function_of(r) is self._function for r in find(statement, ast.Return)
        )
        outside = bool(lines & self.host_lines) or statement in self._pinned or _mutates(statement)
        return _Item(
            blocks.piece(self._syntax, statement, self.moved),
            outside=outside or (returns and not is_last),
            makes_ops=bool(lines & self._op_lines),
            has_loop=bool(lines & self._loop_lines),
            returns=returns,
            node=statement,
        )

    def _extracted(self, item: _Item) -> list[_Item]:
        """Take the host call out of a statement that does more, so that the rest can compile."""
        node, syntax = item.node, self._syntax
        origins = [o for o in self._origins if node and self._line(o.stack) in _span(node)]
        if len({o.api for o in origins}) != 1 or not isinstance(node, ast.Assign | ast.Return):
            return [item]
        frame = Frame(syntax.source, node.lineno)
        call = (
            call_named(frame, self._probe, origins[0].api)
            if origins[0].stack[-1].line in _span(node)
            else None
        )
        around = (
            [a for a in syntax.enclosing(call) if isinstance(a, ast.Call | ast.BinOp)]
            if call
            else []
        )
        if (
            not call
            or not around
            or call.lineno != call.end_lineno
            or not always_runs(syntax, call, self._function)
        ):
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
            position += len(run)
            needed = later.union(*(item.piece.reads for item in items[position:]))
            body = blocks.joined(item.piece for item in run)
            # A tape outside cannot reach the steps that a compiled loop has saved.
            if (
                not outside
                and any(i.makes_ops for i in run)
                and not (taped and any(i.has_loop for i in run))
            ):
                self._pin_python_values(run, needed, items[position:])
                self._parts += 1
                name = names.unused(
                    self._syntax, "compiled" if self._parts == 1 else f"compiled_{self._parts}"
                )
                part = blocks.as_function(
                    body,
                    name,
                    self._decorator,
                    bound,
                    None if run[-1].returns else needed,
                    self._unit,
                )
                pieces.append(blocks.joined([Piece(("",) * bool(pieces)), part]))
            else:
                for index, item in enumerate(run):
                    rest = needed.union(*(other.piece.reads for other in run[index + 1 :]))
                    pieces.append(
                        self._opened(item, bound, rest, items[position - len(run) + index + 1 :])
                    )
                    bound |= item.piece.writes
            bound |= body.writes
        return blocks.joined(pieces)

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

    def _pin_python_values(
        self, run: list[_Item], needed: set[str], after: Sequence[_Item]
    ) -> None:
        """A compiled function can return only tensors: not a tape, a number or a function."""
        for item in run:
            managers = {
                name
                for block in (find(item.node, ast.With) if item.node else ())
                for entry in block.items
                if entry.optional_vars
                for name in names_in(entry.optional_vars)
            }
            python = managers if item.makes_ops else item.piece.writes
            if item.node and (
                python & needed or (item.piece.writes & needed and _reads_shape(item.node))
            ):
                self._pinned.add(item.node)


def _span(statement: ast.stmt) -> range:
    return range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)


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


def _mutates(statement: ast.stmt) -> bool:
    """A tensor put in an outer list or attribute would leak out of a compiled part."""
    stores = (n for n in ast.walk(statement) if isinstance(n, ast.Attribute | ast.Subscript))
    calls = (last_name(call.func) for call in find(statement, ast.Call))
    return any(isinstance(node.ctx, ast.Store) for node in stores) or any(
        name in _MUTATORS for name in calls
    )


def _reads_shape(statement: ast.stmt) -> bool:
    """As in `n, y = x.shape[0], f(x)`, where `n` would come back as a tensor."""
    values = (
        statement.value.elts
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Tuple)
        else ()
    )
    return any(not find(value, ast.Call) for value in values)


def _assigning(returning: Piece, name: str) -> Piece:
    index = next(i for i, line in enumerate(returning.lines) if line.startswith("return"))
    line = f"{name} = {returning.lines[index].removeprefix('return').lstrip()}"
    lines = (*returning.lines[:index], line, *returning.lines[index + 1 :])
    return replace(returning, lines=lines, writes=returning.writes | {name})
