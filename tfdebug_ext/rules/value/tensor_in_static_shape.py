"""A static shape, as for `set_shape` or `tf.ensure_shape`, is built from tensors.

A static shape is fixed while the function is traced, and a tensor has no value then.

## Broken

```python
import tensorflow as tf

@tf.function
def unpack(blob, rows):
    return tf.ensure_shape(tf.io.parse_tensor(blob, tf.float32), [rows, 2])

result = unpack(tf.io.serialize_tensor(tf.ones((3, 2))), tf.constant(3))
```

## Fixed

```python
import tensorflow as tf

@tf.function
def unpack(blob, rows):
    return tf.ensure_shape(tf.io.parse_tensor(blob, tf.float32), [None, 2])

result = unpack(tf.io.serialize_tensor(tf.ones((3, 2))), tf.constant(3))
```

## Fix safety

It is `review`: those sizes are left open, and so are not checked.

## By hand

State only the sizes that are Python numbers. `tf.reshape` takes sizes that are tensors.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import arguments, dataflow, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.scenes import scenes

_STATIC = {
    "tf.TensorShape": ("dims", 0),
    "tf.TensorSpec": ("shape", 0),
    "tf.ensure_shape": ("shape", 1),
}


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for scene in scenes(trace, probe, r"Tensor"):
        for call in reversed(scene.find(ast.Call)):
            if sizes := _tensor_sizes(scene.program, call):
                yield scene.finding(
                    "tensor-in-static-shape",
                    f"{syntax.brief(sizes[0])} is a tensor, and a static shape takes only numbers",
                    "A static shape is fixed while the function is traced, when a tensor has no "
                    "value yet. The rank can be stated, with `None` for each such size.",
                    at=sizes[0],
                    goals=[partial(_leave_open, scene.program, call, sizes)],
                    family="value",
                )
                break


def _tensor_sizes(program: Program, call: ast.Call) -> list[ast.expr]:
    api = symbols.called(program, call, *_STATIC)
    if not (api or symbols.is_method_call(call, "set_shape")):
        return []
    given = arguments.argument(program, call, *_STATIC.get(api or "", ("shape", 0)))
    listed = dataflow.expression_for(program, given) if given else None
    return [size for size in getattr(listed, "elts", ()) if types.is_tensor(program, size)]


def _leave_open(program: Program, call: ast.Call, sizes: list[ast.expr]) -> Fix:
    if not syntax.contains(call, sizes[0]):
        raise Refusal("the shape has a name, and other code may need its tensors")
    outer = arguments.receiving_call(call)
    if outer and not (
        symbols.is_method_call(outer, "set_shape") or symbols.called(program, outer, *_STATIC)
    ):
        raise Refusal("the shape is put to another use", "Pass the list of sizes itself there.")
    patch = Patch(program)
    for size in sizes:
        patch.replace(size, "None")
    return patch.fix("Leave those sizes open", "The rank and the other sizes are still stated.")
