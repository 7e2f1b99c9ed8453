"""A function goes on using what it read when it was traced, though that has changed since.

Python runs only while a function is traced. A global, an attribute, a setting such as `trainable`,
a helper function, a model or an optimizer that it read is then part of the graph. Changing it, or
running a cell that binds the name anew, has no effect on later calls. The steps that `fit` caches
are covered too. A value that only `print` or an untaken branch reads is no alarm.

## Broken

```python
import tensorflow as tf

weight, rate = tf.Variable(8.0), 0.25

@tf.function
def shrink():
    weight.assign_sub(rate * weight)

for epoch in range(3):
    shrink()
    rate *= 0.5  # decay
result = weight.read_value()
```

## Fixed

```python
import tensorflow as tf

weight, rate = tf.Variable(8.0), tf.Variable(0.25, trainable=False)

@tf.function
def shrink():
    weight.assign_sub(rate * weight)

for epoch in range(3):
    shrink()
    rate.assign(rate * 0.5)  # decay
result = weight.read_value()
```

## Fix safety

`review`: the change now takes effect, so the results differ from the stale ones. A number moves
into a `tf.Variable`. Data that a loop changes becomes an argument. For
anything else the function is traced anew after the change.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from tfdebug_ext.edits import names, rewrite, statements
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import Syntax, dotted, syntax_of
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import NUMBERS, Access, Change, Place
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.rules.support.common import OPTIMIZER_STEPS, innermost, listing, offer
from tfdebug_ext.rules.trace import callers, evidence, fresh_trace, variables
from tfdebug_ext.rules.trace.changes import (
    Store,
    changes_before_the_check,
    is_bound_late,
    last_store,
    public,
    root,
    stores_in_the_loop,
    traced_at,
    was_taken,
)
from tfdebug_ext.rules.trace.promotion import Promotion, is_converted
from tfdebug_ext.rules.trace.variables import Reference

_OBJECTS = ("layer", "optimizer", "metric", "variable", "function", "data")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    grouped: dict[tuple[int, str], list[Change]] = defaultdict(list)
    told: set[Place] = set()
    for change in (*probe.python.changes(), *changes_before_the_check(trace, probe)):
        function, access = trace.by_key.get(change.function), change.access
        if function is None or access.place in told or not change.called_from:
            continue
        if any(access.place.text.startswith(f"{place.text}.") for place in told):
            continue  # A setting of an object that was itself replaced.
        lines = probe.python.lines(function.key)
        reads = tuple(
            s for s in access.reads if evidence.ran(s, lines) and was_taken(s, access, lines, probe)
        )
        if reads and not is_bound_late(change, function, trace, probe):
            told.add(access.place)
            # Objects that were replaced together are one mistake, and have one cure.
            together = access.after.kind in _OBJECTS or _is_trainable(access)
            key = (function.family, "" if together else access.place.text)
            grouped[key].append(replace(change, access=replace(access, reads=reads)))
    for changes in grouped.values():
        yield _finding(changes, trace.by_key[changes[0].function], trace, probe)


def _is_trainable(access: Access) -> bool:
    return access.place.name == "_trainable"


def _finding(changes: Sequence[Change], function: Function, trace: Trace, probe: Probe) -> Finding:
    first = changes[0]
    access, read = first.access, next((s.way[-1] for s in first.access.reads if s.way), None)
    store = last_store(changes, trace, probe)
    called = innermost(first.called_from, trace).location()
    subject = "Keras's cached step" if function.definition is None else f"`{function.name}`"
    what = listing(f"`{public(change.access.place).text}`" for change in changes[:3])
    if access.before and access.before.text != access.after.text:
        detail = (
            f"It was {access.before.text} then, and was {access.after.text} when the "
            "trace was used again."
        )
    elif access.after.kind in _OBJECTS:
        detail = "The name now means another object, and the graph holds on to the old one."
    else:
        detail = "It has other contents now."
    changed = store[0].location(store[1]) if store else None
    story = [Step("read here, once, during the trace", read.location())] if read else []
    story += [Step("changed here", changed)] * bool(changed) + [Step("used again here", called)]
    failure = trace.failure_of(function.key)
    is_gone = failure is not None and "variable" in failure.message and failure.phase == "running"
    nodes = probe.python.lines(function.key).get((read.source, read.line), ()) if read else ()
    return Finding(
        rule="stale-trace",
        family="trace",
        severity="error",
        message=f"{subject} still uses the old {what}",
        explanation=f"Python values are read once, when a function is traced. {detail}",
        location=changed or (read.location() if read else called),
        story=tuple(story),
        fixes=offer(
            partial(_as_variable, first, function, trace, probe),
            partial(_as_argument, changes, function, store, trace, probe),
            partial(_trace_again, changes, function, store, trace, probe),
        ),
        function=function.key,
        marks=tuple(Mark("fault", node, f"the old {access.place.name}") for node in nodes[-1:]),
        explains=(failure.key,) if failure and is_gone else (),
    )


def _as_variable(change: Change, function: Function, trace: Trace, probe: Probe) -> Fix | None:
    access = change.access
    place, kinds = access.place, {access.after.kind, access.before.kind if access.before else ""}
    is_number = kinds <= set(NUMBERS)
    same_shape = access.before is not None and access.before.shape == access.after.shape
    if not is_number and not (kinds <= {"eager"} and same_shape):
        return None
    frames = [site.way[-1] for site in access.reads if site.way]
    sources = variables.live_sources(trace, *frames)
    found = variables.references(place, sources)
    updates = list(variables.updates(place, sources))
    body = next((b for b in probe.python.bodies() if b.function == function.key), None)
    reads = [r for r in found if body and not r.is_store and r.is_within(body.definitions)]
    if (
        not body
        or not all(any(r.function in (frame.function, None) for r in reads) for frame in frames)
        or not reads
    ):
        return None
    converted = function.definition is not None and is_converted(
        f.function for f in frames if f.function != function.name
    )
    promotion = Promotion(
        trace,
        probe,
        function.key,
        kinds == {"int"} and not updates and all(map(variables.stays_whole, found)),
        converted,
    )
    for reference in reads if is_number else ():
        promotion.use(reference.syntax, reference.node)
    dtype = promotion.dtype if is_number else None
    edits, first = _declare(access, sources, found, traced_at(function, probe), dtype, probe)
    stores = list(variables.later_stores(first, found))
    rebound = (
        place.kind != "global"
        and sum(r.is_store for r in variables.references(root(place), sources)) > 1
    )
    in_loop = (
        first.function is None and first.syntax.parent(first.statement) is not first.syntax.tree
    )
    if rebound or not (stores or updates or in_loop):
        return None  # The change came some other way, and would replace the variable.
    for store in stores:
        edits += variables.assign(store)
    for syntax, call, value in updates:
        given = [*call.keywords, *call.args]
        if len(given) > 1 or len(getattr(given[0], "keys", ())) > 1 or "#" in syntax.text(call):
            raise CannotEdit("other entries change too")
        edits.append(rewrite.replace(syntax, call, f"{place.text}.assign({syntax.text(value)})"))
    convert = ("int" if promotion.is_int else "float") if is_number else ".read_value()"
    edits += variables.read_as_python(first, found, body.definitions, convert)
    return Fix(
        f"Keep `{place.name}` in a `tf.Variable`",
        "review",
        "Each call reads the current value, with no new trace. The results change, since the old "
        "value was being used.",
        tuple(dict.fromkeys((*edits, *promotion.edits))),
    )


def _declare(
    access: Access,
    sources: list[Syntax],
    found: list[Reference],
    start: Frame | None,
    dtype: str | None,
    probe: Probe,
) -> tuple[list[Edit], Reference]:
    if first := variables.first_store(access.place, found, start):
        return variables.declare(first, probe, dtype), first
    # A name that a loop sets has no value before that loop.
    stores = [
        r
        for r in found
        if r.is_store and r.function is None and start and r.syntax.source == start.source
    ]
    owners = [r for r in variables.references(root(access.place), sources) if r.is_store]
    if access.place.kind in ("attribute", "item") and len(owners) == 1 and not owners[0].function:
        # The object was made with the value, as a dataclass or a dict is.
        owner, text = owners[0], access.place.text
        tf, imports = names.tensorflow(owner.syntax, probe)
        typed = f", dtype={tf}.{dtype}" if dtype else ""
        line = f"{text} = {tf}.Variable({text}{typed}, trainable=False)"
        return [*imports, rewrite.insert_after(owner.syntax, owner.statement, [line])], owner
    if access.place.kind != "global" or not stores or not dtype or not access.before:
        raise CannotEdit("the first value is not in sight")
    first = stores[0]
    tf, imports = names.tensorflow(first.syntax, probe)
    made = f"{tf}.Variable({access.before.text}, dtype={tf}.{dtype}, trainable=False)"
    line = f"{access.place.name} = {made}"
    loop = statements.outermost(first.syntax, first.node)
    return [
        *imports,
        rewrite.insert_before(first.syntax, loop, [line]),
        *variables.assign(first),
    ], first


def _as_argument(
    changes: Sequence[Change], function: Function, store: Store | None, trace: Trace, probe: Probe
) -> Fix | None:
    """For data that a loop changes on every pass."""
    access = changes[0].access
    in_loop = store and any(
        isinstance(n, statements.LOOPS) for n in (store[1], *store[0].enclosing(store[1]))
    )
    if access.place.kind != "global" or access.after.kind not in ("eager", "array") or not in_loop:
        return None
    if function.definition is None or any(len(site.way) != 1 for site in access.reads):
        return None
    syntax, definition = evidence.placed(function.definition)
    if not isinstance(definition, ast.FunctionDef) or access.after.dtype == "float64":
        return None
    name = access.place.name
    edits = callers.add_argument(
        syntax, definition, function.key, name, lambda call: name, trace, probe
    )
    effect = (
        "Each call gets the current value. The results change, since the old one was being used."
    )
    return Fix(f"Pass `{name}` as an argument", "review", effect, tuple(edits))


def _trace_again(
    changes: Sequence[Change], function: Function, store: Store | None, trace: Trace, probe: Probe
) -> Fix:
    call = changes[0].called_from[0]
    lines, edits = fresh_trace.wrap_again(function, syntax_of(call.source), trace, probe)
    thawed = any(_is_trainable(c.access) and c.access.after.number for c in changes)
    effect = "The change takes effect, at the cost of one more trace each time this line runs."
    method = getattr(store[0].function_of(store[1]), "name", "") if store else ""
    in_callback = function.definition is None and method.startswith("on_")
    optimizers = _optimizers(function, probe) if thawed and function.definition else []
    if thawed and (optimizers or not function.definition):
        effect += " The optimizer starts afresh, since it has no slots for the thawed weights."
    if in_callback and store:
        lines = [
            *fresh_trace.renew("self.model.optimizer" if thawed else None),
            "self.model.make_train_function(force=True)",
        ]
        edits.append(fresh_trace.after_the_change(*store, lines))
        return Fix("Have Keras trace its step again", "review", effect, tuple(edits))
    if function.definition is None and call == traced_at(function, probe) and not _loops(call):
        raise CannotEdit("the change came while `fit` was running")
    if thawed and function.definition is None:
        lines = fresh_trace.compile_again(probe.python.function_name(function.key) or "", trace)
    elif method.startswith("on_"):
        raise CannotEdit("the loop that calls the callback holds the old function")
    lines[:0] = [line for optimizer in optimizers for line in fresh_trace.renew(optimizer)]
    toggles = (s for s in stores_in_the_loop(changes[0]) if store and s[1] is not store[1])
    edits += dict.fromkeys(fresh_trace.insert(call, change, lines) for change in (store, *toggles))
    return Fix("Trace the function again after the change", "review", effect, tuple(edits))


def _optimizers(function: Function, probe: Probe) -> list[str]:
    """The notebook's names for those that the function applies."""
    found = []
    for frame in (Frame(*line) for line in probe.python.lines(function.key)):
        for call in syntax_of(frame.source).calls_at(frame.line):
            if isinstance(call.func, ast.Attribute) and call.func.attr in OPTIMIZER_STEPS:
                name = dotted(call.func.value) or "?"
                owner = syntax_of(frame.source).function_of(call)
                held = probe.python.value(name)
                if not held or (owner and name.split(".")[0] in statements.local_names(owner)):
                    raise CannotEdit("the optimizer has no name in the notebook")
                found += [name] * (held.kind == "optimizer")
    return list(dict.fromkeys(found))


def _loops(call: Frame) -> bool:
    syntax, statement = evidence.placed(call)
    around = syntax.enclosing(statement) if statement else ()
    return any(isinstance(outer, statements.LOOPS) for outer in around)
