"""An eager jacobian or `vectorized_map` is called again and again, and builds a graph each time.

pfor works on graphs, so in eager code every call traces and vectorizes anew, which usually takes
far longer than the arithmetic. The rule speaks from the fifth call with the same shapes on.

## Broken

```python
import tensorflow as tf

def newton_step(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        residual = x**3 + x - 2.0
    slope = tape.jacobian(residual, x)  # the whole matrix
    return x - tf.linalg.solve(slope, residual[:, None])[:, 0]

result = tf.fill([3], 2.5)
for _ in range(6):
    result = newton_step(result)
```

## Fixed

```python
import tensorflow as tf

@tf.function
def newton_step(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        residual = x**3 + x - 2.0
    slope = tape.jacobian(residual, x)  # the whole matrix
    return x - tf.linalg.solve(slope, residual[:, None])[:, 0]

result = tf.fill([3], 2.5)
for _ in range(6):
    result = newton_step(result)
```

## Fix safety

`review`: the function's Python then runs only when it is traced. Where it needs values or has an
effect, or the tape stands in the loop itself, only the tape and its jacobian move into a traced
function. There is no fix where a Python value that they read changed between the calls.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import partial

from tfdebug_ext.edits import blocks, names, rewrite
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import (
    DEFINITIONS,
    Syntax,
    dotted,
    find,
    last_name,
    parameters,
    syntax_of,
)
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Call, Repeats
from tfdebug_ext.rules.pfor.text import references
from tfdebug_ext.rules.support import pfor_calls as calls
from tfdebug_ext.rules.support.common import offer

MIN_REPEATS = 4
_NEEDS_VALUES = ("numpy", "item", "tolist", "float", "int", "bool", "print")
_HAS_EFFECTS = ("next", "input", "append", "extend", "add", "update", "pop", "Variable")
_TRACEABLE = ("tensorflow", "keras", "tf_keras", "tfdebug_ext", "builtins", "functools")
_TRACED = "Its Python now runs only when it is traced, once for each shape."


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    told = set()
    for call in probe.pfor.calls():
        repeats = call.repeats
        if (
            not repeats
            or repeats.count < MIN_REPEATS
            or call.switched_off
            or call.stack[-1:] in told
        ):
            continue
        told.add(call.stack[-1:])
        fixes = (partial(way, call, repeats, trace, probe) for way in (_decorate, _extract))
        yield Finding(
            rule="rebuilt-jacobian",
            family="pfor",
            severity="warning",
            message=f"`{call.api}` builds a new graph on every call",
            explanation="In eager code pfor traces and vectorizes each call anew. "
            f"{repeats.count:,} calls from this line repeated an earlier one's shapes, and took "
            f"{repeats.seconds:.2f} s. Inside a `tf.function` that work is done once.",
            location=calls.locate(call, trace, probe),
            fixes=offer(*fixes)[:1],
            function=call.function if call.function in trace.by_key else None,
        )


def _decorate(call: Call, repeats: Repeats, trace: Trace, probe: Probe) -> Fix:
    syntax, node = calls.in_source(call, probe)
    function = syntax.function_of(node)
    if function is None or function.decorator_list or syntax.function_of(function):
        raise CannotEdit("no plain function holds the call")
    if any(isinstance(a, ast.For | ast.While) for a in syntax.enclosing(node)):
        raise CannotEdit("the loop would be unrolled")
    own = blocks.joined(blocks.Piece((), writes=blocks.writes_of(s)) for s in function.body).writes
    given = set(parameters(function))
    _refuse_to_freeze(syntax, function.body, repeats, own - given, given, trace, probe)
    tf, imports = names.tensorflow(syntax, probe)
    edit = rewrite.add_decorator(syntax, function, f"{tf}.function", function)
    return Fix(f"Trace `{function.name}` once", "review", _TRACED, (*imports, edit))


def _extract(call: Call, repeats: Repeats, trace: Trace, probe: Probe) -> Fix:
    """Move the tape and its jacobian to a function of their own, outside of the loop."""
    syntax, node = calls.in_source(call, probe)
    last = syntax.statement_of(node)
    block: list[ast.stmt] = getattr(syntax.parent(last), "body", [])
    first = last
    if call.api != "vectorized_map":
        first = syntax.statement_of(calls.tape_of(call, probe)[1])
        first = next((s for s in (first, *syntax.ancestors(first)) if s in block), first)
    if first not in block or last not in block or not isinstance(last, ast.Assign | ast.Return):
        raise CannotEdit("the tape and the jacobian are not in one block")
    end = block.index(last) + 1
    tapes = {
        item.optional_vars.id
        for w in find(first, ast.With)
        for item in w.items
        if isinstance(item.optional_vars, ast.Name)
    }
    end = max(
        [end, *(i + 1 for i, s in enumerate(block) if i >= end and blocks.reads_of(s) & tapes)]
    )
    moved, scope = block[block.index(first) : end], syntax.scope_of(node)
    pieces = [blocks.piece(syntax, statement) for statement in moved]
    body, outer = (
        blocks.joined(pieces),
        [a for a in syntax.ancestors(node) if a in syntax.tree.body],
    )
    if syntax.class_of(node) or isinstance(outer[0], ast.With) or outer[0] in moved:
        raise CannotEdit("there is no place for a function outside of the loop")
    local = blocks.writes_of(outer[0])
    if isinstance(scope, DEFINITIONS):
        local = frozenset(parameters(scope)).union(*map(blocks.writes_of, scope.body))
        local |= frozenset() if scope is outer[0] else frozenset(repeats.changing)
    given = sorted(_read_first(moved) & local)
    if scope is not outer[0] and scope is not syntax.tree:
        raise CannotEdit("the function is nested")
    _refuse_to_freeze(syntax, moved, repeats, body.writes - set(given), set(given), trace, probe)
    elsewhere = {
        n.id for n in find(scope, ast.Name) if not any(syntax.contains(s, n) for s in moved)
    }
    kept = blocks.writes_of(last) | (body.writes & (elsewhere | set(given)))
    results = ", ".join(sorted(kept - tapes))
    tf, imports = names.tensorflow(syntax, probe)
    name = names.unused(syntax, "traced_map" if call.api == "vectorized_map" else "traced_jacobian")
    returns = isinstance(moved[-1], ast.Return)
    lines = list(blocks.indented(body, "    ").lines)
    while not lines[0]:
        del lines[0]
    signature = f"{name}({', '.join(given)})"
    lines = [
        f"@{tf}.function",
        f"def {signature}:",
        *lines,
        *[f"    return {results}"] * (not returns),
        "",
    ]
    span = blocks.first_line(syntax, first), moved[-1].end_lineno or 0
    use = [("return " if returns else f"{results} = ") + signature]
    edits = (
        rewrite.insert_before(syntax, outer[0], lines),
        rewrite.replace_lines(syntax, *span, rewrite.indentation(syntax, first), use),
    )
    return Fix(f"Move it to a traced function, `{name}`", "review", _TRACED, (*imports, *edits))


def _read_first(statements: Sequence[ast.stmt]) -> set[str]:
    """The names that are read before these statements bind them."""
    read: set[str] = set()
    bound: set[str] = set()
    pending = list(statements)
    while pending:
        if isinstance(statement := pending.pop(0), ast.With):
            read |= {name for item in statement.items for name in blocks.reads_of(item)} - bound
            bound |= {name for item in statement.items for name in blocks.writes_of(item)}
            pending[:0] = statement.body
        else:
            inner = {a.arg for a in find(statement, ast.arg)}
            read |= blocks.reads_of(statement) - bound - inner
            bound |= set() if hasattr(statement, "orelse") else blocks.writes_of(statement)
    return read


def _refuse_to_freeze(
    syntax: Syntax,
    statements: Sequence[ast.stmt],
    repeats: Repeats,
    own: frozenset[str],
    given: set[str],
    trace: Trace,
    probe: Probe,
) -> None:
    """`own` are names that the code binds itself, and `given` would be its arguments."""
    pending = [(syntax, statement, own, given & repeats.tensors) for statement in statements]
    seen = set()
    while pending:
        syntax, root, local, passed = pending.pop()
        for name, _ in references(root):
            if name in repeats.changing and name not in local and name not in passed:
                raise CannotEdit("a value would be frozen, or cause a trace on each call")
            if (
                name not in seen
                and name not in local
                and (found := _definition(name, trace, probe))
            ):
                seen.add(name)
                inner = blocks.writes_of(ast.Module(found[1].body, [])) | set(parameters(found[1]))
                pending.append((*found, inner, set()))
        for node in ast.walk(root):
            stored = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(
                node.ctx, ast.Store
            )
            if stored or isinstance(
                node, ast.Global | ast.Nonlocal | ast.Yield | ast.JoinedStr | ast.Assert
            ):
                raise CannotEdit("the code has an effect in Python")
            if isinstance(node, ast.Call) and _needs_python(syntax, node, probe):
                raise CannotEdit("the code needs values")


def _definition(name: str, trace: Trace, probe: Probe) -> tuple[Syntax, ast.FunctionDef] | None:
    symbol = probe.resolve(name)
    for syntax in (
        map(syntax_of, reversed(trace.sources)) if symbol and symbol.module == "__main__" else ()
    ):
        for node in reversed(syntax.tree.body):
            if isinstance(node, ast.FunctionDef) and node.name == name:
                return syntax, node
    return None


def _needs_python(syntax: Syntax, call: ast.Call, probe: Probe) -> bool:
    symbol, name = names.resolve(syntax, call.func, probe), last_name(call.func)
    package = symbol.module.partition(".")[0] if symbol else None
    if package == "tensorflow" and name != "Variable":
        return name == "numpy"
    root = probe.resolve((dotted(call.func) or "").partition(".")[0])
    foreign = root is not None and root.name == "" and not root.module.startswith(_TRACEABLE)
    return (
        name in _NEEDS_VALUES + _HAS_EFFECTS
        or foreign
        or package not in (None, "__main__", *_TRACEABLE)
    )
