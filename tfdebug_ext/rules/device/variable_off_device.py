"""Compiled code uses a variable that lives on another device.

XLA runs a function on one device, and cannot reach across. TensorFlow keeps `int32` variables on
the CPU, so a step counter made as `tf.Variable(0)` works until the day that there is a GPU.

## Broken

```python
%%tfcheck --target gpu
import tensorflow as tf

step = tf.Variable(0, trainable=False)  # counts calls

@tf.function(jit_compile=True)
def tick():
    return step.assign_add(1)

result = tick()
```

## Fixed

```python
%%tfcheck --target gpu
import tensorflow as tf

step = tf.Variable(0, trainable=False, dtype=tf.int64)  # counts calls

@tf.function(jit_compile=True)
def tick():
    return step.assign_add(1)

result = tick()
```

## Fix safety

`review`: the variable is made again, as `int64`. Where it meets other `int32` tensors, its uses
get casts. A variable that you placed on another device yourself gets no fix.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import Syntax, argument, find, last_name, syntax_of
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.graph import Graph, Mark
from tfdebug_ext.model.probe import Probe, Variable
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import offer
from tfdebug_ext.rules.support.compilations import Compilation, compilations
from tfdebug_ext.rules.support.op_places import place_of
from tfdebug_ext.rules.support.placement import bound_for_a_gpu, pinned_to

_MAKERS = ("Variable", "add_weight", "add_variable")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        function, blocker = compilation.function, compilation.blocker("device")
        if blocker is None and function not in bound_for_a_gpu(trace):
            continue
        runs_on = re.findall(r"[A-Z]+:\d+", blocker.message)[-1:] if blocker else []
        for variable in probe.variables(function.key, compilation.graph.key):
            built = _construction(variable, trace)
            if runs_on:
                if variable.device == runs_on[0]:
                    continue
                reason = f"It lives on {variable.device}, and the function runs on {runs_on[0]}."
            elif not variable.fits_gpu:
                reason = f"TensorFlow keeps {variable.dtype} variables on the CPU, even with a GPU."
            elif built and pinned_to((Frame(built[0].source, built[1].lineno),), trace) == "cpu":
                reason = "It is made under `tf.device` for the CPU, and stays there."
            else:
                continue
            name = f"`{variable.holder.path}`" if variable.holder else "a variable"
            used = place_of(variable.node, function, trace, probe).location
            cannot = "cannot" if blocker else "on a GPU could not"
            widens = built and variable.dtype == "int32"
            yield Finding(
                rule="variable-off-device",
                family="device",
                severity=compilation.severity,
                message=f"Compiled code {cannot} reach {name}",
                explanation=f"{compilation.why}, and XLA uses only variables on its own device. "
                + reason,
                location=built[0].location(built[1]) if built else used,
                story=(Step("used here", used),) if built else (),
                fixes=offer(partial(_widen, *built, variable, compilation, trace, probe))
                if built and widens
                else (),
                predicted=blocker is None,
                function=function.key,
                marks=(Mark("fault", variable.node, f"{name.strip('`')} is on another device"),),
                explains=compilation.met(blocker) if blocker else (),
            )


def _construction(variable: Variable, trace: Trace) -> tuple[Syntax, ast.Call] | None:
    """The newest assignment of a new variable to the last name of its path."""
    name = re.findall(r"[^\W\d]\w*", variable.holder.path)[-1:] if variable.holder else []
    for syntax in map(syntax_of, reversed(trace.sources)):
        for statement in reversed(find(syntax.tree, ast.Assign)):
            for target in statement.targets:
                pairs = [(target, statement.value)]
                if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
                    pairs = list(zip(target.elts, statement.value.elts, strict=False))
                for named, call in pairs:
                    maker = last_name(getattr(call, "func", call))
                    if isinstance(call, ast.Call) and maker in _MAKERS and last_name(named) in name:
                        return syntax, call
    return None


def _meets_int32(variable: Variable, graph: Graph) -> bool:
    """Is its value combined with an `int32` tensor, which would not follow it to `int64`?"""
    part = graph.parts[variable.node.graph]
    derived = {port.node for port in graph.node(variable.node).inputs[:1]}
    for node in part.nodes:
        if not any(port.node in derived for port in node.inputs):
            continue
        others = [part.by_name[p.node] for p in node.inputs if p.node not in derived]
        mixes = any(other.op != "Const" and other.outputs[0].dtype == "int32" for other in others)
        if (mixes and "Gather" not in node.op) or node.bodies:
            return True
        if node.outputs and node.outputs[0].dtype == "int32":
            derived.add(node.name)
    return False


def _casts(name: str, tf: str, trace: Trace) -> Iterator[Edit]:
    """Keep the arithmetic in `int32`: cast where a function reads the variable or writes to it."""
    for syntax in map(syntax_of, trace.sources):
        for node in find(syntax.tree, ast.expr):
            loads = isinstance(getattr(node, "ctx", None), ast.Load)
            if not (loads and last_name(node) == name and syntax.function_of(node)):
                continue
            method = syntax.parent(node)
            call = syntax.parent(method) if isinstance(method, ast.Attribute) else None
            if call is None:
                yield from rewrite.wrap(syntax, node, f"{tf}.cast(", f", {tf}.int32)")
            elif isinstance(call, ast.Call) and call.args and "assign" in syntax.text(call.func):
                if not isinstance(call.args[0], ast.Constant):
                    yield from rewrite.wrap(syntax, call.args[0], f"{tf}.cast(", f", {tf}.int64)")
                if not isinstance(syntax.parent(call), ast.Expr):
                    yield from rewrite.wrap(syntax, call, f"{tf}.cast(", f", {tf}.int32)")


def _widen(
    syntax: Syntax,
    call: ast.Call,
    variable: Variable,
    compilation: Compilation,
    trace: Trace,
    probe: Probe,
) -> Fix:
    tf, edits = names.tensorflow(syntax, probe)
    effect = "What you compute from it is `int64` too."
    if variable.holder and _meets_int32(variable, compilation.graph):
        edits += _casts(variable.holder.attribute or variable.holder.path, tf, trace)
        effect = "Your functions cast it, so their arithmetic stays `int32`."
    first = argument(call, 0, "initial_value")
    if first and find(first, ast.Call) and last_name(call.func) == "Variable":
        edits += rewrite.wrap(syntax, first, f"{tf}.cast(", f", {tf}.int64)")
        given = [k.value for k in call.keywords if k.arg == "dtype"]
        edits += [rewrite.replace(syntax, value, f"{tf}.int64") for value in given]
    else:
        edits += rewrite.set_keyword(syntax, call, "dtype", f"{tf}.int64")
    return Fix(
        "Make the variable `int64`",
        "review",
        f"A GPU holds `int64` variables. It is made anew, at its first value. {effect}",
        tuple(edits),
    )
