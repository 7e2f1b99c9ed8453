"""The rewrite that runs some statements outside XLA, and keeps the rest compiled.

The function keeps its name and signature, and loses `jit_compile=True`. Each run of statements
that XLA can take becomes a compiled function nested in it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tfdebug_ext.analysis import dataflow, effects, flow, scopes, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Definition
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.words import listing
from tfdebug_ext.refactor import extract
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import switches
from tfdebug_ext.rules.support.common import call_named, innermost, lines_of
from tfdebug_ext.rules.support.compilations import Compilation
from tfdebug_ext.rules.support.goals import Goal, first, program_of
from tfdebug_ext.rules.support.seams import Seams
from tfdebug_ext.rules.support.tensor_lists import growing_arrays, sized

LEAST_SHARE = 0.05


class _NotWorthIt(Refusal):
    pass


class _Part(NamedTuple):
    """Adjacent statements that become one compiled function."""

    statements: list[ast.stmt]
    results: set[str]
    taped: bool


def outside_xla(
    nodes: Iterable[NodeRef], compilation: Compilation, trace: Trace, probe: Probe
) -> Goal:
    """The goal of a split if enough of the function stays compiled, and else of no XLA for it."""

    def no_split() -> None:
        raise Refusal("tfcompile takes whole functions, so no part can stay outside XLA")

    if trace.target_facts.ahead_of_time:
        return no_split
    function, key, name = compilation.function, compilation.graph.key, compilation.name
    off = partial(switches.switch_off, function, key, name, trace, probe)
    refused = list(nodes)

    def split() -> Fix | None:
        try:
            return around(refused, compilation, trace, probe)
        except _NotWorthIt as refusal:
            if (fix := off()) is None:
                raise
            return replace(fix, effect=f"{fix.effect} It is not split, since {refusal.reason}.")

    return first(split, off)


def around(nodes: list[NodeRef], compilation: Compilation, trace: Trace, probe: Probe) -> Fix:
    """The goal of a split that leaves these ops outside XLA."""
    definition = probe.definition(compilation.graph.key)
    function = syntax.function_at(definition)
    if not isinstance(function, Definition) or not compilation.function.complete:
        raise Refusal("there is no `def` of yours to split")
    patch = Patch(program_of(trace, probe))
    nodes = [*nodes, *_left_growing(compilation, trace, probe)]
    plan = _Plan(patch.program, function, nodes, compilation, probe)
    if (share := plan.compiled_share(set(nodes))) < LEAST_SHARE:
        raise _NotWorthIt(f"a split would leave under {LEAST_SHARE:.0%} of the work compiled")
    tf = patch.tf(function)
    for statements, _, _ in plan.parts:
        hosted = []
        if call := plan.lifted.get(statements[0]):
            name = patch.fresh("on_host", call)
            hosted.append(f"{name} = {patch.quote(call)}")
            patch.replace(call, name)
        deferred = plan.deferred(statements)
        extract.extract(
            patch, statements, "compiled", f"{tf}.function(jit_compile=True)", deferred=deferred
        )
        if hosted:
            patch.insert_before(statements[0], *hosted)
        if deferred:
            patch.caveat("Prints and checks move down, so they see variables after their updates.")
    if not compilation.function.predicted:
        switches.remove_flag(patch, definition)
    if not function.decorator_list:
        patch.caveat(
            f"Call it through `{tf}.function`: called directly, it would compile each time."
        )
    if any(draws(node.op) for _, node in compilation.graph.walk()):
        patch.caveat("Its random ops draw other numbers than before.")
    lines = [str(line) for line in sorted(plan.host_lines)]
    what = f"{'lines' if lines[1:] else 'line'} {listing(lines)}" if lines else "the arguments"
    return patch.fix(
        f"Keep {what} outside XLA, and compile the rest",
        f"The same results as without XLA. `{function.name}` keeps its name and signature. "
        f"Of the arithmetic that XLA can take, {_about(share)} stays compiled (an estimate).",
        exact=True,
    )


def _about(share: float) -> str:
    return (
        "all" if share == 1 else "nearly all" if share > 0.95 else f"about {round(share * 20) * 5}%"
    )


def _left_growing(compilation: Compilation, trace: Trace, probe: Probe) -> Iterator[NodeRef]:
    """Yields the ops of arrays that no fix will size. Compiled, they would give wrong values."""
    function, definition = compilation.function, probe.definition(compilation.graph.key)
    for array in growing_arrays(function, compilation.graph, probe):
        made = innermost(probe.origin(array.made).stack, trace, function)
        with suppress(Refusal):
            fix = sized(made, probe.origin(array.write).stack, array.element, trace, probe)
            if set(fix.files) <= {trace.cell.file, definition and definition.source.file}:
                continue
        yield from (array.made, array.write)


def draws(op: str) -> bool:
    """XLA has its own generator for stateful random ops, which ignores their seeds."""
    return op.startswith(("Random", "TruncatedNormal", "Multinomial"))


class _Plan:
    """Which statements stay outside XLA, and which runs of the others are compiled."""

    def __init__(
        self,
        program: Program,
        function: Definition,
        nodes: Sequence[NodeRef],
        compilation: Compilation,
        probe: Probe,
    ) -> None:
        self._program, self._probe = program, probe
        self._seams = Seams(function, compilation.graph, probe)
        self._origins = [probe.origin(node) for node in nodes]
        self.host_lines = {line for o in self._origins if (line := self._seams.line(o.stack))}
        self._op_lines = self._seams.op_lines - self.host_lines
        self._last = function.body[-1]
        self._movable = list(self._can_wait(function.body))
        self._pinned: set[ast.stmt] = set()
        self.lifted: dict[ast.stmt, ast.Call] = {}
        """The host calls that are taken out of their statements, so that the rest can compile."""
        body = syntax.body_of(function)
        self.parts = self._parts(body, taped=False)
        if not self.parts:
            self.lifted = {s: call for s in body if (call := self._host_call(s))}
            self._op_lines |= lines_of(self.lifted)
            self.parts = self._parts(body, taped=False)
        if not self.parts:
            raise Refusal("nothing would stay compiled")
        moved = lines_of(s for part in self.parts for s in self.deferred(part.statements))
        if compilation.function.passes_masks and (self.parts[1:] or self.host_lines - moved):
            raise Refusal("a Keras mask might be lost between the parts")
        for statements, results, taped in self.parts:
            self._seams.check_crossing(lines_of(statements) - moved, results, taped)

    def compiled_share(self, refused: set[NodeRef]) -> float:
        """Returns the parts' share of all the work that XLA could have taken."""
        inside = lines_of(s for part in self.parts for s in part.statements) - self.host_lines
        work = self._seams.work(refused)
        total = sum(work.values())
        # The rest of a statement whose refused call is taken out is compiled.
        inside |= lines_of(self.lifted)
        return sum(done for line, done in work.items() if line in inside) / total if total else 1

    def deferred(self, run: Sequence[ast.stmt]) -> list[ast.stmt]:
        return [statement for statement in self._movable if syntax.contains(run, statement)]

    def _can_wait(self, body: list[ast.stmt]) -> Iterator[ast.stmt]:
        """Yields the prints and checks in the middle, which can wait until the end."""
        flat = list(_through_withs(body))
        for index, statement in enumerate(flat):
            sides = (flat[:index], flat[index + 1 :])
            between = all(self._op_lines & lines_of(side) for side in sides)
            hosted = self.host_lines & lines_of([statement])
            if between and hosted and syntax.siblings(statement)[1:] and _only_speaks(statement):
                with suppress(Refusal):
                    extract.deferred_reads(body, [statement])
                    yield statement

    def _is_outside(self, statement: ast.stmt) -> bool:
        lines = lines_of([statement]) - lines_of(self._movable)
        hosted = bool(lines & self.host_lines) and statement not in self.lifted
        returns_early = statement is not self._last and any(flow.jumps_out([statement]))
        # A tensor put in an outer list or attribute would leak out of a compiled part.
        stores = effects.effects(self._program, statement, "write")
        return hosted or returns_early or statement in self._pinned or bool(stores)

    def _parts(self, block: list[ast.stmt], taped: bool) -> list[_Part]:
        for statement in block:
            if isinstance(statement, ast.With) and self._is_outside(statement):
                for manager in scopes.outer_bindings(statement.items):
                    uses = dataflow.uses(self._program, manager)
                    self._pinned.update(s for use in uses for s in _statements_around(use))
        found: list[_Part] = []
        runs: list[list[ast.stmt]] = [[]]
        for statement in block:
            if not self._is_outside(statement):
                if statement in self.lifted:
                    runs.append([])
                runs[-1].append(statement)
                continue
            runs.append([])
            if isinstance(statement, ast.With):
                found += self._parts(statement.body, taped=True)
        for run in runs:
            lines = lines_of(run)
            # A tape outside cannot reach the steps that a compiled loop has saved.
            if lines & self._op_lines and not (taped and lines & self._seams.loop_lines):
                results, stuck = self._crossing(run, taped)
                if stuck:
                    self._pinned.update(stuck)
                    return self._parts(block, taped)
                found.append(_Part(run, results, taped))
        return sorted(found, key=lambda part: part.statements[0].lineno)

    def _crossing(self, run: list[ast.stmt], taped: bool) -> tuple[set[str], list[ast.stmt]]:
        """Returns the names that would leave a run, and its statements that must stay outside."""
        try:
            results = set(extract.interface(self._program, run, traced=True).results)
            results |= extract.deferred_reads(run, self.deferred(run))
        except Refusal:
            return set(), [next((s for s in run if not self._is_extractable(s)), run[-1])]
        kept_out = self._seams.kept_out(run, results, taped)
        return results, [statement for statement in run if scopes.bound_names(statement) & kept_out]

    def _is_extractable(self, statement: ast.stmt) -> bool:
        with suppress(Refusal):
            return bool(extract.interface(self._program, [statement], traced=True))
        return False

    def _host_call(self, statement: ast.stmt) -> ast.Call | None:
        """Returns the one refused call of a statement that does more."""
        lines = lines_of([statement])
        origins = [origin for origin in self._origins if self._seams.line(origin.stack) in lines]
        if len({o.api for o in origins}) != 1 or not isinstance(statement, ast.Assign | ast.Return):
            return None
        call = call_named(origins[0].stack[-1], self._probe, origins[0].api)
        if call is None or not syntax.contains(statement, call) or flow.is_conditional(call):
            return None
        around = list(syntax.enclosing(call))
        others = (
            c for c in syntax.find(statement, ast.Call) if syntax.span(c)[1] <= syntax.span(call)[0]
        )
        in_order = all(effects.is_pure(self._program, other) for other in others)
        return (
            call if in_order and any(isinstance(o, ast.Call | ast.BinOp) for o in around) else None
        )


def _statements_around(node: ast.AST) -> Iterator[ast.stmt]:
    return (outer for outer in syntax.enclosing(node) if isinstance(outer, ast.stmt))


def _through_withs(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        yield from (
            _through_withs(statement.body) if isinstance(statement, ast.With) else [statement]
        )


def _only_speaks(statement: ast.stmt) -> bool:
    """Is this a print or a check, perhaps under an `if`?"""
    if isinstance(statement, ast.If):
        return all(map(_only_speaks, (*statement.body, *statement.orelse)))
    call = statement.value if isinstance(statement, ast.Expr) else None
    name = (syntax.last_name(call.func) or "").lower() if isinstance(call, ast.Call) else ""
    return any(word in name for word in ("print", "assert", "check", "scalar", "histogram"))
