"""An eager jacobian or `vectorized_map` is called again and again, and builds a graph each time.

pfor works on graphs, so in eager code every call traces and vectorizes anew, which usually takes
far longer than the arithmetic. The rule speaks from the fifth call with the same shapes on.

## Broken

```python
import tensorflow as tf

def newton_step(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        residual = x**3 + x - 2.0
    slope = tape.jacobian(residual, x)  # the whole matrix
    return x - tf.linalg.solve(slope, residual[:, None])[:, 0]

result = tf.fill([3], 2.5)
for _ in range(6):
    result = newton_step(result)
```

## Fixed

```python
import tensorflow as tf

@tf.function
def newton_step(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        residual = x**3 + x - 2.0
    slope = tape.jacobian(residual, x)  # the whole matrix
    return x - tf.linalg.solve(slope, residual[:, None])[:, 0]

result = tf.fill([3], 2.5)
for _ in range(6):
    result = newton_step(result)
```

## Fix safety

`review`: the function's Python then runs only when it is traced. Where it needs values or has an
effect, or the tape stands in the loop itself, only the tape and its jacobian move into a traced
function. There is no fix where a Python value that they read changed between the calls.

## By hand

Put the tape and its jacobian in a `tf.function` that is defined outside the loop, and pass what
changes as tensors.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import partial

from tfdebug_ext.analysis import calls, effects, flow, scopes, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Call, Repeats
from tfdebug_ext.refactor import extract, tracing
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import pfor_calls
from tfdebug_ext.rules.support.goals import first, offer, program_of

MIN_REPEATS = 4
_TRACED = "Its Python now runs only when it is traced, once for each shape."


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    told = set()
    for call in probe.pfor.calls():
        repeats = call.repeats
        if (
            not repeats
            or repeats.count < MIN_REPEATS
            or call.switched_off
            or call.stack[-1:] in told
        ):
            continue
        told.add(call.stack[-1:])
        program = program_of(trace, probe)
        goals = (partial(way, program, call, repeats) for way in (_decorate, _extract))
        finding = Finding(
            rule="rebuilt-jacobian",
            family="pfor",
            severity="warning",
            message=f"`{call.api}` builds a new graph on every call",
            explanation="In eager code pfor traces and vectorizes each call anew. "
            f"{repeats.count:,} calls from this line repeated an earlier one's shapes, and took "
            f"{repeats.seconds:.2f} s. Inside a `tf.function` that work is done once.",
            location=pfor_calls.locate(call, trace, probe),
            function=call.function if call.function in trace.by_key else None,
        )
        yield offer(finding, first(*goals))


def _decorate(program: Program, call: Call, repeats: Repeats) -> Fix | None:
    patch, node = Patch(program), pfor_calls.in_source(program, call)
    function = syntax.function_of(node)
    if not function or function.decorator_list or syntax.function_of(function):
        return None
    if flow.loops_around(node):
        return None
    given = {parameter.arg for parameter in syntax.parameters(function)}
    _refuse_to_freeze(program, function.body, given, repeats)
    tracing.trace(patch, function)
    return patch.fix(f"Trace `{function.name}` once", _TRACED)


def _extract(program: Program, call: Call, repeats: Repeats) -> Fix:
    """Moves the tape and its jacobian to a function of their own, outside the loop."""
    patch, node = Patch(program), pfor_calls.in_source(program, call)
    is_map = call.api == "vectorized_map"
    region = extract.with_uses(program, node if is_map else pfor_calls.tape_of(program, call), node)
    function, above = syntax.function_of(node), syntax.top_statement(node)
    if function and isinstance(syntax.parent(function), ast.ClassDef):
        above = function
    if above in region or (function and function is not above):
        raise Refusal("there is no place for a function outside the loop")
    given = extract.interface(program, region, traced=True, above=above).parameters
    _refuse_to_freeze(program, region, set(given), repeats)
    stem = "traced_map" if is_map else "traced_jacobian"
    name = extract.extract(patch, region, stem, f"{patch.tf(node)}.function", above)
    return patch.fix(f"Move it to a traced function, `{name}`", _TRACED)


def _refuse_to_freeze(
    program: Program, region: Sequence[ast.stmt], given: set[str], repeats: Repeats
) -> None:
    """`given` are the names that would be the traced function's arguments."""
    for effect in effects.effects(program, region, *effects.IN_PYTHON, "value"):
        raise Refusal(f"the code cannot be traced: {effect}")
    own = (scopes.bound_names(region) - given) | (given & repeats.tensors)
    called = calls.reachable(program, region)
    outer = [name for name in scopes.free_reads(region) if name.id not in own]
    for name in (*outer, *(name for function in called for name in scopes.free_reads(function))):
        chains = (syntax.dotted(node) for node in (name, *syntax.ancestors(name)))
        if changing := next((chain for chain in chains if chain in repeats.changing), None):
            raise Refusal(f"`{changing}` changes between the calls, and a trace would freeze it")
