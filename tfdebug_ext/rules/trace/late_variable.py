"""A function creates variables after its first trace.

A `tf.function` may create variables only once, on its first call. A layer, metric, optimizer or
`tf.Variable` that is made inside it would be new on every trace. A second optimizer or model that
it meets later has yet to make its own.

## Broken

```python
import keras
import tensorflow as tf

class Net(keras.layers.Layer):
    def __init__(self):
        super().__init__()

    def call(self, x):
        return keras.layers.Dense(1)(x)  # the head

net = Net()
result = tf.function(lambda x: net(x))(tf.ones((2, 3)))
```

## Fixed

```python
import keras
import tensorflow as tf

class Net(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1)

    def call(self, x):
        return self.dense(x)  # the head

net = Net()
result = tf.function(lambda x: net(x))(tf.ones((2, 3)))
```

## Fix safety

`review`: the object is made once, so its weights last from call to call, and can learn. A variable
that only served as a running total becomes a plain tensor. An optimizer is built before the call.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import blocks, names, rewrite, statements
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import Definition, dotted, find, last_name, parameters
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import OPTIMIZER_STEPS, offer
from tfdebug_ext.rules.support.scenes import Scene, scenes
from tfdebug_ext.rules.trace import fresh_trace, sizes, variables

_REFUSED = (
    r"only supports singleton tf.Variables|Creating variables on a non-first call"
    r"|cannot add new elements of state|initial_value.* could not be lifted"
)
_STATEFUL = re.compile(r"keras\.src\.(layers|metrics|optimizers|models|engine|applications)")
_UPDATES = {"assign": "=", "assign_add": "+=", "assign_sub": "-="}


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for failed in scenes(trace, probe, _REFUSED):
        made = ((scene, _makers(scene)) for scene in failed.outward() if scene.frame.function)
        scene, calls = next(
            ((s, c) for s, c in made if c and s.frame.function not in variables.SET_UP),
            (failed, []),
        )
        if scene.frame.function and calls and _is_traced(scene):
            yield scene.finding(
                "late-variable",
                f"`{dotted(calls[0].func)}` makes new variables each time the function is traced",
                "A `tf.function` may create variables only on its first trace. Make the object "
                "once, outside the traced code.",
                at=calls[0],
                fixes=offer(partial(_as_tensor, scene, calls[0]), partial(_make_once, scene))[:2],
            )
            continue
        slots = probe.python.unbuilt_optimizer(failed.failure.key)
        yield failed.finding(
            "late-variable",
            f"{'This optimizer' if slots else 'This line'} creates its variables too late",
            "A `tf.function` may create variables only on its first call, and this is a later one. "
            "Build the object before the call, or give it a `tf.function` of its own.",
            fixes=offer(partial(_build_first, failed, slots), partial(_own_function, failed)),
        )


def _is_traced(scene: Scene) -> bool:
    function = scene.trace.by_key.get(scene.failure.function or 0)
    return function is None or scene.frame not in function.called_from


def _is_maker(scene: Scene, call: ast.Call) -> bool:
    symbol = names.resolve(scene.syntax, call.func, scene.probe)
    if (called := scene.value(call.func)) and called.kind in ("layer", "metric"):
        return False
    if symbol is None:
        return last_name(call.func) == "add_weight"
    if symbol.module == "__main__" and symbol.name[:1].isupper():
        return scene.probe.python.makes_state(dotted(call.func) or "")
    return symbol.name == "Variable" or (
        symbol.name[:1].isupper() and bool(_STATEFUL.search(symbol.module))
    )


def _makers(scene: Scene) -> list[ast.Call]:
    """The calls that made what the failing statement uses, nearest first."""
    fed = reversed(statements.feeding(scene.syntax, scene.statement))
    own = [
        c
        for s in fed
        for part in statements.header(s)
        for c in find(part, ast.Call)
        if _is_maker(scene, c)
    ]
    guarded = (
        c
        for c in own
        if not any(isinstance(o, ast.If) for o in scene.syntax.enclosing(c))
        or scene.syntax.statement_of(c) is scene.statement
    )
    return list(guarded)


def _as_tensor(scene: Scene, call: ast.Call) -> Fix | None:
    """A variable that is only a local total, or a copy of an argument."""
    syntax, statement, function = scene.syntax, scene.statement, scene.syntax.function_of(call)
    if function is None or last_name(call.func) != "Variable" or not call.args:
        return None
    name = (
        dotted(statement.targets[0])
        if isinstance(statement, ast.Assign) and statement.value is call
        else None
    )
    if name is None or "." in name:
        return None
    uses = [
        syntax.parent(n)
        for n in find(function, ast.Name)
        if n.id == name and isinstance(n.ctx, ast.Load)
    ]
    updates = [
        syntax.parent(u) for u in uses if isinstance(u, ast.Attribute) and u.attr in _UPDATES
    ]
    looped = any(
        isinstance(o, statements.LOOPS)
        for update in updates
        if update
        for o in syntax.enclosing(update)
    )
    is_local = bool(statements.free_names(call) & statements.local_names(function) - {"self"})
    sliced = any(
        isinstance(u, ast.Subscript) and isinstance(syntax.parent(u), ast.Attribute) for u in uses
    )
    learns = any(statements.is_named(c, *OPTIMIZER_STEPS) for c in find(function, ast.Call))
    if (
        not (looped or is_local)
        or sliced
        or (learns and not looped)
        or "random" in syntax.text(call)
    ):
        return None
    dtype = next((f", {syntax.text(k)}" for k in call.keywords if k.arg == "dtype"), "")
    edits = [
        rewrite.replace(
            syntax, call, f"{scene.tf}.convert_to_tensor({syntax.text(call.args[0])}{dtype})"
        )
    ]
    for update in updates:
        if not isinstance(update, ast.Call) or not isinstance(syntax.parent(update), ast.Expr):
            raise CannotEdit("the update's result is used")
        sign = _UPDATES[last_name(update.func) or ""]
        edits.append(
            rewrite.replace(syntax, update, f"{name} {sign} {syntax.text(update.args[0])}")
        )
    for block in (b for b in find(function, ast.With) if b.lineno > call.lineno):
        tape = block.items[0].optional_vars
        if tape and statements.is_named(block.items[0].context_expr, "GradientTape"):
            edits.append(
                rewrite.insert_before(syntax, block.body[0], [f"{syntax.text(tape)}.watch({name})"])
            )
    return scene.fix(
        f"Make `{name}` a plain tensor",
        "review",
        "It starts afresh in each call, as it does in eager code.",
        *edits,
    )


def _make_once(scene: Scene) -> Fix | None:
    syntax, function = scene.syntax, scene.syntax.function_of(scene.statement)
    if function is None:
        return None
    owner = syntax.class_of(function) if parameters(function)[:1] == ["self"] else None
    calls = [
        call for part in function.body for call in find(part, ast.Call) if _is_maker(scene, call)
    ]
    lines: list[str] = []
    edits: list[Edit] = []
    for call in (c for c in calls if not any(syntax.contains(other, c) for other in calls)):
        line, edit = _hoisted(scene, call, function, "self." * bool(owner), lines)
        lines.append(line)
        edits.append(edit)
    if owner:
        edits.append(statements.add_to_init(syntax, owner, lines))
    elif syntax.parent(function) is syntax.tree or syntax.function_of(function):
        callers = [c for c in find(syntax.tree, ast.Call) if last_name(c.func) == function.name]
        if not function.decorator_list and sum(bool(syntax.function_of(c)) for c in callers) > 1:
            raise CannotEdit("its callers would share the weights")
        edits.append(statements.insert_lines(syntax, function, [*lines, ""]))
    else:
        return None
    effect = "Its variables last from one call to the next, where each eager call made new ones."
    return scene.fix("Make it once, outside the traced code", "review", effect, *edits)


def _hoisted(
    scene: Scene, call: ast.Call, function: Definition, prefix: str, earlier: list[str]
) -> tuple[str, Edit]:
    """The line that makes the object, and the edit to where it was made."""
    syntax, statement = scene.syntax, scene.syntax.statement_of(call)
    if any(
        isinstance(o, (*statements.LOOPS, *statements.COMPREHENSIONS))
        for o in syntax.enclosing(call)
    ):
        raise CannotEdit("each pass makes its own")
    text = syntax.text(call)
    for read in sizes.reads(syntax, call):
        value = scene.value(read.tensor)
        if (
            value
            and value.shape
            and read.axis
            and (size := value.shape[read.axis :][:1])
            and size[0]
        ):
            text = text.replace(syntax.text(read.node), str(size[0]))
    if statements.free_names(ast.parse(f"({text})")) & statements.local_names(function) - {"self"}:
        raise CannotEdit("it is made from the call's own values")
    target = (
        statement.targets[0]
        if isinstance(statement, ast.Assign) and statement.value is call
        else None
    )
    name = dotted(target) if target else None
    fits = name and name.startswith(prefix) and name.count(".") == prefix.count(".")
    is_free = prefix or not any(name in blocks.writes_of(s) for s in syntax.tree.body)
    symbol = names.resolve(syntax, call.func, scene.probe)
    if fits and is_free and name and call.args and _is_scratch(name, function):
        return f"{name} = {text}", rewrite.replace(
            syntax, statement, f"{name}.assign({syntax.text(call.args[0])})"
        )
    if fits and is_free and symbol and "metrics" in symbol.module:
        return f"{name} = {text}", rewrite.replace(syntax, statement, f"{name}.reset_state()")
    if fits and is_free and len(statements.siblings(syntax, statement)) > 1:
        return f"{name} = {text}", rewrite.remove_statement(syntax, statement)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", last_name(call.func) or "state").lower()
    stem = name if name and prefix and "." not in name else words
    taken = {node.attr for node in find(syntax.tree, ast.Attribute)} if prefix else set()
    options = (stem if number == 1 else f"{stem}_{number}" for number in range(1, 100))
    free = (
        o
        for o in options
        if o not in taken and not any(line.startswith(f"{prefix}{o} ") for line in earlier)
    )
    chosen = prefix + next(free) if prefix else names.unused(syntax, next(free))
    return f"{chosen} = {text}", rewrite.replace(syntax, call, chosen)


def _is_scratch(name: str, function: Definition) -> bool:
    """A variable that is written part by part is a buffer, which each call starts afresh."""
    methods = (node for node in find(function, ast.Attribute) if node.attr in _UPDATES)
    return any(
        isinstance(m.value, ast.Subscript) and dotted(m.value.value) == name for m in methods
    )


def _call_site(scene: Scene) -> tuple[Scene, ast.stmt]:
    outer = list(scene.outward())[-1]
    if outer.frame.function is not None:
        raise CannotEdit("the call is not in a cell's own code")
    return outer, outer.statement


def _build_first(scene: Scene, slots: tuple[str | None, str | None] | None) -> Fix | None:
    if not slots or not all(slots):
        return None
    outer, statement = _call_site(scene)
    syntax, (optimizer, weights) = outer.syntax, slots
    top = statements.outermost(syntax, statement)
    rebound = {dotted(t) for s in find(top, ast.stmt) for t in statements.targets(s)}
    roots = set(re.findall(r"(?<![.\w])\w+", f"{optimizer} {weights}"))
    line = f"{optimizer}.build({weights})"
    if rebound & roots:
        edit = rewrite.insert_before(
            syntax, statement, [f"if not {optimizer}.built:", f"    {line}"]
        )
    else:
        edit = rewrite.insert_before(syntax, top, [line])
    return outer.fix(
        "Build the optimizer before the call", "safe", "It makes the same slots, only sooner.", edit
    )


def _own_function(scene: Scene) -> Fix | None:
    newest = scene.trace.functions[-1] if scene.trace.functions else None
    if (function := scene.trace.by_key.get(scene.failure.function or 0, newest)) is None:
        return None
    outer, statement = _call_site(scene)
    lines, edits = fresh_trace.wrap_again(function, outer.syntax, scene.trace, scene.probe)
    given = {name for part in statements.header(statement) for name, _ in statements.chains(part)}
    around = statements.outermost(outer.syntax, statement)
    binding = [
        s
        for s in find(around, ast.stmt)
        if s.lineno < statement.lineno
        for value in [outer.value(t) for t in statements.targets(s) if dotted(t) in given]
        if value and value.kind in ("layer", "optimizer", "metric", "other")
    ]
    edits.append(
        fresh_trace.insert(outer.frame, (outer.syntax, binding[-1]) if binding else None, lines)
    )
    effect = "The new function may create the variables on its own first call."
    return outer.fix("Give the new object a `tf.function` of its own", "review", effect, *edits)
