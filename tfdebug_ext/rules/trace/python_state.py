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
        return x * tf.cast(self.steps, tf.float32)

ramp = Ramp()
result = [ramp(tf.constant(2.0)) for _ in range(3)]
```

## Fix safety

`review`: the state now changes on every call, as it would without `tf.function`.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.model.finding import Finding, Severity, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import NUMBERS, Access, Body, Lines
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import count, offer
from tfdebug_ext.rules.trace import evidence, variables
from tfdebug_ext.rules.trace.promotion import Promotion, is_converted
from tfdebug_ext.rules.trace.variables import Reference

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


def _judge(access: Access, body: Body, trace: Trace, probe: Probe) -> Finding | None:
    before, after = access.before, access.after
    if before is None or not {before.kind, after.kind} <= {*NUMBERS, "bool"}:
        return None
    frames = [site.way[-1] for site in (*access.writes, *access.reads) if site.way]
    found = variables.references(access.place, variables.live_sources(trace, *frames))
    traced = [
        r for r in found if r.is_within(body.definitions) and r.function not in variables.SET_UP
    ]
    stores = [r for r in traced if r.is_store and not evidence.is_lifted(r.syntax, r.node)]
    updates = [store for store in stores if variables.is_update(store)]
    # A count that each call starts afresh, such as a depth, is no state.
    if any(store not in updates and _is_unconditional(store) for store in stores):
        return None
    fixes = partial(offer, partial(_as_variable, access, found, traced, body, trace, probe))
    if _is_a_tally(updates, found, traced, body):
        return _finding(access, updates[0], body, "warning", "stays there", fixes())
    if not access.reads:
        return None
    lines = probe.python.lines(body.function)
    reads = [
        r
        for r in traced
        if not r.is_store and all(store.statement is not r.statement for store in stores)
        if any(
            r.function == site.way[-1].function and evidence.ran(site, lines)
            for site in access.reads
        )
        if not any(isinstance(outer, ast.JoinedStr) for outer in r.syntax.ancestors(r.node))
        if evidence.reaches_graph(r.syntax, r.statement, lines)
    ]
    once = [store for store in stores if _guards_an_update(store, reads, lines, body, probe)]
    if not reads or not (updates or once):
        return None
    read, outcome = reads[0], "the graph keeps what it read then"
    severity: Severity = "error" if body.mapped or body.calls > 1 else "warning"
    nodes = evidence.ops_of(read.syntax, lines, read.statement)
    return replace(
        _finding(access, (updates or once)[0], body, severity, outcome, fixes()),
        story=(Step("read into the graph here", read.syntax.location(read.node)),),
        marks=tuple(Mark("fault", node, f"frozen {access.place.name}") for node in nodes[-1:]),
    )


def _finding(
    access: Access,
    store: Reference,
    body: Body,
    severity: Severity,
    outcome: str,
    fixes: tuple[Fix, ...],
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
        location=store.syntax.location(store.statement),
        fixes=fixes,
        function=body.function,
    )


def _is_a_tally(
    updates: list[Reference], found: list[Reference], traced: list[Reference], body: Body
) -> bool:
    """A count of steps or examples that eager code reads. Counting traces is done on purpose."""
    own = [update.statement for update in updates]
    shown = [
        r
        for r in found
        if not r.is_store and r not in traced and r.function not in variables.SET_UP
    ]
    about_traces = any(_ABOUT_TRACES.search(r.syntax.source.text) for r in (*updates, *shown))
    only_counts = all(reference.statement in own for reference in traced)
    return (
        bool(own and shown) and only_counts and not about_traces and (body.mapped or body.calls > 1)
    )


def _is_unconditional(store: Reference) -> bool:
    return not any(isinstance(outer, ast.If) for outer in store.syntax.enclosing(store.node))


def _guards_an_update(
    store: Reference, reads: list[Reference], lines: Lines, body: Body, probe: Probe
) -> bool:
    graph = probe.graph(body.function)
    for guard in store.syntax.enclosing(store.node):
        if isinstance(guard, ast.If) and any(read.statement is guard for read in reads):
            made = [graph.node(node).op for node in evidence.ops_of(store.syntax, lines, guard)]
            return any(op.startswith("Assign") for op in made) and "VarHandleOp" not in made
    return False


def _as_variable(
    access: Access,
    found: list[Reference],
    traced: list[Reference],
    body: Body,
    trace: Trace,
    probe: Probe,
) -> Fix:
    function = trace.by_key.get(body.function)
    called = function.called_from[0] if function and function.called_from else None
    if (first := variables.first_store(access.place, found, called)) is None:
        raise CannotEdit("the first value is not in sight")
    kinds = {access.after.kind, access.before.kind if access.before else ""}
    converted = is_converted(r.function for r in traced if r.function != body.name)
    promotion = Promotion(trace, probe, body.function, kinds == {"int"}, converted=True)
    for reference in traced:
        in_own_update = any(r.is_store and r.statement is reference.statement for r in traced)
        if not reference.is_store and "bool" not in kinds:
            if in_own_update and promotion.is_int:
                continue
            promotion.use(reference.syntax, reference.node)
    dtype = None if "bool" in kinds else promotion.dtype
    edits = [*variables.declare(first, probe, dtype), *promotion.edits]
    for store in variables.later_stores(first, found):
        edits += variables.assign(store)
    convert = "bool" if "bool" in kinds else "int" if promotion.is_int else "float"
    edits += variables.snapshots(found, body.definitions, probe)
    edits += variables.read_as_python(first, found, body.definitions, convert)
    return Fix(
        f"Keep `{access.place.name}` in a `tf.Variable`",
        "review",
        "It changes on every call, as it would without `tf.function`."
        + " Keras does not convert an `if` on it; the next check offers that."
        * (not converted and _is_tested(traced)),
        tuple(dict.fromkeys(edits)),
    )


def _is_tested(references: list[Reference]) -> bool:
    return any(isinstance(reference.statement, ast.If) for reference in references)
