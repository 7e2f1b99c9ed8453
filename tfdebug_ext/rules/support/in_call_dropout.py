"""The rewrites that give each call a fresh dropout mask, shared by the steps of one sequence."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import partial

from tfdebug_ext.analysis import arguments, calls, dataflow, flow, syntax
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe, TensorStory
from tfdebug_ext.model.source import Stack
from tfdebug_ext.model.trace import Function, MaskUse, Trace
from tfdebug_ext.refactor import move
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import sequences
from tfdebug_ext.rules.support.common import inside, layer_call
from tfdebug_ext.rules.support.goals import program_of
from tfdebug_ext.rules.support.holders import Store

_TITLE = "Draw a fresh mask for each sequence"
_SHARED = "Each call draws a new mask, and the steps of one sequence share it."
_PER_CALL = (
    "Each call of the function draws a new mask. If your loop over time is outside it, each step "
    "gets its own mask."
)
_PER_STEP = (
    "Each call draws new masks. The mask is drawn inside a graph loop, so each step has its own."
)


def reset_keras_cell(uses: Sequence[MaskUse], trace: Trace, probe: Probe) -> Fix:
    patch, effect = Patch(program_of(trace, probe)), _SHARED
    for use in {use.function: use for use in uses}.values():
        stack = inside(use.stack, trace.by_key.get(use.function or 0))
        is_it = partial(probe.refers_to, use.key)
        start, cell = sequences.spelled(patch.program, stack, probe.spellings(use.key), is_it)
        lines = [f"{cell}.reset_dropout_mask()", f"{cell}.reset_recurrent_dropout_mask()"]
        if use.in_graph_loop:
            call = layer_call(start.frame, probe, use.key) if start.frame is stack[-1] else None
            drawn = _draw_before_loop(patch, start.anchor, call, cell, uses)
            lines, effect = lines + drawn, effect if drawn else _PER_STEP
        elif not start.is_loop:
            effect = _PER_CALL
        patch.insert_before(start.anchor, *lines)
    return patch.fix(_TITLE, effect)


def _draw_before_loop(
    patch: Patch, loop: ast.stmt, call: ast.Call | None, cell: str, uses: Sequence[MaskUse]
) -> list[str]:
    """A mask that is first asked for in a graph loop's body is drawn anew on every pass."""
    state = (
        arguments.argument(patch.program, call, "states", 1)
        if call and isinstance(loop, syntax.Loop)
        else None
    )
    state = next(iter(getattr(state, "elts", ())), state)
    if not isinstance(state, ast.Name) or not dataflow.is_bound(patch.program, state.id, loop):
        return []
    tf, attributes, lines = patch.tf(loop), {use.attribute for use in uses}, []
    first, width = f"{tf}.nest.flatten({state.id})[0]", max(use.input_width or 0 for use in uses)
    if "_dropout_mask" in attributes and width:
        lines.append(
            f"{cell}.get_dropout_mask("
            f"{tf}.ones(({tf}.shape({first})[0], {width}), {cell}.compute_dtype))"
        )
    if "_recurrent_dropout_mask" in attributes:
        lines.append(f"{cell}.get_recurrent_dropout_mask({first})")
    return lines


def maker(story: TensorStory, trace: Trace, probe: Probe) -> Function | None:
    """The function, traced in this cell, whose graph the tensor belongs to."""
    key = story.node.graph if story.node else None
    return next((f for f in trace.samples if key in probe.graph(f.key).parts), None)


def _use_stacks(story: TensorStory, trace: Trace, probe: Probe) -> Iterator[Stack]:
    if function := maker(story, trace, probe):
        yield inside(story.made, function)
    for use in story.captures:
        yield inside(use.stack, trace.by_key.get(use.function or 0))


def spans_steps(story: TensorStory, store: Store, trace: Trace, probe: Probe) -> bool:
    """Does one trace call the cell more than once?"""
    if any(
        sequences.time_loop(program_of(trace, probe), stack)
        for stack in _use_stacks(story, trace, probe)
    ):
        return True
    if story.node and probe.origin(story.node).layer_call:
        return True
    owner = syntax.class_of(store.guard or store.statement)
    methods = (
        {function.name for function in syntax.find(owner, ast.FunctionDef)} if owner else set()
    )
    own = [stack for stack in story.own_uses if stack and stack[-1].function in methods]
    return len({stack[:-1] for stack in own}) > 1


def reset_own_cell(story: TensorStory, store: Store, trace: Trace, probe: Probe) -> Fix | None:
    assert story.holder and store.guard
    patch, effect = Patch(program_of(trace, probe)), _SHARED
    if not _is_entry(store) and not any(map(syntax.is_none, syntax.walk(store.guard.test))):
        return None
    for stack in _use_stacks(story, trace, probe):
        start, owner = sequences.spelled(patch.program, stack, story.holder.owner)
        if syntax.contains(start.anchor, store.guard) and not start.is_loop:
            raise Refusal("a reset there would come at every step")
        reset = ".clear()" if _is_entry(store) else " = None"
        patch.insert_before(start.anchor, f"{owner}.{store.place.name}{reset}")
        effect = effect if start.is_loop else _PER_CALL
    if story.node and (function := maker(story, trace, probe)):
        bodies = (b for _, node in probe.graph(function.key).walk() for b in node.bodies)
        if any(body.role == "loop" and story.node.graph in body.graph.parts for body in bodies):
            effect = _PER_STEP
    return patch.fix(_TITLE, effect)


def _is_entry(store: Store) -> bool:
    return any(isinstance(target, ast.Subscript) for target in syntax.targets(store.statement))


def draw_each_call(story: TensorStory, store: Store, trace: Trace, probe: Probe) -> Fix:
    """Drops the cache. The mask becomes a local variable, unless other code reads the attribute."""
    patch, guard = Patch(program_of(trace, probe)), store.guard
    assert guard
    guarded = [*guard.body, *([] if syntax.contains(guard, store.statement) else [store.function])]
    written = (n for n in syntax.find(guarded, ast.Attribute) if syntax.is_store(n))
    if not calls.runs(patch.program, guard.body[-1], store.statement) or any(
        node not in store.references for node in written
    ):
        raise Refusal(f"the `if` on line {guard.lineno} guards more than the mask")
    here = [n for n in store.references if syntax.function_of(n) is store.function]
    elsewhere = [node for node in store.references if node not in here]
    is_local = all(syntax.is_none(syntax.assigned_value(node)) for node in elsewhere)
    if (
        is_local
        and not _is_entry(store)
        and all(flow.dominates(guard, n) or syntax.contains(guard, n) for n in here)
    ):
        name = patch.fresh(store.place.name, guard)
        for node in here:
            patch.replace(node, name)
        for statement in map(syntax.statement_of, elsewhere):
            if len(syntax.targets(statement)) == 1 and syntax.siblings(statement)[1:]:
                patch.remove(statement)
    move.unguard(patch, guard)
    shared = spans_steps(story, store, trace, probe)
    effect = "Each call of the cell draws a new mask." + (
        " The steps of a sequence no longer share one." if shared else ""
    )
    return patch.fix("Draw the mask in the call", effect)
