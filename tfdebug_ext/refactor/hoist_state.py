"""Has the layers, metrics and variables that a function makes in each call made once."""

from __future__ import annotations

import ast
import itertools
import re

from tfdebug_ext.analysis import (
    arguments,
    calls,
    dataflow,
    flow,
    places,
    scopes,
    symbols,
    syntax,
    types,
    wrappers,
)
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Definition
from tfdebug_ext.refactor import move, normalize, sizes, variables
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal


def hoist(patch: Patch, function: Definition) -> None:
    """Moves them to the `__init__` of a method's class, or else above the function."""
    program, receiver, owner = patch.program, scopes.receiver(function), syntax.parent(function)
    if not receiver and isinstance(owner, ast.ClassDef):
        raise Refusal(f"`{function.name}` has no object to keep it on")
    is_entry = function.name in ("call", "__call__") or wrappers.wrapper_of(program, function)
    sites = [] if is_entry else calls.callers(program, function).calls
    inner = [call for call in sites if isinstance(scopes.running_scope(call), syntax.Function)]
    if inner[1:] or any(map(flow.loops_around, inner)):
        raise Refusal(
            f"`{function.name}` is called several times, and the calls would share weights",
            "Make one object for each call, in `__init__` or before the function, and pass it in.",
        )
    made = [
        call
        for call in syntax.find(function.body, ast.Call)
        if symbols.makes_variables(program, call)
    ]
    outermost = [
        call for call in made if not any(outer in made for outer in syntax.ancestors(call))
    ]
    taken = {node.attr for node in program.find(ast.Attribute)}
    lines = [_hoisted(patch, call, receiver, taken) for call in outermost]
    if isinstance(owner, ast.ClassDef):
        move.to_init(patch, owner, *(re.sub(rf"\b{receiver}\b", "self", line) for line in lines))
    else:
        patch.insert_before(function, *lines, "")


def _hoisted(patch: Patch, call: ast.Call, receiver: str | None, taken: set[str]) -> str:
    """Has the code use an object that exists, and returns the line that makes it."""
    program, statement = patch.program, syntax.statement_of(call)
    if flow.loops_around(call):
        raise Refusal(f"each pass of a loop makes its own {syntax.brief(call.func)}")
    text = _with_sizes(program, call)
    target = (
        next(iter(syntax.assigned_to(call)), None) if len(syntax.targets(statement)) == 1 else None
    )
    name = syntax.dotted(target) or ""
    if receiver:
        keeps = isinstance(target, ast.Attribute) and scopes.is_receiver(target.value)
    else:
        outside = scopes.lookup(name, syntax.function_of(call) or call)
        alone = (
            isinstance(target, ast.Name) and len(program.bindings(scopes.variable_of(target))) == 1
        )
        keeps = alone and not program.bindings(outside)
    if not keeps:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", syntax.last_name(call.func) or "state").lower()
        stem = name if receiver and name.isidentifier() else words
        free = (
            option
            for n in itertools.count(1)
            if (option := stem + (f"_{n}" if n > 1 else "")) not in taken
        )
        name = f"{receiver}.{next(free)}" if receiver else patch.fresh(words, call)
        taken.add(name.rpartition(".")[2])
    # What each call began afresh must still begin afresh.
    symbol, resets = symbols.symbol(program, call.func), []
    if symbol and "Metric" in symbol.classes:
        resets = [f"{name}.reset_state()"]
    elif isinstance(target, ast.Name) and (
        first := arguments.argument(program, call, "initial_value")
    ):
        parts = (use for use in dataflow.uses(program, target) if places.entry_of(use) is not use)
        if any(places.method_called(use) in variables.UPDATES for use in parts):
            resets = [f"{name}.assign({syntax.text(first)})"]
    if keeps and resets:
        patch.replace(statement, *resets)
    elif keeps:
        patch.remove(statement)
    else:
        if resets:
            normalize.before(patch, call, *resets)
        patch.replace(call, name)
    return f"{name} = {text}"


def _with_sizes(program: Program, call: ast.Call) -> str:
    """Returns the call's text, with the sizes that it reads from tensors written as numbers."""
    text, start, known = syntax.text(call), syntax.span(call)[0], []
    for read in reversed(list(sizes.reads(program, call))):
        value = types.value_of(program, read.tensor)
        if (
            value
            and value.shape
            and read.axis
            and (size := value.shape[read.axis :][:1])
            and size[0]
        ):
            begin, end = (offset - start for offset in syntax.span(read.node))
            text = f"{text[:begin]}{size[0]}{text[end:]}"
            known.append(read.node)
    for name in scopes.free_reads(call):
        is_local = scopes.variable_of(name).scope is scopes.running_scope(call)
        if is_local and not scopes.is_receiver(name) and not syntax.contains(known, name):
            raise Refusal(
                f"{syntax.brief(call.func)} is made from `{name.id}`, which belongs to the call"
            )
    return text
