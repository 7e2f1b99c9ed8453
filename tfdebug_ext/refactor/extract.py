"""Extracts a run of statements into a function: a plain one, a traced one or a mapped one."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from tfdebug_ext.analysis import calls, dataflow, flow, scopes, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.python import TENSORS
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

Region = Sequence[ast.stmt]
"""Adjacent statements of one block."""


class Interface(NamedTuple):
    """What a function that is made of a region takes and gives."""

    parameters: list[str]
    results: list[str]
    returns: bool
    """The region ends its function, so the call's result is returned."""


def with_uses(program: Program, first: ast.AST, last: ast.AST) -> list[ast.stmt]:
    """Returns the region from one node to another, and on to the last use of a `with` target in it.

    For a tape's `with` and its `gradient`, that is all the code that needs the tape.
    """
    around = (s for s in (first, *syntax.enclosing(first)) if isinstance(s, ast.stmt))
    start = next((s for s in around if syntax.contains(syntax.siblings(s), last)), None)
    if start is None:
        raise Refusal("the code is spread over several functions")
    block = syntax.siblings(start)[syntax.siblings(start).index(start) :]
    targets = scopes.outer_bindings(syntax.find(start, ast.withitem))
    needing = [last, *(use for target in targets for use in dataflow.uses(program, target))]
    ends = (i for i, s in enumerate(block) for node in needing if syntax.contains(s, node))
    return block[: max(ends) + 1]


def interface(
    program: Program, region: Region, traced: bool = False, above: ast.stmt | None = None
) -> Interface:
    """Returns the parameters and the results, or refuses a region that cannot be a function.

    A function that stays in place reads the names around it directly, except those that it binds.
    One that goes `above` a statement is also given those that would mean something else there.
    """
    returns = _returns(region)
    _require_own_variables(program, region)
    bound, read = scopes.bound_names(region), dataflow.live_in(region)
    results = set() if returns else dataflow.live_out(program, region) | _deleted_later(region)
    parameters = (read & bound) | {name for name in results if _passes_through(region, name)}
    parameters = {n for n in parameters if dataflow.reaching(program, n, region[0]).definitions}
    if above is not None:
        varying = dataflow.varying_names(region[0]) - dataflow.varying_names(above)
        parameters |= (read - bound) & (varying | scopes.bound_names(above))
    for name in sorted(parameters):
        if not dataflow.is_bound(program, name, region[0]):
            raise Refusal(f"`{name}` may have no value yet on line {region[0].lineno}")
    for node in scopes.outer_bindings(region):
        name = scopes.variable_of(node).name
        if traced and name in results and not _is_returnable(program, node):
            raise Refusal(f"`{name}` is needed later, and only tensors can leave a `tf.function`")
        # Any later cell may read a global.
        is_global = isinstance(scopes.running_scope(node), ast.Module)
        if is_global and not _passes_through(region, name) and _is_returnable(program, node):
            results.add(name)
    return Interface(sorted(parameters), sorted(results), returns)


def _exits(region: Region, kills: set[ast.AST]) -> bool:
    """Does a path lead through the region to the code after it, past none of these steps?"""
    graph = flow.flow_of(scopes.running_scope(region[0]))

    def stops(step: ast.AST) -> bool:
        return step in kills or not syntax.contains(region, step)

    reached = [] if region[0] in kills else graph.after(region[0], stops)
    return any(not syntax.contains(region, step) for step in reached)


def _passes_through(region: Region, name: str) -> bool:
    """Can the name keep the value that it had before the region?"""
    graph = flow.flow_of(scopes.running_scope(region[0]))
    own = (node for node in scopes.outer_bindings(region) if scopes.bound_name(node) == name)
    return _exits(region, {graph.step_of(node) for node in own if not flow.is_conditional(node)})


def _returns(region: Region) -> bool:
    """Does the region always return? Refuses one that jumps out in any other way."""
    jumps = list(flow.jumps_out(region))
    for jump in jumps:
        if not isinstance(jump, ast.Return) or _exits(region, {*jumps}):
            raise Refusal(f"{syntax.brief(jump)} on line {jump.lineno} leaves the code early")
    scope = scopes.running_scope(region[0])
    for node in syntax.find(region, ast.expr):
        pauses = isinstance(node, ast.Yield | ast.YieldFrom | ast.Await)
        if pauses and scopes.running_scope(node) is scope:
            raise Refusal(f"the code pauses at {syntax.brief(node)}")
    return bool(jumps)


