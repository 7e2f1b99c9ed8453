"""A tensor of one graph is kept, or used, outside it.

A tensor that is made while a function, loop or branch is traced is a node of that graph, not a
value. Kept in an attribute, a global, a list or a cache, it is of no use to another trace or to
eager code. The finding tells where it was made, stored and used, and who holds it. A cache, a
running value or a history is reported before anything fails. A value that each call overwrites
before it is read is no alarm.

## Broken

```python
import tensorflow as tf

history = []

@tf.function
def step(x):
    history.append(tf.square(x))  # for the plot

for x in tf.range(3.0):
    step(x)
result = history[0] + 1
```

## Fixed

```python
import tensorflow as tf

history = []

@tf.function
def step(x):
    return tf.square(x)  # for the plot

for x in tf.range(3.0):
    history.append(step(x))
result = history[0] + 1
```

## Fix safety

The fix goes by what the tensor is for. A constant is made once under `tf.init_scope`, which is
`safe`. The others are `review`: a cached value that depends on the call is computed in each call,
state moves into a variable, a history is returned or appended at run time, and a list in a graph
loop becomes a `tf.TensorArray`.

## By hand

Return the tensor from the function, or `assign` it to a `tf.Variable` that is made outside.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfdebug_ext.analysis import flow, places, scopes, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding, Severity
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Holder, Probe, TensorStory
from tfdebug_ext.model.python import TracedCode
from tfdebug_ext.model.source import Location, Stack
from tfdebug_ext.model.trace import ForeignUse, Trace
from tfdebug_ext.refactor import graph_lists
from tfdebug_ext.rules.leak import callback_closure, used_outside_graph
from tfdebug_ext.rules.support import (
    block_lists,
    caches,
    crossing,
    evidence,
    histories,
    holders,
    state,
)
from tfdebug_ext.rules.support.common import innermost, keys, severity_of
from tfdebug_ext.rules.support.crossing import failure_from, tell
from tfdebug_ext.rules.support.goals import Goal, first, offer, program_of
from tfdebug_ext.rules.support.holders import Store, starts_afresh
from tfdebug_ext.rules.support.masks import own_masks

MAX_HELD = 200
_NO_VALUE = "A tensor that is made during a trace has no value outside its graph."
_WHY = {
    "state": "This line ran only during the trace, so every call starts from the same old value.",
    "cache": "It was cached in one trace, so another shape, function or eager call cannot use it.",
    "set-up": "Keras may build a layer while it traces, and this tensor belongs to that graph.",
    "history": "This line ran only during the trace, so the list did not get a value per call.",
    "note": "Return it, or keep it in a variable.",
}


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    if not (trace.functions or trace.foreign_uses or probe.python.bodies()):
        return
    masks = {story.holder for _, story, _ in own_masks(trace, probe)}
    # A Keras cell may draw one mask for each gate, all from one line.
    drawn_at = {probe.story(use.tensor).made for use in trace.mask_uses}
    uses = {use.tensor: use for use in reversed(trace.foreign_uses)}
    told: set[Location] = set()
    rules = (callback_closure, used_outside_graph)
    explained = {key for r in rules for found in r.check(trace, probe) for key in found.explains}
    for tensor in dict.fromkeys((*uses, *probe.held_tensors()[:MAX_HELD])):
        story, use = probe.story(tensor), uses.get(tensor)
        if not story.symbolic or story.made in drawn_at or story.holder in masks:
            continue
        finding = (use and _in_block(story, use, trace, probe)) or _held(story, use, trace, probe)
        if finding and finding.location not in told and explained.isdisjoint(finding.explains):
            told.add(finding.location)
            yield finding


def _in_block(story: TensorStory, use: ForeignUse, trace: Trace, probe: Probe) -> Finding | None:
    """A list that was filled in a loop or branch, and is read after it in the same trace."""
    lines = ((role, stack[-1:] or _loop_around(story.made)) for role, stack in story.blocks)
    crossed = [(role, stack[0]) for role, stack in lines if role != "call" and stack]
    if not crossed or use.function != story.function:
        return None
    role, frame = next((block for block in reversed(crossed) if block[0] == "loop"), crossed[-1])
    if (block := syntax.statement_at(frame)) is None:
        return None
    inner = (syntax.function_of(s) for s in map(syntax.statement_at, story.made[::-1]) if s)
    appends = (graph_lists.appends(code) for code in (block, *inner) if code)
    if not (found := next(filter(None, appends), None) or graph_lists.entries_set(block)):
        return None
    read = scopes.free_names(syntax.statement_at(use.stack[-1]) or ()) if use.stack else set()
    fill = next((each for each in found if each.name in read), found[0])
    name, program = fill.name, program_of(trace, probe)
    failure, user = failure_from(story, use, trace), trace.by_key.get(use.function or 0)
    story = replace(story, holder=Holder(name, None, (), ()))
    location = syntax.location(fill.statement)
    finding = Finding(
        rule="leaked-tensor",
        family="leak",
        severity=severity_of(failure),
        message=f"`{name}` is filled inside a graph {role}, and read outside it",
        explanation=f"The {role} became a graph of its own, which was traced once. The list "
        "got one of that graph's tensors, and those have no value outside it.",
        location=location,
        story=tell(story, location, use.stack, user),
        function=use.function,
        marks=tuple(
            Mark("leak", node, name)
            for node in (story.node, *(c.node for c in story.captures))
            if node
        ),
        drawing=crossing.drawing(story, location, use.stack, user, trace, probe),
        explains=keys(failure),
    )
    return offer(finding, partial(block_lists.collect, program, block, story.value))


def _loop_around(made: Stack) -> Stack:
    statements = filter(None, map(syntax.statement_at, reversed(made)))
    around = (
        loop for s in statements for loop in flow.loops_around(s) if isinstance(loop, ast.For)
    )
    return tuple(map(syntax.frame_of, around))[:1]


def _held(story: TensorStory, use: ForeignUse | None, trace: Trace, probe: Probe) -> Finding | None:
    program = program_of(trace, probe)
    kept, body = holders.store_of(program, story), evidence.body_of(story.function, probe)
    failure = failure_from(story, use, trace)
    severity: Severity | None = severity_of(failure) if use else None
    in_inference = (
        kept and kept.purpose == "state" and not story.function and _ran_here(story, trace)
    )
    if use is None and kept and (body or in_inference):
        severity = _unasked(program, kept, story, body, trace)
    if severity is None:
        return None
    if kept:
        story = replace(story, holder=kept.holder)
    path = story.holder.path if story.holder else ""
    user = trace.by_key.get(use.function or 0) if use else None
    stored, used = kept.location if kept else None, use.stack if use else ()
    steps = tell(story, stored, used, user, bool(use and use.function))
    nodes = [c.node for c in story.captures] + ([story.node] if story.node else [])
    finding = Finding(
        rule="leaked-tensor",
        family="leak",
        severity=severity,
        message=f"`{path}` holds a tensor of a finished graph"
        if path
        else "A tensor is used outside the graph that made it",
        explanation=f"{_NO_VALUE} {_WHY[kept.purpose if kept else 'note']}",
        location=kept.location
        if kept
        else innermost(story.made or (use.stack if use else ()), trace).location(),
        story=steps,
        function=user.key if user else story.function,
        marks=tuple(Mark("leak", node, path) for node in nodes),
        drawing=crossing.drawing(story, stored, used, user, trace, probe),
        explains=keys(failure),
    )
    return offer(finding, *_goals(kept, story, body, trace, probe))


def _ran_here(story: TensorStory, trace: Trace) -> bool:
    return bool(story.made) and story.made[0].source == trace.cell


def _unasked(
    program: Program, kept: Store, story: TensorStory, body: TracedCode | None, trace: Trace
) -> Severity | None:
    """Nothing has failed on the tensor yet."""
    function = trace.by_key.get(body.function) if body else None
    if starts_afresh(program, kept, body) or (function and not function.complete):
        return None
    reads = kept.reads
    if kept.purpose == "history" and any(syntax.function_of(r) and _reads_newest(r) for r in reads):
        return None
    repeats = body is None or body.mapped or body.calls > 1
    if kept.purpose in ("state", "history"):
        return "error" if repeats else "warning"
    if not story.still_held or re.search(
        r"get_default_graph|\.graph\b", ast.unparse(kept.function)
    ):
        return None
    traced = body.definitions if body else frozenset()
    if kept.purpose == "note":
        ran = function.called_from[0].line if function and function.called_from else 0
        shown = (
            r for r in reads if not syntax.function_of(r) and syntax.source_of(r) == trace.cell
        )
        return (
            "warning"
            if any(r.lineno > ran and not places.is_within(r, traced) for r in shown)
            else None
        )
    return "warning" if reads or not kept.references else None


def _reads_newest(node: ast.expr) -> bool:
    """`log[-1]` is the tensor that the same trace has just appended."""
    return bool(syntax.literal(getattr(syntax.parent(node), "slice", None)) == -1)


def _goals(
    kept: Store | None, story: TensorStory, body: TracedCode | None, trace: Trace, probe: Probe
) -> list[Goal]:
    program = program_of(trace, probe)
    inline = partial(state.in_the_callers_graph, program, story, probe)
    if kept is None:
        return [inline]
    once, each = (
        partial(g, program, kept, story) for g in (caches.once_outside, caches.in_each_call)
    )
    ways = (histories.emptied_first, histories.returned, histories.at_run_time)
    logged: list[Goal] = [partial(way, program, kept, body, trace) for way in ways]
    variable = partial(state.in_a_variable, program, kept, story, body)
    if kept.purpose != "note":
        by_purpose: dict[str, list[Goal]] = {"history": logged, "state": [variable]}
        return by_purpose.get(kept.purpose, [once, each])
    if not story.captures:
        return [first(inline, variable, logged[-1])]
    return [first(inline, *([once] if not story.depends_on else []), variable)]
