"""The control-flow graph of a function or a cell, and the order of its statements."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tfdebug_ext.analysis import scopes, syntax

EXIT = ast.Pass()
"""The step that follows each `return`, and the end of the body."""


class Flow:
    """The graph of one scope's steps.

    A step is a statement, or the header of a compound one. The scope itself is the entry, where the
    parameters are bound. A `for` has a second step, its target, which begins each pass.
    """

    def __init__(self, scope: ast.AST) -> None:
        self.entry = scope
        self.successors: dict[ast.AST, list[ast.AST]] = defaultdict(list)
        self.predecessors: dict[ast.AST, list[ast.AST]] = defaultdict(list)
        self._jumps: list[tuple[list[ast.AST], list[ast.AST]]] = []
        """For each open loop, its `break` and its `continue` statements."""
        body = getattr(scope, "body", [])
        self._link(self._block(body if isinstance(body, list) else [], [scope]), EXIT)

    def _link(self, steps: Iterable[ast.AST], following: ast.AST) -> None:
        for step in steps:
            self.successors[step].append(following)
            self.predecessors[following].append(step)

    def _block(self, statements: list[ast.stmt], before: list[ast.AST]) -> list[ast.AST]:
        """Adds statements that follow the steps `before`, and returns the steps that end them."""
        for statement in statements:
            self._link(before, statement)
            before = self._statement(statement)
        return before

    def _statement(self, node: ast.stmt) -> list[ast.AST]:
        match node:
            case ast.If():
                return [*self._block(node.body, [node]), *self._block(node.orelse, [node])]
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._loop(node)
            case ast.With() | ast.AsyncWith():
                return self._block(node.body, [node])
            case ast.Try() | ast.TryStar():
                ends = self._block(node.orelse, self._block(node.body, [node]))
                raising = [node, *(s for s in syntax.walk(node.body) if s in self.predecessors)]
                for handler in node.handlers:
                    ends = [*ends, *self._block(handler.body, raising)]
                return self._block(node.finalbody, ends or raising) if node.finalbody else ends
            case ast.Match():
                return [node, *(e for case in node.cases for e in self._block(case.body, [node]))]
            case ast.Return():
                self._link([node], EXIT)
            case ast.Break() | ast.Continue() if self._jumps:
                self._jumps[-1][isinstance(node, ast.Continue)].append(node)
            case _ if not isinstance(node, ast.Raise):
                return [node]
        return []

    def _loop(self, loop: ast.For | ast.AsyncFor | ast.While) -> list[ast.AST]:
        head = loop if isinstance(loop, ast.While) else loop.target
        self._jumps.append(([], []))
        passed = self._block(loop.body, [head])
        breaks, continues = self._jumps.pop()
        if isinstance(loop, ast.While):
            self._link([*passed, *continues], loop)
            finished: list[ast.AST] = [] if syntax.literal(loop.test) else [loop]
        else:
            finished = [loop, *passed, *continues]
            self._link(finished, head)
        return [*self._block(loop.orelse, finished), *breaks]

    def step_of(self, node: ast.AST) -> ast.AST:
        """Returns the step that evaluates a node, or that defines the function around it."""
        for outer in (node, *syntax.ancestors(node)):
            if outer is self.entry or outer in self.predecessors:
                return outer
            if isinstance(outer, ast.stmt) and scopes.running_scope(outer) is self.entry:
                return outer  # No path leads to it.
        raise ValueError("The node is in another scope.")

    def after(self, step: ast.AST, stop: Callable[[ast.AST], bool] | None = None) -> list[ast.AST]:
        """Returns the steps that can run after this one, up to and including those that `stop`."""
        return _search(self.successors, step, stop)

    def before(self, step: ast.AST, stop: Callable[[ast.AST], bool] | None = None) -> list[ast.AST]:
        """Returns the steps that can run before this one, nearest first. See `after`."""
        return _search(self.predecessors, step, stop)


def _search(
    edges: dict[ast.AST, list[ast.AST]], start: ast.AST, stop: Callable[[ast.AST], bool] | None
) -> list[ast.AST]:
    found = list(dict.fromkeys(edges.get(start, ())))
    seen = set(found)
    for step in found:
        for neighbour in () if stop and stop(step) else edges.get(step, ()):
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)
    return found


@syntax.cached
def flow_of(scope: ast.AST) -> Flow:
    return Flow(scope)


def _steps(first: ast.AST, second: ast.AST) -> tuple[Flow, ast.AST, ast.AST] | None:
    """Returns the innermost scope around two nodes, with its step for each."""
    scope = scopes.running_scope(first)
    while not syntax.contains(scope, second):
        if isinstance(scope, ast.Module):
            return None
        scope = scopes.running_scope(scope)
    flow = flow_of(scope)
    return flow, flow.step_of(first), flow.step_of(second)


def can_precede(first: ast.AST, second: ast.AST) -> bool:
    """Can the first node's statement run before the second's? In a loop, both orders can hold."""
    if (found := _steps(first, second)) is None:
        return (syntax.source_of(first).cell or 0) < (syntax.source_of(second).cell or 0)
    flow, earlier, later = found
    return later in flow.after(earlier)


def dominates(first: ast.AST, second: ast.AST) -> bool:
    """Does every path to the second node's statement pass the first's?"""
    if (found := _steps(first, second)) is None:
        return False
    flow, earlier, later = found
    return earlier is later or flow.entry not in flow.before(later, lambda s: s is earlier)


def between(first: ast.AST, second: ast.AST) -> list[ast.AST]:
    """Returns the steps on the paths from one node's statement to another's, without those two."""
    if (found := _steps(first, second)) is None:
        return []
    flow, *ends = found
    leading = set(flow.before(ends[1], ends.__contains__))
    return [s for s in flow.after(ends[0], ends.__contains__) if s in leading and s not in ends]


def is_conditional(node: ast.AST) -> bool:
    """Can the node's statement run without evaluating it just once?"""
    for outer in syntax.ancestors(node):
        if isinstance(node, ast.stmt):
            break
        skipped = isinstance(outer, ast.IfExp) and node is not outer.test
        skipped |= isinstance(outer, ast.BoolOp) and node is not outer.values[0]
        if skipped or isinstance(outer, ast.Lambda | syntax.Comprehension):
            return True
        node = outer
    return False


