"""Python tests or iterates over a tensor that has no value yet.

AutoGraph turns `if`, `for` and `while` on tensors into graph ops, but it does not reach a Keras 3
layer's `call`, a loss or a step under `fit`. Nowhere does it convert comprehensions, tuple
unpacking, `assert`, `min`, `max` or `sum`, or a `break` on a tensor in a Python loop.

## Broken

```python
import keras
import tensorflow as tf

class Cap(keras.layers.Layer):
    def call(self, x):
        norm = tf.norm(x)
        if norm > 1.0:
            x = x / norm  # back onto the ball
        return x

result = tf.function(lambda x, cap=Cap(): cap(x))(tf.constant([3.0, 4.0]))
```

## Fixed

```python
import keras
import tensorflow as tf

class Cap(keras.layers.Layer):
    def call(self, x):
        norm = tf.norm(x)
        # back onto the ball
        x = tf.cond(norm > 1.0, lambda: x / norm, lambda: x)
        return x

result = tf.function(lambda x, cap=Cap(): cap(x))(tf.constant([3.0, 4.0]))
```

## Fix safety

`review`: the op does what the Python would have done, but both branches of a `tf.cond` are traced.
A test of many elements becomes `tf.where`. The other fix gives the function `@tf.function`, so that
AutoGraph converts it.

## By hand

Choose with `tf.cond` or `tf.where`, and loop with `tf.map_fn` or `tf.while_loop`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import symbols, syntax, types
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import branches, choices, conditions, iterating, tracing
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.scenes import Scene, scenes

_TESTS = r"as a Python `bool`|condition of .* expected to be `tf.bool` scalar"
_ITERATES = (
    r"Iterating over a symbolic|'SymbolicTensor' object cannot be interpreted as an integer"
    r"|indices must be integers.* not SymbolicTensor|Tensor is unhashable"
)
_UNREACHED = (
    " `tf.function` rewrites such statements as graph ops (AutoGraph), but not in this function,"
    " as is usual for code that Keras calls."
)


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for scene in scenes(trace, probe, _TESTS):
        if scene.failure.kind == "NotImplementedError":
            yield _cannot_stop(scene)
            continue
        is_scalar = not scene.says("scalar")
        unreached = "" if probe.python.converted(scene.failure.key) else _UNREACHED
        yield scene.finding(
            "python-control-flow",
            "Python cannot branch on a tensor here" if is_scalar else "This tests a whole tensor",
            "While a function is traced, a tensor has no value to test." + unreached
            if is_scalar
            else "An `if` needs one truth value. `tf.where` chooses for each element.",
            at=getattr(scene.statement, "test", None),
            goals=[partial(_branch, scene), partial(_convert, scene)],
        )
    for scene in scenes(trace, probe, _ITERATES):
        if scene.failure.phase == "running":
            continue  # Eager code has met a leaked tensor.
        is_loop = isinstance(scene.statement, ast.For)
        unreached = _UNREACHED if is_loop and not probe.python.converted(scene.failure.key) else ""
        yield scene.finding(
            "python-control-flow",
            "Python cannot count or index by a tensor"
            if "Iterating" not in scene.failure.message
            else "Python cannot iterate over a tensor here",
            "While a function is traced, a tensor has no value, and may have no length."
            + unreached,
            at=getattr(scene.statement, "iter", None),
            goals=[partial(_iterate, scene), partial(_convert, scene)],
        )


def _cannot_stop(scene: Scene) -> Finding:
    return scene.finding(
        "python-control-flow",
        "A Python loop cannot stop on a tensor",
        "The loop runs while the function is traced, when the tensor has no value yet. Only a "
        "graph loop can stop on one.",
        goals=[partial(_graph_loop, scene)],
    )


def _branch(scene: Scene) -> Fix | None:
    patch, statement = Patch(program := scene.program), scene.statement
    extremes = [
        c
        for c in symbols.calls_of(program, syntax.header(statement), "max", "min")
        if types.is_tensor(program, c)
    ]
    for call in reversed(extremes):
        conditions.to_extreme(patch, call)
    if extremes:
        return patch.fix("Compare with an op", "")
    only_raises = isinstance(statement, ast.If) and isinstance(statement.body[0], ast.Raise)
    if isinstance(statement, ast.Assert) or only_raises:
        conditions.to_assertion(patch, statement)
        return patch.fix("Assert in the graph", "")
    if not (found := choices.at(program, scene.frame)):
        return None
    tested = scene.probe.python.culprit(scene.failure.key)
    if tested is None or any(size != 1 for size in tested.shape or ()):
        branches.to_where(patch, found[0])
        return patch.fix(
            "Choose for each element, with `tf.where`", "Each element takes its own branch."
        )
    branches.to_cond(patch, found[0])
    return patch.fix("Branch with `tf.cond`", "Only the chosen branch runs, as in Python.")


def _iterate(scene: Scene) -> Fix | None:
    patch, rows = Patch(scene.program), scene.probe.python.culprit(scene.failure.key)
    for node in scene.find(ast.expr):
        counts = scene.says("interpreted as an integer") and isinstance(node, syntax.Comprehension)
        if scene.says("Iterating") or counts:
            done = not syntax.is_store(node) and iterating.iteration(patch, node, rows)
        else:
            done = isinstance(node, ast.Subscript) and iterating.pick(patch, node)
        if done:
            return patch.fix("Use the op that does the same", "The same values, as a tensor.")
    return None


def _graph_loop(scene: Scene) -> Fix:
    patch, loop = Patch(scene.program), scene.statement
    if isinstance(loop, ast.While):
        patch.wrap(loop.test, f"{patch.tf(loop)}.convert_to_tensor(", ")")
    elif isinstance(loop, ast.For) and symbols.called(scene.program, loop.iter, "range"):
        patch.replace(syntax.header(loop.iter)[0], f"{patch.tf(loop)}.range")
    else:
        raise Refusal("the loop goes through Python objects")
    return patch.fix(
        "Make it a graph loop", "The loop runs in the graph, and its counter is a tensor."
    )


def _convert(scene: Scene) -> Fix | None:
    function = syntax.function_of(scene.statement)
    is_block = isinstance(scene.statement, ast.If | syntax.Loop)
    convertible = is_block or any(
        isinstance(n, ast.IfExp | ast.BoolOp) for n in scene.find(ast.expr)
    )
    if function is None or not convertible or scene.probe.python.converted(scene.failure.key):
        return None
    tracing.have_converted(patch := Patch(scene.program), function)
    return patch.fix(
        f"Have AutoGraph convert `{function.name}`",
        "Its `if`, `for` and `while` on tensors become graph ops. Its Python then runs only when "
        "it is traced, in eager calls too.",
    )
