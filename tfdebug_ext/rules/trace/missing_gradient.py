"""A tape gives `None` where the step needs a gradient.

The finding follows the graph from the sources to the target, and names where the way is broken: a
step after or before the `with` block, a tensor that is not watched, or an op without a gradient,
such as `tf.argsort`, rounding, a comparison or a cast to integers, in a Keras loss or layer too.
Weights that the loss simply does not use are no alarm, unless the step fails. Eager code is
examined, for `.numpy()` as well, when an optimizer says "No gradients provided for any variable".
A tape that is asked for a second gradient, and is not persistent, is covered too.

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
there was none. Rounding gets the straight-through estimator, which keeps its values and passes the
gradient on unchanged. Other ops without a gradient have no fix. A tape that is used up is made
persistent, which is `safe`.

## By hand

Compute every step from the source to the target inside the tape's block, with ops that have a
gradient, and `watch` a source that is no trainable variable.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfdebug_ext.analysis import arguments, dataflow, flow, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding, NoFix, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import LostGradient
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Failure, Trace
from tfdebug_ext.model.words import listing
from tfdebug_ext.refactor import jacobians, move, replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import evidence, gradient_cuts
from tfdebug_ext.rules.support.common import innermost, keys, lines_of, severity_of, written
from tfdebug_ext.rules.support.goals import Goal, offer, program_of
from tfdebug_ext.rules.support.scenes import scenes

_WHY = {
    "after": "This is computed after the tape's block has ended, so the tape did not record it.",
    "before": "This is computed before the tape's block begins, so the tape did not record it.",
    "unwatched": "A tape watches only trainable variables, unless it is told to with `watch`.",
    "unconnected": "No chain of TensorFlow ops leads from these to the loss. The loss may use "
    "another model or only the labels, or a value may pass through a variable on the way.",
}
_GAINED = "There is a gradient where there was none."
_UNRECORDED = (
    "The tape recorded no chain of TensorFlow ops from these to the loss. A step on the way is "
    "outside the tape's block, or goes through NumPy, `predict` or a new `tf.Variable`."
)


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for lost in probe.python.lost_gradients():
        if lost.function is None:
            refusal = next((f for f in reversed(trace.failures) if _follows(f)), None)
            yield from (
                [_finding(lost, refusal, trace, probe)]
                if refusal
                else _unwatched(lost, program_of(trace, probe))
            )
            continue
        mapped = (call for call in probe.pfor.calls() if call.function == lost.function)
        if any(call.failed or (call.unrecorded and call.stack == lost.stack) for call in mapped):
            continue  # The pfor rules tell that.
        failure = trace.failure_of(lost.function)
        failure = failure if failure and _follows(failure) else None
        if lost.function in trace.by_key and (failure or _is_silent_fault(lost, probe)):
            yield _finding(lost, failure, trace, probe)
    for scene in scenes(trace, probe, "non-persistent GradientTape"):
        around = syntax.find(scopes.running_scope(scene.statement), ast.Call)
        if any(symbols.is_method_call(call, "jacobian", "batch_jacobian") for call in around):
            continue  # `spent-tape` tells that.
        yield scene.finding(
            "missing-gradient",
            "This tape has been used up",
            "A tape gives one gradient, unless it is made with `persistent=True`.",
            goals=[partial(_persist, scene.program, scene.frame)],
        )


def _unwatched(lost: LostGradient, program: Program) -> Iterator[Finding]:
    """In eager code: a tensor from before the tape's block, which nothing tells it to watch."""
    try:
        call, block, _ = _tape(lost.stack[-1])
    except (Refusal, IndexError):
        return
    source, scope = arguments.argument(program, call, "sources", 1), scopes.running_scope(call)
    is_watched = any(symbols.is_method_call(c, "watch") for c in syntax.find(scope, ast.Call))
    if not source or is_watched or scopes.free_names(source) & scopes.bound_names(block):
        return

    def watch() -> Fix:
        jacobians.watch(patch := Patch(program), call, block, source)
        return patch.fix("Have the tape watch it", _GAINED)

    message = f"There is no gradient for {syntax.brief(source)}"
    at = syntax.location(call)
    yield offer(
        Finding("missing-gradient", "trace", "warning", message, _WHY["unwatched"], at), watch
    )


