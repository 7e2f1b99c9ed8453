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
        x = tf.cond(norm > 1.0, lambda: x / norm, lambda: x)  # back onto the ball
        return x

result = tf.function(lambda x, cap=Cap(): cap(x))(tf.constant([3.0, 4.0]))
```

## Fix safety

`review`: the op does what the Python would have done, but both branches of a `tf.cond` are traced.
A test of many elements becomes `tf.where`. A function with larger blocks gets `@tf.function`, so
that AutoGraph converts it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import rewrite, statements
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import Definition, Syntax, find, keyword, last_name
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import offer
from tfdebug_ext.rules.support.scenes import Scene, scenes
from tfdebug_ext.rules.trace import branching, iterating

_TESTS = r"as a Python `bool`|condition of .* expected to be `tf.bool` scalar"
_ITERATES = (
    r"Iterating over a symbolic|'SymbolicTensor' object cannot be interpreted as an integer"
    r"|indices must be integers.* not SymbolicTensor|Tensor is unhashable"
)
_UNREACHED = " AutoGraph would convert it, but does not reach this function."


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for scene in scenes(trace, probe, _TESTS):
        if scene.failure.kind == "NotImplementedError":
            yield _cannot_stop(scene)
            continue
        is_scalar = not scene.says("scalar")
        unreached = not probe.python.converted(scene.failure.key)
        yield scene.finding(
            "python-control-flow",
            "Python cannot branch on a tensor here" if is_scalar else "This tests a whole tensor",
            "While a function is traced, a tensor has no value to test." + _UNREACHED * unreached
            if is_scalar
            else "An `if` needs one truth value. `tf.where` chooses for each element.",
            at=getattr(scene.statement, "test", None),
            fixes=offer(partial(branching.with_ops, scene), partial(_convert, scene)),
        )
    for scene in scenes(trace, probe, _ITERATES):
        if scene.failure.phase == "running":
            continue  # Eager code has met a leaked tensor.
        unreached = isinstance(scene.statement, ast.For) and not probe.python.converted(
            scene.failure.key
        )
        yield scene.finding(
            "python-control-flow",
            "Python cannot count or index by a tensor"
            if "Iterating" not in scene.failure.message
            else "Python cannot iterate over a tensor here",
            "While a function is traced, a tensor has no value, and may have no length."
            + _UNREACHED * unreached,
            at=getattr(scene.statement, "iter", None),
            fixes=offer(partial(iterating.with_ops, scene), partial(_convert, scene)),
        )


def _cannot_stop(scene: Scene) -> Finding:
    return scene.finding(
        "python-control-flow",
        "A Python loop cannot stop on a tensor",
        "The loop runs while the function is traced, when the tensor has no value yet. Only a "
        "graph loop can stop on one.",
        fixes=offer(partial(iterating.as_graph_loop, scene)),
    )


def _convert(scene: Scene) -> Fix | None:
    syntax, function = scene.syntax, scene.syntax.function_of(scene.statement)
    parts = statements.header(scene.statement)
    convertible = isinstance(scene.statement, ast.If | ast.For | ast.While) or any(
        find(part, ast.IfExp) or find(part, ast.BoolOp) for part in parts
    )
    if function is None or not convertible or scene.probe.python.converted(scene.failure.key):
        return None
    edits = []
    for decorator in function.decorator_list:
        if last_name(decorator) == "do_not_convert":
            edits.append(rewrite.replace(syntax, decorator, f"{scene.tf}.function"))
        elif isinstance(decorator, ast.Call) and keyword(decorator, "autograph"):
            edits += rewrite.remove_keyword(syntax, decorator, "autograph")
    return scene.fix(
        f"Have AutoGraph convert `{function.name}`",
        "review",
        "Its `if`, `for` and `while` on tensors become graph ops. Its Python then runs only when "
        "it is traced, in eager calls too.",
        *(edits or [have_converted(syntax, function, scene.tf)]),
    )


def have_converted(syntax: Syntax, function: Definition | None, tf: str) -> Edit:
    if function is None or function.decorator_list:
        raise CannotEdit("no plain function is around the code")
    stored = (statements.base(t) for s in find(function, ast.stmt) for t in statements.targets(s))
    adds_loss = any(statements.is_named(call, "add_loss") for call in find(function, ast.Call))
    if adds_loss or any(isinstance(target, ast.Attribute) for target in stored):
        raise CannotEdit("tensors would leak from the new function")
    return rewrite.add_decorator(syntax, function, f"{tf}.function", function)
