"""The rewrites that give each call a fresh dropout mask, shared by the steps of one sequence."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import argument, dotted, find, stores
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.probe import Probe, Spelling, TensorStory
from tfdebug_ext.model.source import Stack
from tfdebug_ext.model.trace import Function, MaskUse, Trace
from tfdebug_ext.rules.leak import sequences
from tfdebug_ext.rules.leak.sequences import Start
from tfdebug_ext.rules.leak.stores import Store, is_empty, mentions
from tfdebug_ext.rules.support.common import inside, layer_call

_TITLE = "Draw a fresh mask for each sequence"
_SHARED = "Each call draws a new mask, and the steps of one sequence share it."
_PER_CALL = (
    "Each call of the function draws a new mask. If your loop over time is outside it, each step "
    "gets its own mask."
)
_PER_STEP = (
    "Each call draws new masks. The mask is drawn inside a graph loop, so each step has its own."
)


def _spelled(
    stack: Stack, options: Iterable[Spelling], probe: Probe, call: int | None = None
) -> tuple[Start, str]:
    options = list(options)
    for start in sequences.starts(stack, probe):
        direct = [
            Spelling(name)
            for name in sequences.callees(start)
            if call is not None and start.frame is stack[-1] and probe.refers_to(call, name)
            if not (start.is_loop and stores(start.anchor, name.partition(".")[0]))
        ]
        if text := sequences.spell(start, [*direct, *options], probe):
            return start, text
    raise CannotEdit("the cell has no name where the sequence begins")


def reset_keras_cell(uses: Sequence[MaskUse], trace: Trace, probe: Probe) -> Fix:
    edits: list[Edit] = []
    effect = _SHARED
    for use in {use.function: use for use in uses}.values():
        stack = inside(use.stack, trace.by_key.get(use.function or 0))
        start, cell = _spelled(stack, probe.spellings(use.key), probe, use.key)
        lines = [f"{cell}.reset_dropout_mask()", f"{cell}.reset_recurrent_dropout_mask()"]
        if use.in_graph_loop:
            attributes = {other.attribute for other in uses}
            drawn, imports = _draw_before_loop(start, stack, cell, use, attributes, probe)
            lines, edits = lines + drawn, edits + imports
            effect = effect if drawn else _PER_STEP
        elif not start.is_loop:
            effect = _PER_CALL
        edits.append(rewrite.insert_before(start.syntax, start.anchor, lines))
    return Fix(_TITLE, "review", effect, tuple(dict.fromkeys(edits)))


def _draw_before_loop(
    start: Start, stack: Stack, cell: str, use: MaskUse, attributes: set[str], probe: Probe
) -> tuple[list[str], list[Edit]]:
    """A mask that is first asked for in a graph loop's body is drawn anew on every pass."""
    syntax, state = start.syntax, None
    if isinstance(start.anchor, ast.For | ast.While) and start.frame is stack[-1]:
        call = layer_call(start.frame, probe, use.key)
        state = argument(call, 1, "states") if call else None
    if isinstance(state, ast.List | ast.Tuple) and state.elts:
        state = state.elts[0]
    if not isinstance(state, ast.Name) or not sequences.is_bound(start, state.id, probe):
        return [], []
    tf, imports = names.tensorflow(syntax, probe)
    first = f"{tf}.nest.flatten({state.id})[0]"
    lines = []
    if "_dropout_mask" in attributes and use.input_width:
        shape = f"({tf}.shape({first})[0], {use.input_width})"
        lines.append(f"{cell}.get_dropout_mask({tf}.ones({shape}, {cell}.compute_dtype))")
    if "_recurrent_dropout_mask" in attributes:
        lines.append(f"{cell}.get_recurrent_dropout_mask({first})")
    return lines, imports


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
    if any(sequences.time_loop(stack, probe) for stack in _use_stacks(story, trace, probe)):
        return True
    if story.node and probe.origin(story.node).layer_call:
        return True
    owner = store.syntax.class_of(store.statement)
    methods = {function.name for function in find(owner, ast.FunctionDef)} if owner else set()
    own = [stack for stack in story.own_uses if stack and stack[-1].function in methods]
    return len({stack[:-1] for stack in own}) > 1


def reset_own_cell(story: TensorStory, store: Store, trace: Trace, probe: Probe) -> Fix | None:
    assert story.holder and store.guard
    tests_for_none = any(map(is_empty, find(store.guard.test, ast.Constant)))
    if not store.is_entry and not tests_for_none:
        return None
    edits, effect = [], _SHARED
    for stack in _use_stacks(story, trace, probe):
        start, owner = _spelled(stack, story.holder.owner, probe)
        if (
            start.anchor in (store.guard, *store.syntax.ancestors(store.guard))
            and not start.is_loop
        ):
            raise CannotEdit("that would reset the mask at every step")
        line = f"{owner}.{store.attribute}" + (".clear()" if store.is_entry else " = None")
        edits.append(rewrite.insert_before(start.syntax, start.anchor, [line]))
        effect = effect if start.is_loop else _PER_CALL
    if story.node and (function := maker(story, trace, probe)):
        bodies = (b for _, node in probe.graph(function.key).walk() for b in node.bodies)
        if any(body.role == "loop" and story.node.graph in body.graph.parts for body in bodies):
            effect = _PER_STEP
    return Fix(_TITLE, "review", effect, tuple(dict.fromkeys(edits)))


def draw_each_call(story: TensorStory, store: Store, trace: Trace, probe: Probe) -> Fix:
    """Drop the cache. The mask becomes a local variable, unless other code reads the attribute."""
    assert store.guard
    syntax, attribute = store.syntax, store.attribute
    if not all(mentions(statement, attribute) for statement in store.guard.body[-1:]):
        raise CannotEdit("the guard protects more than the mask")
    if any(isinstance(t, ast.Attribute) and t.attr != attribute for t in _targets(store.guard)):
        raise CannotEdit("the guard protects more than the mask")
    edits = rewrite.remove_guard(syntax, store.guard)
    function = syntax.function_of(store.guard)
    references = [node for node in find(syntax.tree, ast.Attribute) if node.attr == attribute]
    here = [node for node in references if syntax.function_of(node) is function]
    elsewhere = [syntax.statement_of(node) for node in references if node not in here]
    here = [node for node in here if store.guard.test not in (node, *syntax.ancestors(node))]
    alone = all(isinstance(s, ast.Assign) and is_empty(s.value) for s in elsewhere)
    in_other_cells = any(attribute in s.text for s in trace.sources if s != syntax.source)
    block = syntax.parent(store.guard)
    dominated = all(syntax.contains(block, n) and n.lineno > store.guard.lineno for n in here)
    if alone and dominated and not in_other_cells and not store.is_entry:
        name = names.unused(syntax, attribute.strip("_") or "mask")
        edits += [rewrite.replace(syntax, node, name) for node in here if dotted(node)]
        edits += [
            rewrite.remove_statement(syntax, statement)
            for statement in elsewhere
            if len(getattr(statement, "targets", ())) == 1
            and len(getattr(syntax.parent(statement), "body", ())) > 1
        ]
    shared = spans_steps(story, store, trace, probe)
    return Fix(
        "Draw the mask in the call",
        "review",
        "Each call of the cell draws a new mask."
        + (" The steps of a sequence no longer share one." if shared else ""),
        tuple(edits),
    )


def _targets(block: ast.AST) -> list[ast.expr]:
    return [target for statement in find(block, ast.Assign) for target in statement.targets]
