"""Threads a value through calls: down as a new parameter, or up as a result."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from tfdebug_ext.analysis import calls, scopes, syntax, wrappers
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Definition
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal


def call_sites(program: Program, function: syntax.Function) -> list[ast.Call]:
    """Returns all the calls of a function, or refuses one that other code may call."""
    sites, escapes = calls.callers(program, function)
    name = syntax.name_of(function)
    for node in escapes:
        raise Refusal(f"line {node.lineno} hands `{name}` to other code, whose calls cannot follow")
    if not sites:
        raise Refusal(f"no call of `{name}` is in sight")
    return sites


def add_parameters(patch: Patch, function: syntax.Function, *added: str) -> None:
    """Adds parameters, such as `x` or `flag=False`, that calls are to pass by keyword."""
    spec, text = function.args, ", ".join(added)
    for wrapper in wrappers.wrappers(patch.program, function):
        if wrappers.option(patch.program, wrapper, "input_signature"):
            raise Refusal(f"`{syntax.name_of(function)}` has a fixed `input_signature`")
    if spec.defaults and not (spec.vararg or spec.kwonlyargs) and "=" not in added[0]:
        text = f"*, {text}"
    source = syntax.source_of(function).text
    parts: list[syntax.Placed] = [*syntax.parameters(function), *spec.defaults]
    parts += filter(None, spec.kw_defaults)
    if spec.kwarg:
        at, text = source.rindex("**", 0, syntax.span(spec.kwarg)[0]), f"{text}, "
    elif parts:
        at = max(syntax.span(part)[1] for part in parts)
        slash = re.compile(r"\s*,\s*/").match(source, at)
        at, text = slash.end() if slash else at, f", {text}"
    elif isinstance(function, ast.Lambda):
        at, text = syntax.span(function)[0] + len("lambda"), f" {text}"
    else:
        at = source.index("(", syntax.span(function)[0]) + 1
    patch.splice(spec, at, at, text)


def pass_in(
    patch: Patch, function: Definition, name: str, spell: Callable[[ast.Call], str]
) -> None:
    """Gives a function, and the methods that override it, a parameter that every call passes."""
    methods = [function, *calls.overriding(patch.program, function)]
    for member in methods:
        add_parameters(patch, member, name)
    sites = call_sites(patch.program, function)
    sites += [call for other in methods[1:] for call in calls.callers(patch.program, other).calls]
    for call in dict.fromkeys(sites):
        replace_call.append_argument(patch, call, f"{name}={spell(call)}")


def accept(patch: Patch, function: Definition, name: str, default: str) -> None:
    """Has a function, and the methods that override it, take a keyword that calls may leave out."""
    for member in (function, *calls.overriding(patch.program, function)):
        is_open = member.args.kwarg and member is not function
        if not is_open and name not in (p.arg for p in syntax.parameters(member)):
            if name in scopes.local_names(member) | scopes.free_names(member):
                raise Refusal(f"`{name}` means something else in `{member.name}`")
            add_parameters(patch, member, f"{name}={default}")


def at_caller(node: ast.expr, function: Definition, call: ast.Call) -> str:
    """Returns text that means at a call what an expression means inside the function."""
    text, start = syntax.text(node), syntax.span(node)[0]
    for name in reversed(list(scopes.free_reads(node))):
        if scopes.is_receiver(name):
            is_entry = (
                function.name in ("__call__", "call")
                and syntax.last_name(call.func) != function.name
            )
            owner = call.func if is_entry else getattr(call.func, "value", None)
            if not syntax.dotted(owner):
                raise Refusal(f"line {call.lineno} has no name for the object")
            begin, end = (offset - start for offset in syntax.span(name))
            text = f"{text[:begin]}{syntax.dotted(owner)}{text[end:]}"
        elif scopes.lookup(name.id, call) != scopes.variable_of(name):
            raise Refusal(f"`{name.id}` is not known where `{function.name}` is called")
    return text
