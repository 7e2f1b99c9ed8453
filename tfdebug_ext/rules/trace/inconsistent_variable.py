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
sizes change. The results are those of the eager loop.
"""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import rewrite, statements
from tfdebug_ext.edits.syntax import argument, constant, dotted, find, keyword
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.graph import Shape
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import Value
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.leak import graph_lists
from tfdebug_ext.rules.support.common import offer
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
        match = scene.says(_UNSET)
        assert match
        yield scene.finding(
            _RULE,
            f"`{match[1]}` may have no value here",
            "A graph's loop may run no pass, and either of its branches may be taken. Give "
            "the name a tensor of the right type and shape beforehand.",
        )
    for scene in scenes(trace, probe, _TYPES):
        if len(set(re.findall(_TYPES, scene.failure.message))) > 1 or scene.says("Expected int"):
            yield from _type_changes(scene)


def _list_grows(scene: Scene) -> Iterator[Finding]:
    appends = graph_lists.appends(scene.statement)
    grown = [(name, s) for name, s, _ in appends if isinstance(s, ast.AugAssign)]
    for name, statement in grown[:1]:
        yield scene.finding(
            _RULE,
            f"`{name}` grows in a graph loop",
            "The loop is traced once, so a Python list cannot get an item for each pass.",
            at=statement,
            fixes=offer(partial(_collect, scene)),
        )


def _collect(scene: Scene) -> Fix | None:
    edits = []
    for name in graph_lists.filled_in(scene.syntax, scene.statement):
        held = scene.value(ast.Name(name))
        item = (held and held.item) or Value("symbolic", "", scene.float_type)
        edits += graph_lists.as_tensor_array(scene.syntax, scene.statement, name, item, scene.probe)
    return scene.fix("Collect in a `tf.TensorArray`", "review", "It is read as one tensor.", *edits)


def _assignments(root: ast.AST, name: str) -> list[ast.stmt]:
    return [s for s in find(root, ast.stmt) if name in map(dotted, statements.targets(s))]


def _first_value(scene: Scene, name: str, block: ast.stmt) -> ast.expr | None:
    """What the name was given before the block."""
    earlier = [
        s for s in _assignments(scene.syntax.scope_of(block), name) if s.lineno < block.lineno
    ]
    if not earlier or not isinstance(statement := earlier[-1], ast.Assign):
        return None
    if isinstance(statement.targets[0], ast.Tuple):
        pairs = zip(statement.targets[0].elts, getattr(statement.value, "elts", ()), strict=False)
        return next((value for target, value in pairs if dotted(target) == name), None)
    return statement.value if len(statement.targets) == 1 else None


def _number(node: ast.expr | None) -> ast.Constant | None:
    """The literal of `0` or `tf.constant(0)`."""
    if isinstance(node, ast.Call) and statements.is_named(node, "constant") and len(node.args) == 1:
        node = None if node.keywords else node.args[0]
    return node if isinstance(node, ast.Constant) and type(node.value) in (int, float) else None


def _type_changes(scene: Scene) -> Iterator[Finding]:
    syntax, statement = scene.syntax, scene.statement
    blocks = [
        s
        for s in (statement, *syntax.enclosing(statement))
        if isinstance(s, (*statements.LOOPS, ast.If))
    ]
    named = scene.says(r"'(\w+)' has dtype")
    if named and named[1] == "retval_":
        yield from _result_type(scene)
        return
    involved = {
        n
        for s in statements.feeding(syntax, statement)
        for p in statements.header(s)
        for n, _ in statements.chains(p)
    }
    for block in reversed(blocks):
        stored = (dotted(t) for s in find(block, ast.stmt) for t in statements.targets(s))
        for name in filter(None, dict.fromkeys(stored)):
            if name != named[1] if named else name not in involved and block is not statement:
                continue
            inner = (
                getattr(s, "value", None)
                for s in _assignments(block, name)
                if isinstance(s, ast.Assign)
            )
            options = (
                *(inner if isinstance(block, ast.If) else ()),
                _first_value(scene, name, block),
            )
            for node in options:
                if (
                    (literal := _number(node))
                    and node
                    and (wanted := _wanted(scene, name, literal, block))
                ):
                    yield _retyped(scene, name, node, literal, wanted)
                    return


def _result_type(scene: Scene) -> Iterator[Finding]:
    """AutoGraph makes a variable of what the function returns."""
    syntax = scene.syntax
    scope = syntax.scope_of(scene.statement)
    for given in (r.value for r in find(scope, ast.Return) if syntax.scope_of(r) is scope):
        literal = _number(given)
        if given and literal and (wanted := _wanted(scene, "", literal, scene.statement)):
            yield _retyped(scene, None, given, literal, wanted)
            return


def _wanted(scene: Scene, name: str, literal: ast.Constant, block: ast.stmt) -> str | None:
    own = "int32" if type(literal.value) is int else "float32"
    mentioned = re.findall(_TYPES, scene.failure.message)
    updates = [s for s in _assignments(block, name) if isinstance(s, ast.AugAssign)]
    is_counter = bool(updates) and all(
        type(constant(getattr(s, "value", None))) is int for s in updates
    )
    if own not in mentioned or is_counter or name == dotted(getattr(block, "target", block)):
        return None
    wanted = next((kind for kind in mentioned if kind != own), "float32")
    return None if own == "float32" and "int" in wanted else wanted


def _retyped(
    scene: Scene, name: str | None, node: ast.expr, literal: ast.Constant, wanted: str
) -> Finding:
    syntax, tf = scene.syntax, scene.tf
    if wanted == "float32":
        edit = rewrite.replace(syntax, literal, repr(float(ast.literal_eval(literal))))
    else:
        edit = rewrite.replace(
            syntax, node, f"{tf}.constant({syntax.text(literal)}, {tf}.{wanted})"
        )
    title = f"Start `{name}` as {wanted}" if name else f"Return {wanted} here too"
    fix = scene.fix(title, "review", "The results are those of eager code.", edit)
    return scene.finding(
        _RULE,
        f"`{name}` starts with another type than it is given later"
        if name
        else "The function returns another type from each branch",
        f"In a graph's loop or branch, `{syntax.text(literal)}` becomes a tensor whose type "
        f"is then fixed. The other value is {wanted}.",
        at=syntax.statement_of(node),
        fixes=offer(lambda: fix),
    )


def _parse(text: str) -> Shape:
    return None if text == "<unknown>" else tuple(ast.literal_eval(text))


def _shape_changes(scene: Scene) -> Finding:
    match = scene.says(_GROWS) or scene.says(f"(){_ENTERS}")
    assert match
    name, before, after = match[1], _parse(match[2]), _parse(match[3])
    changed = _assignments(scene.statement, name)
    fix = partial(_loop_options, scene, name) if name else partial(_invariants, scene)
    return scene.finding(
        _RULE,
        f"{f'`{name}`' if name else 'A loop variable'} changes its shape from pass to pass",
        f"It enters the loop with shape {match[2]} and leaves a pass with {match[3]}. A graph loop "
        "must be told which sizes change.",
        at=changed[-1] if changed and changed[-1] is not scene.statement else None,
        fixes=offer(partial(fix, before, after)),
    )


def _invariant(tf: str, before: Shape, after: Shape, name: str | None) -> str:
    """Sizes that stay are taken from the value, since they may differ in the next trace."""
    if before is None or after is None or len(before) != len(after):
        return f"{tf}.TensorShape(None)"
    kept = (f"{name}.shape[{axis}]" if name else str(size) for axis, size in enumerate(before))
    sizes = (
        text if a == b and a is not None else "None"
        for text, a, b in zip(kept, before, after, strict=True)
    )
    return f"{tf}.TensorShape([{', '.join(sizes)}])"


def _loop_options(scene: Scene, name: str, before: Shape, after: Shape) -> Fix | None:
    syntax, tf, loop = scene.syntax, scene.tf, scene.statement
    if not isinstance(loop, statements.LOOPS):
        return None
    first = _first_value(scene, name, loop)
    if before == () and after and None not in after and (literal := _number(first)) and first:
        filled = (
            f"{tf}.fill({list(after)}, {float(ast.literal_eval(literal))!r})"
            if literal.value
            else f"{tf}.zeros({list(after)})"
        )
        edit = rewrite.replace(syntax, first, filled)
        return scene.fix(
            f"Start `{name}` with its later shape", "review", "The sum is the same.", edit
        )
    growing = {name: _invariant(tf, before, after, name)}
    for statement in find(loop, ast.Assign):
        other, value = dotted(statement.targets[0]), scene.value(statement.targets[0])
        joins = statements.is_named(statement.value, "concat") and other in dict(
            statements.chains(statement.value)
        )
        if (
            other
            and other != name
            and joins
            and value
            and value.shape
            and isinstance(statement.value, ast.Call)
        ):
            with contextlib.suppress(ValueError, TypeError, IndexError):
                grown = list(value.shape)
                grown[ast.literal_eval(argument(statement.value, 1, "axis") or "")] = None
                growing[other] = _invariant(tf, value.shape, tuple(grown), other)
    pairs = ", ".join(f"({key}, {shape})" for key, shape in growing.items())
    given = [c for c in find(loop.body[0], ast.Call) if statements.is_named(c, "set_loop_options")]
    edits: list[Edit]
    if (
        given
        and (listed := keyword(given[0], "shape_invariants"))
        and getattr(listed.value, "elts", None)
    ):
        edits = rewrite.wrap(
            syntax, [*getattr(listed.value, "elts", ())][-1], "", f", ({name}, {growing[name]})"
        )
    elif given:
        edits = rewrite.set_keyword(syntax, given[0], "shape_invariants", f"[{pairs}]")
    else:
        lines = [
            f"{tf}.autograph.experimental.set_loop_options(",
            f"    shape_invariants=[{pairs}]",
            ")",
        ]
        edits = [rewrite.insert_before(syntax, loop.body[0], lines)]
    return scene.fix(
        "Tell the loop which sizes change",
        "review",
        "Those sizes are `None` in the loop and after it.",
        *edits,
    )


def _invariants(scene: Scene, before: Shape, after: Shape) -> Fix | None:
    syntax, tf = scene.syntax, scene.tf
    call = next(
        (c for c in syntax.calls_at(scene.frame.line) if statements.is_named(c, "while_loop")), None
    )
    listed = argument(call, 2, "loop_vars") if call else None
    if (
        call is None
        or not isinstance(listed, ast.List | ast.Tuple)
        or keyword(call, "shape_invariants")
    ):
        return None
    shapes = []
    for node in listed.elts:
        value = scene.value(node)
        if _number(node) or (value and value.number is not None):
            shapes.append(f"{tf}.TensorShape([])")
        elif value is None or value.shape == before:
            shapes.append(
                _invariant(tf, before, after, dotted(node)) if value else f"{tf}.TensorShape(None)"
            )
        else:
            shapes.append(
                f"{syntax.text(node)}.shape" if value.dtype else f"{tf}.TensorShape(None)"
            )
    text = f"[{', '.join(shapes)}]" if isinstance(listed, ast.List) else f"({', '.join(shapes)},)"
    edits = rewrite.set_keyword(syntax, call, "shape_invariants", text)
    return scene.fix(
        "Tell the loop which sizes change",
        "review",
        "Those sizes are `None` in the loop and after it.",
        *edits,
    )