def _follows(failure: Failure) -> bool:
    is_none = failure.phase == "tracing" and "None" in failure.message
    return is_none or "No gradients" in failure.message


def _is_silent_fault(lost: LostGradient, probe: Probe) -> bool:
    """Part of the model never learns, or the function returns None, and nobody asked for that."""
    tests = syntax.find(evidence.code_of(evidence.body_of(lost.function, probe)), ast.Compare)
    expected = any(
        re.fullmatch(r"(g|d|\w*grad)\w* is (not )?None", ast.unparse(test)) for test in tests
    )
    stopped = any(cut.op == "StopGradient" for cut in lost.cuts)
    whole = len(lost.lost) == lost.total
    return lost.cause != "unconnected" and not expected and not stopped and (lost.applied or whole)


def _finding(lost: LostGradient, failure: Failure | None, trace: Trace, probe: Probe) -> Finding:
    function, program = trace.by_key.get(lost.function or 0), program_of(trace, probe)
    asked = innermost(lost.stack or (function.called_from if function else ()), trace)
    location, story, nodes = asked.location(), [], list(lost.nodes)
    message = f"There is no gradient for {_sources(lost)}"
    explanation = _WHY.get(lost.cause, "") if function else _UNRECORDED
    goal: Goal | None = partial(_record, program, lost, probe) if function and lost.stack else None
    if lost.cause in ("after", "before"):
        node = lost.nodes[-1 if lost.cause == "before" else 0]
        if same := [frame for frame in probe.stack(node) if frame.function == asked.function]:
            location = written(probe.origin(node), same[-1], probe)[1]
    elif lost.cause == "unconnected" and not function and (early := _too_early(program, asked)):
        location, explanation = syntax.location(early[0]), _WHY["before"]
        goal = partial(_move_in, program, *early)
    elif lost.cause == "op":
        (subject, location), *others = dict.fromkeys(
            gradient_cuts.place(cut, function, trace, probe) for cut in lost.cuts
        )
        message = f"No gradient flows back through {subject}"
        explanation = f"{gradient_cuts.reason(lost.cuts[0])} So there is none for {_sources(lost)}."
        story = [Step(f"another way ends at {what}", where) for what, where in others[:2]]
        nodes = [cut.node for cut in lost.cuts if cut.node]
        goal = partial(gradient_cuts.pass_straight_through, lost.cuts[0], program, probe)
    if location.brief != asked.location().brief:
        story.append(Step("the gradient is `None` here", asked.location()))
    finding = Finding(
        rule="missing-gradient",
        family="trace",
        severity=severity_of(failure) if failure else "warning",
        message=message,
        explanation=explanation,
        location=location,
        story=tuple(story),
        function=lost.function,
        marks=tuple(Mark("fault", node, "no gradient") for node in nodes[:1]),
        explains=keys(failure),
    )
    finding = offer(finding, goal)
    if lost.cause == "op" and not finding.fixes:
        return replace(finding, no_fix=NoFix(by_hand=gradient_cuts.advice(lost.cuts[0])))
    if lost.cause == "unconnected" and function and function.definition is None:
        advice = "Compute the loss from the model's predictions, with TensorFlow's own ops."
        return replace(finding, no_fix=NoFix(by_hand=advice))
    return finding


def _sources(lost: LostGradient) -> str:
    if not all(lost.lost):
        return (
            "any source of `tape.gradient`"
            if len(lost.lost) == lost.total
            else f"{len(lost.lost)} of the {lost.total} sources"
        )
    more = [f"{len(lost.lost) - 3} more"] if len(lost.lost) > 3 else []
    return listing([*(f"`{name}`" for name in lost.lost[:3]), *more])


