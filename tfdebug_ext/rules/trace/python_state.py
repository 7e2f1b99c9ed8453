"""A traced function keeps state in Python, which changes only while it is traced.

A counter such as `self.steps += 1` goes up once, and its value then is a constant of the graph. A
flag that guards a one-time update is frozen too, so the update happens on every call. A tally that
only eager code reads is a warning, unless its cell speaks of tracing: that is how to count traces.

## Broken

```python
import tensorflow as tf

class Ramp:
    def __init__(self):
        self.steps = 0

    @tf.function
    def __call__(self, x):
        self.steps += 1  # one for each call
        return x * self.steps

ramp = Ramp()
result = [ramp(tf.constant(2.0)) for _ in range(3)]
```

## Fixed

```python
import tensorflow as tf

class Ramp:
    def __init__(self):
        self.steps = tf.Variable(0, trainable=False)

    @tf.function
    def __call__(self, x):
        self.steps.assign_add(1)  # one for each call
        return x * tf.cast(self.steps, x.dtype)

ramp = Ramp()
result = [ramp(tf.constant(2.0)) for _ in range(3)]
```

## Fix safety

`review`: the state now changes on every call, as it would without `tf.function`.

## By hand

Keep the value in a `tf.Variable` that is made outside the function, and change it with `assign`.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfdebug_ext.analysis import places, syntax
from tfdebug_ext.analysis.places import Reference
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding, Severity, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import NUMBERS, Access, TracedCode
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.words import count
from tfdebug_ext.refactor import variables
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.promotion import Promotion
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import evidence
from tfdebug_ext.rules.support.goals import offer, program_of

_ABOUT_TRACES = re.compile(
    r"trac(?!t|k)|python_?(run|call)|py_?(run|call)|compil(at|es)|graphs", re.IGNORECASE
)


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    told = set()
    for body in probe.python.bodies():
        for access in body.written if body.calls or body.mapped else ():
            if access.place not in told and (finding := _judge(access, body, trace, probe)):
                told.add(access.place)
                yield finding


def _judge(access: Access, body: TracedCode, trace: Trace, probe: Probe) -> Finding | None:
    before, after = access.before, access.after
    if before is None or not {before.kind, after.kind} <= {*NUMBERS, "bool"}:
        return None
    program, place = program_of(trace, probe), access.place
    sites = (
        syntax.statement_at(site.stack[-1])
        for site in (*access.writes, *access.reads)
        if site.stack
    )
    found = places.references(program, place, next(filter(None, sites), None))
    traced = [n for n in found if places.is_within(n, body.definitions) and not places.in_set_up(n)]
    stores = [n for n in traced if syntax.is_store(n) and not evidence.is_lifted(program, n)]
    updates = [store for store in stores if places.is_update(program, store)]
    guards = {s: [o for o in syntax.enclosing(s) if isinstance(o, ast.If)] for s in stores}
    # A count that each call starts afresh, such as a depth, is no state.
    if any(store not in updates and not guards[store] for store in stores):
        return None
    goal = partial(_as_variable, program, access, found, traced, body, trace)
    if _is_a_tally(updates, found, traced, body):
        return offer(_finding(access, updates[0], body, "warning", "stays there"), goal)
    lines = probe.python.lines(body.function)
    ran = {
        site.stack[-1].function for site in access.reads if site.stack and evidence.ran(site, lines)
    }
    reads = {
        statement: node
        for node in traced
        if (statement := syntax.statement_of(node)) not in map(syntax.statement_of, stores)
        if not syntax.is_store(node) and syntax.frame_of(node).function in ran
        if not any(isinstance(outer, ast.JoinedStr) for outer in syntax.ancestors(node))
        if evidence.reaches_graph(program, statement, lines)
    }

    def guards_an_update(guard: ast.If) -> bool:
        made = [probe.graph(body.function).node(node).op for node in evidence.ops_of(lines, guard)]
        return (
            guard in reads
            and any(op.startswith("Assign") for op in made)
            and "VarHandleOp" not in made
        )

    changed = updates or [store for store in stores if any(map(guards_an_update, guards[store]))]
    if not reads or not changed:
        return None
    statement, read = next(iter(reads.items()))
    severity: Severity = "error" if body.mapped or body.calls > 1 else "warning"
    finding = replace(
        _finding(access, changed[0], body, severity, "the graph keeps what it read then"),
        story=(Step("read into the graph here", syntax.location(read)),),
        marks=tuple(
            Mark("fault", n, f"frozen {place.name}") for n in evidence.ops_of(lines, statement)[-1:]
        ),
    )
    return offer(finding, goal)


def _finding(
    access: Access, store: ast.expr, body: TracedCode, severity: Severity, outcome: str
) -> Finding:
    assert access.before
    runs = "for every element" if body.mapped else f"in {count(body.calls, 'call')}"
    return Finding(
        rule="python-state",
        family="trace",
        severity=severity,
        message=f"`{access.place.text}` changes only while `{body.name}` is traced",
        explanation=f"This line is Python, so it ran during the trace and not {runs}. It went from "
        f"{access.before.text} to {access.after.text}, and {outcome}.",
        location=syntax.location(syntax.statement_of(store)),
        function=body.function,
    )


def _is_a_tally(
    updates: list[Reference], found: list[Reference], traced: list[Reference], body: TracedCode
) -> bool:
    """Is it a count of steps that eager code reads? Counting traces is done on purpose."""
    own = set(map(syntax.statement_of, updates))
    shown = [n for n in found if not (syntax.is_store(n) or n in traced or places.in_set_up(n))]
    about_traces = any(_ABOUT_TRACES.search(syntax.source_of(n).text) for n in (*updates, *shown))
    only_counts = own >= set(map(syntax.statement_of, traced))
    return (
        bool(own and shown) and only_counts and not about_traces and (body.mapped or body.calls > 1)
    )


def _as_variable(
    program: Program,
    access: Access,
    found: list[Reference],
    traced: list[Reference],
    body: TracedCode,
    trace: Trace,
) -> Fix:
    patch, function = Patch(program), trace.by_key.get(body.function)
    called = function.called_from[0] if function and function.called_from else None
    if (first := places.first_store(program, access.place, found, called)) is None:
        raise Refusal(f"the line that gives `{access.place.text}` its first value is not in sight")
    kinds = {access.after.kind, access.before.kind if access.before else ""}
    kind = "bool" if "bool" in kinds else "int" if kinds == {"int"} else "float"
    promotion = Promotion(patch, kind == "int", lenient=True)
    updating = {syntax.statement_of(node) for node in traced if syntax.is_store(node)}
    for node in traced if kind != "bool" else ():
        if not syntax.is_store(node) and not (
            kind == "int" and syntax.statement_of(node) in updating
        ):
            promotion.use(node)
    variables.declare(
        patch, syntax.assigned_value(first), None if kind == "bool" else promotion.finish()
    )
    variables.adapt(patch, found, first, body.definitions, kind)
    return patch.fix(
        f"Keep `{access.place.name}` in a `tf.Variable`",
        "It changes on every call, as it would without `tf.function`.",
    )
