"""Gives a name a value before the graph loop or branch that may leave it unset."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import dataflow, effects, scopes, syntax, types
from tfdebug_ext.model.graph import TensorType
from tfdebug_ext.refactor import layout
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal


def set_before(patch: Patch, block: ast.stmt, name: str) -> None:
    """Has the name start as zeros of the type that the block gives it."""
    program, tf = patch.program, patch.tf(block)
    stores = [n for n in syntax.find(block, ast.Name) if scopes.bound_name(n) == name]
    values = [value for store in stores if (value := syntax.assigned_value(store))]
    if not values or not isinstance(block, ast.If | syntax.Loop):
        raise Refusal(f"it is not clear what `{name}` holds")
    for read in program.reads(scopes.variable_of(stores[0])):
        if syntax.is_compared_with_none(read):
            raise Refusal(f"line {read.lineno} asks whether `{name}` is `None`, which no tensor is")
    value = next((v for v in values if not syntax.is_none(v)), values[0])
    seen = types.observed_values(program, syntax.assigned_to(value)[0])
    made = [op.outputs[0] for op in types.ops_of(program, syntax.statement_of(value)) if op.outputs]
    kinds = [*(TensorType(v.dtype, v.shape) for v in seen if v.dtype), *made[-1:]]
    if kinds and kinds[0].shape is not None and None not in kinds[0].shape:
        zeros = f"{tf}.zeros({list(kinds[0].shape)}, {tf}.{kinds[0].dtype})"
    elif not syntax.is_none(value) and effects.means_the_same(program, value, block):
        zeros = f"{tf}.zeros_like({syntax.text(value)})"
    else:
        raise Refusal(f"the shape of `{name}` is not known before line {value.lineno}")
    earlier = map(syntax.assigned_value, dataflow.reaching(program, name, block).definitions)
    unset = [node for node in dict.fromkeys((*earlier, *values)) if node and syntax.is_none(node)]
    for node in unset:
        patch.replace(node, zeros)
    if not unset:
        while layout.is_elif(block):
            block = syntax.statement_of(syntax.parent(block) or block)
        patch.insert_before(block, f"{name} = {zeros}")