def _tape(frame: Frame) -> tuple[ast.Call, ast.With, ast.withitem]:
    """Returns the call of `gradient` on a line, and the block of its tape."""
    for call in syntax.calls_at(frame):
        for block in reversed(syntax.find(scopes.running_scope(call), ast.With)):
            for item in block.items if flow.can_precede(block, call) else ():
                name = syntax.dotted(item.optional_vars or item.context_expr)
                if syntax.dotted(call.func) == f"{name}.gradient" and block.lineno < call.lineno:
                    return call, block, item
    raise Refusal("the tape's block is not in the function that asks for the gradient")


def _too_early(program: Program, frame: Frame) -> tuple[ast.Call, ast.With] | None:
    """In eager code: returns the model's call that comes before the tape's block, and the block."""
    try:
        call, block, _ = _tape(frame)
    except Refusal:
        return None
    target, sources = (
        arguments.argument(program, call, *p) for p in (("target", 0), ("sources", 1))
    )
    if not (target and sources):
        return None
    owners = scopes.free_names(dataflow.aliases(program, sources))
    steps = syntax.find(dataflow.backward_slice(program, target), ast.Call)
    own = [c for c in steps if isinstance(c.func, ast.Name) and c.func.id in owners]
    is_early = own and not any(syntax.contains(block, each) for each in own)
    return (own[0], block) if is_early and syntax.span(own[0]) < syntax.span(block) else None


def _move_in(program: Program, call: ast.Call, block: ast.With) -> Fix:
    patch, beside, first = Patch(program), syntax.siblings(block), syntax.statement_of(call)
    if first not in beside:
        raise Refusal("the steps that the tape missed are not next to its block")
    move.into_block(patch, block, beside[beside.index(first) : beside.index(block)], [])
    return patch.fix("Compute it inside the tape's block", _GAINED)


def _record(program: Program, lost: LostGradient, probe: Probe) -> Fix | None:
    if lost.cause == "unconnected":
        return None
    patch, (call, block, _) = Patch(program), _tape(lost.stack[-1])
    if lost.cause == "unwatched":
        jacobians.watch(patch, call, block, arguments.argument(program, call, "sources", 1))
        return patch.fix("Have the tape watch it", _GAINED)
    frames = (frame for node in lost.nodes for frame in probe.stack(node))
    lines = {frame.line for frame in frames if frame.source == syntax.source_of(block)}
    beside, at = syntax.siblings(block), syntax.siblings(block).index(block)
    missed = [i for i, statement in enumerate(beside) if i != at and lines & lines_of([statement])]
    if not missed:
        raise Refusal("the steps that the tape missed are not next to its block")
    before, after = beside[min(missed[0], at) : at], beside[at + 1 : missed[-1] + 1]
    target, last = arguments.argument(program, call, "target", 0), []
    if after and target and syntax.contains(after[-1], call):
        given = next(map(syntax.dotted, syntax.targets(after.pop())), None)
        name = patch.fresh(f"{given}_target" if given and "." not in given else "target", call)
        last = [f"{name} = {patch.quote(target)}"]
        patch.replace(target, name)
        after = after if scopes.bound_names(after) & scopes.free_names(target) else []
    if any(syntax.same(c.func, call.func) for c in syntax.find([*before, *after], ast.Call)):
        raise Refusal("the tape's own gradient would be recorded too")
    move.into_block(patch, block, before, after)
    if last:
        patch.insert_after(block.body[-1], *last)
    return patch.fix("Compute it inside the tape's block", _GAINED)


def _persist(program: Program, frame: Frame) -> Fix:
    patch, made = (
        Patch(program),
        dataflow.expression_for(program, _tape(frame)[2].context_expr),
    )
    if not isinstance(made, ast.Call):
        raise Refusal("the tape is made somewhere else")
    replace_call.set_argument(patch, made, "persistent", "True", 0)
    return patch.fix(
        "Make the tape persistent", "The same gradients, as many as you ask for.", exact=True
    )
