"""Reaching definitions, liveness and slices, across the cells of a notebook."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfdebug_ext.analysis import flow, scopes, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Nodes
from tfdebug_ext.model.source import Frame


class Reaching(NamedTuple):
    definitions: list[ast.AST]
    """The targets, parameters, definitions and imports whose value the name may have."""
    may_be_unbound: bool


def reaching(program: Program, name: str, at: ast.AST) -> Reaching:
    """Returns the definitions of a name that reach the start of a node's statement.

    A function may be called at any time, so every definition of an outer variable reaches it.
    """
    variable, scope = scopes.lookup(name, at), scopes.running_scope(at)
    bindings = program.bindings(variable, at)
    owner = variable.scope or syntax.root(at)
    if owner is not scope or isinstance(scope, ast.Lambda):
        return Reaching(bindings, not bindings)
    found, open_ = _in_scope(bindings, scope, flow.flow_of(scope).step_of(at))
    if isinstance(scope, ast.Module):
        trees, binding = program.trees_with(at), set(map(syntax.root, bindings))
        for tree in reversed(trees[: trees.index(scope)]):
            if open_ and tree in binding:
                earlier, open_ = _in_scope(bindings, tree, flow.EXIT)
                found += earlier
    # Functions that declare the name `global` or `nonlocal` may have run.
    homes = {b: scopes.running_scope(b) for b in bindings}
    inner = [b for b in bindings if homes[b] is not scope and isinstance(homes[b], syntax.Function)]
    return Reaching([b for b in bindings if b in found or b in inner], open_ and not inner)


def _in_scope(bindings: list[ast.AST], scope: ast.AST, step: ast.AST) -> tuple[list[ast.AST], bool]:
    """Returns the scope's own definitions that reach a step, and whether a path has none."""
    graph = flow.flow_of(scope)
    own = {node: graph.step_of(node) for node in bindings if scopes.running_scope(node) is scope}
    kills = {at for node, at in own.items() if not flow.is_conditional(node)}
    earlier = set(graph.before(step, kills.__contains__))
    found = [node for node, at in own.items() if at in earlier]
    found += [n for n in own if own[n] is step and isinstance(syntax.parent(n), ast.NamedExpr)]
    walrus = any(own[node] is step for node in found) and step not in earlier
    return found, scope in earlier and scope not in kills and not walrus


def definitions(program: Program, use: ast.Name) -> list[ast.AST]:
    return reaching(program, use.id, use).definitions


def uses(program: Program, definition: ast.AST) -> list[ast.Name]:
    """Returns the reads that a definition reaches."""
    reads = program.reads(scopes.variable_of(definition), definition)
    return [read for read in reads if definition in definitions(program, read)]


def is_bound(program: Program, name: str, at: ast.AST) -> bool:
    """Is the name sure to have a value where this node is?"""
    if not reaching(program, name, at).may_be_unbound:
        return True
    variable = scopes.lookup(name, at)
    if variable.scope or program.bindings(variable, at):
        return False
    # It comes from `import *`, from a cell that we have not seen, or from the builtins.
    return program.observed.symbol(name, module_frame(at)) is not None


def module_frame(node: ast.AST) -> Frame:
    """Returns the frame that stands for the globals of a node's cell or file."""
    return Frame(syntax.source_of(node), 0)


def aliases(program: Program, node: ast.expr) -> list[ast.expr]:
    """Returns `b`, `a` and `1` for the `b` after `a = 1; b = a`, while each has one definition."""
    found = [node]
    while isinstance(name := found[-1], ast.Name):
        defined = definitions(program, name)
        value = syntax.assigned_value(defined[0]) if len(defined) == 1 else None
        if value is None or value in found:
            break
        found.append(value)
    return found


def expression_for(program: Program, node: ast.expr) -> ast.expr:
    """Returns the expression that a name stands for: the last of its `aliases`."""
    return aliases(program, node)[-1]


def consumers(program: Program, value: ast.expr) -> list[ast.expr]:
    """Returns where a value is put to use: itself, or the reads of the names that it is given."""
    found, pending = [], [value]
    for node in pending:
        named = syntax.assigned_to(node)
        if named and all(isinstance(target, ast.Name) for target in named):
            pending += [use for t in named for use in uses(program, t) if use not in pending]
        else:
            found.append(node)
    return found


def sole_consumers(program: Program, value: ast.expr) -> list[ast.expr]:
    """Returns the `consumers` of a value, or none if any of them may see another value too."""
    found = consumers(program, value)
    return found if all(value in aliases(program, use) for use in found) else []


