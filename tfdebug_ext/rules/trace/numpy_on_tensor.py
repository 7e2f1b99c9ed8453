"""NumPy, `math` or `.numpy()` is given a tensor that has no value yet.

That is so inside any `tf.function`, and in the losses, metrics, layers and dataset functions that
TensorFlow and Keras trace for you.

## Broken

```python
import numpy as np
import tensorflow as tf

@tf.function
def rms(x):
    return np.sqrt(np.mean(x**2, axis=0))  # for each column

result = rms(tf.ones((3, 2)))
```

## Fixed

```python
import numpy as np
import tensorflow as tf

@tf.function
def rms(x):
    return tf.sqrt(tf.reduce_mean(x**2, axis=0))  # for each column

result = rms(tf.ones((3, 2)))
```

## Fix safety

`review`: each call on a tensor in that function becomes the op that does the same, in the tensor's
own type, and gradients flow through it. Where there is no such op and no gradient is needed, the
call runs in `tf.numpy_function`, which cannot be compiled or saved.

## By hand

Use TensorFlow's ops for this step, return the tensor and do it outside, or wrap it in
`tf.numpy_function`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from tfdebug_ext.analysis import symbols, syntax, types
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import to_ops
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.goals import first
from tfdebug_ext.rules.support.scenes import Scene, scenes

_AS_INDEX = "SymbolicTensor' object cannot be interpreted as an integer"
_NEEDS_A_VALUE = (
    r"Cannot convert a symbolic tf.Tensor|numpy\(\) is only available when eager"
    r"|SymbolicTensor'? object has no attribute '(numpy|astype|reshape|sum|mean"
    r"|max|min|std|flatten|ravel|clip|item|T)'"
    r"|must be (a string.*)?real number, not '?SymbolicTensor"
    r"|format string passed to SymbolicTensor"
    r"|setting an array element with a sequence|loop of ufunc does not support .*SymbolicTensor"
    rf"|{_AS_INDEX}"
)
_SCALAR_PACKAGES = ("math", "statistics", "builtins", "sklearn")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for scene in scenes(trace, probe, _NEEDS_A_VALUE):
        in_trace = scene.failure.phase == "tracing" and syntax.function_of(scene.statement)
        if not (in_trace or scene.frame.function == "<lambda>"):
            continue  # Eager code has met a leaked tensor.
        needy = [call for call in scene.find(ast.Call) if to_ops.needs_values(scene.program, call)]
        if scene.says(_AS_INDEX) and not needy:
            continue
        called = (
            syntax.dotted(needy[-1].func) or syntax.last_name(needy[-1].func) if needy else None
        )
        yield scene.finding(
            "numpy-on-tensor",
            f"{f'`{called}`' if called else 'Python'} needs a value, and the tensor has none yet",
            "This code is being traced, so its tensors only stand for values to come. Use "
            "TensorFlow's ops, or do this with the function's result.",
            at=needy[0] if needy else None,
            goals=[first(partial(_with_ops, scene), partial(_call_out, scene, needy))],
        )


def _with_ops(scene: Scene) -> Fix:
    patch, function = Patch(scene.program), syntax.function_of(scene.statement)
    to_ops.translate(patch, scene.statement)
    for later in syntax.find(function.body if function else (), ast.stmt):
        if later.lineno > scene.statement.lineno:
            with suppress(Refusal):
                to_ops.translate(Patch(scene.program), later)
                to_ops.translate(patch, later)
    return patch.fix(
        "Use TensorFlow's ops", "The same values, as tensors, and gradients flow through them."
    )


def _call_out(scene: Scene, needy: list[ast.Call]) -> Fix | None:
    patch = Patch(program := scene.program)
    found = ((call, symbols.symbol(program, call.func)) for call in needy)
    call, symbol = next(((c, s) for c, s in found if s and s.package != "tensorflow"), (None, None))
    if call is None or symbol is None or symbol.name == "print":
        return None
    if scene.probe.python.under_tape(scene.failure.key):
        raise Refusal(
            f"no op does what {syntax.brief(call.func)} does, and the tape needs a gradient"
        )
    dtype = "int32" if symbol.name == "int" else types.float_dtype(program, call)
    is_scalar = symbol.package in _SCALAR_PACKAGES
    to_ops.call_python(patch, call, dtype, "[]" if is_scalar else None)
    return patch.fix(
        "Have the graph call Python",
        f"It runs in Python on every call, and gives a {dtype} "
        f"{'number' if is_scalar else 'tensor of unknown shape'}. No gradient flows through it, "
        "and it cannot be compiled or saved.",
    )
