"""A whole jacobian is taken across a batch of independent examples, so most of it is zeros.

Its time and memory grow with the square of the batch. The rule speaks from 8 examples on if the
code keeps only each example's own block, and otherwise from 32 examples and 20,000 elements on. It
replays the backward pass to see that the examples are independent.

## Broken

```python
import tensorflow as tf

x = tf.reshape(tf.range(96.0), (32, 3)) / 50
with tf.GradientTape() as tape:
    tape.watch(x)
    y = tf.sin(tf.cumsum(x, axis=1))
slopes = tape.jacobian(y, x)  # every output by every input
result = tf.reduce_sum(slopes, axis=2)
```

## Fixed

```python
import tensorflow as tf

x = tf.reshape(tf.range(96.0), (32, 3)) / 50
with tf.GradientTape() as tape:
    tape.watch(x)
    y = tf.sin(tf.cumsum(x, axis=1))
slopes = tape.batch_jacobian(y, x)  # every output by every input
result = slopes
```

## Fix safety

`review`: the same numbers as long as the examples stay independent, and the jacobian's own name
now has one axis less. The fix knows `einsum`, `reduce_sum`, `diag_part`, `gather` and
`[i, :, i]`.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import Syntax, argument, constant, last_name
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Call
from tfdebug_ext.rules.pfor.text import loads
from tfdebug_ext.rules.support import pfor_calls as calls
from tfdebug_ext.rules.support.common import offer

MIN_EXAMPLES = 8
MIN_WASTEFUL_EXAMPLES = 32
MIN_WASTEFUL_ELEMENTS = 20_000


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for call in probe.pfor.calls():
        if call.api != "jacobian" or call.failed or not call.single_source:
            continue
        target, source = call.shapes
        if not target or not source or target[0] != source[0] or None in target[1:] + source[1:]:
            continue
        if call.function not in trace.by_key or (batch := target[0] or MIN_EXAMPLES) < MIN_EXAMPLES:
            continue
        elements = math.prod(size or batch for size in target + source)
        fixes = offer(partial(_own_blocks, call, probe))
        wasteful = batch >= MIN_WASTEFUL_EXAMPLES and elements >= MIN_WASTEFUL_ELEMENTS
        # Between vectors, a diagonal matrix is often just what a solver is to be given.
        if not fixes and (not wasteful or len(source) == 1 or call.in_variables):
            continue
        if (coupling := probe.pfor.coupling(call.key)) and not coupling.coupled:
            size = f"Of its {elements:,} elements, all but {elements // batch:,} are zeros"
            yield Finding(
                rule="quadratic-jacobian",
                family="pfor",
                severity="warning",
                message="This jacobian grows with the square of the batch, and need not",
                explanation="No example's outputs depend on another's inputs. "
                f"{size if target[0] else 'Most of its elements are zeros'}; "
                f"`{_cheaper(target)}` gives just each example's own.",
                location=calls.locate(call, trace, probe),
                fixes=fixes,
                function=call.function,
            )


def _cheaper(target: tuple[int | None, ...]) -> str:
    return "gradient" if len(target) == 1 else "batch_jacobian"


def _own_blocks(call: Call, probe: Probe) -> Fix:
    (syntax, node), (target, source) = calls.in_source(call, probe), call.shapes
    assert target and source
    if not isinstance(node.func, ast.Attribute) or len(node.args) != 2:
        raise CannotEdit("the two methods name their arguments differently")
    if node.keywords if len(target) == 1 else len(source) == 1:
        raise CannotEdit("the cheaper method does not take these arguments")
    holder = syntax.parent(node)
    named = isinstance(holder, ast.Assign)
    uses: list[ast.expr] = [*loads(syntax, holder)] if named else [node]
    if not uses:
        raise CannotEdit("a later cell uses it")
    method = f"{syntax.text(node.func.value)}.{_cheaper(target)}"
    edits = [rewrite.replace(syntax, node.func, method)]
    for use in uses:
        edits += _on_the_diagonal(syntax, use, len(target), len(target + source), probe)
    shape = " The jacobian's own name now has one axis less." * named
    effect = f"The same numbers, as long as no example depends on another.{shape}"
    return Fix(
        f"Take only each example's own block, with `{_cheaper(target)}`",
        "review",
        effect,
        tuple(edits),
    )


def _on_the_diagonal(
    syntax: Syntax, use: ast.expr, axis: int, rank: int, probe: Probe
) -> list[Edit]:
    """Edit a use that reads only where axis 0 and `axis` agree, to do without that axis."""
    user = syntax.parent(use)
    if isinstance(user, ast.Subscript) and isinstance(index := user.slice, ast.Tuple):
        parts = [syntax.text(part) for part in index.elts]
        plain = (
            user.value is use and not {"...", "None"} & set(parts) and "newaxis" not in str(parts)
        )
        if plain and len(parts) > axis and parts[0] == parts[axis] and ":" not in parts[0]:
            return [rewrite.replace(syntax, index, ", ".join(parts[:axis] + parts[axis + 1 :]))]
    if not isinstance(user, ast.Call) or use not in user.args:
        raise CannotEdit("the whole jacobian is used")
    name, position = last_name(user.func), user.args.index(use)
    if not names.resolve(syntax, user.func, probe):
        raise CannotEdit("the function is not known")
    if name == "einsum" and isinstance(equation := constant(user.args[0]), str):
        given, arrow, result = equation.replace(" ", "").partition("->")
        operands = given.split(",")
        letters = operands[position - 1] if 0 < position <= len(operands) else ""
        if arrow and len(letters) == rank and "." not in letters and letters[0] == letters[axis]:
            operands[position - 1] = letters[:axis] + letters[axis + 1 :]
            if operands == [result]:
                return _unwrap(syntax, user, use)
            return [rewrite.replace(syntax, user.args[0], f'"{",".join(operands)}->{result}"')]
    if name == "reduce_sum" and position == 0 and len(user.args) + len(user.keywords) == 2:
        summed = argument(user, 1, "axis")
        if summed and ast.unparse(summed).strip("[]") in (str(axis), str(axis - rank)):
            return _unwrap(syntax, user, use)
    if (
        name in ("diag_part", "tensor_diag_part")
        and rank == 2
        and [use] == user.args
        and not user.keywords
    ):
        return _unwrap(syntax, user, use)
    if name == "gather" and position == 0 and _gathers_own(user, axis):
        return _unwrap(syntax, user, use)
    outer, order = syntax.parent(user), argument(user, 1, "perm")
    if name == "transpose" and isinstance(outer, ast.Call) and isinstance(order, ast.List):
        axes = [each for each in map(constant, order.elts) if isinstance(each, int)]
        diagonal = last_name(outer.func) == "diag_part" and outer.args == [user]
        if diagonal and not outer.keywords and len(axes) == rank and set(axes[-2:]) == {0, axis}:
            rest = [each - (each > axis) for each in axes[:-2]]
            return [*_unwrap(syntax, outer, user), rewrite.replace(syntax, order, str([*rest, 0]))]
    raise CannotEdit("the whole jacobian is used")


def _gathers_own(call: ast.Call, axis: int) -> bool:
    """`tf.gather(jacobian, tf.range(n), axis=axis, batch_dims=1)`."""
    settings = {given.arg: constant(given.value) for given in call.keywords}
    rows = call.args[-1]
    counts = isinstance(rows, ast.Call) and last_name(rows.func) == "range" and len(rows.args) == 1
    return counts and len(call.args) == 2 and settings == {"axis": axis, "batch_dims": 1}


def _unwrap(syntax: Syntax, user: ast.Call, use: ast.expr) -> list[Edit]:
    if "#" in syntax.text(user):
        raise CannotEdit("a comment would be lost")
    whole, (start, end) = rewrite.replace(syntax, user, ""), syntax.span(use)
    return [replace(whole, end=start), replace(whole, start=end)]
