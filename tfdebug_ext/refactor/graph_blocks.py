"""Checks that a branch or a loop still works once a tensor decides it."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import dataflow, effects, scopes, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.python import NUMBERS, TENSORS
from tfdebug_ext.refactor.refusal import Refusal


def require_convertible(
    program: Program, block: ast.If | ast.IfExp | syntax.Loop, lenient: bool
) -> None:
    """Refuses a branch or a loop that would not work as part of the graph.

    `lenient` is as for a `Promotion`.
    """
    line = block.lineno
    if not lenient and not types.is_converted(program, block):
        raise Refusal(f"Python decides by it on line {line}, which AutoGraph does not reach")
    for effect in effects.effects(program, block, "write", "output", "draw"):
        if not (
            lenient
            and effect.kind == "write"
            and not symbols.is_method_call(effect.node, *effects.ADDS)
        ):
            raise Refusal(f"Python decides by it on line {line}, and {effect}")
    results: list[ast.AST] = [block.body, block.orelse] if isinstance(block, ast.IfExp) else []
    if isinstance(block, ast.stmt):
        live = dataflow.live_out(program, [block])
        results += [n for n in scopes.outer_bindings(block) if scopes.bound_name(n) in live]
    for node in results:
        value = types.value_of(program, node) if isinstance(node, ast.expr) else None
        if value and value.kind not in (*TENSORS, *NUMBERS, "bool"):
            raise Refusal(f"line {line} chooses by it between Python objects, which a graph cannot")
        if isinstance(block, syntax.Loop) and symbols.called(
            program, syntax.assigned_value(node), "tf.concat"
        ):
            raise Refusal(f"a value grows in the loop on line {line}")