def runs_once(node: ast.AST, block: syntax.Function | syntax.Loop) -> bool:
    """Is the node evaluated just once in each call of a function, or in each pass of a loop?"""
    if isinstance(block, ast.Lambda):
        path = [outer for outer in syntax.ancestors(node) if syntax.contains(block.body, outer)]
        optional = ast.IfExp | ast.BoolOp | ast.Lambda | syntax.Comprehension
        return syntax.contains(block, node) and not any(isinstance(n, optional) for n in path)
    first = block.body[0]
    if is_conditional(node) or scopes.running_scope(node) is not scopes.running_scope(first):
        return False
    flow = flow_of(scopes.running_scope(node))
    step = flow.step_of(node)

    def leaves(other: ast.AST) -> bool:
        return not syntax.contains(block.body, other)

    repeats = step in flow.after(step, leaves)
    skipping = [] if step is first else flow.after(first, lambda s: s is step or leaves(s))
    return syntax.contains(block.body, node) and not repeats and not any(map(leaves, skipping))


def jumps_out(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Yields each `return`, `break` and `continue` that leaves these statements."""
    statements = list(statements)
    for node in syntax.find(statements, ast.stmt):
        if isinstance(node, ast.Break | ast.Continue):
            loops = (outer for outer in syntax.ancestors(node) if isinstance(outer, syntax.Loop))
            owner: ast.AST | None = next((o for o in loops if syntax.contains(o.body, node)), None)
        elif isinstance(node, ast.Return):
            owner = syntax.function_of(node)
        else:
            continue
        if owner is None or not syntax.contains(statements, owner):
            yield node


def loops_around(node: ast.AST) -> list[ast.AST]:
    """Returns the loops and comprehensions of its own function that repeat a node, inner first."""
    found: list[ast.AST] = []
    for outer in syntax.enclosing(node):
        if isinstance(outer, syntax.Loop | syntax.Comprehension):
            first = outer if isinstance(outer, syntax.Loop) else outer.generators[0]
            if not syntax.contains(getattr(first, "iter", None), node):
                found.append(outer)
    return found
