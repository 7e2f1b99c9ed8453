"""The rewrite for a container that is filled in a graph's loop or branch, and read after it."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import loops, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.python import Value
from tfdebug_ext.refactor import graph_lists
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal


def collect(program: Program, block: ast.stmt, leaked: Value | None) -> Fix:
    """The goal of getting the values that a graph's loop or branch appends out of it."""
    patch, loop = Patch(program), loops.loop_at(program, syntax.frame_of(block))
    filled = graph_lists.filled_in((loops.body_of(program, loop) if loop else None) or block)
    if isinstance(loop, ast.Call) and filled:
        graph_lists.carry(patch, loop, list(filled))
    for holder, _, value in filled.values():
        seen = [v.item for v in types.observed_values(program, holder) if v.item]
        known = [
            *seen,
            *types.observed_values(program, value),
            *([leaked] if len(filled) == 1 else []),
            types.value_of(program, value),
        ]
        item = next(
            (v for v in known if v and v.dtype),
            Value("symbolic", "", types.float_dtype(program, value)),
        )
        if loop:
            graph_lists.as_tensor_array(patch, loop, holder, item)
        elif isinstance(block, ast.If):
            graph_lists.after_the_branch(patch, block, holder, item)
    if patch and loop:
        return patch.fix(
            "Collect in a `tf.TensorArray`",
            "It gets one value for each pass, and is read as one tensor.",
        )
    if patch:
        return patch.fix(
            "Append after the branch", "Where nothing was appended, a zero is added to the sum."
        )
    if not isinstance(loop, syntax.Loop) or not (entries := graph_lists.entries_set(loop)):
        raise Refusal("the list is filled by another function than the one with the loop or branch")
    patch.insert_before(
        loop.body[0], *dict.fromkeys(f"{e.name} = {e.name}.copy()" for e in entries)
    )
    effect = "AutoGraph carries only the names that a loop assigns from one pass to the next."
    return patch.fix("Carry the container through the loop", effect)