def _require_own_variables(program: Program, region: Region) -> None:
    """Refuses a region that binds a variable which it shares with other code while it runs."""
    scope = scopes.running_scope(region[0])
    for node in syntax.find(region, ast.stmt):
        if isinstance(node, ast.Global | ast.Nonlocal):
            raise Refusal(f"the code shares a name with other code, by {syntax.brief(node)}")
        deleted = (name for name in getattr(node, "targets", ()) if isinstance(name, ast.Name))
        for name in deleted if isinstance(node, ast.Delete) else ():
            if not all(syntax.contains(region, d) for d in dataflow.definitions(program, name)):
                raise Refusal(f"`{name.id}` is deleted on line {name.lineno}")
    called = calls.reachable(program, region)
    for variable in dict.fromkeys(map(scopes.variable_of, scopes.outer_bindings(region))):
        if (variable.scope or syntax.root(scope)) is not scope:
            raise Refusal(f"the code sets `{variable.name}`, which belongs to an outer scope")
        every = program.occurrences(variable, region[0])
        later = [n for n in every if scopes.bound_name(n) and flow.can_precede(region[-1], n)]
        for use in (n for n in every if isinstance(scopes.running_scope(n), syntax.Function)):
            closure = scopes.running_scope(use)
            if closure is scope:
                continue
            if syntax.contains(region, closure):
                rebound = any(not syntax.contains(region, node) for node in later)
                shared = rebound and _outlives(program, closure, region)
            else:
                shared = syntax.contains(called, use)
            if shared:
                raise Refusal(
                    f"the function on line {syntax.statement_of(use).lineno} "
                    f"shares `{variable.name}`"
                )


def _outlives(program: Program, closure: ast.AST, region: Region) -> bool:
    bound = scopes.bound_names(syntax.statement_of(closure))
    is_named = isinstance(closure, syntax.Definition) or syntax.assigned_to(closure)
    return bool(is_named and bound & dataflow.live_out(program, region))


def _deleted_later(region: Region) -> set[str]:
    deletions = syntax.find(scopes.running_scope(region[0]), ast.Delete)
    later = [node for node in deletions if not syntax.contains(region, node)]
    return scopes.bound_names(later) & scopes.bound_names(region)


def _is_returnable(program: Program, binding: ast.AST) -> bool:
    """A `tf.function` would return a number or a variable as a tensor, and no other object."""
    if not isinstance(binding, ast.Name) or isinstance(syntax.parent(binding), ast.withitem):
        return False
    value = types.value_of(program, binding)
    while value and value.item:
        value = value.item
    return value is None or value.kind in ("list", "dict", "none", *TENSORS[:2])


def extract(
    patch: Patch,
    region: Region,
    stem: str,
    decorator: str = "",
    above: ast.stmt | None = None,
    deferred: Sequence[ast.stmt] = (),
) -> str:
    """Puts a call of a new function in the place of a region, and returns the function's name.

    The function is defined in place, or else `above` a statement that holds the region. Above a
    method it is a method. `decorator`, without its `@`, is a `tf.function` if there is one.
    The `deferred` statements of the region stay out of the function, and follow its call.
    """
    above = None if above is region[0] else above
    parameters, results, returns = interface(patch.program, region, bool(decorator), above)
    name = callee = patch.fresh(stem, region[0])
    given = parameters
    if receiver := scopes.receiver(above if isinstance(above, syntax.Definition) else None):
        given = [parameter for parameter in parameters if parameter != receiver]
        parameters, callee = [receiver, *given], f"{receiver}.{name}"
    elif above is not None and isinstance(syntax.parent(above), ast.ClassDef):
        raise Refusal(f"the code on line {region[0].lineno} is in a static method")
    opening = [] if receiver else _name_super(patch, region, above)
    call = f"{callee}({', '.join(given)})"

    results = sorted({*results, *deferred_reads(region, deferred)})
    after = [patch.lines(statement) for statement in deferred]
    for statement in deferred:
        patch.remove(statement)
    ending = [f"return {', '.join(results)}"] if results else []
    if returns and deferred:
        last, ending = region[-1], []
        assert isinstance(last, ast.Return) and last.value
        patch.replace(last.value, ", ".join([patch.quote(last.value), *results]))
        results = [patch.fresh("result", last), *results]
        after.append(f"return {results[0]}")
    elif returns:
        call = f"return {call}"
    use = [f"{', '.join(results)} = {call}" if results else call, *after]

    definition = _definition(name, parameters, patch.lines(region), *ending)
    definition = [f"@{decorator}", *definition] if decorator else definition
    if above is None:
        patch.replace_statements(region, *opening, *_gap(region, opening), *definition, *use)
    else:
        patch.insert_before(above, *definition)
        patch.replace_statements(region, *use)
    return name


