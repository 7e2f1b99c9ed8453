"""Finds the line that built a recurrent layer, and rewrites it. Shared by pfor and GPU rules."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import Syntax, argument, constant, find, last_name, syntax_of
from tfdebug_ext.model.fix import Edit, Fix, LayerChange
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Location
from tfdebug_ext.model.trace import Layer, LayerCall, Trace
from tfdebug_ext.rules.common import innermost, layer_call, listing, point

MAX_UNROLLED_STEPS = 32


@dataclass(frozen=True)
class Construction:
    syntax: Syntax
    call: ast.Call


def constructions(call: LayerCall, trace: Trace, probe: Probe) -> list[Construction]:
    """The calls that may have built the layer: several if their arguments cannot tell them apart.

    Layers are often built before the extension is loaded, so this goes by the source.
    """
    path = {word for s in probe.spellings(call.key) for word in re.findall(r"\w+", s.text)}
    by_cell = []
    for syntax in map(syntax_of, reversed(trace.sources)):
        found = [
            Construction(syntax, node)
            for node in find(syntax.tree, ast.Call)
            if names.is_call_of(syntax, node, probe, "keras", call.layer.kind)
            and _agrees(node, call.layer)
        ]
        named = [c for c in found if _bound_in(syntax.statement_of(c.call)) & path]
        if found:
            by_cell.append((bool(_bound_in(syntax.tree) & path), named or found))
    return max(by_cell, key=lambda ranked: ranked[0], default=(False, []))[1]


def _bound_in(root: ast.AST) -> set[str | None]:
    nodes = (n for n in ast.walk(root) if isinstance(getattr(n, "ctx", None), ast.Store))
    return set(map(last_name, nodes))


def _agrees(call: ast.Call, layer: Layer) -> bool:
    given = {keyword.arg: constant(keyword.value) for keyword in call.keywords}
    given["units"] = constant(argument(call, 0, "units"))
    # `Bidirectional` renames its copies of a layer.
    if isinstance(name := given.pop("name", None), str) and not layer.name.endswith(name):
        return False
    return all(given.get(name) in (None, value) for name, value in layer.settings)


def locate(call: LayerCall, trace: Trace, probe: Probe) -> Location:
    """Where the layer was built, or failing that, the user's nearest line to its call."""
    if built := constructions(call, trace, probe):
        return built[0].syntax.location(built[0].call)
    frame = innermost(call.stack, trace, trace.by_key.get(call.function))
    return point(frame, layer_call(frame, probe, call.chain[0].key))


def _all_built(
    calls: Sequence[LayerCall], trace: Trace, probe: Probe
) -> list[tuple[Construction, Layer]]:
    found = [(constructions(call, trace, probe), call.layer) for call in calls]
    if not found or not all(built and layer.stock_rnn for built, layer in found):
        raise rewrite.CannotEdit("the layer is built by a subclass, a library or a loaded file")
    return [(construction, layer) for built, layer in found for construction in built]


def masked(calls: Sequence[LayerCall], trace: Trace, probe: Probe) -> Fix | None:
    if not all(call.layer.stock_rnn in ("LSTM", "GRU") for call in calls):
        return None
    edits: list[Edit] = []
    for built, layer in _all_built(calls, trace, probe):
        name, imports = names.ours(built.syntax, probe, "tfdebug_ext.layers", f"Masked{layer.kind}")
        edits += [*imports, rewrite.replace(built.syntax, built.call.func, name)]
    return Fix(
        "Use " + listing(f"`Masked{call.layer.kind}`" for call in calls),
        "safe",
        "The same arguments, weights, outputs and gradients, for any mask and any length. It "
        "uses no cuDNN, and leaves pfor no variant to stack.",
        tuple(dict.fromkeys(edits)),
        tuple(LayerChange(call.layer.key, "masked") for call in calls),
    )


def unrolled(calls: Sequence[LayerCall], trace: Trace, probe: Probe) -> Fix | None:
    if not all(call.steps and call.steps <= MAX_UNROLLED_STEPS for call in calls):
        return None
    return Fix(
        "Unroll the loop with `unroll=True`",
        "review",
        "The same results from plain Keras, with no loop and no cuDNN. The layer then takes only "
        "sequences whose length is known when it is traced, and its graph grows with that length.",
        _set(calls, "unroll", "True", trace, probe),
        tuple(LayerChange(call.layer.key, "unroll") for call in calls),
    )


def without_cudnn(calls: Sequence[LayerCall], trace: Trace, probe: Probe) -> Fix:
    return Fix(
        "Keep the layer off cuDNN with `use_cudnn=False`",
        "safe",
        "A GPU then runs the same loop as the CPU does, which is slower than cuDNN.",
        _set(calls, "use_cudnn", "False", trace, probe),
        tuple(LayerChange(call.layer.key, "no_cudnn") for call in calls),
    )


def _set(
    calls: Sequence[LayerCall], name: str, value: str, trace: Trace, probe: Probe
) -> tuple[Edit, ...]:
    built = [construction for construction, _ in _all_built(calls, trace, probe)]
    edits = (e for c in built for e in rewrite.set_keyword(c.syntax, c.call, name, value))
    return tuple(dict.fromkeys(edits))