def live_in(region: Sequence[ast.stmt]) -> set[str]:
    """Returns the names that the statements may read before they have bound them."""
    graph = flow.flow_of(scopes.running_scope(region[0]))
    bindings = list(scopes.outer_bindings(region))
    found = set()
    for read in scopes.free_reads(region):
        kills = {
            graph.step_of(node)
            for node in bindings
            if scopes.bound_name(node) == read.id and not flow.is_conditional(node)
        }
        step = graph.step_of(read)
        entered = [] if region[0] in kills else graph.after(region[0], kills.__contains__)
        recursive = isinstance(step, syntax.Definition) and step.name == read.id
        if step in (region[0], *entered) and not recursive:
            found.add(read.id)
    return found


def live_out(program: Program, region: Sequence[ast.stmt]) -> set[str]:
    """Returns the names that the statements bind, and that code outside them may then read.

    In a loop, that code includes the statements themselves on the next pass.
    """
    carried = live_in(region) if flow.loops_around(region[0]) else set()
    return {
        scopes.variable_of(node).name
        for node in scopes.outer_bindings(region)
        if any(use.id in carried or not syntax.contains(region, use) for use in uses(program, node))
    }


def varying_names(node: ast.AST) -> set[str]:
    """Returns the names that may have another value the next time that a node is evaluated.

    They are the locals of the functions around it, and what the loops around it bind.
    """
    found: set[str] = set()
    scope = scopes.scope_of(node)
    while not isinstance(scope, ast.Module):
        found |= set() if isinstance(scope, ast.ClassDef) else scopes.local_names(scope)
        scope = scopes.scope_of(scope)
    loops = [outer for outer in syntax.ancestors(node) if isinstance(outer, syntax.Loop)]
    return found | scopes.bound_names(loops)


def backward_slice(program: Program, node: ast.AST) -> list[ast.stmt]:
    """Returns the node's statement and those of its function or cell that it depends on, in order.

    A store to `a.b` or to `a[i]` counts for a later read of `a.b` or of `a`.
    """
    last = syntax.statement_of(node)
    scope = scopes.running_scope(last)
    found = [last]
    for statement in found:
        parts = [node] if statement is last and node is not last else syntax.header(statement)
        for earlier in map(syntax.statement_of, _sources(program, parts, scope)):
            if earlier not in found and scopes.running_scope(earlier) is scope:
                found.append(earlier)
    return sorted(found, key=syntax.span)


def feeding(program: Program, node: ast.AST) -> list[ast.expr]:
    """Returns the expressions of a node's `backward_slice`, without its statements' bodies."""
    return [part for each in backward_slice(program, node) for part in syntax.header(each)]


def _sources(program: Program, parts: Nodes, scope: ast.AST) -> Iterator[ast.AST]:
    parts = [parts] if isinstance(parts, ast.AST) else list(parts)
    for read in scopes.free_reads(parts):
        yield from (d for d in definitions(program, read) if not isinstance(d, ast.arg))
    read_chains = {syntax.dotted(n): n for n in syntax.walk(parts) if scopes.is_read(n)}
    for store in filter(syntax.is_store, syntax.walk(scope)):
        if isinstance(store, ast.Attribute | ast.Subscript):
            name = syntax.dotted(syntax.container(store))
            if name and name in read_chains and flow.can_precede(store, read_chains[name]):
                yield store


def forward_slice(program: Program, node: ast.AST) -> list[ast.stmt]:
    """Returns the statements of a node's function or cell that depend on it, in order.

    The node is a statement, which is in the slice too, or a parameter.
    """
    scope = scopes.running_scope(node)
    own = (s for s in syntax.find(scope, ast.stmt) if s is not scope)
    sources = {s: set(_sources(program, syntax.header(s), scope)) for s in own}
    if isinstance(node, ast.arg):
        found = list(dict.fromkeys(map(syntax.statement_of, uses(program, node))))
    else:
        found = [syntax.statement_of(node)]
    for statement in found:
        fed = (s for s in sources if statement in map(syntax.statement_of, sources[s]))
        found += [later for later in fed if later not in found]
    return sorted(found, key=syntax.span)


def depends_on(program: Program, node: ast.expr, definition: ast.AST) -> bool:
    """Is an expression computed, within its function, from this target or parameter?"""
    earlier = [s for s in backward_slice(program, node) if not syntax.contains(s, node)]
    reads = scopes.free_reads([node, *(part for s in earlier for part in syntax.header(s))])
    return any(definition in definitions(program, read) for read in reads)
