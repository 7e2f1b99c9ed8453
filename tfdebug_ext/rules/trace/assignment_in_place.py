"""Traced code assigns to part of a tensor, or uses `+=` on a `tf.Variable`.

Tensors cannot be changed in place, and a NumPy array cannot take a graph's tensor as an element.
Nor may a function change a list or dict that it is given.

## Broken

```python
import tensorflow as tf

@tf.function
def pin(x):
    x[0] = 0.0  # the boundary
    return x

result = pin(tf.ones(3))
```

## Fixed

```python
import tensorflow as tf

@tf.function
def pin(x):
    x = tf.tensor_scatter_nd_update(x, [[0]], [0.0])  # the boundary
    return x

result = pin(tf.ones(3))
```

## Fix safety

`review`: the name is bound to a changed copy, so other names for the tensor keep the old value.
A variable is changed with `assign`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import rewrite, statements
from tfdebug_ext.edits.syntax import find
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.leak.keeping import stores
from tfdebug_ext.rules.support.common import offer
from tfdebug_ext.rules.support.scenes import Scene, scenes
from tfdebug_ext.rules.trace import variables
from tfdebug_ext.rules.trace.evidence import placed

_REFUSED = (
    r"(Tensor|Variable)' object does not support item assignment|`?[Vv]ariable [-+*/]+= value"
    r"|setting an array element with a sequence|Cannot convert a symbolic tf.Tensor"
    r"|real number, not '?SymbolicTensor"
    r"|SymbolicTensor' object cannot be interpreted as an integer"
)


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for scene in scenes(trace, probe, "should not modify its Python input arguments"):
        yield from _changed_argument(scene)
    for scene in scenes(trace, probe, _REFUSED):
        target = next(iter(statements.targets(scene.statement)), None)
        held = scene.value(statements.base(target)) if target else None
        updates = held and held.kind == "variable" and isinstance(scene.statement, ast.AugAssign)
        if held and held.dtype and target and (isinstance(target, ast.Subscript) or updates):
            yield scene.finding(
                "assignment-in-place",
                f"`{scene.syntax.text(statements.base(target))}` cannot be changed in this way",
                "A variable changes by `assign`. A tensor does not change at all: an op makes a "
                "changed copy. Nor can a NumPy array hold a graph's tensors.",
                at=target,
                fixes=offer(partial(_rewrite, scene, target, held.kind)),
            )


def _changed_argument(scene: Scene) -> Iterator[Finding]:
    function = scene.trace.by_key.get(scene.failure.function or 0)
    syntax, definition = (
        placed(function.definition) if function and function.definition else (None, None)
    )
    named = scene.failure.message.rpartition(": ")[2].split(", ")
    for node in find(definition, ast.Name) if definition else ():
        assert syntax
        reference = variables.Reference(syntax, node)
        if node.id in named and not reference.is_store and stores(reference):
            yield scene.finding(
                "assignment-in-place",
                f"The function changes its argument `{node.id}`",
                "That would happen only during the trace, so TensorFlow refuses. Return the new "
                "values instead.",
                at=syntax.location(reference.statement),
            )
            return


def _rewrite(scene: Scene, target: ast.expr, kind: str) -> Fix | None:
    syntax, tf, statement = scene.syntax, scene.tf, scene.statement
    if kind == "variable" and isinstance(target, ast.Name | ast.Attribute | ast.Subscript):
        if isinstance(statement, ast.AugAssign) and isinstance(target, ast.Subscript):
            return None
        edits = variables.assign(variables.Reference(syntax, target))
        return scene.fix(
            "Assign to the variable", "review", "The variable changes on every call.", *edits
        )
    if not isinstance(target, ast.Subscript) or not isinstance(
        statement, ast.Assign | ast.AugAssign
    ):
        return None
    name, value, edits = syntax.text(statements.base(target)), syntax.text(statement.value), []
    indices = getattr(target.slice, "elts", [target.slice])
    if isinstance(target.value, ast.Subscript) or "#" in syntax.text(statement):
        return None
    verb = (
        {ast.Add: "add", ast.Sub: "sub"}.get(type(statement.op))
        if isinstance(statement, ast.AugAssign)
        else "update"
    )
    mask = scene.value(target.slice)
    if verb == "update" and (
        isinstance(target.slice, ast.Compare) or (mask and mask.dtype == "bool")
    ):
        text = f"{tf}.where({syntax.text(target.slice)}, {tf}.cast({value}, {name}.dtype), {name})"
    elif verb and not any(isinstance(index, ast.Slice) for index in indices):
        spelled = (
            f"{tf}.shape({name})[{axis}] {ast.unparse(i).replace('-', '- ')}"
            if isinstance(i, ast.UnaryOp)
            else syntax.text(i)
            for axis, i in enumerate(indices)
        )
        text = f"{tf}.tensor_scatter_nd_{verb}({name}, [[{', '.join(spelled)}]], [{value}])"
    else:
        return None
    if kind == "array":
        made = [
            s
            for s in find(syntax.scope_of(statement), ast.Assign)
            if syntax.text(s.targets[0]) == name
        ]
        if len(made) != 1 or syntax.function_of(made[0]) is None:
            return None
        edits = rewrite.wrap(
            syntax, made[0].value, f"{tf}.constant(", f", {tf}.{scene.float_type})"
        )
    edits.append(rewrite.replace(syntax, statement, f"{name} = {text}"))
    return scene.fix(
        "Make a changed copy", "review", f"`{name}` names the copy from then on.", *edits
    )
