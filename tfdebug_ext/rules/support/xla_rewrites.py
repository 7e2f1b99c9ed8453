"""The goal of replacing a call that XLA refuses by its entry in the table of rewrites."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from tfdebug_ext.analysis import dataflow, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph, Node
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Origin, Trace
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.refactor.tables.xla_entries import Entry
from tfdebug_ext.refactor.tables.xla_safe import ENTRIES
from tfdebug_ext.rules.support.goals import program_of

_OF_THE_SHAPE = frozenset({"Shape", "ShapeN", "Size", "Rank"})
# XLA does not evaluate a scan, a scatter or a mask for a size. An op that is not listed costs
# only this one fix, whereas a wrong guess would offer a fix that does not compile.
_FOLDED = frozenset({
    "Const", "Placeholder", "Identity", "StopGradient", "EnsureShape", "Cast", "Reshape", "Squeeze",
    "ExpandDims", "Transpose", "Slice", "StridedSlice", "Pack", "Unpack", "ConcatV2", "Tile",
    "BroadcastTo", "GatherV2", "Range", "Fill", "ZerosLike", "OnesLike", "Add", "AddV2", "Sub",
    "Mul", "Neg", "Abs", "FloorDiv", "FloorMod", "Maximum", "Minimum", "Max", "Min", "Sum", "Prod",
    "TopKV2", "Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "Select", "SelectV2",
})  # fmt: skip
# The drop-ins read the splits themselves, so the ops that expand them into row ids do not count.
_ROW_IDS_SCOPE = "RaggedSplitsToSegmentIds/"


def rewrite_for(
    frame: Frame, origin: Origin, ops: Sequence[str], dtype: str | None, trace: Trace, probe: Probe
) -> Fix | None:
    """Returns the fix for the refused `ops` of one line, if the table has one."""
    patch = Patch(program := program_of(trace, probe))
    done: dict[Entry, tuple[str, str]] = {}
    refusals = []
    for entry in ENTRIES:
        taken = any(other.api == entry.api for other in done)
        if (
            taken
            or set(ops).isdisjoint(entry.ops.split())
            or not _was_called(program, entry, origin)
        ):
            continue
        made = list(_made_by(frame, origin.api, entry, trace, probe))
        only_dtype = dtype if all(node.outputs[0].dtype == dtype for _, node in made) else None
        sized = all(_is_foldable(graph, node, entry.sized_by) for graph, node in made)
        for reference in _references(program, entry, frame):
            call, size = syntax.call_of(reference), entry.size_keyword
            if not sized and not (call and size and syntax.keyword(call, size)):
                raise Refusal(
                    f"XLA could not work out the size of {syntax.brief(call or reference)}"
                )
            try:
                done[entry] = entry.rewrite(patch, reference, only_dtype)
            except Refusal as refusal:
                refusals.append(refusal)
    if refusals and not done:
        raise refusals[0]
    if not done:
        return None
    # Functions that share a name, as TensorFlow's and Keras's do, share a finding.
    words = (part for entry, (_, effect) in done.items() for part in (effect, entry.caveat))
    title, effect = next(iter(done.values()))[0], " ".join(filter(None, dict.fromkeys(words)))
    return patch.fix(title, effect, exact=all(entry.exact for entry in done))


def _was_called(program: Program, entry: Entry, origin: Origin) -> bool:
    """Many functions make the same op, and one line may call several of them."""
    symbol = symbols.library(program, entry.api)
    # For sparse and ragged arguments, TensorFlow dispatches to a function with the public name.
    # All raw ops are entered through one `wrapper`.
    public = "wrapper" if ".raw_ops." in entry.api else entry.api.rpartition(".")[2]
    return symbol is not None and origin.api in (symbol.name, public)


def _made_by(
    frame: Frame, api: str | None, entry: Entry, trace: Trace, probe: Probe
) -> Iterator[tuple[Graph, Node]]:
    """Yields the entry's ops that the line made by calling `api`, in any trace."""
    ops = entry.ops.split()
    for graph in (probe.graph(function.key) for function in trace.samples):
        for ref, node in graph.walk():
            origin = probe.origin(ref) if node.op in ops else None
            if origin and origin.api == api and origin.stack[-1:] == (frame,):
                yield graph.parts[ref.graph], node


def _references(program: Program, entry: Entry, frame: Frame) -> list[ast.expr]:
    """Returns where the line names the function, or else where it was handed the function."""
    own = [n for n in syntax.nodes_at(frame, ast.expr) if scopes.is_read(n)]
    found, name = entry.references(program, own), entry.api.rpartition(".")[2]
    # A local name or an attribute may mean another function on another call.
    if found and all(_is_fixed(program, node) for node in found):
        return found
    seen = (symbols.symbol(program, node) for node in own if node not in found)
    if not found and any(
        s and s.name == name and s.package in symbols.GRAPH_PACKAGES for s in seen
    ):
        return []  # The line called another library's function of that name.
    for tree in reversed(program.trees):
        handed = (n for n in syntax.chains(tree) if scopes.is_read(n) and not syntax.call_of(n))
        if given := entry.references(program, (n for n in handed if _is_fixed(program, n))):
            return given
    return found


def _is_fixed(program: Program, node: ast.expr) -> bool:
    """Is the expression a method's name, or one that starts at an import?"""
    name = syntax.first_name(dataflow.expression_for(program, node))
    defined = dataflow.definitions(program, name) if name else []
    return symbols.is_method_call(syntax.call_of(node), "to_tensor") or all(
        isinstance(definition, ast.alias) for definition in defined
    )


def _is_foldable(graph: Graph, node: Node, inputs: Sequence[int]) -> bool:
    """Are these inputs simple functions of constants and of the function's arguments?"""
    given = (node.inputs[index].node for index in inputs)
    return all(
        source.op in _OF_THE_SHAPE or source.op in _FOLDED or _ROW_IDS_SCOPE in source.name
        for source in graph.ancestors(given, lambda source: source.op in _OF_THE_SHAPE)
    )
