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
"""

from __future__ import annotations

import ast
import dataclasses
import json
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import names, rewrite, statements
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import dotted, find, last_name
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import offer
from tfdebug_ext.rules.support.scenes import Scene, scenes
from tfdebug_ext.rules.trace import numpy_names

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
_OWN = ("tensorflow", "keras", "tf_keras", "__main__", "builtins")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for scene in scenes(trace, probe, _NEEDS_A_VALUE):
        in_trace = (
            scene.failure.phase == "tracing"
            and scene.syntax.scope_of(scene.statement) is not scene.syntax.tree
        )
        if not (in_trace or scene.frame.function == "<lambda>"):
            continue  # Eager code has met a leaked tensor.
        calls = [c for part in statements.header(scene.statement) for c in find(part, ast.Call)]
        needy = [call for call in calls if _needs_values(scene, call, set())]
        if scene.says(_AS_INDEX) and not needy:
            continue
        called = dotted(needy[-1].func) or last_name(needy[-1].func) if needy else None
        subject = f"`{called}`" if called else "Python"
        yield scene.finding(
            "numpy-on-tensor",
            f"{subject} needs a value, and the tensor has none yet",
            "This code is being traced, so its tensors only stand for values to come. Use "
            "TensorFlow's ops, or do this with the function's result.",
            at=needy[0] if needy else None,
            fixes=offer(partial(_with_ops, scene), partial(_call_out, scene, needy))[:1],
        )


def _holds_tensor(scene: Scene, node: ast.AST, later: set[str]) -> bool:
    parts = (name for name, _ in statements.chains(node) if ".shape" not in name)
    return scene.is_tensor(node) or any(name.partition(".")[0] in later for name in parts)


def _needs_values(scene: Scene, call: ast.Call, later: set[str]) -> bool:
    symbol = names.resolve(scene.syntax, call.func, scene.probe)
    if isinstance(call.func, ast.Attribute) and symbol is None:
        is_method = call.func.attr in ("numpy", "item") or numpy_names.method(
            scene.syntax, call, "tf"
        )
        return bool(is_method) and _holds_tensor(scene, call.func.value, later)
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    foreign = symbol is not None and not (symbol.module or "builtins").startswith(_OWN)
    plain = dotted(call.func) in ("float", "int") or (
        dotted(call.func) == "print"
        and any(isinstance(n, ast.FormattedValue) and n.format_spec for n in ast.walk(call))
    )
    return (foreign or plain) and any(_holds_tensor(scene, part, later) for part in given)


def _with_ops(scene: Scene) -> Fix | None:
    scope = scene.syntax.function_of(scene.statement)
    later: set[str] = set()
    edits: list[Edit] = []
    for statement in find(scope, ast.stmt)[1:] if scope else [scene.statement]:
        if statement.lineno < scene.statement.lineno:
            continue
        parts = statements.header(statement)
        try:
            edits += _translate(scene, statement, later)
        except CannotEdit:
            if statement is scene.statement:
                raise
        if any(
            _holds_tensor(scene, part, later)
            for part in parts
            if not hasattr(part, "ctx") or isinstance(part.ctx, ast.Load)
        ):
            later |= {
                target.id
                for target in statements.targets(statement)
                if isinstance(target, ast.Name)
            }
    effect = "The same values, as tensors, and gradients flow through them."
    return scene.fix("Use TensorFlow's ops", "review", effect, *edits)


def _translate(scene: Scene, statement: ast.stmt, later: set[str]) -> list[Edit]:
    syntax, tf, edits = scene.syntax, scene.tf, []
    calls = [call for part in statements.header(statement) for call in find(part, ast.Call)]
    needy = [call for call in calls if _needs_values(scene, call, later)]
    if needy and calls and dotted(calls[0].func) == "print":
        return [_print(scene, calls[0])]
    for call in needy:
        symbol, name = names.resolve(syntax, call.func, scene.probe), last_name(call.func)
        if symbol:
            held = scene.tensors_in(call.args[0]) if call.args else []
            is_int = bool(held) and not any("float" in (value.dtype or "") for value in held)
            made = numpy_names.translate(syntax, call, symbol, tf, scene.float_type, is_int)
        elif isinstance(call.func, ast.Name):
            kind = "int32" if name == "int" else scene.float_type
            made = [
                rewrite.replace(syntax, call.func, f"{tf}.cast"),
                *rewrite.wrap(syntax, call.args[0], "", f", {tf}.{kind}"),
            ]
        elif name in ("numpy", "item") and isinstance(call.func, ast.Attribute):
            made = [_drop_method(scene, call)]
            outer = syntax.parent(call)
            if (
                isinstance(outer, ast.Attribute)
                and syntax.parent(outer) not in needy
                and outer.attr not in ("shape", "T")
            ):
                raise CannotEdit("Python goes on to use the value")
        else:
            made = numpy_names.method(syntax, call, tf)
        if not made:
            raise CannotEdit("no op does the same")
        edits += made
    for node in (n for part in statements.header(statement) for n in find(part, ast.expr)):
        if (
            isinstance(node, ast.Attribute)
            and node.attr == "T"
            and _holds_tensor(scene, node.value, later)
        ):
            edits.append(
                rewrite.replace(syntax, node, f"{tf}.transpose({syntax.text(node.value)})")
            )
    return edits


def _drop_method(scene: Scene, call: ast.Call) -> Edit:
    start = scene.syntax.source.text.rindex(".", 0, scene.syntax.span(call.func)[1])
    return dataclasses.replace(rewrite.replace(scene.syntax, call, ""), start=start)


def _print(scene: Scene, call: ast.Call) -> Edit:
    """`tf.print` prints on every call, but takes no format."""
    parts = []
    for node in (piece for given in call.args for piece in getattr(given, "values", [given])):
        node = node.value if isinstance(node, ast.FormattedValue) else node
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            parts += [json.dumps(node.value.strip(), ensure_ascii=False)] * bool(node.value.strip())
        elif isinstance(node, ast.BinOp) or statements.is_named(node, "format"):
            raise CannotEdit("the text is formatted")
        else:
            if isinstance(node, ast.Call) and dotted(node.func) in ("float", "int"):
                node = node.args[0]
            parts.append(ast.unparse(node).replace(".numpy()", ""))
    return rewrite.replace(scene.syntax, call, f"{scene.tf}.print({', '.join(parts)})")


def _call_out(scene: Scene, needy: list[ast.Call]) -> Fix | None:
    syntax, tf = scene.syntax, scene.tf
    outer = next(
        (
            c
            for c in needy
            if names.resolve(syntax, c.func, scene.probe) or dotted(c.func) in ("int", "float")
        ),
        None,
    )
    if (
        outer is None
        or scene.probe.python.under_tape(scene.failure.key)
        or "#" in syntax.text(outer)
    ):
        return None
    read = {name.partition(".")[0]: None for name, _ in statements.chains(outer)}
    tensors = [name for name in read if (v := scene.value(ast.Name(name))) and v.kind == "symbolic"]
    if not tensors:
        return None
    given, inner = ", ".join(tensors), syntax.text(outer)
    kind = "int32" if dotted(outer.func) == "int" else scene.float_type
    if ".numpy()" in inner:
        text = f"{tf}.py_function(lambda {given}: {inner}, [{given}], {tf}.{kind})"
    else:
        cast = f"{tf}.{kind}.as_numpy_dtype({inner})"
        text = f"{tf}.numpy_function(lambda {given}: {cast}, [{given}], {tf}.{kind})"
    return scene.fix(
        "Have the graph call Python",
        "review",
        f"It runs in Python on every call, and gives a {kind} tensor of unknown "
        "shape. No gradient flows through it, and it cannot be compiled or saved.",
        rewrite.replace(syntax, outer, text),
    )
