"""A long Python loop is unrolled into the graph.

A loop over Python's `range`, an array or a counter runs while tracing, and adds its ops once for
each pass. From 100 passes and 600 ops, that costs more in tracing and memory than a graph loop
would. A loop that picks layers or variables from a Python list must be unrolled, and is no alarm.

## Broken

```python
import tensorflow as tf

@tf.function
def relax(x):
    for _ in range(300):  # until it settles
        x = 0.5 * (x + tf.cos(x))
    return x

result = relax(tf.constant(1.0))
```

## Fixed

```python
import tensorflow as tf

@tf.function
def relax(x):
    for _ in tf.range(300):  # until it settles
        x = 0.5 * (x + tf.cos(x))
    return x

result = relax(tf.constant(1.0))
```

## Fix safety

`safe`: the same ops run in a graph loop. It is `review` where Python's numbers become tensors, or
where the loop fills a list, which becomes a `tf.TensorArray`.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import blocks, names, rewrite, statements
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import Syntax, constant, dotted, find, names_in
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import Value
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.rules.leak import graph_lists
from tfdebug_ext.rules.support.common import count, inside, offer
from tfdebug_ext.rules.trace import evidence, looped_data
from tfdebug_ext.rules.trace.looped_data import Loop
from tfdebug_ext.rules.trace.promotion import Promotion, is_converted
from tfdebug_ext.rules.trace.python_control_flow import have_converted

MIN_PASSES = 100
MIN_OPS = 600
_NUMBER = re.compile(r"_\d+(?=/|$)")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for function in trace.samples:
        if function.complete and function.traced_here and probe.graph(function.key).size >= MIN_OPS:
            for syntax, loop in _suspects(function, probe):
                yield from _judge(syntax, loop, function, trace, probe)


def _suspects(function: Function, probe: Probe) -> list[tuple[Syntax, Loop]]:
    """Lines are costly to read, so this asks only about ops whose name comes back often."""
    named: dict[str, list[NodeRef]] = {}
    for ref, node in probe.graph(function.key).walk():
        named.setdefault(_NUMBER.sub("", node.name), []).append(ref)
    often = sorted((refs for refs in named.values() if len(refs) >= MIN_PASSES), key=len)[-12:]
    found: dict[Loop, Syntax] = {}
    for refs in often:
        for frame in inside(probe.stack(refs[len(refs) // 2]), function):
            syntax, statement = evidence.placed(frame)
            for outer in syntax.enclosing(statement) if statement else ():
                if isinstance(outer, ast.While) or (
                    isinstance(outer, ast.For)
                    and (
                        _counts(outer)
                        or looped_data.unstacks(outer)
                        or looped_data.data_of(outer, function, probe)
                    )
                ):
                    found[outer] = syntax
    return [(syntax, loop) for loop, syntax in found.items()]


def _counts(loop: ast.AST) -> bool:
    return isinstance(loop, ast.For) and dotted(getattr(loop.iter, "func", loop)) == "range"


def _judge(
    syntax: Syntax, loop: Loop, function: Function, trace: Trace, probe: Probe
) -> Iterator[Finding]:
    graph, lines = probe.graph(function.key), probe.python.lines(function.key)
    nodes = list(dict.fromkeys(evidence.ops_of(syntax, lines, loop.body[0], loop)))
    kinds = Counter(graph.node(node).op for node in nodes)
    passes = _passes(loop, function, probe) or min((n for n in kinds.values() if n > 4), default=0)
    counter = names_in(loop.target if isinstance(loop, ast.For) else loop.test)
    picks = any(
        names_in(node.slice) & counter
        and (getattr(syntax.parent(node), "func", None) is node or _is_list(node.value, probe))
        for node in find(loop, ast.Subscript)
    )
    reads = {graph.node(node).inputs for node in nodes if graph.node(node).op == "ReadVariableOp"}
    if passes < MIN_PASSES or len(nodes) < MIN_OPS or picks or len(reads) >= passes:
        return
    if any(_passes(n, function, probe) >= MIN_PASSES for n in find(loop, ast.For) if n is not loop):
        return
    if _is_graph_loop(syntax, loop, function, probe):
        return
    yield Finding(
        rule="unrolled-loop",
        family="trace",
        severity="warning",
        message=f"This loop is unrolled into {count(len(nodes), 'op')}",
        explanation=f"A loop over Python's values runs while `{function.name}` is traced, so "
        f"each of the {passes:,} passes adds its own ops. A loop over a tensor is traced once.",
        location=syntax.location(loop.iter if isinstance(loop, ast.For) else loop.test),
        fixes=offer(partial(_graph_loop, syntax, loop, nodes, function, trace, probe)),
        function=function.key,
        marks=(Mark("fault", nodes[-1], f"one of {passes:,} passes"),),
    )


def _is_graph_loop(syntax: Syntax, loop: Loop, function: Function, probe: Probe) -> bool:
    graph = probe.graph(function.key)
    made = probe.python.lines(function.key).get((syntax.source, loop.lineno), ())
    return any(
        "While" in graph.node(node).op and probe.stack(node)[-1].line == loop.lineno
        for node in made
    )


def _is_list(node: ast.expr, probe: Probe) -> bool:
    value = probe.python.value(dotted(node) or "?")
    return value is not None and value.kind == "list"


def _passes(loop: Loop, function: Function, probe: Probe) -> int:
    """0 where the names do not tell."""
    if (data := looped_data.data_of(loop, function, probe)) and data.shape:
        return data.shape[0] or 0
    bounds = []
    for bound in getattr(getattr(loop, "iter", None), "args", ()) if _counts(loop) else ():
        value = looped_data.value_of(bound, function, probe)
        bounds.append(value.number if value else constant(bound))
    whole = [bound for bound in bounds if type(bound) is int]
    return len(range(*whole)) if bounds and whole == bounds else 0


def _graph_loop(
    syntax: Syntax, loop: Loop, nodes: list[NodeRef], function: Function, trace: Trace, probe: Probe
) -> Fix:
    tf, edits = names.tensorflow(syntax, probe)
    graph, lines = probe.graph(function.key), probe.python.lines(function.key)
    made = next(graph.node(node).outputs[0] for node in reversed(nodes) if graph.node(node).outputs)
    promotion, data = (
        Promotion(trace, probe, function.key, is_int=True),
        looped_data.data_of(loop, function, probe),
    )
    if isinstance(loop, ast.While):
        counter = _counter(syntax, loop)
        edits += rewrite.wrap(syntax, counter.value, f"{tf}.constant(", ")")
        name = dotted(counter.targets[0])
    elif looped_data.unstacks(loop):
        name = None
        edits += looped_data.over_the_tensor(syntax, loop, tf)
    elif data and looped_data.sources_of(loop) != [loop.iter]:
        name, indexed = looped_data.by_index(syntax, loop, made.dtype, promotion, function, probe)
        edits += indexed
    elif data:
        typed = "" if looped_data.is_whole(data) else f", {tf}.{made.dtype}"
        edits += rewrite.wrap(syntax, loop.iter, f"{tf}.convert_to_tensor(", f"{typed})")
        promotion.is_int, name = (
            looped_data.is_whole(data),
            dotted(loop.target) if looped_data.is_flat(data) else None,
        )
    else:
        edits.append(rewrite.replace(syntax, getattr(loop.iter, "func", loop.iter), f"{tf}.range"))
        name = dotted(loop.target)
    for use in (
        n
        for part in loop.body
        for n in find(part, ast.Name)
        if n.id == name and type(n.ctx) is ast.Load
    ):
        promotion.use(syntax, use)
    lists = graph_lists.filled_in(syntax, loop)
    for listed in lists:
        edits += graph_lists.as_tensor_array(
            syntax, loop, listed, Value("symbolic", "", made.dtype, made.shape), probe
        )
    appends = [statement for _, statement, _ in graph_lists.appends(loop)]
    for statement in (s for part in loop.body for s in find(part, ast.stmt) if s not in appends):
        steps = name in map(dotted, statements.targets(statement))
        written = statements.targets(statement)
        carries = any(dotted(target) in blocks.reads_of(statement) for target in written)
        in_python = (carries or isinstance(statement, ast.Expr)) and not evidence.ops_of(
            syntax, lines, statement
        )
        fed = {
            n
            for s in statements.feeding(syntax, statement)
            for part in statements.header(s)
            for n in names_in(part)
        }
        constants = {
            repr(probe.python.constant(n)) for n in evidence.ops_of(syntax, lines, statement)
        }
        counted = names_in(loop.target if isinstance(loop, ast.For) else loop.test)
        if (
            len(constants) > MIN_PASSES // 4
            and not fed & counted
            and not hasattr(statement, "body")
        ):
            raise CannotEdit("Python gives each pass another value")
        if (in_python and not steps) or any(
            isinstance(target, ast.Subscript) for target in written
        ):
            raise CannotEdit("the loop does Python's own work")
    if any(statements.is_named(call, "concat", "print") for call in find(loop, ast.Call)):
        raise CannotEdit("a value may grow from pass to pass")
    callers = [frame.function for frame in inside(probe.stack(nodes[-1]), function)]
    unreached = function.definition is None or not is_converted(callers[1:])
    if unreached:
        edits.append(have_converted(syntax, syntax.function_of(loop), tf))
    before = (s for s in find(syntax.scope_of(loop), ast.Assign) if s.lineno < loop.lineno)
    untyped = any(
        blocks.writes_of(s) & blocks.writes_of(loop) - {name} and not find(s, ast.Call)
        for s in before
    )
    return Fix(
        "Loop in the graph",
        "review" if lists or unreached or untyped or promotion.computes else "safe",
        "The same results, from a far smaller graph."
        + " Python's numbers in it become tensors." * bool(untyped or promotion.computes)
        + " The list becomes a `tf.TensorArray`." * bool(lists)
        + " The function becomes a `tf.function`, so that AutoGraph reaches it." * unreached,
        tuple(dict.fromkeys((*edits, *promotion.edits))),
    )


def _counter(syntax: Syntax, loop: ast.While) -> ast.Assign:
    """The `i = 0` before a `while` on `i`."""
    block = statements.siblings(syntax, loop)
    for statement in reversed(block[: block.index(loop)]):
        if (
            isinstance(statement, ast.Assign)
            and dotted(statement.targets[0]) in names_in(loop.test)
            and type(constant(statement.value)) is int
        ):
            return statement
    raise CannotEdit("the loop has no plain counter")
