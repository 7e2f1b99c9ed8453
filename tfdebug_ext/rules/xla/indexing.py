"""Rewrites indexing as `tf.gather`, which XLA does at run time and from the true size."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import Syntax, constant, find, last_name, names_in, syntax_of
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame

Spell = Callable[[ast.expr, str, int], str | None]
"""From an index, the tensor's text and the axis, to the indices to gather. None to leave it."""


def _subscripts(syntax: Syntax, line: int) -> Iterator[ast.Subscript]:
    statement = syntax.statement_at(line)
    for item in find(statement, ast.Subscript) if statement else ():
        is_shape = last_name(getattr(item.value, "func", item.value)) == "shape"
        if (
            syntax.statement_of(item) is statement
            and isinstance(item.ctx, ast.Load)
            and not is_shape
        ):
            yield item


def _gathers(frame: Frame, tf: str, spell: Spell) -> list[Edit]:
    syntax, edits = syntax_of(frame.source), []
    for item in _subscripts(syntax, frame.line):
        indices = item.slice.elts if isinstance(item.slice, ast.Tuple) else [item.slice]
        tensor = syntax.text(item.value)
        if "#" in syntax.text(item) or "random" in tensor:
            continue
        for axis, index in enumerate(indices):
            if (gathered := spell(index, tensor, axis)) is not None:
                rest = [":"] * (axis + isinstance(index, ast.Slice))
                rest += map(syntax.text, indices[axis + 1 :])
                text = f"{tf}.gather({tensor}, {gathered}{f', axis={axis}' * bool(axis)})"
                text += f"[{', '.join(rest)}]" if set(rest) - {":"} else ""
                edits.append(rewrite.replace(syntax, item, text))
            if not isinstance(index, ast.Slice) or index.lower or index.upper or index.step:
                break
    if any(a.overlaps(b) for a in edits for b in edits):
        raise rewrite.CannotEdit("one index is inside another")
    return edits


def _negative(node: ast.expr | None) -> int | None:
    number = (
        constant(node.operand)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
        else None
    )
    return number if type(number) is int else None


def from_the_front(frame: Frame, probe: Probe) -> Fix | None:
    tf, imports = names.tensorflow(syntax_of(frame.source), probe)

    def spell(index: ast.expr, tensor: str, axis: int) -> str | None:
        back = _negative(index)
        return f"{tf}.shape({tensor})[{axis}] - {back}" if back else None

    # With two such indices on a line, one may be into a Python list.
    if len(edits := _gathers(frame, tf, spell)) != 1:
        return None
    effect = "The same result as without XLA: `tf.shape` gives the true size."
    return Fix("Count from the true end, with `tf.gather`", "safe", effect, (*imports, *edits))


def at_run_time(frame: Frame, varying: set[str], probe: Probe) -> Fix | None:
    """For `x[i]` and `x[i : i + n]`, where `i` is computed from the names in `varying`."""
    syntax = syntax_of(frame.source)
    tf, imports = names.tensorflow(syntax, probe)

    def spell(index: ast.expr, tensor: str, axis: int) -> str | None:
        if not names_in(index) & varying:
            return None
        if not isinstance(index, ast.Slice):
            return syntax.text(index)
        start, end = index.lower, index.upper
        if not start or index.step or not isinstance(end, ast.BinOp):
            return None
        is_window = isinstance(end.op, ast.Add) and ast.dump(end.left) == ast.dump(start)
        if not is_window or names_in(end.right) & varying:
            return None
        return f"{syntax.text(start)} + {tf}.range({syntax.text(end.right)})"

    if not (edits := _gathers(frame, tf, spell)):
        return None
    return Fix(
        "Index at run time, with `tf.gather`",
        "review",
        "The same results for an index that lies inside the tensor, from one compilation. A "
        "negative index no longer counts from the back, and a window is no longer cut at the end.",
        (*imports, *edits),
    )
