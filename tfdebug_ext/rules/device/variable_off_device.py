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

`review`: the variable is made again, as `int64`, and so is what you compute from it. A variable
that you placed on another device yourself gets no fix.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import Syntax, argument, find, last_name, syntax_of
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe, Variable
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.common import offer
from tfdebug_ext.rules.xla.compilations import compilations
from tfdebug_ext.rules.xla.places import place_of

_MAKERS = ("Variable", "add_weight", "add_variable")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        function, blocker = compilation.function, compilation.blocker("device")
        if trace.target != "gpu" and blocker is None:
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
            elif built and _is_pinned_to_cpu(*built):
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
                fixes=offer(partial(_widen, *built, probe)) if built and widens else (),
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


def _is_pinned_to_cpu(syntax: Syntax, call: ast.Call) -> bool:
    blocks = (block for block in syntax.enclosing(call) if isinstance(block, ast.With))
    scopes = (syntax.text(item.context_expr).lower() for block in blocks for item in block.items)
    return any(re.search(r"device\(\s*['\"][^'\"]*cpu", scope) for scope in scopes)


def _widen(syntax: Syntax, call: ast.Call, probe: Probe) -> Fix:
    tf, edits = names.tensorflow(syntax, probe)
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
        "A GPU holds `int64` variables. The variable is made anew, at its first value, and "
        "`int32` tensors that you combine with it need a cast.",
        tuple(edits),
    )
