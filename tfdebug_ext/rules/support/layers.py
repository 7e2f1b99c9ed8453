"""Finds the line that built a Keras layer."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from tfdebug_ext.analysis import arguments, calls, dataflow, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Layer, Trace
from tfdebug_ext.rules.support import declared
from tfdebug_ext.rules.support.goals import program_of


class Construction(NamedTuple):
    call: ast.Call
    """The call that is given the layer's arguments."""
    named: list[ast.expr]
    """Where its class is named. That is elsewhere if the call is of a parameter."""


def constructions(call: int, layer: Layer, trace: Trace, probe: Probe) -> list[Construction]:
    """Returns the calls that may have built a layer: several if nothing tells them apart.

    A layer may be older than the extension, so this goes by the source, and the line that was seen
    to make it settles a choice.
    """
    program = program_of(trace, probe)
    made = declared.call_of(probe.data.layer_of(call))
    if made and (named := list(_naming(program, made.func, layer.kind))):
        return [Construction(made, named)]
    path = {word for s in probe.spellings(call) for word in re.findall(r"\w+", s.text)}
    found = _best(program, program.trees, layer, path)
    if not found:  # A module that only builds the model has no part in the trace.
        reached = dict.fromkeys(map(syntax.root, calls.reachable(program, program.trees)))
        found = _best(program, [t for t in reached if t not in program.trees], layer, path)
    return found


def _best(
    program: Program, trees: list[ast.Module], layer: Layer, path: set[str]
) -> list[Construction]:
    """Prefers the newest source, and in it the statements, that bind a name on the layer's path."""

    def on_path(code: ast.AST) -> bool:
        stores = filter(syntax.is_store, syntax.walk(code))
        return not path.isdisjoint(map(syntax.last_name, stores))

    for tree in sorted(trees, key=on_path)[::-1]:
        found = []
        for call in syntax.find(tree, ast.Call):
            is_partial = call.args and symbols.called(program, call, "functools.partial")
            named = list(_naming(program, call.args[0] if is_partial else call.func, layer.kind))
            if named and _agrees(program, call, layer):
                found.append(Construction(call, named))
        if found:
            return [each for each in found if on_path(syntax.statement_of(each.call))] or found
    return []


def _naming(program: Program, node: ast.expr, kind: str, depth: int = 3) -> Iterator[ast.expr]:
    """Yields the expressions that name one of Keras's classes, and whose value a node may have."""
    defined = dataflow.definitions(program, node) if isinstance(node, ast.Name) else []
    sources: list[ast.expr | None] = []
    if isinstance(node, ast.IfExp):
        sources = [node.body, node.orelse]
    elif len(defined) > 1 or any(isinstance(each, ast.arg) for each in defined):
        for definition in defined:
            sources += _given(program, definition)
    if any(sources):
        for source in filter(None, sources if depth else ()):
            yield from _naming(program, source, kind, depth - 1)
    elif (found := symbols.symbol(program, node)) and found.is_class:
        if found.is_a("keras", kind) or found.is_a("tf_keras", kind):
            yield node
    elif len(defined) == 1 and depth and (value := syntax.assigned_value(defined[0])):
        yield from _naming(program, value, kind, depth - 1)


def _given(program: Program, definition: ast.AST) -> list[ast.expr | None]:
    if not isinstance(definition, ast.arg):
        return [syntax.assigned_value(definition)]
    return [*arguments.passed_for(program, definition), arguments.default_of(definition)]


def _agrees(program: Program, call: ast.Call, layer: Layer) -> bool:
    for name, value in layer.settings:
        given = syntax.literal(arguments.argument(program, call, name))
        # `Bidirectional` renames its copies of a layer.
        renamed = isinstance(given, str) and str(value).endswith(given)
        if given not in (None, value) and not renamed:
            return False
    return True
