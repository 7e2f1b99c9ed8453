"""The rewrite that has a function traced anew, at a chosen place in the cell."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import arguments, calls, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Function
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import switches

MARKER = "python_function"
_KERAS_KINDS = {
    "evaluate": "test",
    "test_on_batch": "test",
    "predict": "predict",
    "predict_on_batch": "predict",
}


def wrap_again(patch: Patch, function: Function, at: ast.AST, probe: Probe) -> list[str]:
    """Returns the line that makes a new `tf.function` with the old one's settings."""
    if (name := probe.python.function_name(function.key)) is None:
        raise Refusal(f"`{function.name}` has no name in the notebook")
    if function.definition is None:
        kind = "test" if function.validates else _KERAS_KINDS.get(function.name, "train")
        return [f"{name}.make_{kind}_function(force=True)"]
    return new_function(patch, name, function.definition, at)


def new_function(patch: Patch, name: str, definition: Frame, at: ast.AST) -> list[str]:
    """Returns the line that binds a name to a new `tf.function` of the same Python function."""
    if name.endswith("__"):
        owner, _, method = name.rpartition(".")
        name = f"type({owner}).{method}"  # Python looks for these on the class alone.
    wrapper = switches.wrapper_at(patch.program, definition)
    options = (
        arguments.arguments(patch.program, wrapper.options).keywords
        if wrapper and wrapper.options
        else {}
    )
    kept = {key: ast.unparse(value) for key, value in options.items() if key != "func"}
    kept |= {"input_signature": f"{name}.input_signature"} if "input_signature" in kept else {}
    settings = "".join(f", {key}={value}" for key, value in kept.items())
    return [f"{name} = {patch.tf(at)}.function({name}.{MARKER}{settings})"]


def compile_again(program: Program, model: str) -> list[str]:
    """Returns the model's own `compile` line, with an optimizer that has yet to make its slots."""
    for call in reversed(program.find(ast.Call)):
        if syntax.dotted(call.func) == f"{model}.compile" and syntax.function_of(call) is None:
            optimizer = arguments.argument(program, call, "optimizer", 0)
            return [*renew(syntax.dotted(optimizer)), ast.unparse(call)]
    return [*renew(f"{model}.optimizer"), f"{model}.make_train_function(force=True)"]


def renew(optimizer: str | None) -> list[str]:
    return (
        [f"{optimizer} = type({optimizer}).from_config({optimizer}.get_config())"]
        if optimizer
        else []
    )


def calling_statement(call: Frame) -> ast.stmt:
    if (statement := syntax.statement_at(call)) is None or syntax.function_of(statement):
        raise Refusal("the call is not in a cell's own code")
    return statement


def insert(patch: Patch, calling: ast.stmt, change: ast.stmt | None, lines: list[str]) -> None:
    """Puts lines just after a change, or else before the statement that led to the call."""
    around, after = syntax.top_statement(calling), None
    if change and (helper := syntax.function_of(change)):
        sites = (c for c in calls.callers(patch.program, helper).calls if not syntax.function_of(c))
        made = [
            c
            for c in sites
            if syntax.root(c) is syntax.root(around) and c.lineno <= syntax.last_line(around)
        ]
        if not made:
            raise Refusal("the change is made out of the cell's sight")
        after = syntax.statement_of(made[-1])
    elif change and syntax.root(change) is syntax.root(calling):
        after = change
    if after is None or after is calling:
        patch.insert_before(around, *lines)
    elif isinstance(after, ast.For) and syntax.contains(after, calling):
        patch.insert_before(after.body[0], *lines)
    else:
        after_the_change(patch, after, lines, calling)


def after_the_change(
    patch: Patch, change: ast.stmt, lines: list[str], call: ast.stmt | None = None
) -> None:
    """A loop over layers, say, makes one change. A loop around the call makes one in each pass."""
    for outer in list(syntax.enclosing(change)):
        if isinstance(outer, syntax.Loop) and not (call and syntax.contains(outer, call)):
            change = outer
    patch.insert_after(change, *lines)
