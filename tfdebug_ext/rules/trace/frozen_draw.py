"""A random number, the time or an iterator's next item is taken once, while tracing.

`np.random`, `random`, `time` and `next` are Python, so their result is a constant of the graph: the
same noise on every call, or for every element of a dataset's `map`. A draw that sets something up
(in `__init__` or `build`, under `tf.init_scope`, behind a cache, as a variable's first value, or
from a generator that the function seeds itself) is no alarm.

## Broken

```python
import numpy as np
import tensorflow as tf

@tf.function
def jitter(x):
    return x + np.random.normal(0.0, 0.1, size=x.shape)  # fresh noise

result = [jitter(tf.zeros(4)) for _ in range(2)]
```

## Fixed

```python
import numpy as np
import tensorflow as tf

@tf.function
def jitter(x):
    return x + tf.random.normal(tf.shape(x), mean=0.0, stddev=0.1)  # fresh noise

result = [jitter(tf.zeros(4)) for _ in range(2)]
```

## Fix safety

`review`: each call gets a new value. Random numbers keep their distribution, and follow
`tf.random.set_seed` from then on. An iterator's item becomes an argument.

## By hand

Draw with `tf.random`, or take the value outside the function and pass it in as a tensor.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import dataflow, flow, places, symbols, syntax, wrappers
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import Draw, Lines, TracedCode
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.words import count
from tfdebug_ext.refactor import draws, thread, variables
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import evidence
from tfdebug_ext.rules.support.goals import offer, program_of

_WHAT = {"numpy": "random numbers", "random": "random number", "clock": "time", "iterator": "item"}
_SETS_UP = ("constant_initializer", "Constant", "name_scope")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    program = program_of(trace, probe)
    for body in probe.python.bodies():
        for draw in body.draws if body.calls or body.mapped else ():
            lines = probe.python.lines(body.function)
            way = [s for frame in draw.site.stack if (s := syntax.statement_at(frame))]
            if len(way) < len(draw.site.stack) or not evidence.ran(draw.site, lines):
                continue
            if any(_is_set_up(program, s) for s in way) or not _reaches_graph(program, way, lines):
                continue
            for call in syntax.calls_at(draw.site.stack[-1]):
                symbol = symbols.symbol(program, call.func)
                named = draw.name in (syntax.last_name(call.func), symbol and symbol.name)
                if named and not symbols.makes_ops(program, call):
                    yield _finding(draw, call, body, trace, probe)


def _reaches_graph(program: Program, way: list[ast.stmt], lines: Lines) -> bool:
    """A helper's result counts only if its caller, in turn, puts it to use."""
    for statement in reversed(way):
        if not evidence.reaches_graph(program, statement, lines):
            return False
        if evidence.ops_of(lines, syntax.function_of(statement) or statement):
            return True
    return True


def _is_set_up(program: Program, statement: ast.stmt) -> bool:
    """Is the value meant to be drawn once: for a variable, for a cache, or from a fixed seed?"""
    if places.in_set_up(statement) or evidence.is_lifted(program, statement):
        return True
    for user in dataflow.forward_slice(program, statement):
        for call in syntax.find(syntax.header(user), ast.Call):
            if variables.is_variable(program, call) or syntax.last_name(call.func) in _SETS_UP:
                return True
        for target in syntax.targets(user):
            guard = places.cache_guard(program, target)
            if guard and (not isinstance(target, ast.Name) or syntax.find(guard.test, ast.Is)):
                return True
    earlier = syntax.find(syntax.function_of(statement) or (), ast.Call)
    seeds = (call for call in earlier if syntax.last_name(call.func) == "seed" and call.args)
    return any(call.lineno <= statement.lineno for call in seeds)


def _finding(draw: Draw, call: ast.Call, body: TracedCode, trace: Trace, probe: Probe) -> Finding:
    if body.mapped:
        outcome = "every element of the dataset gets the same"
    elif body.calls > 1:
        outcome = f"all {count(body.calls, 'call')} got the same"
    else:
        outcome = "every later call will get the same"
    lines = probe.python.lines(body.function)
    nodes = evidence.ops_of(lines, syntax.statement_of(call), syntax.function_of(call))
    goal = _as_argument if draw.kind == "iterator" else _in_graph
    finding = Finding(
        rule="frozen-draw",
        family="trace",
        severity="error" if body.mapped or body.calls > 1 else "warning",
        message=f"`{syntax.dotted(call.func) or draw.name}` runs only while its function is traced",
        explanation=f"It is Python, not an op, so its result became a constant of `{body.name}`: "
        f"{outcome} {_WHAT[draw.kind]}.",
        location=syntax.location(call),
        function=body.function,
        marks=tuple(Mark("fault", node, "frozen") for node in nodes[:1]),
    )
    return offer(finding, partial(goal, program_of(trace, probe), draw, call))


def _in_graph(program: Program, draw: Draw, call: ast.Call) -> Fix:
    draws.in_graph(patch := Patch(program), call, draw)
    if draw.kind == "clock":
        return patch.fix("Read the clock in the graph", "Each call gets the time, as float64.")
    return patch.fix(
        f"Draw with `{patch.tf(call)}.random`",
        "Each call gets a new value from the same distribution. `tf.random.set_seed` now decides "
        "the stream.",
    )


def _as_argument(program: Program, draw: Draw, call: ast.Call) -> Fix:
    patch, function = Patch(program), syntax.function_of(call)
    if not (function and wrappers.wrapper_of(program, function) and flow.runs_once(call, function)):
        raise Refusal("the item is not taken just once in each call of the `tf.function`")
    name = patch.fresh("item", call)
    thread.pass_in(patch, function, name, partial(thread.at_caller, call, function))
    patch.replace(call, name)
    return patch.fix(
        "Take the next item outside, and pass it in",
        "Each call gets the next item, so the iterator can now run out.",
    )
