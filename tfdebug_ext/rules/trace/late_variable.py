"""A function creates variables after its first trace.

A `tf.function` may create variables only once, on its first call. A layer, metric, optimizer or
`tf.Variable` that is made inside it would be new on every trace. A second optimizer or model that
it meets later has yet to make its own.

## Broken

```python
import keras
import tensorflow as tf

class Net(keras.layers.Layer):
    def __init__(self):
        super().__init__()

    def call(self, x):
        return keras.layers.Dense(1)(x)  # the head

net = Net()
result = tf.function(lambda x: net(x))(tf.ones((2, 3)))
```

## Fixed

```python
import keras
import tensorflow as tf

class Net(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1)

    def call(self, x):
        return self.dense(x)  # the head

net = Net()
result = tf.function(lambda x: net(x))(tf.ones((2, 3)))
```

## Fix safety

`review`: the object is made once, so its weights last from call to call, and can learn. A variable
that only served as a running total becomes a plain tensor. A metric is reset in each call. There is
no fix where two calls of a helper would share weights. An optimizer is built before the call,
which is `safe`.

## By hand

Make each layer, metric and variable once, in `__init__` or before the function, and use it inside.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import (
    arguments,
    dataflow,
    effects,
    flow,
    places,
    scopes,
    symbols,
    syntax,
    types,
)
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import hoist_state, move, variables
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.rules.support import fresh_trace
from tfdebug_ext.rules.support.common import OPTIMIZER_STEPS
from tfdebug_ext.rules.support.scenes import Scene, scenes

_REFUSED = (
    r"only supports singleton tf.Variables|Creating variables on a non-first call"
    r"|cannot add new elements of state|initial_value.* could not be lifted"
)
_ONLY_ONCE = (
    "A `tf.function` may create variables only on its first trace. Make the object once, outside "
    "the traced code."
)


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for failed in scenes(trace, probe, _REFUSED):
        made = ((scene, _makers(scene)) for scene in failed.outward() if scene.frame.function)
        scene, makers = next(
            ((s, c) for s, c in made if c and not places.in_set_up(s.statement)),
            (failed, []),
        )
        if makers and _is_traced(scene):
            yield scene.finding(
                "late-variable",
                f"`{syntax.dotted(makers[0].func)}` makes new variables "
                "each time the function is traced",
                _ONLY_ONCE,
                at=makers[0],
                goals=[
                    partial(_as_constant, scene, makers[0]),
                    partial(_as_tensor, scene, makers[0]),
                    partial(_make_once, scene),
                ],
            )
            continue
        slots = probe.python.unbuilt_optimizer(failed.failure.key)
        if not slots and _is_first_call(failed):
            yield failed.finding(
                "late-variable",
                "This line makes new variables each time the function is traced",
                _ONLY_ONCE,
            )
            continue
        yield failed.finding(
            "late-variable",
            f"{'This optimizer' if slots else 'This line'} creates its variables too late",
            "A `tf.function` may create variables only on its first call, and this is a later one. "
            "Build the object before the call, or give it a `tf.function` of its own.",
            goals=[partial(_build_first, failed, slots), partial(_own_function, failed)],
        )


def _is_traced(scene: Scene) -> bool:
    function = scene.trace.by_key.get(scene.failure.function or 0)
    return function is None or scene.frame not in function.called_from


def _is_first_call(scene: Scene) -> bool:
    """A first call that makes variables is traced a second time, to see that it makes no more."""
    function = scene.trace.by_key.get(scene.failure.function or 0)
    own = [f for f in scene.trace.functions if function and f.wrapper == function.wrapper]
    return _is_traced(scene) and len(own) > 1 and all(f.traced_here and not f.calls for f in own)


def _as_constant(scene: Scene, call: ast.Call) -> Fix | None:
    """For `K.variable(weights)`, which old code uses to turn an array into a tensor."""
    is_legacy = isinstance(call.func, ast.Attribute) and call.func.attr == "variable"
    uses = dataflow.consumers(scene.program, call)
    changes = (c for u in uses if (c := arguments.receiving_call(u)))
    if not is_legacy or any(map(places.method_called, uses)):
        return None
    if any(syntax.last_name(c.func) in ("set_value", "update", "update_add") for c in changes):
        return None
    assert isinstance(call.func, ast.Attribute)
    patch = Patch(scene.program)
    patch.replace(call.func, f"{patch.operand(call.func.value)}.constant")
    return patch.fix("Make it a plain tensor", "It has the same value, and nothing changes it.")


def _makers(scene: Scene) -> list[ast.Call]:
    """Returns the calls that made what the failing statement uses, nearest first."""
    return [
        call
        for statement in reversed(dataflow.backward_slice(scene.program, scene.statement))
        if statement is scene.statement
        or not any(isinstance(o, ast.If) for o in syntax.enclosing(statement))
        for call in syntax.find(syntax.header(statement), ast.Call)
        if symbols.makes_variables(scene.program, call)
    ]


def _as_tensor(scene: Scene, call: ast.Call) -> Fix | None:
    """For a variable that is only a local total, or a copy of an argument."""
    program, function, named = scene.program, syntax.function_of(call), syntax.assigned_to(call)
    target = named[0] if len(named) == 1 else None
    if not (
        function and isinstance(target, ast.Name) and symbols.called(program, call, "tf.Variable")
    ):
        return None
    updates = (
        u for u in dataflow.uses(program, target) if places.method_called(u) in variables.UPDATES
    )
    looped = any(map(flow.loops_around, updates))
    is_a_copy = not all(map(scopes.is_receiver, move.varying_reads(call)))
    learns = any(
        symbols.is_method_call(c, *OPTIMIZER_STEPS) for c in syntax.find(function, ast.Call)
    )
    if not (looped or (is_a_copy and not learns)) or effects.effects(
        program, syntax.header(call), "op", "draw"
    ):
        return None
    variables.to_tensor(patch := Patch(program), call, target)
    return patch.fix(
        f"Make `{target.id}` a plain tensor",
        "It starts afresh in each call, as it does in eager code.",
    )


def _make_once(scene: Scene) -> Fix | None:
    if (function := syntax.function_of(scene.statement)) is None:
        return None
    hoist_state.hoist(patch := Patch(scene.program), function)
    effect = "Its variables last from one call to the next, where each eager call made new ones."
    return patch.fix("Make it once, outside the traced code", effect)


def _build_first(scene: Scene, slots: tuple[str | None, str | None] | None) -> Fix | None:
    if not slots or not all(slots):
        return None
    patch, (optimizer, weights) = Patch(scene.program), slots
    statement = fresh_trace.calling_statement(scene.failure.stack[0])
    top, line = syntax.top_statement(statement), f"{optimizer}.build({weights})"
    if scopes.bound_names(top) & set(re.findall(r"(?<![.\w])\w+", f"{optimizer} {weights}")):
        patch.insert_before(statement, f"if not {optimizer}.built:", f"    {line}")
    else:
        patch.insert_before(top, line)
    return patch.fix(
        "Build the optimizer before the call",
        "It makes the same variables, only sooner.",
        exact=True,
    )


def _own_function(scene: Scene) -> Fix | None:
    newest = scene.trace.functions[-1] if scene.trace.functions else None
    if (function := scene.trace.by_key.get(scene.failure.function or 0, newest)) is None:
        return None
    patch = Patch(program := scene.program)
    statement = fresh_trace.calling_statement(scene.failure.stack[0])
    made = [
        syntax.statement_of(definition)
        for name in scopes.free_reads(syntax.header(statement))
        if (value := types.value_of(program, name))
        and value.kind in ("layer", "optimizer", "metric", "other")
        for definition in dataflow.definitions(program, name)
        if syntax.contains(syntax.top_statement(statement), definition)
    ]
    lines = fresh_trace.wrap_again(patch, function, statement, scene.probe)
    fresh_trace.insert(patch, statement, max(made, key=syntax.span, default=None), lines)
    effect = "The new function may create the variables on its own first call."
    return patch.fix("Give the new object a `tf.function` of its own", effect)
