"""Which expression a call passes for each parameter: by position, by keyword or through `*`."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from tfdebug_ext.analysis import calls, dataflow, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Function

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Arguments(NamedTuple):
    positional: list[ast.expr]
    """Up to the first `*` whose contents are not known."""
    keywords: dict[str, ast.expr]
    complete: bool
    """False where a `*` or `**` may pass more."""


def arguments(program: Program, call: ast.Call) -> Arguments:
    """Returns a call's arguments, with `*` and `**` spread where the text shows their contents."""
    positional, all_positional = _items(program, call.args)
    entries = [(ast.Constant(k.arg) if k.arg else None, k.value) for k in call.keywords]
    keywords, all_keywords = _entries(program, [*entries])
    return Arguments(positional, keywords, all_positional and all_keywords)


def _items(program: Program, given: list[ast.expr]) -> tuple[list[ast.expr], bool]:
    found: list[ast.expr] = []
    for node in given:
        if not isinstance(node, ast.Starred):
            found.append(node)
            continue
        inner: list[ast.expr] = []
        complete = False
        if isinstance(display := _display(program, node.value), ast.Tuple | ast.List):
            inner, complete = _items(program, display.elts)
        elif forwarded := _forwarded(program, display):
            inner, _, complete = forwarded
        found += inner
        if not complete:
            return found, False
    return found, True


def _entries(
    program: Program, given: list[tuple[ast.expr | None, ast.expr]]
) -> tuple[dict[str, ast.expr], bool]:
    found: dict[str, ast.expr] = {}
    complete = True
    for key, value in given:
        inner, known = {str(syntax.literal(key)): value}, isinstance(key, ast.Constant)
        if key is None:
            display, inner = _display(program, value), {}
            if isinstance(display, ast.Dict):
                inner, known = _entries(program, [*zip(display.keys, display.values, strict=True)])
            elif isinstance(display, ast.Call) and symbols.called(program, display, "dict"):
                spread = [
                    (ast.Constant(k.arg) if k.arg else None, k.value) for k in display.keywords
                ]
                inner, known = _entries(program, [*((None, a) for a in display.args), *spread])
            elif forwarded := _forwarded(program, display):
                _, inner, known = forwarded
        found |= inner
        complete &= known
    return found, complete


def _display(program: Program, node: ast.expr) -> ast.expr:
    """Returns the expression behind a name, unless something may change the container."""
    if isinstance(node, ast.Name):
        for read in program.reads(scopes.variable_of(node), node):
            outer = syntax.parent(read)
            if isinstance(outer, ast.Attribute) or (outer and syntax.is_store(outer)):
                return ast.Constant(None)
    return dataflow.expression_for(program, node)


def _forwarded(program: Program, node: ast.expr) -> Arguments | None:
    """Returns what a function's own `*args` and `**kwargs` hold, if it has just one caller."""
    defined = dataflow.definitions(program, node) if isinstance(node, ast.Name) else []
    function = scopes.scope_of(defined[0]) if len(defined) == 1 else None
    if not isinstance(function, Function):
        return None
    if defined[0] not in (function.args.vararg, function.args.kwarg):
        return None
    sites, escapes = calls.callers(program, function)
    if escapes or len(sites) != 1 or syntax.contains(function, sites[0]):
        return None
    given, named = arguments(program, sites[0]), signature_of(function, sites[0]).parameters
    taken = sum(parameter.kind in _POSITIONAL for parameter in named.values())
    rest = {name: value for name, value in given.keywords.items() if name not in named}
    return Arguments(given.positional[taken:], rest, given.complete)


