"""A function goes on using what it read when it was traced, though that has changed since.

Python runs only while a function is traced. A global, an attribute, a setting such as `trainable`,
a helper function, a model or an optimizer that it read is then part of the graph. Changing it, or
running a cell that binds the name anew, has no effect on later calls. The steps that `fit` caches
are covered too, and so is a `train_step` with a `tf.function` of its own, which outlasts a new
`compile`. A value that only `print` or an untaken branch reads is no alarm.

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

## By hand

Keep what changes in a `tf.Variable` or pass it as an argument, or make a new `tf.function` after
each change.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from tfdebug_ext.analysis import calls, flow, places, scopes, symbols, syntax, types
from tfdebug_ext.analysis.places import Reference
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Definition
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import NUMBERS, Access, Change, Place
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Failure, Function, Trace
from tfdebug_ext.model.words import listing
from tfdebug_ext.refactor import thread, tracing, variables
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.promotion import Promotion
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import evidence, fresh_trace
from tfdebug_ext.rules.support.changes import (
    changes_before_the_check,
    is_bound_late,
    last_store,
    loop_of,
    public,
    read_at,
    stores_in_the_loop,
    traced_at,
    was_taken,
)
from tfdebug_ext.rules.support.common import OPTIMIZER_STEPS, innermost
from tfdebug_ext.rules.support.goals import offer, program_of

_OBJECTS = ("layer", "optimizer", "metric", "variable", "function", "data")
_TRACES_AGAIN = "The change takes effect, at the cost of one more trace each time this line runs."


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
            s
            for s in access.reads
            if evidence.ran(s, lines)
            and was_taken(s, access, lines, program_of(trace, probe), probe)
        )
        if reads and not is_bound_late(change, function, trace, probe):
            told.add(access.place)
            # Objects that were replaced together are one mistake, and have one cure.
            together = access.after.kind in _OBJECTS or _is_trainable(access)
            key = (function.wrapper, "" if together else access.place.text)
            grouped[key].append(replace(change, access=replace(access, reads=reads)))
    for changes in grouped.values():
        yield _finding(changes, trace.by_key[changes[0].function], trace, probe)


def _is_trainable(access: Access) -> bool:
    return access.place.name == "_trainable"


def _misses_a_variable(failure: Failure) -> bool:
    """The old object may be gone by now, and its variables with it."""
    is_gone = failure.phase == "running" or "deleted" in failure.message
    return is_gone and "variable" in failure.message


def _finding(changes: Sequence[Change], function: Function, trace: Trace, probe: Probe) -> Finding:
    first = changes[0]
    access, read = first.access, next((s.stack[-1] for s in first.access.reads if s.stack), None)
    store = last_store(changes, trace, probe)
    called = innermost(first.called_from, trace).location()
    subject = (
        "The step that Keras traced earlier"
        if function.definition is None
        else f"`{function.name}`"
    )
    if first.inner:
        subject = f"`{first.inner.name}`"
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
    if first.inner:
        detail += f" {subject} is a `tf.function` of its own, so a new trace of its caller"
        detail += " does not renew it."
    changed = syntax.location(store) if store else None
    story = [Step("read here, once, during the trace", read.location())] if read else []
    if changed:
        story.append(Step("changed here", changed))
    story.append(Step("used again here", called))
    failure = trace.failure_of(function.key)
    nodes = probe.python.lines(function.key).get((read.source, read.line), ()) if read else ()
    finding = Finding(
        rule="stale-trace",
        family="trace",
        severity="error",
        message=f"{subject} still uses the old {what}",
        explanation=f"Python values are read once, when a function is traced. {detail}",
        location=changed or (read.location() if read else called),
        story=tuple(story),
        function=function.key,
        marks=tuple(Mark("fault", node, f"the old {access.place.name}") for node in nodes[-1:]),
        explains=(failure.key,) if failure and _misses_a_variable(failure) else (),
    )
    if first.inner:
        return offer(
            finding,
            partial(_as_variable, first, function, trace, probe),
            partial(_renew_inner, first, function, store, trace, probe),
        )
    return offer(
        finding,
        partial(_as_variable, first, function, trace, probe),
        partial(_as_argument, first.access, function, store, program_of(trace, probe)),
        partial(_trace_again, changes, function, store, trace, probe),
    )


def _as_variable(change: Change, function: Function, trace: Trace, probe: Probe) -> Fix | None:
    access = change.access
    place, kinds = access.place, {access.after.kind, access.before.kind if access.before else ""}
    is_number = kinds <= set(NUMBERS)
    same_shape = access.before is not None and access.before.shape == access.after.shape
    if not is_number and not (kinds <= {"eager"} and same_shape):
        return None
    patch, body = Patch(program := program_of(trace, probe)), evidence.body_of(function.key, probe)
    sites = [
        s for site in access.reads if site.stack and (s := syntax.statement_at(site.stack[-1]))
    ]
    found = places.references(program, place, sites[0]) if sites else []
    reads = [
        n
        for n in found
        if body and not syntax.is_store(n) and places.is_within(n, body.definitions)
    ]
    if not body or not reads or not set(sites) <= set(map(syntax.statement_of, reads)):
        return None
    updates = list(places.dict_updates(program, place))
    stores = [node for node in found if syntax.is_store(node)]
    is_int = (
        kinds == {"int"} and not updates and all(_stays_whole(program, store) for store in stores)
    )
    promotion = Promotion(patch, is_int)
    for node in reads if is_number else ():
        promotion.use(node)
    dtype = promotion.finish() if is_number else None
    owners = list(filter(syntax.is_store, places.references(program, places.root(place))))
    first = _declare(patch, access, stores, owners, read_at(change, trace, probe), dtype)
    later = [
        s
        for s in stores
        if syntax.function_of(s) or places.is_after(s, first) or loop_of(syntax.statement_of(s))
    ]
    if (place.kind != "global" and owners[1:]) or not (
        updates or set(later) - {first} or first not in stores
    ):
        return None  # The change came some other way, and would replace the variable.
    read = ("int" if is_int else "float") if is_number else ".read_value()"
    variables.adapt(patch, found, first, body.definitions, read)
    for call, value in updates:
        given = syntax.header(call)[1:]
        if given[1:] or getattr(given[0], "keys", [])[1:]:
            raise Refusal(f"{syntax.brief(call)} changes other entries too")
        patch.replace(call, f"{place.text}.assign({patch.quote(value)})")
    return patch.fix(
        f"Keep `{place.name}` in a `tf.Variable`",
        "Each call reads the current value, with no new trace. The results change, since the old "
        "value was being used.",
    )


def _stays_whole(program: Program, store: ast.expr) -> bool:
    """Is it sure that a store does not turn an integer into a float?"""
    statement = syntax.statement_of(store)
    if isinstance(statement, ast.For):
        items = [syntax.literal(item) for item in getattr(statement.iter, "elts", [None])]
        return bool(symbols.called(program, statement.iter, "range", "enumerate")) or set(
            map(type, items)
        ) == {int}
    value = types.value_of(
        program, syntax.assigned_value(store) or getattr(statement, "value", None)
    )
    return (
        value is not None
        and value.kind == "int"
        and not isinstance(getattr(statement, "op", None), ast.Div)
    )


def _declare(
    patch: Patch,
    access: Access,
    stores: list[Reference],
    owners: list[Reference],
    start: Frame | None,
    dtype: str | None,
) -> ast.expr | ast.stmt:
    """Has the variable made, and returns the node after which it exists."""
    place = access.place
    if first := places.first_store(patch.program, place, stores, start):
        variables.declare(patch, syntax.assigned_value(first), dtype)
        return first
    if (
        place.kind in ("attribute", "item")
        and len(owners) == 1
        and not syntax.function_of(owners[0])
    ):
        # The object was made with the value, as a dataclass or a dict is.
        line = f"{place.text} = {variables.spelled(patch, owners[0], place.text, dtype)}"
        patch.insert_after(syntax.statement_of(owners[0]), line)
        return owners[0]
    # A name that a loop sets has no value before that loop.
    looped = [
        s
        for s in stores
        if not syntax.function_of(s) and start and syntax.source_of(s) == start.source
    ]
    if place.kind != "global" or not looped or not dtype or not access.before:
        raise Refusal(f"the line that gives `{place.text}` its first value is not in sight")
    top = syntax.top_statement(looped[0])
    patch.insert_before(
        top, f"{place.name} = {variables.spelled(patch, top, access.before.text, dtype)}"
    )
    return top


def _as_argument(
    access: Access, function: Function, store: ast.stmt | None, program: Program
) -> Fix | None:
    """For data that a loop changes on every pass."""
    defined, name = syntax.function_at(function.definition), access.place.name
    is_data = access.after.kind in ("eager", "array") and access.after.dtype != "float64"
    if access.place.kind != "global" or not is_data or not loop_of(store):
        return None
    if not isinstance(defined, Definition) or any(len(site.stack) != 1 for site in access.reads):
        return None
    thread.pass_in(patch := Patch(program), defined, name, lambda call: name)
    effect = (
        "Each call gets the current value. The results change, since the old one was being used."
    )
    return patch.fix(f"Pass `{name}` as an argument", effect)


def _trace_again(
    changes: Sequence[Change],
    function: Function,
    store: ast.stmt | None,
    trace: Trace,
    probe: Probe,
) -> Fix:
    patch, call = Patch(program := program_of(trace, probe)), changes[0].called_from[0]
    calling, by_keras = fresh_trace.calling_statement(call), function.definition is None
    lines = fresh_trace.wrap_again(patch, function, calling, probe)
    thawed = any(_is_trainable(c.access) and c.access.after.number for c in changes)
    effect = _TRACES_AGAIN
    in_callback = store and (syntax.frame_of(store).function or "").startswith("on_")
    optimizers = _optimizers(program, function, probe) if thawed and not by_keras else []
    if thawed and (optimizers or by_keras):
        effect += " The optimizer starts afresh, as it has no state for the unfrozen weights."
    if store and in_callback and by_keras:
        renewed = fresh_trace.renew("self.model.optimizer" if thawed else None)
        fresh_trace.after_the_change(
            patch, store, [*renewed, "self.model.make_train_function(force=True)"]
        )
        return patch.fix("Have Keras trace its step again", effect)
    if by_keras and call == traced_at(function, probe) and not flow.loops_around(calling):
        raise Refusal("the change came while `fit` was running")
    if in_callback:
        raise Refusal("the loop that calls the callback holds the old function")
    if thawed and by_keras:
        lines = fresh_trace.compile_again(program, probe.python.function_name(function.key) or "")
    lines[:0] = [line for optimizer in optimizers for line in fresh_trace.renew(optimizer)]
    for change in (store, *(stores_in_the_loop(program, changes[0]) if store else ())):
        fresh_trace.insert(patch, calling, change, lines)
    return patch.fix("Trace the function again after the change", effect)


def _renew_inner(
    change: Change, outer: Function, store: ast.stmt | None, trace: Trace, probe: Probe
) -> Fix:
    """Has a function that a newer trace calls be traced with it, or anew before it."""
    patch, inner = Patch(program_of(trace, probe)), change.inner
    assert inner
    defined = syntax.function_at(inner.definition)
    wrapper = tracing.find_wrapper(patch, defined)
    assert defined
    # Keras traces its steps, but does not have AutoGraph convert them.
    blocks = syntax.find([defined, *calls.reachable(patch.program, defined)], ast.stmt)
    tests = (getattr(block, "test", None) or getattr(block, "iter", None) for block in blocks)
    needs_autograph = any(types.is_tensor(patch.program, test) for test in tests)
    is_step = outer.definition is None and inner.name.endswith("_step")
    if is_step and not needs_autograph and not wrapper.options:
        tracing.untrace(patch, wrapper)
        return patch.fix(
            f"Leave the tracing of `{inner.name}` to Keras",
            "It still runs as a graph, which Keras makes anew after each `compile`. The change "
            "takes effect, so the results differ.",
        )
    if inner.spelling is None:
        raise Refusal(f"`{inner.name}` has no name in the notebook")
    calling = fresh_trace.calling_statement(change.called_from[0])
    lines = fresh_trace.new_function(patch, inner.spelling, inner.definition, calling)
    fresh_trace.insert(patch, calling, store, lines)
    return patch.fix(f"Trace `{inner.name}` again after the change", _TRACES_AGAIN)


def _optimizers(program: Program, function: Function, probe: Probe) -> list[str]:
    """Returns the notebook's names for those that the function applies."""
    found = []
    for call in (
        c for line in probe.python.lines(function.key) for c in syntax.calls_at(Frame(*line))
    ):
        if isinstance(call.func, ast.Attribute) and call.func.attr in OPTIMIZER_STEPS:
            name, held = syntax.first_name(call.func), types.value_of(program, call.func.value)
            if not held or not name or scopes.variable_of(name).scope:
                raise Refusal("the optimizer has no name in the notebook")
            if held.kind == "optimizer":
                found.append(syntax.text(call.func.value))
    return list(dict.fromkeys(found))
