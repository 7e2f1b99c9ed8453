"""A compiled function has a loop, and the tape that differentiates it is outside.

The steps that the loop saves for its gradient would have to leave XLA in a `TensorList`, which XLA
cannot return.

## Broken

```python
import tensorflow as tf

decay = tf.Variable(0.5)

@tf.function(jit_compile=True)
def smooth(signal):
    level = 0.0
    for t in tf.range(tf.shape(signal)[0]):
        level = decay * level + signal[t]
    return level

def slope(signal):
    with tf.GradientTape() as tape:
        level = smooth(signal)  # forward
    return tape.gradient(level, decay)

result = slope(tf.ones(3))
```

## Fixed

```python
import tensorflow as tf

decay = tf.Variable(0.5)

@tf.function(jit_compile=True)
def smooth(signal):
    level = 0.0
    for t in tf.range(tf.shape(signal)[0]):
        level = decay * level + signal[t]
    return level

@tf.function(jit_compile=True)
def slope(signal):
    with tf.GradientTape() as tape:
        level = smooth(signal)  # forward
    return tape.gradient(level, decay)

result = slope(tf.ones(3))
```

## Fix safety

`review`: the code that holds the tape is compiled too, so its Python runs only when it is traced.
Where that code needs eager values, the other fix runs the loop without XLA.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import blocks, names, rewrite
from tfdebug_ext.edits.syntax import Definition, Syntax, find, last_name, names_in, syntax_of
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Stack
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import innermost, offer
from tfdebug_ext.rules.support.compilations import compilations
from tfdebug_ext.rules.xla import switches

_EAGER_ONLY = ("numpy", "float", "int", "print", "append", "item")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        if not (blocker := compilation.blocker("boundary")) or not compilation.failure:
            continue
        function, stack = compilation.function, compilation.failure.stack
        loops = [ref for ref, node in compilation.graph.walk() if "While" in node.op]
        tape = _tape(probe.stack(loops[0]) if loops else (), probe) or _tape(stack, probe)
        yield Finding(
            rule="tape-outside-compiled",
            family="loop",
            severity=compilation.severity,
            message=f"The tape must be inside XLA too, to differentiate `{compilation.name}`",
            explanation=f"{compilation.why}. Its loop saves each step for the gradient in a list, "
            "and such a list cannot cross the edge of a compiled function.",
            location=tape[0].location(tape[1])
            if tape
            else innermost(stack, trace, function).location(),
            fixes=offer(
                lambda: _compile_the_tape(*tape, probe) if tape else None,  # noqa: B023
                partial(switches.switch_off, compilation, trace, probe),
            ),
            function=function.key,
            marks=tuple(
                Mark("fault", loop, "its saved steps cannot leave XLA") for loop in loops[:1]
            ),
            explains=compilation.met(blocker),
        )


def _tape(stack: Stack, probe: Probe) -> tuple[Syntax, ast.With] | None:
    for frame in reversed(stack):
        syntax = syntax_of(frame.source)
        statement = syntax.statement_at(frame.line)
        for block in syntax.enclosing(statement) if statement else ():
            if isinstance(block, ast.With) and any(
                names.is_call_of(syntax, item.context_expr, probe, "tensorflow", "GradientTape")
                for item in block.items
            ):
                return syntax, block
    return None


def _needs_eager(node: ast.AST) -> bool:
    return any(last_name(call.func) in _EAGER_ONLY for call in find(node, ast.Call))


def _compile_the_tape(syntax: Syntax, block: ast.With, probe: Probe) -> Fix:
    tf, edits = names.tensorflow(syntax, probe)
    function, decorator = syntax.function_of(block), f"{tf}.function(jit_compile=True)"
    if function:
        edits += _decorate(syntax, function, decorator)
    else:
        edits.append(_wrap(syntax, block, decorator))
    return Fix(
        "Compile the tape together with the loop",
        "review",
        "The same gradient, with both passes under XLA. The Python around the tape then runs only "
        "when it is traced.",
        tuple(edits),
    )


def _decorate(syntax: Syntax, function: Definition, decorator: str) -> list[Edit]:
    if _needs_eager(function):
        raise rewrite.CannotEdit("the function needs eager values")
    for existing in function.decorator_list:
        if last_name(existing) == "function":
            return rewrite.wrap(syntax, existing, "", "(jit_compile=True)")
        if isinstance(existing, ast.Call) and last_name(existing.func) == "function":
            return rewrite.set_keyword(syntax, existing, "jit_compile", "True")
    return [rewrite.add_decorator(syntax, function, decorator, function)]


def _wrap(syntax: Syntax, block: ast.With, decorator: str) -> Edit:
    """A tape at the top of a cell, with the statements up to its last use."""
    tapes = {
        name for item in block.items if item.optional_vars for name in names_in(item.optional_vars)
    }
    if syntax.parent(block) is not syntax.tree:
        raise rewrite.CannotEdit("in a loop it would be compiled on every pass")
    following = syntax.tree.body[syntax.tree.body.index(block) :]
    last = max(i for i, s in enumerate(following) if i == 0 or blocks.reads_of(s) & tapes)
    statements = following[: last + 1]
    body = blocks.joined(blocks.piece(syntax, statement) for statement in statements)
    if any(_needs_eager(s) or isinstance(s, ast.Expr | ast.AugAssign) for s in statements):
        raise rewrite.CannotEdit("the statements need eager values")
    name = names.unused(syntax, "differentiate")
    lines = blocks.as_function(
        body, name, f"@{decorator}", set(), set(body.writes) - tapes, "    "
    ).lines
    return rewrite.replace_lines(
        syntax, blocks.first_line(syntax, block), statements[-1].end_lineno or 0, "", lines
    )
