"""Whether a `tf.function` may be saved or converted, which fixes what it can become."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import calls, symbols, syntax, wrappers
from tfdebug_ext.analysis.program import Program

_SAVES = ("tf.saved_model.save", "tf.lite.TFLiteConverter.from_concrete_functions")
_TRACES = ("get_concrete_function", "experimental_get_compiler_ir")


def may_be_saved(program: Program, function: syntax.Function) -> bool:
    """Is the function a method, or kept in an attribute, so that it is saved with its object?"""
    kept = (t for w in wrappers.wrappers(program, function) for t in syntax.assigned_to(w.node))
    escapes = calls.callers(program, function).escapes
    stored = (target for node in escapes for target in syntax.assigned_to(node))
    in_class = isinstance(syntax.parent(function), ast.ClassDef)
    return in_class or any(isinstance(target, ast.Attribute) for target in (*kept, *stored))


def needs_tf_function(program: Program, function: syntax.Function) -> ast.Call | None:
    """Returns a call that takes a graph from the function, or saves an object that may hold it."""
    escapes = calls.callers(program, function).escapes
    for call in program.find(ast.Call):
        saves = symbols.called(program, call, *_SAVES) or symbols.is_method_call(call, "export")
        given = any(syntax.contains(call, node) for node in escapes)
        if (saves or symbols.is_method_call(call, *_TRACES)) and given:
            return call
        if saves and may_be_saved(program, function):
            return call
    return None
