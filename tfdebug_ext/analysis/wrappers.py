"""Finds the `tf.function` around a function, and the options that it was given."""

from __future__ import annotations

import ast
from typing import NamedTuple

from tfdebug_ext.analysis import arguments, calls, dataflow, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Function


class Wrapper(NamedTuple):
    node: ast.expr
    """The decorator, or the call that is given the function."""
    options: ast.Call | None
    """The call that has the options. It is elsewhere for `jit = tf.function(...)` and `@jit`."""

    @property
    def is_decorator(self) -> bool:
        return self.node in getattr(syntax.parent(self.node), "decorator_list", ())


def _wrapper(program: Program, node: ast.expr, applied: ast.expr) -> Wrapper | None:
    """`applied` is what the function is handed to."""
    if symbols.refers_to(program, applied, "tf.function"):
        return Wrapper(node, node if isinstance(node, ast.Call) else None)
    made = dataflow.expression_for(program, applied)
    if isinstance(made, ast.Call):
        bound = dataflow.expression_for(program, made.func)
        for call in (c for c in (made, bound) if isinstance(c, ast.Call)):
            partial = symbols.called(program, call, "functools.partial") and call.args
            if symbols.refers_to(program, call.args[0] if partial else call.func, "tf.function"):
                return Wrapper(node, made if made.keywords else call)
    return None


def wrappers(program: Program, function: Function | None) -> list[Wrapper]:
    """Returns the places that make a `tf.function` of a function: decorators, then newest first."""
    if function is None:
        return []
    found = [_wrapper(program, node, node) for node in getattr(function, "decorator_list", ())]
    for call in reversed(syntax.find(program.trees_with(function), ast.Call)):
        named = syntax.keyword(call, "func")
        given = call.args[0] if call.args else named.value if named else None
        if isinstance(given, ast.Name | ast.Attribute | ast.Lambda | ast.Call):
            wrapper = _wrapper(program, call, call.func)
            if wrapper and function in calls.functions_of(program, given):
                found.append(wrapper)
    return [wrapper for wrapper in found if wrapper]


def option(program: Program, wrapper: Wrapper | None, *names: str) -> ast.expr | None:
    """Returns what a `tf.function` is given for an option, under any of its names."""
    options = wrapper.options if wrapper else None
    given = (arguments.argument(program, options, name) for name in names) if options else ()
    return next((value for value in given if value and not syntax.is_none(value)), None)


def wrapper_of(
    program: Program, function: Function | None, compiled: bool = False
) -> Wrapper | None:
    """Returns the `tf.function` of a function. With `compiled`, only one that may ask for XLA."""
    for wrapper in wrappers(program, function):
        flag = option(program, wrapper, "jit_compile", "experimental_compile")
        hidden = wrapper.options and not arguments.arguments(program, wrapper.options).complete
        if not compiled or (flag and syntax.literal(flag) is not False) or (hidden and not flag):
            return wrapper
    return None