def deferred_reads(region: Region, deferred: Sequence[ast.stmt]) -> set[str]:
    """Returns the region's names that statements need, if they can wait until its end."""
    jumps = list(flow.jumps_out(region))
    if deferred and jumps and (jumps != [region[-1]] or not getattr(jumps[0], "value", None)):
        raise Refusal(f"line {deferred[0].lineno} cannot wait until after the `return`")
    for statement in deferred:
        for node in scopes.outer_bindings(region):
            is_read = scopes.bound_name(node) in scopes.free_names(statement)
            if is_read and flow.can_precede(statement, node):
                raise Refusal(f"`{scopes.bound_name(node)}` changes after line {statement.lineno}")
    return scopes.free_names(deferred) & scopes.bound_names(region)


def extract_mapped(
    patch: Patch, region: Region, over: Sequence[str], result: str, stem: str
) -> str:
    """Makes a region a function of one example, and returns the call that maps it over a batch.

    In the function, each name of `over` is a batch of one, and `result` is what it returns. The
    caller puts the call in the statement that follows the region, which alone may read its names.
    """
    program, block = patch.program, syntax.siblings(region[0])
    parameters, _, returns = interface(program, region)
    if returns:
        raise Refusal(f"the code returns on line {syntax.last_line(region[-1])}")
    readers = block[block.index(region[0]) : block.index(region[-1]) + 2]
    for node in scopes.outer_bindings(region):
        for use in dataflow.uses(program, node):
            if not syntax.contains(readers, use):
                raise Refusal(f"line {use.lineno} needs `{use.id}` for the whole batch")
    name, example = patch.fresh(stem, region[0]), patch.fresh("example", region[0])
    kept = [f"{parameter}={parameter}" for parameter in parameters if parameter not in over]
    listed, batch, parts = over[0], over[0], f"{example}[None]"
    if len(over) > 1:
        listed = ", ".join(over)
        batch, parts = f"({listed})", f"(part[None] for part in {example})"
    opening = _name_super(patch, region, None)
    body = [f"{listed} = {parts}", patch.lines(region), f"return {result}"]
    definition = _definition(name, [example, *kept], *body)
    patch.replace_statements(region, *opening, *_gap(region, opening), *definition)
    return f"{patch.tf(region[0])}.vectorized_map({name}, {batch})"


def _definition(name: str, parameters: Sequence[str], *body: str) -> list[str]:
    return [f"def {name}({', '.join(parameters)}):", *(f"    {line}" for line in body), ""]


def _gap(region: Region, opening: Sequence[str]) -> list[str]:
    """Returns a blank line to go above the new function, unless it opens its block or has one."""
    block, source = syntax.siblings(region[0]), syntax.source_of(region[0])
    previous = block[: block.index(region[0])][-1:]
    crowded = previous and source.line(syntax.last_line(previous[0]) + 1)
    return [""] if opening or crowded else []


def _name_super(patch: Patch, region: Region, above: ast.stmt | None) -> list[str]:
    """Returns a line that gives `super()` a name, since it works only in the method itself."""
    method = syntax.function_of(region[0])
    found = symbols.calls_of(patch.program, region, "super")
    bare = [call for call in found if not call.args and syntax.function_of(call) is method]
    if not bare:
        return []
    if above is not None:
        raise Refusal(f"`super()` on line {bare[0].lineno} works only in its own class")
    name = patch.fresh("parent", region[0])
    for call in bare:
        patch.replace(call, name)
    return [f"{name} = super()"]
