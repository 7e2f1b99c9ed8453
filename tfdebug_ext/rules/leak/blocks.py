"""The finding for a container that is filled in a graph's loop or branch, and read after it."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from functools import partial

from tfdebug_ext.edits import rewrite
from tfdebug_ext.edits.syntax import Syntax, names_in
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Holder, Probe, TensorStory
from tfdebug_ext.model.source import Frame, Stack
from tfdebug_ext.model.trace import Failure, ForeignUse, Trace
from tfdebug_ext.rules.leak import crossing, graph_lists, loop_variables
from tfdebug_ext.rules.leak.stores import tell
from tfdebug_ext.rules.support.common import keys, offer, severity_of
from tfdebug_ext.rules.trace import evidence


def failure_from(story: TensorStory, use: ForeignUse | None, trace: Trace) -> Failure | None:
    """A leak may surface as an unrelated error, such as a clash of shapes."""
    if use is None:
        return None
    named = f"'{story.port.node}:{story.port.slot}'|" if story.port else ""
    elsewhere = (f for f in trace.failures if re.search(f"{named}'SymbolicTensor'", f.message))
    return trace.failure_of(use.function) or next(elsewhere, None)


def in_block(story: TensorStory, use: ForeignUse, trace: Trace, probe: Probe) -> Finding | None:
    """A list that was filled in a loop or branch, and is read after it in the same trace."""
    lines = ((role, stack[-1:] or _loop_around(story.made)) for role, stack in story.blocks)
    crossed = [(role, stack[0]) for role, stack in lines if role != "call" and stack]
    if not crossed or use.function != story.function:
        return None
    role, frame = next((block for block in reversed(crossed) if block[0] == "loop"), crossed[-1])
    syntax, block = evidence.placed(frame)
    inner = [evidence.placed(f) for f in story.made[::-1]]
    scopes = [(syntax, block), *((s, s.function_of(st)) for s, st in inner if st)]
    found = next(
        ((s, a) for s, scope in scopes if scope and (a := graph_lists.appends(scope))), None
    )
    if block is None:
        return None
    found = found or (syntax, graph_lists.entries_set(block))
    if not found[1]:
        return None
    read = evidence.placed(use.stack[-1])[1] if use.stack else None
    name, statement, _ = next((a for a in found[1] if read and a[0] in names_in(read)), found[1][0])
    failure, user = failure_from(story, use, trace), trace.by_key.get(use.function or 0)
    story = replace(story, holder=Holder(name, None, (), ()))
    location = found[0].location(statement)
    return Finding(
        rule="leaked-tensor",
        family="leak",
        severity=severity_of(failure),
        message=f"`{name}` is filled inside a graph {role}, and read outside it",
        explanation=f"The {role} became a graph of its own, which was traced once. The list "
        "got one of that graph's tensors, and those have no value outside it.",
        location=location,
        story=tell(story, location, use.stack, user),
        fixes=offer(partial(_collect, syntax, block, role, story, failure, probe)),
        function=use.function,
        marks=tuple(
            Mark("leak", node, name)
            for node in (story.node, *(c.node for c in story.captures))
            if node
        ),
        drawing=crossing.drawing(story, user, name, probe) if user else None,
        explains=keys(failure),
    )


def _loop_around(made: Stack) -> Stack:
    for frame in reversed(made):
        syntax, statement = evidence.placed(frame)
        for outer in syntax.enclosing(statement) if statement else ():
            if isinstance(outer, ast.For):
                return (replace(frame, line=outer.lineno),)
    return ()


def _collect(
    syntax: Syntax,
    block: ast.stmt,
    role: str,
    story: TensorStory,
    failure: Failure | None,
    probe: Probe,
) -> Fix | None:
    edits: list[Edit] = []
    frame = Frame(syntax.source, block.lineno, getattr(syntax.function_of(block), "name", None))
    filled = graph_lists.filled_in(syntax, block)
    if call := loop_variables.written_out(block):
        filled = graph_lists.filled_in(syntax, loop_variables.function_of(syntax, call, "body"))
        edits += loop_variables.carry(syntax, block, filled) if filled else ()
    for name in filled:
        held = probe.python.value(name, failure.key, frame) if failure else None
        if item := (held and held.item) or story.value:
            collect = (
                graph_lists.as_tensor_array if role == "loop" else graph_lists.after_the_branch
            )
            edits += collect(syntax, block, name, item, probe)
    if not edits and (set_in := graph_lists.entries_set(block)) and role == "loop":
        lines = [f"{name} = {name}.copy()" for name in dict.fromkeys(name for name, _, _ in set_in)]
        edit = rewrite.insert_before(syntax, getattr(block, "body", [block])[0], lines)
        effect = "AutoGraph carries only the names that a loop assigns from one pass to the next."
        return Fix("Carry the container through the loop", "review", effect, (edit,))
    if not edits:
        return None
    if role == "loop":
        return Fix(
            "Collect in a `tf.TensorArray`",
            "review",
            "It gets one value for each pass, and is read as one tensor.",
            tuple(dict.fromkeys(edits)),
        )
    return Fix(
        "Append after the branch",
        "review",
        "Where nothing was appended, a zero is added to the sum.",
        tuple(dict.fromkeys(edits)),
    )
