"""A line steps out of the graph that is being traced, and takes one of its tensors along.

Code under `tf.init_scope` runs at once, outside the graph, where a tensor such as the batch size
has no value. The legacy `K.zeros`, `K.ones` and `K.eye` do that without saying so, since they are
meant to make variables. With a fixed size they do make one, in each trace, which fails too.

## Broken

```python
import tensorflow as tf
from tensorflow.keras import backend as K

@tf.function(input_signature=[tf.TensorSpec((None, 3))])
def with_bias(x):
    column = K.ones((tf.shape(x)[0], 1))  # one for each row
    return tf.concat([x, column], axis=1)

result = with_bias(tf.zeros((2, 3)))
```

## Fixed

```python
import tensorflow as tf
from tensorflow.keras import backend as K

@tf.function(input_signature=[tf.TensorSpec((None, 3))])
def with_bias(x):
    column = tf.ones((tf.shape(x)[0], 1))  # one for each row
    return tf.concat([x, column], axis=1)

result = with_bias(tf.zeros((2, 3)))
```

## Fix safety

`review`: the result is a tensor that each call makes, and not a variable.

## By hand

Compute the value in the graph, with `tf.zeros` and the like. What must be made once, such as a
variable, needs a size that is a Python number: use `x.shape`, not `tf.shape(x)`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfdebug_ext.analysis import arguments, dataflow, scopes, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.scenes import scenes

_MAKERS = ("zeros", "ones", "eye")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for finding in (*_taken_along(trace, probe), *_made_in_each_call(trace, probe)):
        yield replace(finding, family="leak")


def _taken_along(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for scene in scenes(trace, probe, r"is out of scope|graph tensor has name|SymbolicTensor"):
        program, rule = scene.program, "used-outside-graph"
        if makers := [call for call in scene.find(ast.Call) if _steps_out(program, call)]:
            yield scene.finding(
                rule,
                f"{syntax.brief(makers[0].func)} cannot take a size that the graph computes",
                "It is meant to make a variable, so it runs at once, outside the graph. There the "
                "size has no value yet.",
                makers[0],
                [partial(_in_the_graph, program, makers)],
            )
        elif symbols.block_of(program, scene.statement, "tf.init_scope") and (
            held := _own_tensors(program, scene.statement)
        ):
            yield scene.finding(
                rule,
                f"{syntax.brief(held[0])} has no value under `tf.init_scope`",
                "That block runs once, at once, and outside the graph. The function's own "
                "tensors get their values only when the graph runs.",
                held[0],
            )


def _made_in_each_call(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for scene in scenes(trace, probe, "singleton tf.Variables"):
        if makers := [call for call in scene.find(ast.Call) if _maker(scene.program, call)]:
            yield scene.finding(
                "used-outside-graph",
                f"{syntax.brief(makers[0].func)} makes a new variable in each trace",
                "It runs at once, outside the graph, and a `tf.function` may make variables only "
                "on its first call.",
                makers[0],
                [partial(_in_the_graph, scene.program, makers)],
            )


def _own_tensors(program: Program, statement: ast.stmt) -> list[ast.expr]:
    """One from an attribute or a global may have leaked from another trace instead."""
    read = (node for node, _ in types.tensors_in(program, syntax.header(statement)))
    return [n for n in read if isinstance(n, ast.Name) and scopes.variable_of(n).scope]


def _maker(program: Program, call: ast.Call) -> str | None:
    symbol = symbols.symbol(program, call.func)
    is_legacy = symbol and symbol.module.endswith(("legacy.backend", "keras.src.backend"))
    return symbol.name if symbol and is_legacy and symbol.name in _MAKERS else None


def _steps_out(program: Program, call: ast.Call) -> bool:
    is_fixed = bool(call.args) and syntax.literal(call.args[0]) is not None
    return bool(_maker(program, call)) and not is_fixed


def _in_the_graph(program: Program, failed: list[ast.Call]) -> Fix:
    """The others in the function would fail next."""
    patch, function = Patch(program), syntax.function_of(failed[0])
    others = (call for call in syntax.find(function or (), ast.Call) if _maker(program, call))
    for call in dict.fromkeys([*failed, *(c for c in others if not _is_kept(program, c))]):
        if _is_kept(program, call):
            raise Refusal("it is assigned to, or kept for later calls, so it has to be a variable")
        name = _maker(program, call)
        if name == "eye" and (call.args[1:] or syntax.keyword(call, "size")):
            raise Refusal("`tf.eye` takes its arguments in another order")
        if not arguments.argument(program, call, "dtype", 1) and _sets_floatx(program):
            raise Refusal("its dtype depends on `set_floatx`")
        patch.replace(call.func, f"{patch.tf(call)}.{name}")
    return patch.fix(
        f"Make it in the graph, with `tf.{_maker(program, failed[0])}`",
        "It is a tensor that each call makes at that call's size, and not a variable.",
    )


def _is_kept(program: Program, call: ast.Call) -> bool:
    """Is the result put to use as a variable?"""
    for use in [call, *dataflow.consumers(program, call)]:
        owner = syntax.parent(use)
        called = syntax.last_name(owner.func if isinstance(owner, ast.Call) else owner) or ""
        if called.startswith(("assign", "scatter", "update", "set_value", "append", "gradient")):
            return True
        for target in syntax.assigned_to(use):
            if not isinstance(target, ast.Name) or not scopes.variable_of(target).scope:
                return True
    return False


def _sets_floatx(program: Program) -> bool:
    return any(syntax.last_name(call.func) == "set_floatx" for call in program.find(ast.Call))
