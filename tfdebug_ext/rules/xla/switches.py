"""Finds, and turns off, the places where the user switched XLA on."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from tfdebug_ext.edits import rewrite
from tfdebug_ext.edits.syntax import Syntax, constant, dotted, find, keyword, last_name, syntax_of
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame, Location
from tfdebug_ext.model.trace import Trace

if TYPE_CHECKING:
    from tfdebug_ext.rules.support.compilations import Compilation

_FLAGS = ("jit_compile", "experimental_compile")
Found = tuple[Syntax, ast.Call]


def _compiles(node: ast.AST) -> bool:
    given = node.keywords if isinstance(node, ast.Call) else []
    return any(k.arg in _FLAGS and constant(k.value) is not False for k in given)


def wrapping_call(definition: Frame | None, trace: Trace, compiles: bool = True) -> Found | None:
    """The `tf.function(...)` call around a function: a decorator, or a call that names it."""
    if definition is None:
        return None

    def wraps(node: ast.AST) -> bool:
        is_function = isinstance(node, ast.Call) and last_name(node.func) == "function"
        return _compiles(node) if compiles else is_function

    syntax = syntax_of(definition.source)
    for decorator in getattr(syntax.statement_at(definition.line), "decorator_list", ()):
        if wraps(decorator):
            return syntax, decorator
    for syntax in map(syntax_of, reversed(trace.sources)):
        for call in filter(wraps, find(syntax.tree, ast.Call)):
            wrapped = call.args[0] if call.args else None
            if isinstance(wrapped, ast.Lambda):
                if (syntax.source, wrapped.lineno) == (definition.source, definition.line):
                    return syntax, call
            elif wrapped and (dotted(wrapped) or "").rpartition(".")[2] == definition.function:
                return syntax, call
    return None


def set_option(definition: Frame | None, name: str, value: str, trace: Trace) -> list[Edit]:
    """Give a function's `tf.function` a keyword."""
    if found := wrapping_call(definition, trace, compiles=False):
        return rewrite.set_keyword(*found, name, value)
    if definition:
        syntax = syntax_of(definition.source)
        for decorator in getattr(syntax.statement_at(definition.line), "decorator_list", ()):
            if last_name(decorator) == "function":
                return rewrite.wrap(syntax, decorator, "", f"({name}={value})")
    raise rewrite.CannotEdit("the `tf.function` is not in sight")


def flag_location(definition: Frame | None, trace: Trace) -> Location | None:
    found = wrapping_call(definition, trace)
    return found[0].location(found[1]) if found else None


def keras_compile(frame: Frame | None, trace: Trace) -> Found | None:
    """The newest `compile` of the model whose `fit` or `predict` is called on this line."""
    calls = syntax_of(frame.source).calls_at(frame.line) if frame else []
    models = {dotted(c.func.value) for c in calls if isinstance(c.func, ast.Attribute)}
    found = [
        (syntax, call)
        for syntax in map(syntax_of, trace.sources)
        for call in find(syntax.tree, ast.Call)
        if isinstance(call.func, ast.Attribute) and call.func.attr == "compile"
        if dotted(call.func.value) != "re"
    ]
    named = [(s, c) for s, c in found if (dotted(c.func) or "").rpartition(".")[0] in models]
    # A model that a function builds has another name there.
    inner = [(syntax, call) for syntax, call in found if syntax.function_of(call)]
    return named[-1] if named else inner[-1] if inner else None


def is_switched_off(found: Found | None) -> bool:
    given = keyword(found[1], "jit_compile") if found else None
    return given is not None and constant(given.value) is False


def remove_flag(compilation: Compilation, trace: Trace, probe: Probe) -> list[Edit]:
    if (found := wrapping_call(probe.definition(compilation.graph.key), trace)) is None:
        raise rewrite.CannotEdit("the flag is not spelled out")
    syntax, call = found
    if len(call.args) + len(call.keywords) == 1 and "#" not in syntax.text(call):
        return [rewrite.replace(syntax, call, syntax.text(call.func))]
    return [edit for flag in _FLAGS for edit in rewrite.remove_keyword(syntax, call, flag)]


def switch_off(compilation: Compilation, trace: Trace, probe: Probe) -> Fix | None:
    """The last resort."""
    function = compilation.function
    if function.definition or probe.definition(compilation.graph.key):
        if function.predicted:
            return None
        return Fix(
            f"Run `{compilation.name}` without XLA",
            "review",
            "It stays a `tf.function`, and gives plain TensorFlow's results. It may be slower.",
            tuple(remove_flag(compilation, trace, probe)),
        )
    found = keras_compile(next(reversed(function.called_from), None), trace)
    if found is None or (function.predicted and trace.target != "gpu"):
        return None
    return Fix(
        "Let Keras run this model without XLA",
        "review",
        "The model gives plain TensorFlow's results, and may be slower. Compiling it again keeps "
        "its weights; an optimizer that is made on that line starts afresh.",
        tuple(rewrite.set_keyword(*found, "jit_compile", "False")),
    )
