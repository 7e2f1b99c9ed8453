"""A name changes its type or shape in a graph loop, or differs between two branches.

A graph loop is traced once, so each of its variables must leave a pass as it entered. The usual
causes are a total that starts as the integer `0`, and a tensor that grows by `tf.concat`.

## Broken

```python
import tensorflow as tf

@tf.function
def total(rows):
    seen = 0  # so far
    for row in rows:
        seen += tf.reduce_sum(row)
    return seen

result = total(tf.ones((3, 2)))
```

## Fixed

```python
import tensorflow as tf

@tf.function
def total(rows):
    seen = 0.0  # so far
    for row in rows:
        seen += tf.reduce_sum(row)
    return seen

result = total(tf.ones((3, 2)))
```

## Fix safety

`review`: the first value gets the type or shape that the loop gives it, or the loop is told which
sizes change. The results are those of the eager loop. A name that only a loop or one branch sets
starts as zeros.

## By hand

Before the loop or the branch, give the name a tensor with the dtype and the shape that it has after
it.
"""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import arguments, dataflow, flow, loops, scopes, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Shape
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import first_value, graph_lists, loop_options
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import block_lists
from tfdebug_ext.rules.support.scenes import Scene, scenes

_RULE = "inconsistent-variable"
_SHAPE = r"(\([^)]*\)|<unknown>)"
_GROWS = rf"'(.+?)' has shape {_SHAPE} before the loop, but shape {_SHAPE} after"
_ENTERS = rf"enters the loop with shape {_SHAPE}, but has shape {_SHAPE} after"
_TYPES = r"\b(?:b?float|u?int)\d+\b"
_UNSET = r"'(.+?)' (must be defined before|must also be initialized|is (not allowed to be )?None)"
_RESTRUCTURED = "don't have the same number of elements"


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for scene in scenes(trace, probe, f"{_GROWS}|{_ENTERS}"):
        yield _shape_changes(scene)
    for scene in scenes(trace, probe, _RESTRUCTURED):
        yield from _list_grows(scene)
    for scene in scenes(trace, probe, _UNSET):
        name = re.findall(_UNSET, scene.failure.message)[0][0]
        yield scene.finding(
            _RULE,
            f"`{name}` may have no value here",
            "A loop on a tensor may run zero times, and an `if` on one may go either way. Give "
            "the name a tensor of the right type and shape beforehand.",
            goals=[partial(_start_with_zeros, scene, name)],
        )
    for scene in scenes(trace, probe, _TYPES):
        if len(set(re.findall(_TYPES, scene.failure.message))) > 1 or scene.says("Expected int"):
            found = (finding for outer in scene.outward() for finding in _type_changes(outer))
            yield from itertools.islice(found, 1)


def _start_with_zeros(scene: Scene, name: str) -> Fix:
    first_value.set_before(patch := Patch(scene.program), scene.statement, name)
    effect = (
        "Where the block does not set it, it is zeros. In eager code, reading it there is an error."
    )
    return patch.fix(f"Start `{name}` as zeros", effect)


def _list_grows(scene: Scene) -> Iterator[Finding]:
    for each in graph_lists.appends(scene.statement):
        if isinstance(each.statement, ast.AugAssign):
            yield scene.finding(
                _RULE,
                f"`{each.name}` grows in a graph loop",
                "The loop is traced once, so a Python list cannot get an item for each pass.",
                at=each.statement,
                goals=[partial(block_lists.collect, scene.program, scene.statement, None)],
            )
            return


def _stores(block: ast.AST, name: str) -> list[ast.Name]:
    return [node for node in syntax.find(block, ast.Name) if scopes.bound_name(node) == name]


def _values_before(program: Program, name: str, block: ast.stmt) -> list[ast.expr]:
    found = dataflow.reaching(program, name, block).definitions
    return [v for d in found if not syntax.contains(block, d) and (v := syntax.assigned_value(d))]


def _number(program: Program, node: ast.expr) -> ast.expr | None:
    """Returns the literal of `0` or `tf.constant(0)`."""
    if symbols.called(program, node, "tf.constant") and len(syntax.header(node)) == 2:
        node = syntax.header(node)[1]
    return node if type(syntax.literal(node)) in (int, float) else None


def _type_changes(scene: Scene) -> Iterator[Finding]:
    mentioned = re.findall(_TYPES, scene.failure.message)
    for name, node in _suspects(scene):
        if literal := _number(scene.program, node):
            own = "int32" if type(syntax.literal(literal)) is int else "float32"
            wanted = next((kind for kind in mentioned if kind != own), "float32")
            if own in mentioned and not (own == "float32" and "int" in wanted):
                yield scene.finding(
                    _RULE,
                    f"`{name}` starts with another type than it is given later"
                    if name
                    else "The function returns another type from each branch",
                    f"In a graph's loop or branch, `{syntax.text(literal)}` becomes a tensor whose "
                    f"type is then fixed. The other value is {wanted}.",
                    at=syntax.statement_of(node),
                    goals=[partial(_retype, scene.program, name, node, literal, wanted)],
                )
                return


