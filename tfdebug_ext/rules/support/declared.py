"""Finds the call that made an object, and the expression behind one of its arguments."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tfdebug_ext.analysis import arguments, dataflow, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.data import Declaration, Site
from tfdebug_ext.model.source import Location


def call_at(site: Site) -> ast.Call | None:
    """Returns the call that ends there, or else the only one that ends on that line."""
    ending = [call for call in syntax.calls_at(site.frame) if call.end_lineno == site.end_line]
    exact = (call for call in ending if call.end_col_offset == site.end_column)
    return next(exact, ending[0] if len(ending) == 1 else None)


def call_of(made: Declaration | None) -> ast.Call | None:
    """Returns the user's innermost call that was running, past a class's `super().__init__`."""
    for site in reversed(made.sites if made else ()):
        call = call_at(site)
        if call is None or syntax.last_name(call.func) != "__init__":
            return call
    return None


def own_call(program: Program, made: Declaration | None) -> ast.Call | None:
    """Returns the call of the object's own class. None if a library made it, as in `load_model`."""
    if made is None or (call := call_of(made)) is None:
        return None
    found = symbols.symbol(program, call.func)
    names = (syntax.last_name(call.func), *(found.classes if found and found.is_class else ()))
    return call if made.kind in names else None


def behind(program: Program, node: ast.expr, sites: Sequence[Site] = ()) -> list[ast.expr]:
    """Returns an expression, and then each that it stands for, through names and parameters.

    `sites` tell which caller passed a parameter, where there are several.
    """
    found = dataflow.aliases(program, node)
    last = found[-1]
    defined = dataflow.definitions(program, last) if isinstance(last, ast.Name) else []
    if len(defined) != 1 or not isinstance(parameter := defined[0], ast.arg):
        return found
    passed = arguments.passed_for(program, parameter)
    running = [call for site in sites if (call := call_at(site))]
    chosen = [each for each in passed if arguments.receiving_call(each) in running] or passed
    function = scopes.scope_of(parameter)
    if not chosen and (default := arguments.default_of(parameter)):
        chosen = [default]
    if len(chosen) != 1 or (syntax.contains(function, chosen[0]) and chosen[0] in passed):
        return found
    return [*found, *behind(program, chosen[0], sites)]


def last_set(program: Program, node: ast.expr) -> Location:
    """Returns where an expression's value was made, as far as single assignments lead."""
    last = behind(program, node)[-1]
    defined = dataflow.definitions(program, last) if isinstance(last, ast.Name) else []
    is_unpacked = len(defined) == 1 and isinstance(defined[0], ast.Name)
    return syntax.location(defined[0] if is_unpacked and isinstance(defined[0], ast.Name) else last)
