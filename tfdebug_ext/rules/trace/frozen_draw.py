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
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import names, rewrite, statements
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import Syntax, dotted, find, last_name
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import Body, Draw, Lines
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import count, offer
from tfdebug_ext.rules.trace import callers, draws, evidence, variables

_WHAT = {"numpy": "random numbers", "random": "random number", "clock": "time", "iterator": "item"}
_SETS_UP = ("Variable", "add_weight", "constant_initializer", "Constant", "name_scope")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for body in probe.python.bodies():
        for draw in body.draws if body.calls or body.mapped else ():
            lines = probe.python.lines(body.function)
            syntax, statement = evidence.placed(draw.site.way[-1])
            if statement is None or not evidence.ran(draw.site, lines) or _is_set_up(draw):
                continue
            if not _reaches_graph(draw, lines):
                continue
            for call in _calls(draw, syntax, probe):
                yield _finding(draw, syntax, call, body, trace, probe)


def _calls(draw: Draw, syntax: Syntax, probe: Probe) -> Iterator[ast.Call]:
    for call in syntax.calls_at(draw.site.way[-1].line):
        symbol = names.resolve(syntax, call.func, probe)
        named = draw.name in (last_name(call.func), symbol and symbol.name)
        if named and not (symbol and symbol.module.startswith(("tensorflow", "keras", "tf_keras"))):
            yield call


def _reaches_graph(draw: Draw, lines: Lines) -> bool:
    """A helper's result counts only if its caller, in turn, puts it to use."""
    for frame in reversed(draw.site.way):
        syntax, statement = evidence.placed(frame)
        if statement is None or not evidence.reaches_graph(syntax, statement, lines):
            return False
        if evidence.ops_of(syntax, lines, syntax.function_of(statement) or statement):
            return True
    return True


def _is_set_up(draw: Draw) -> bool:
    for frame in draw.site.way:
        syntax, statement = evidence.placed(frame)
        if statement is None or frame.function in variables.SET_UP:
            return True
        later = [
            s for s in find(syntax.scope_of(statement), ast.stmt) if s.lineno >= statement.lineno
        ]
        for user in (
            s for s in later if s is statement or statement in statements.feeding(syntax, s)
        ):
            calls = (c for part in statements.header(user) for c in find(part, ast.Call))
            if any(statements.is_named(call, *_SETS_UP) for call in calls):
                return True
        guards = (outer for outer in syntax.enclosing(statement) if isinstance(outer, ast.If))
        if evidence.is_lifted(syntax, statement) or any(map(_is_cache, guards)):
            return True
        earlier = (c for c in find(syntax.scope_of(statement), ast.Call) if c.lineno <= frame.line)
        if syntax.function_of(statement) and any(_seeds(call) for call in earlier):
            return True
    return False


def _seeds(call: ast.Call) -> bool:
    return last_name(call.func) == "seed" and bool(call.args)


def _is_cache(guard: ast.If) -> bool:
    tested = {name for name, _ in statements.chains(guard.test)}
    tested |= {
        f"self.{n.value}" for n in find(guard.test, ast.Constant) if isinstance(n.value, str)
    }
    stored = (t for s in find(guard, ast.stmt) for t in statements.targets(s))
    lasting = (t for t in stored if not isinstance(t, ast.Name) or _asks_if_unset(guard.test))
    return any(dotted(statements.base(target)) in tested for target in lasting)


def _asks_if_unset(test: ast.expr) -> bool:
    return any(isinstance(node, ast.Is) for node in ast.walk(test))


def _finding(
    draw: Draw, syntax: Syntax, call: ast.Call, body: Body, trace: Trace, probe: Probe
) -> Finding:
    if body.mapped:
        outcome = "every element of the dataset gets the same"
    elif body.calls > 1:
        outcome = f"all {count(body.calls, 'call')} got the same"
    else:
        outcome = "every later call will get the same"
    statement = syntax.statement_of(call)
    nodes = evidence.ops_of(
        syntax, probe.python.lines(body.function), statement, syntax.function_of(call)
    )
    build = _as_argument if draw.kind == "iterator" else draws.in_graph
    return Finding(
        rule="frozen-draw",
        family="trace",
        severity="error" if body.mapped or body.calls > 1 else "warning",
        message=f"`{dotted(call.func) or draw.name}` runs only while its function is traced",
        explanation=f"It is Python, not an op, so its result became a constant of `{body.name}`: "
        f"{outcome} {_WHAT[draw.kind]}.",
        location=syntax.location(call),
        fixes=offer(partial(build, draw, syntax, call, body, trace, probe)),
        function=body.function,
        marks=tuple(Mark("fault", node, "frozen") for node in nodes[:1]),
    )


def _as_argument(
    draw: Draw, syntax: Syntax, call: ast.Call, body: Body, trace: Trace, probe: Probe
) -> Fix:
    function, statement = syntax.function_of(call), syntax.statement_of(call)
    traced = trace.by_key.get(body.function)
    if (
        function is None
        or traced is None
        or len(draw.site.way) != 1
        or statement not in function.body
    ):
        raise CannotEdit("the item is not taken once for each call")
    if any(
        isinstance(outer, (*statements.COMPREHENSIONS, ast.Lambda))
        for outer in syntax.ancestors(call)
    ):
        raise CannotEdit("the item is not taken once for each call")
    if statements.free_names(call) & statements.local_names(function) - {"self"}:
        raise CannotEdit("the callers do not know the iterator")

    def spell(site: ast.Call) -> str:
        return syntax.text(call).replace(
            "self.", f"{ast.unparse(getattr(site.func, 'value', site.func))}."
        )

    name = names.unused(syntax, "item")
    edits = callers.add_argument(syntax, function, body.function, name, spell, trace, probe)
    edits.append(rewrite.replace(syntax, call, name))
    return Fix(
        "Take the next item outside, and pass it in",
        "review",
        "Each call gets the next item, so the iterator can now run out.",
        tuple(edits),
    )