def _suspects(scene: Scene) -> Iterator[tuple[str | None, ast.expr]]:
    """Yields the values that may have fixed a type, with their names. A result has none."""
    program, statement, named = scene.program, scene.statement, scene.says(r"'(\w+)' has dtype")
    if named and named[1] == "retval_":  # AutoGraph makes a variable of what is returned.
        jumps = flow.jumps_out(getattr(syntax.function_of(statement), "body", ()))
        yield from ((None, value) for jump in jumps if (value := getattr(jump, "value", None)))
        return
    involved = {node.id for node in syntax.find(dataflow.feeding(program, statement), ast.Name)}
    around = (statement, *syntax.enclosing(statement))
    for block in reversed([node for node in around if isinstance(node, syntax.Loop | ast.If)]):
        for name in dict.fromkeys(
            map(scopes.bound_name, scopes.outer_bindings([*block.body, *block.orelse]))
        ):
            if not name or (
                name != named[1] if named else name not in involved and block is not statement
            ):
                continue
            updates = [
                s for n in _stores(block, name) if isinstance(s := syntax.parent(n), ast.AugAssign)
            ]
            if updates and all(type(syntax.literal(update.value)) is int for update in updates):
                continue  # It is a counter.
            inner = map(
                syntax.assigned_value, _stores(block, name) if isinstance(block, ast.If) else ()
            )
            yield from ((name, v) for v in (*inner, *_values_before(program, name, block)) if v)


def _retype(
    program: Program, name: str | None, node: ast.expr, literal: ast.expr, wanted: str
) -> Fix:
    patch = Patch(program)
    tf = patch.tf(node)
    if wanted == "float32":
        patch.replace(literal, repr(float(syntax.literal(literal))))
    else:
        patch.replace(node, f"{tf}.constant({syntax.text(literal)}, {tf}.{wanted})")
    title = f"Start `{name}` as {wanted}" if name else f"Return {wanted} here too"
    return patch.fix(title, "The results are those of eager code.")


def _shape_changes(scene: Scene) -> Finding:
    match = scene.says(_GROWS) or scene.says(f"(){_ENTERS}")
    assert match
    name = match[1]
    before, after = (
        None if text == "<unknown>" else ast.literal_eval(text) for text in match.groups()[1:]
    )
    changed = _stores(scene.statement, name)
    return scene.finding(
        _RULE,
        f"{f'`{name}`' if name else 'A loop variable'} changes its shape between iterations",
        f"It starts with shape {match[2]} and ends an iteration as {match[3]}. A graph loop "
        "must be told which sizes change.",
        at=syntax.statement_of(changed[-1]) if changed else None,
        goals=[partial(_invariants, scene, name, before, after)],
    )


def _invariant(tf: str, before: Shape, after: Shape, name: str | None) -> str:
    """Sizes that stay are taken from the value, since they may differ in the next trace."""
    if before is None or after is None or len(before) != len(after):
        return f"{tf}.TensorShape(None)"
    sizes = (
        "None" if a != b or a is None else f"{name}.shape[{axis}]" if name else str(a)
        for axis, (a, b) in enumerate(zip(before, after, strict=True))
    )
    return f"{tf}.TensorShape([{', '.join(sizes)}])"


def _invariants(scene: Scene, name: str, before: Shape, after: Shape) -> Fix:
    patch = Patch(program := scene.program)
    if (loop := loops.loop_at(program, scene.frame)) is None:
        raise Refusal("a library runs the loop")
    tf, growing = patch.tf(loop), {}
    for variable in loops.carried(program, loop):
        first, final = variable.initial, variable.final
        own = syntax.dotted(first) if isinstance(loop, ast.Call) else variable.name
        named = syntax.assigned_to(first) if first else []
        value, literal = (
            types.value_of(program, [*named, first][0]),
            first and _number(program, first),
        )
        if first and literal and variable.name == name and after and None not in after:
            start = float(syntax.literal(literal))
            patch.replace(
                first,
                f"{tf}.fill({list(after)}, {start!r})" if start else f"{tf}.zeros({list(after)})",
            )
            return patch.fix(f"Start `{name}` with its later shape", "The sum is the same.")
        made = final and (syntax.assigned_value(final) or dataflow.expression_for(program, final))
        shape = value.shape if value and value.dtype else None
        if variable.name == name or (not name and not literal and shape in (before, None)):
            growing[variable.name] = _invariant(tf, before if name or shape else None, after, own)
        elif isinstance(made, ast.Call) and symbols.called(program, made, "tf.concat") and shape:
            axis = syntax.literal(arguments.argument(program, made, "axis"))
            if isinstance(axis, int):
                grown = tuple(None if i == axis % len(shape) else n for i, n in enumerate(shape))
                growing[variable.name] = _invariant(tf, shape, grown, own)
    if name:
        growing.setdefault(name, _invariant(tf, before, after, name))
    if not growing:
        raise Refusal("the loop's variables are not written out")
    loop_options.set_shape_invariants(patch, loop, growing)
    return patch.fix(
        "Tell the loop which sizes change", "Those sizes are `None` in the loop and after it."
    )
