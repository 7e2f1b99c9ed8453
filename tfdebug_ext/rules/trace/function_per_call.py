"""A new `tf.function` is made for each call, so nothing is ever reused.

A `tf.function` that is defined in a loop or inside another function starts with no traces each time
that line runs. Functions that are made for different models, or used many times each, are no alarm.

## Broken

```python
import tensorflow as tf

def score(x, target):
    @tf.function
    def error(x):
        return tf.reduce_sum((x - target) ** 2)  # squared

    return float(error(x))

result = [score(tf.fill([2], float(i)), tf.ones(2)) for i in range(6)]
```

## Fixed

```python
import tensorflow as tf

@tf.function
def error(x, target):
    return tf.reduce_sum((x - target) ** 2)  # squared

def score(x, target):
    return float(error(x, target=target))

result = [score(tf.fill([2], float(i)), tf.ones(2)) for i in range(6)]
```

## Fix safety

`safe`: the function is made once, and what it took from around it becomes its arguments.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import blocks, names, rewrite, statements
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import (
    DEFINITIONS,
    Definition,
    Syntax,
    dotted,
    find,
    last_name,
    parameters,
)
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import TENSORS, Tracing
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import offer
from tfdebug_ext.rules.trace import evidence, fresh_trace
from tfdebug_ext.rules.trace.retracing import is_wasteful
from tfdebug_ext.rules.xla.switches import wrapping_call


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    alike: dict[tuple[Frame, frozenset[int]], dict[int, Tracing]] = defaultdict(dict)
    for tracing in probe.python.tracings():
        if (function := trace.by_key.get(tracing.function)) and function.definition:
            alike[function.definition, tracing.variables].setdefault(tracing.family, tracing)
    for (definition, _), by_family in alike.items():
        tracings = list(by_family.values())
        function = trace.by_key[tracings[-1].function]
        if not is_wasteful(tracings) or (maker := _maker(definition, trace)) is None:
            continue
        syntax, node = maker
        if any(fresh_trace.MARKER in frame.source.text for frame in function.called_from):
            continue
        changing = statements.changing(syntax, node)
        read = [set(tracing.read) for tracing in tracings]
        differing = {text for text, _, _ in set.union(*read) - set.intersection(*read)}
        if {re.split(r"[.[]", text.removeprefix("len("))[0] for text in differing} - (
            changing - {"self"}
        ) or any(statements.free_names(k) & changing for k in find(node, ast.keyword)):
            continue  # It is made anew on purpose: for other settings, or to see what has changed.
        # As arguments, NumPy's values would turn into tensors.
        from_numpy = any(
            text in changing and v.dtype and v.kind not in TENSORS
            for text, v, _ in tracings[-1].read
        )
        yield Finding(
            rule="function-per-call",
            family="trace",
            severity="warning",
            message=f"`{function.name}` becomes a new `tf.function` each time this line runs",
            explanation=f"A new function has no traces, so it was traced {len(tracings)} times. "
            f"Those after the first took {sum(t.seconds for t in tracings[1:]):.2f} s.",
            location=syntax.location(node),
            fixes=() if from_numpy else offer(partial(_make_once, syntax, node, probe)),
            function=function.key,
        )


def _maker(definition: Frame, trace: Trace) -> tuple[Syntax, ast.expr] | None:
    """The `tf.function` that runs many times. One on a method is made anew for each instance."""
    syntax, statement = evidence.placed(definition)
    decorators = getattr(statement, "decorator_list", ())
    own = [(syntax, d) for d in decorators if last_name(getattr(d, "func", d)) == "function"]
    found = own[0] if own else wrapping_call(definition, trace, compiles=False)
    if found is None:
        return None
    repeats = (*statements.LOOPS, *statements.COMPREHENSIONS, *DEFINITIONS, ast.Lambda)
    around = list(found[0].ancestors(found[1]))[bool(own) :]
    return found if any(isinstance(outer, repeats) for outer in around) else None


def _make_once(syntax: Syntax, node: ast.expr, probe: Probe) -> Fix:
    parent = syntax.parent(node)
    if isinstance(parent, DEFINITIONS) and node in parent.decorator_list:
        edits = _hoist_definition(syntax, parent, probe)
    elif isinstance(node, ast.Call) and node.args:
        edits = _hoist_wrapping(syntax, node)
    else:
        raise CannotEdit("an unusual way to make the function")
    return Fix(
        "Make the function once", "safe", "The same results, and its trace is reused.", tuple(edits)
    )


def _hoist_wrapping(syntax: Syntax, call: ast.Call) -> list[Edit]:
    wrapped, owner = call.args[0], syntax.class_of(call)
    method = statements.method(owner, last_name(wrapped) or "")
    if method and dotted(wrapped) == f"self.{method.name}" and not method.decorator_list:
        settings = ", ".join(map(syntax.text, call.keywords))
        decorator = syntax.text(call.func) + (f"({settings})" if settings else "")
        return [
            rewrite.add_decorator(syntax, method, decorator, method),
            rewrite.replace(syntax, call, syntax.text(wrapped)),
        ]
    taken = sorted(statements.free_names(call) & statements.changing(syntax, call))
    if "#" in syntax.text(call) or any(
        statements.free_names(k) & set(taken) for k in call.keywords
    ):
        raise CannotEdit("its settings differ from one time to the next")
    name = names.unused(syntax, f"traced_{(last_name(wrapped) or 'function').strip('_')}")
    top = statements.outermost(syntax, call)
    defined_later = (s for s in syntax.tree.body if s.lineno >= top.lineno)
    if statements.free_names(call) - set(taken) & {
        n for s in defined_later for n in blocks.writes_of(s)
    }:
        raise CannotEdit("what it wraps is not defined yet")
    made, used = syntax.text(call), name
    if taken:
        if "self" in taken or "input_signature" in made:
            raise CannotEdit("what it wraps cannot become an argument")
        own = (
            ", ".join(parameters(wrapped)) if isinstance(wrapped, ast.Lambda) else "*args, **kwargs"
        )
        body = (
            syntax.text(wrapped.body)
            if isinstance(wrapped, ast.Lambda)
            else f"{syntax.text(wrapped)}({own})"
        )
        given = ", ".join(filter(None, [*taken, own]))
        made = made.replace(syntax.text(wrapped), f"lambda {given}: {body}", 1)
        used = f"(lambda {own}: {name}({given}))"
    lines = [f"{name} = {made}", *[""] * isinstance(top, (*DEFINITIONS, ast.ClassDef))]
    return [statements.insert_lines(syntax, top, lines), rewrite.replace(syntax, call, used)]


def _hoist_definition(syntax: Syntax, function: Definition, probe: Probe) -> list[Edit]:
    top, scope = statements.outermost(syntax, function), syntax.scope_of(function)
    taken = sorted(
        (statements.free_names(function) - {function.name}) & statements.changing(syntax, function)
    )
    uses = [n for n in find(scope, ast.Name) if n.id == function.name]
    calls = [
        call
        for call in map(syntax.parent, uses)
        if isinstance(call, ast.Call) and call.func in uses
    ]
    clashes = scope is not syntax.tree and probe.python.value(function.name) is not None
    if (
        clashes
        or (taken and len(calls) < len(uses))
        or len(statements.siblings(syntax, function)) == 1
    ):
        raise CannotEdit("the function cannot leave its place")
    if any(statements.free_names(part) & set(taken) for part in function.decorator_list):
        raise CannotEdit("its settings differ from one time to the next")
    edits, lines = [], list(blocks.piece(syntax, function).lines)
    is_method = "self" in taken and syntax.parent(scope) is syntax.class_of(function)
    if "self" in taken and (
        not is_method or statements.method(syntax.class_of(function), function.name)
    ):
        raise CannotEdit("it cannot become a method")
    if taken and "input_signature" in "".join(map(syntax.text, function.decorator_list)):
        raise CannotEdit("its signature is fixed")
    taken = [name for name in taken if name != "self"]
    if taken:
        added = statements.add_parameters(syntax, function, taken)
        number = syntax.source.text.count("\n", 0, added.start) + 1
        index = number - blocks.first_line(syntax, function)
        column = (
            added.start - syntax.line_start(number) - len(rewrite.indentation(syntax, function))
        )
        lines[index] = lines[index][:column] + added.text + lines[index][column:]
    if is_method:
        index, more = (
            function.lineno - blocks.first_line(syntax, function),
            taken or parameters(function),
        )
        lines[index] = lines[index].replace("(", "(self, " if more else "(self", 1)
    for call in calls:
        rest = "".join(f", {name}={name}" for name in taken[1:])
        edits += rewrite.wrap(syntax, call, "self.", "") if is_method else []
        edits += statements.add_argument(syntax, call, taken[0], taken[0] + rest) if taken else []
    while not lines[0]:
        lines.pop(0)
    anchor = scope if is_method and isinstance(scope, ast.stmt) else top
    return [
        statements.insert_lines(syntax, anchor, [*lines, ""]),
        statements.remove_lines(syntax, function),
        *edits,
    ]