def signature_of(function: Function, call: ast.Call | None = None) -> Signature:
    """Returns the signature of the user's function as a call sees it, so without `self`."""
    spec = function.args
    plain = [*spec.posonlyargs, *spec.args]
    defaults = dict(zip(reversed(plain), reversed(spec.defaults), strict=False))
    defaults |= {a: d for a, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if d}
    kinds: dict[ast.arg | None, Any] = {
        **dict.fromkeys(spec.posonlyargs, Parameter.POSITIONAL_ONLY),
        **dict.fromkeys(spec.args, Parameter.POSITIONAL_OR_KEYWORD),
        **dict.fromkeys(spec.kwonlyargs, Parameter.KEYWORD_ONLY),
        spec.vararg: Parameter.VAR_POSITIONAL,
        spec.kwarg: Parameter.VAR_KEYWORD,
    }
    listed = [
        Parameter(node.arg, kinds[node], default=defaults.get(node, Parameter.empty))
        for node in syntax.parameters(function)
    ]
    holder = syntax.last_name(getattr(call.func, "value", None)) if call else None
    through_class = holder is not None and holder == getattr(syntax.parent(function), "name", None)
    is_class_method = "classmethod" in map(syntax.dotted, getattr(function, "decorator_list", ()))
    is_bound = scopes.receiver(function) and (is_class_method or not through_class)
    return Signature(listed[1:] if is_bound else listed)


def signature(program: Program, call: ast.Call) -> Signature | None:
    """Returns the signature of what a call runs: the live object's, or else the text's."""
    found = symbols.symbol(program, call.func)
    live = found.signature if found else None
    if live is not None and any(p.kind in _POSITIONAL for p in live.parameters.values()):
        return live
    return next((signature_of(f, call) for f in calls.functions_of(program, call.func)), live)


def positional_names(program: Program, call: ast.Call) -> list[str]:
    found = signature(program, call)
    return [n for n, p in found.parameters.items() if p.kind in _POSITIONAL] if found else []


def argument(
    program: Program, call: ast.Call, name: str, position: int | None = None
) -> ast.expr | None:
    """Returns what a call passes for a parameter.

    `position` serves where the signature is not known, or knows the parameter by another name.
    """
    given, names = arguments(program, call), positional_names(program, call)
    if name in names:
        position = names.index(name)
    elif name not in given.keywords and position is not None and position < len(names):
        name = names[position]
    if position is not None and position < len(given.positional):
        return given.positional[position]
    return given.keywords.get(name)


def parameter_for(program: Program, call: ast.Call, node: ast.expr) -> str | None:
    """Returns the name of the parameter for which a call passes this expression."""
    given = arguments(program, call)
    by_position = zip(positional_names(program, call), given.positional, strict=False)
    return next((n for n, value in (*by_position, *given.keywords.items()) if value is node), None)


def receiving_call(node: ast.AST) -> ast.Call | None:
    """Returns the call that has this expression as an argument."""
    outer = syntax.parent(node)
    outer = syntax.parent(outer) if isinstance(outer, ast.keyword) else outer
    return outer if isinstance(outer, ast.Call) and outer.func is not node else None


def default_of(parameter: ast.arg) -> ast.expr | None:
    function = scopes.scope_of(parameter)
    if not isinstance(function, Function):
        return None
    found = signature_of(function).parameters.get(parameter.arg)
    return found.default if found and isinstance(found.default, ast.expr) else None


def passed_for(program: Program, parameter: ast.arg) -> list[ast.expr]:
    """Returns what the known callers of a function pass for one of its parameters."""
    function = scopes.scope_of(parameter)
    sites = calls.callers(program, function).calls if isinstance(function, Function) else []
    return [given for call in sites if (given := argument(program, call, parameter.arg))]


def receivers(
    program: Program, call: ast.Call, node: ast.expr
) -> Sequence[ast.arg | ast.Attribute]:
    """Returns the user's parameters that get an argument, or the reads of its field."""
    name, reached = parameter_for(program, call, node), calls.callees(program, call)
    if symbols.called(program, call, "functools.partial") and call.args:
        reached = calls.functions_of(program, call.args[0])
        position = call.args.index(node) if node in call.args else 0
        names = list(signature_of(reached[0]).parameters) if reached else []
        name = names[position - 1] if 0 < position <= len(names) else name
    made = symbols.symbol(program, call.func)
    if made and made.is_class and not reached and made.package not in symbols.GRAPH_PACKAGES:
        return [a for a in program.find(ast.Attribute) if a.attr == name and scopes.is_read(a)]
    if any(syntax.name_of(function) == "__init__" for function in reached):
        return []
    return [p for function in reached for p in syntax.parameters(function) if p.arg == name]
