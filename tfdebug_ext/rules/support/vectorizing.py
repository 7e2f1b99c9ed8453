"""Other spellings, which pfor can vectorize, for the ops that it runs in a loop."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfdebug_ext.analysis import symbols, syntax
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph, NodeRef, TensorType
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Fallback, Vectorization
from tfdebug_ext.refactor import indexing, masking, replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.refactor.tables import pfor_swaps
from tfdebug_ext.rules.support import pfor_calls
from tfdebug_ext.rules.support.goals import program_of
from tfdebug_ext.rules.support.pfor_calls import Culprit

_MASKED = "Reduce under a mask, with `tf.where`"
_AT_ONCE = "The same results. Every row keeps its full length, so all rows run at once."
_DRAWS = ("normal", "uniform", "truncated_normal")
"""A `Generator` and `tf.random` take the same arguments for these."""


def culprit(fallback: Fallback, function: int, trace: Trace, probe: Probe) -> Culprit:
    """Indexing is no call, so it has to be looked for."""
    found = pfor_calls.culprit(fallback.source, function, trace, probe)
    slices = (found.origin.api or "").endswith(("_slice_helper", "_slice_helper_var", "getitem"))
    if slices and len(nodes := indexing.computed(program_of(trace, probe), found.frame)) == 1:
        return replace(found, name=syntax.text(nodes[0]), location=syntax.location(nodes[0]))
    return found


def rewrite(fallback: Fallback, run: Vectorization, trace: Trace, probe: Probe) -> Fix | None:
    """Returns the fix that spells an op so that pfor can vectorize it, if one is known."""
    source, op, stack = fallback.source, fallback.op, probe.pfor.origin(fallback.source).stack
    if not stack:
        return None
    patch, graph, frame = Patch(program_of(trace, probe)), probe.graph(source.graph), stack[-1]
    # The same line may be traced many times, from a helper or in chunks.
    alike = (
        sum(f.op == op and probe.pfor.origin(f.source).stack == stack for f in run.fallbacks) or 1
    )
    node = graph.node(source)
    inputs = [graph.input_type(source, index) for index in range(len(node.inputs))]
    if op == "Where":
        return _first_true(patch, frame, inputs[0]) or _mask(patch, frame, alike, source, graph)
    if op == "StridedSlice":
        negative = probe.pfor.takes_negative(fallback)
        return _slice(patch, frame, alike, negative, inputs[1].dtype, node.outputs[0])
    if op == "RngReadAndSkip":
        return _generator(patch, frame, alike)
    if op.startswith("AdjustContrast") and "/convert_image" in node.inputs[0].node:
        raise Refusal("the image is not float32")
    return (
        pfor_swaps.swapped(patch.program, frame, op, inputs, node.outputs[0])
        if node.outputs
        else None
    )


def _mask(patch: Patch, frame: Frame, alike: int, where: NodeRef, graph: Graph) -> Fix:
    program, nodes = patch.program, graph.parts[where.graph].by_name
    found: list[ast.expr] = [
        c for c in syntax.calls_at(frame) if symbols.called(program, c, "tf.boolean_mask")
    ]
    found = found or [*indexing.computed(program, frame)]
    gather = nodes.get(f"{where.name.rpartition('/')[0]}/GatherV2")
    flattened = graph.producer(where, 0)
    mask = graph.input_type(flattened, 0).shape if graph.node(flattened).inputs else None
    if len(found) != 1 or alike > 1 or gather is None or not mask:
        raise Refusal(f"line {frame.line} does not select just once, by a mask")
    if len(mask) > 1 and len(gather.outputs[0].shape or ()) != 1:
        raise Refusal("the mask spans only some of the axes")
    masking.reduce_under_mask(
        patch, masking.by_mask(patch, found[0], gather.outputs[0], len(mask) > 1)
    )
    return patch.fix(_MASKED, _AT_ONCE, exact=True)


def _first_true(patch: Patch, frame: Frame, given: TensorType) -> Fix | None:
    """For `tf.where(mask)[0, 0]`."""
    for call in syntax.calls_at(frame):
        if symbols.called(patch.program, call, "tf.where") and len(call.args + call.keywords) == 1:
            mask = replace_call.bind(patch.program, call, "condition")["condition"]
            for node in filter(
                None, (outer := syntax.parent(call), outer and syntax.parent(outer))
            ):
                is_first = ast.unparse(node).removeprefix(ast.unparse(call)) in ("[0, 0]", "[0][0]")
                if is_first and given.dtype == "bool" and len(given.shape or ()) == 1:
                    assert isinstance(node, ast.expr)
                    replace_call.substitute(
                        patch, node, "{tf}.argmax({tf}.cast({m}, {tf}.int32))", m=mask
                    )
                    effect = (
                        "The same index. A row with no match gives 0, where it would have raised."
                    )
                    return patch.fix("Find the first match with `tf.argmax`", effect)
            raise Refusal(f"all the matches of {syntax.brief(call)} are used")
    return None


def _slice(
    patch: Patch, frame: Frame, alike: int, negative: bool, index_type: str, result: TensorType
) -> Fix:
    program = patch.program
    found = indexing.computed(program, frame)
    if len(found) != alike:
        raise Refusal(f"it is not clear which index on line {frame.line} differs between the rows")
    cut = found[0].slice
    if len(found) == 1 and isinstance(cut, ast.Slice) and not indexing.width(program, cut):
        if negative:
            raise Refusal(f"{syntax.brief(found[0])} counts from the end")
        masking.reduce_under_mask(patch, masking.by_slice(patch, found[0], result))
        return patch.fix(_MASKED, f"{_AT_ONCE} No bound may be negative.")
    for node in sorted(found, key=lambda node: len(syntax.text(node))):
        indexing.all_to_gathers(patch, node, index_type, negative)
    effect = "One past them wraps around." if negative else "None may be negative."
    return patch.fix(
        "Index with `tf.gather`", f"The same values for an index within bounds. {effect}"
    )


def _generator(patch: Patch, frame: Frame, alike: int) -> Fix:
    draws = [
        call
        for call in syntax.calls_at(frame)
        if symbols.is_method_call(call, *_DRAWS)
        if (owner := symbols.symbol(patch.program, getattr(call.func, "value", None))) is None
        or owner.name
    ]
    if len(draws) != alike:
        raise Refusal("a library makes the draw")
    for call in draws:
        patch.replace(call.func, f"{patch.tf(call)}.random.{syntax.last_name(call.func)}")
    return patch.fix(
        "Draw with TensorFlow's own op",
        "Each row still gets its own draw from the same distribution. The numbers follow "
        "`tf.random.set_seed`, and not the generator.",
    )
