"""Other spellings, which pfor can vectorize, for the ops that it runs in a loop."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import Syntax, constant, find, syntax_of
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Fallback, Vectorization
from tfdebug_ext.rules.pfor import masking, swaps
from tfdebug_ext.rules.pfor.swaps import Site
from tfdebug_ext.rules.pfor.text import is_repeatable, operand
from tfdebug_ext.rules.support import pfor_calls as calls
from tfdebug_ext.rules.support.common import offer

_MASKED = "Reduce under a mask, with `tf.where`"
_AT_ONCE = "The same results. Every row keeps its full length, so all rows run at once."


def culprit(fallback: Fallback, function: int, trace: Trace, probe: Probe) -> calls.Culprit:
    """Indexing is no call, so it has to be looked for."""
    found = calls.culprit(fallback.source, function, trace, probe)
    if (found.origin.api or "").endswith(("_slice_helper", "_slice_helper_var", "getitem")):
        syntax = syntax_of(found.frame.source)
        if len(nodes := _computed_indexing(syntax, found.frame.line)) == 1:
            return replace(found, name=syntax.text(nodes[0]), location=syntax.location(nodes[0]))
    return found


def rewrites(fallback: Fallback, vectorization: Vectorization, probe: Probe) -> tuple[Fix, ...]:
    build = next((b for op, b in _REWRITES.items() if fallback.op.startswith(op)), None)
    origin = probe.pfor.origin(fallback.source)
    if build is None or not origin.stack:
        return ()
    # The same line may be traced many times, from a helper or in chunks.
    alike = sum(
        other.op == fallback.op and probe.pfor.origin(other.source).stack == origin.stack
        for other in vectorization.fallbacks
    )
    frame, graph = origin.stack[-1], probe.graph(fallback.source.graph)
    site = Site(syntax_of(frame.source), frame.line, fallback, max(alike, 1), graph, probe)
    return offer(lambda: build(site))


def _computed_indexing(syntax: Syntax, line: int) -> list[ast.Subscript]:
    """The subscripts on a line with more than literals between their brackets."""
    statement = syntax.statement_at(line)
    return [
        node
        for node in (find(statement, ast.Subscript) if statement else ())
        if syntax.statement_of(node) is statement and isinstance(node.ctx, ast.Load)
        if node.lineno <= line <= (node.end_lineno or line)
        if any(not syntax.text(n).endswith("newaxis") for n in _roots(node.slice))
    ]


def _roots(index: ast.expr) -> list[ast.expr]:
    if isinstance(index, ast.Tuple | ast.Slice | ast.UnaryOp):
        inner = (n for n in ast.iter_child_nodes(index) if isinstance(n, ast.expr))
        return [root for part in inner for root in _roots(part)]
    return [] if isinstance(index, ast.Constant) else [index]


def _where(site: Site) -> Fix:
    syntax, tf = site.syntax, site.tf
    if site.calls("where_v2", "where") and not site.calls("boolean_mask_v2", "boolean_mask"):
        searches = [
            c for c in site.calls("where_v2", "where") if len(c.args) == 1 and not c.keywords
        ]
        if len(searches) == 1:
            return _first_true(site, searches[0])
    found: list[ast.expr] = [*site.calls("boolean_mask_v2", "boolean_mask")]
    found = found or [*_computed_indexing(syntax, site.line)]
    part = site.graph.parts[site.fallback.source.graph]
    scope = site.fallback.source.name.rpartition("/")[0]
    gather = part.by_name.get(f"{scope}/GatherV2")
    flattened = part.by_name[part.by_name[site.fallback.source.name].inputs[0].node]
    mask = part.by_name[flattened.inputs[0].node].outputs[0].shape if flattened.inputs else None
    if len(found) != 1 or site.alike > 1 or gather is None or not mask:
        raise CannotEdit("the selections cannot be told apart")
    if len(mask) > 1 and len(gather.outputs[0].shape or ()) != 1:
        raise CannotEdit("the mask spans only some of the axes")
    chosen = masking.by_mask(syntax, found[0], gather.outputs[0], flattens=len(mask) > 1)
    return site.fix(_MASKED, "safe", _AT_ONCE, masking.masked(syntax, chosen, tf, site.probe))


def _first_true(site: Site, search: ast.Call) -> Fix:
    syntax, tf = site.syntax, site.tf
    outer, given = syntax.parent(search), site.input(0)
    is_mask = given.dtype == "bool" and len(given.shape or ()) == 1
    for node in (outer, outer and syntax.parent(outer)):
        first = isinstance(node, ast.Subscript) and ast.unparse(node).endswith(
            (")[0, 0]", ")[0][0]")
        )
        if first and isinstance(node, ast.expr) and is_mask:
            text = f"{tf}.argmax({tf}.cast({syntax.text(search.args[0])}, {tf}.int32))"
            effect = "The same index. A row with no match gives 0, where it would have raised."
            title = "Find the first match with `tf.argmax`"
            return site.fix(title, "review", effect, site.swap(node, text))
    raise CannotEdit("all the matches are used")


def _slice(site: Site) -> Fix:
    syntax, tf = site.syntax, site.tf
    found = _computed_indexing(syntax, site.line)
    nested = any(syntax.contains(a, b) for a in found for b in found)
    if len(found) != site.alike or nested or site.fallback.op.endswith("Grad"):
        raise CannotEdit("the subscripts cannot be told apart")
    negative = site.probe.pfor.takes_negative(site.fallback)
    cut = found[0].slice
    if len(found) == 1 and isinstance(cut, ast.Slice) and _width(cut) is None:
        if negative:
            raise CannotEdit("the length counts from the end")
        chosen = masking.by_slice(syntax, found[0], site.result, tf)
        edits = masking.masked(syntax, chosen, tf, site.probe)
        return site.fix(_MASKED, "review", f"{_AT_ONCE} No bound may be negative.", edits)
    edits = [e for node in found for e in site.swap(node, _gathered(site, node, negative))]
    effect = "The same values for an index within bounds. "
    effect += "One past them wraps around." if negative else "None may be negative."
    return site.fix("Index with `tf.gather`", "review", effect, edits)


def _width(cut: ast.Slice) -> ast.expr | None:
    """`width` in `start : start + width`."""
    end = cut.upper
    if cut.lower and not cut.step and isinstance(end, ast.BinOp) and isinstance(end.op, ast.Add):
        for start, width in ((end.left, end.right), (end.right, end.left)):
            if ast.dump(start) == ast.dump(cut.lower):
                return width
    return None


def _gathered(site: Site, node: ast.Subscript, negative: bool) -> str:
    syntax, tf = site.syntax, site.tf
    text, axis = syntax.text(node.value), 0
    index_type = f"{tf}.{site.input(1).dtype}"
    for part in node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]:
        along = f", axis={axis}" * bool(axis)
        if isinstance(part, ast.Slice) and not (part.lower or part.upper or part.step):
            axis += 1
        elif isinstance(part, ast.Slice):
            if negative or not (width := _width(part)) or not part.lower:
                raise CannotEdit("the slice has no fixed width")
            steps = f"{tf}.range({syntax.text(width)}, dtype={index_type})"
            text, axis = (
                f"{tf}.gather({text}, {operand(syntax, part.lower)} + {steps}{along})",
                axis + 1,
            )
        elif not _roots(part) and (type(constant(part)) is not int):
            raise CannotEdit("a new axis, an ellipsis or an index from the end")
        elif syntax.text(part).endswith("newaxis") or (
            negative and not is_repeatable(syntax, node)
        ):
            raise CannotEdit("a new axis")
        else:
            index = syntax.text(part)
            if negative:
                index = f"{operand(syntax, part)} % {tf}.shape({text}, {index_type})[{axis}]"
            text = f"{tf}.gather({text}, {index}{along})"
    return text


_REWRITES: dict[str, Callable[[Site], Fix]] = {
    "Where": _where,
    "StridedSlice": _slice,
    **swaps.BY_OP,
}
