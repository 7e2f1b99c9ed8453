"""A tape gives `None` where the step needs a gradient.

The finding follows the graph from the sources to the target, and names where the way is broken: a
step after or before the `with` block, a tensor that is not watched, or an op without a gradient,
such as `tf.argmax`. Weights that the loss simply does not use are no alarm, unless the step fails.

## Broken

```python
import tensorflow as tf

weight = tf.Variable([1.0, 2.0])

@tf.function
def step():
    with tf.GradientTape() as tape:
        errors = tf.square(weight)
    loss = tf.reduce_mean(errors)  # one number
    weight.assign_sub(0.1 * tape.gradient(loss, weight))
    return loss

result = step()
```

## Fixed

```python
import tensorflow as tf

weight = tf.Variable([1.0, 2.0])

@tf.function
def step():
    with tf.GradientTape() as tape:
        errors = tf.square(weight)
        loss = tf.reduce_mean(errors)  # one number
    weight.assign_sub(0.1 * tape.gradient(loss, weight))
    return loss

result = step()
```

## Fix safety

`review`: the tape records the missing steps, or watches the tensor, so there is a gradient where
there was none. An op without a gradient has no fix.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import blocks, names, rewrite, statements
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import Syntax, argument, dotted, find
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import LostGradient
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Failure, Trace
from tfdebug_ext.rules.support.common import keys, listing, offer, severity_of, written
from tfdebug_ext.rules.support.scenes import Scene, scenes
from tfdebug_ext.rules.trace import evidence

_WHY = {
    "after": "This is computed after the tape's block has ended, so the tape did not record it.",
    "before": "This is computed before the tape's block begins, so the tape did not record it.",
    "unwatched": "A tape watches only trainable variables, unless it is told to with `watch`.",
    "op": "The way from them to the target leads through `{}`, which has no gradient.",
    "unconnected": "The target is not computed from them.",
}


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for lost in probe.python.lost_gradients():
        mapped = (call for call in probe.pfor.calls() if call.function == lost.function)
        if any(call.failed or (call.unrecorded and call.stack == lost.stack) for call in mapped):
            continue  # The pfor rules tell that.
        failure = trace.failure_of(lost.function)
        failure = failure if failure and _follows(failure) else None
        if lost.function in trace.by_key and (failure or _is_silent_fault(lost, probe)):
            yield _finding(lost, failure, trace, probe)
    for scene in scenes(trace, probe, "non-persistent GradientTape"):
        if any(
            statements.is_named(c, "jacobian", "batch_jacobian")
            for c in find(scene.syntax.scope_of(scene.statement), ast.Call)
        ):
            continue  # `spent-tape` tells that.
        yield scene.finding(
            "missing-gradient",
            "This tape has been used up",
            "A tape gives one gradient, unless it is made with `persistent=True`.",
            fixes=offer(partial(_persist, scene)),
        )


def _follows(failure: Failure) -> bool:
    return failure.phase == "tracing" and (
        "None" in failure.message or "No gradients" in failure.message
    )


def _is_silent_fault(lost: LostGradient, probe: Probe) -> bool:
    """Part of the model never learns, or the function returns None, and nobody asked for that."""
    bodies = (body for body in probe.python.bodies() if body.function == lost.function)
    code = (evidence.placed(Frame(*line))[1] for body in bodies for line in body.definitions)
    tests = (node for function in filter(None, code) for node in find(function, ast.Compare))
    expected = any(
        re.fullmatch(r"(g|d|\w*grad)\w* is (not )?None", ast.unparse(test)) for test in tests
    )
    stopped = any(probe.graph(lost.function).node(n).op == "StopGradient" for n in lost.nodes)
    whole = len(lost.lost) == lost.total
    return lost.cause != "unconnected" and not expected and not stopped and (lost.applied or whole)


def _finding(lost: LostGradient, failure: Failure | None, trace: Trace, probe: Probe) -> Finding:
    function = trace.by_key[lost.function]
    asked = (lost.stack or function.called_from)[-1]
    location = asked.location()
    op: str | None = None
    if lost.cause in ("after", "before", "op"):
        origin = probe.origin(node := lost.nodes[-1 if lost.cause == "before" else 0])
        same = [frame for frame in probe.stack(node) if frame.function == asked.function]
        if frames := origin.stack if lost.cause == "op" else same:
            op, location = written(origin, frames[-1], probe)
        op = op or origin.op
    named = listing(f"`{name}`" for name in lost.lost[:3]) + " and more" * (len(lost.lost) > 3)
    return Finding(
        rule="missing-gradient",
        family="trace",
        severity=severity_of(failure) if failure else "warning",
        message=f"There is no gradient for {named}",
        explanation=_WHY[lost.cause].format(op),
        location=location,
        story=(Step("the gradient is `None` here", asked.location()),)
        * (location.line != asked.line),
        fixes=offer(partial(_record, lost, probe)) if lost.stack else (),
        function=function.key,
        marks=tuple(Mark("fault", node, "no gradient") for node in lost.nodes[:1]),
        explains=keys(failure),
    )


def _tape_block(syntax: Syntax, call: ast.Call) -> ast.With:
    tape = dotted(getattr(call.func, "value", call))
    for block in reversed(find(syntax.scope_of(call), ast.With)):
        if block.lineno < call.lineno and any(
            i.optional_vars and dotted(i.optional_vars) == tape for i in block.items
        ):
            return block
    raise CannotEdit("the tape's block is not in sight")


def _gradient_call(syntax: Syntax, line: int) -> ast.Call:
    calls = [call for call in syntax.calls_at(line) if statements.is_named(call, "gradient")]
    if not calls:
        raise CannotEdit("a library asks for the gradient")
    return calls[0]


def _record(lost: LostGradient, probe: Probe) -> Fix | None:
    syntax = evidence.placed(lost.stack[-1])[0]
    call = _gradient_call(syntax, lost.stack[-1].line)
    block = _tape_block(syntax, call)
    if lost.cause == "unwatched" and (sources := argument(call, 1, "sources")):
        line = f"{dotted(getattr(call.func, 'value', call))}.watch({syntax.text(sources)})"
        made = [s for s in block.body if blocks.writes_of(s) & statements.free_names(sources)]
        edit = (
            rewrite.insert_after(syntax, made[0], [line])
            if made
            else rewrite.insert_before(syntax, block.body[0], [line])
        )
        return Fix(
            "Have the tape watch it", "review", "There is a gradient where there was none.", (edit,)
        )
    if lost.cause not in ("after", "before"):
        return None
    lines = {f.line for node in lost.nodes for f in probe.stack(node) if f.source == syntax.source}
    siblings = statements.siblings(syntax, block)
    missed = [
        i
        for i, s in enumerate(siblings)
        if s is not block and lines & set(range(s.lineno, (s.end_lineno or 0) + 1))
    ]
    if not missed:
        raise CannotEdit("the missing steps are not next to the block")
    at = siblings.index(block)
    edits = _take_in(
        syntax, block, siblings[min(missed[0], at) : at], siblings[at + 1 : missed[-1] + 1], call
    )
    return Fix(
        "Compute it inside the tape's block",
        "review",
        "There is a gradient where there was none.",
        tuple(edits),
    )


def _take_in(
    syntax: Syntax, block: ast.With, before: list[ast.stmt], after: list[ast.stmt], call: ast.Call
) -> list[Edit]:
    edits, unit = [], statements.indent_unit(syntax, block.body[0])

    def asks(statement: ast.stmt) -> bool:
        return any(dotted(other.func) == dotted(call.func) for other in find(statement, ast.Call))

    if after and syntax.contains(after[-1], call) and (target := argument(call, 0, "target")):
        given = next(map(dotted, statements.targets(after[-1])), None)
        name = names.unused(syntax, f"{given}_target" if given and "." not in given else "target")
        line, asking = f"{name} = {syntax.text(target)}", after.pop()
        if any(blocks.writes_of(statement) & statements.free_names(target) for statement in after):
            edits.append(rewrite.insert_before(syntax, asking, [unit + line]))
        else:
            edits.append(rewrite.insert_after(syntax, block.body[-1], [line]))
            after = []
        edits.append(rewrite.replace(syntax, target, name))
    if any(map(asks, (*before, *after))):
        raise CannotEdit("the tape's own gradient would be recorded too")
    if after:
        moved = blocks.joined(blocks.piece(syntax, statement) for statement in after)
        edits.append(
            statements.replace_statements(syntax, after, blocks.indented(moved, unit).lines)
        )
    if before:
        moved = blocks.joined(blocks.piece(syntax, statement) for statement in before)
        edits += [statements.remove_lines(syntax, statement) for statement in before]
        edits.append(
            statements.insert_lines(syntax, block.body[0], [line for line in moved.lines if line])
        )
    return edits


def _persist(scene: Scene) -> Fix | None:
    block = _tape_block(scene.syntax, _gradient_call(scene.syntax, scene.frame.line))
    tape = dotted(getattr(_gradient_call(scene.syntax, scene.frame.line).func, "value", block))
    made = next(
        i.context_expr for i in block.items if i.optional_vars and dotted(i.optional_vars) == tape
    )
    if not isinstance(made, ast.Call):
        return None
    edits = rewrite.set_keyword(scene.syntax, made, "persistent", "True")
    return scene.fix(
        "Make the tape persistent", "safe", "The same gradients, as many as you ask for.", *edits
    )
