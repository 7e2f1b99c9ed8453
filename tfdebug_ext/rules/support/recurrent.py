"""The rewrites of a recurrent layer, which the pfor, GPU and tfcompile rules share."""

from __future__ import annotations

from collections.abc import Sequence

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.model.fix import Edit, Fix, LayerChange
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Location
from tfdebug_ext.model.trace import Layer, LayerCall, Trace
from tfdebug_ext.rules.support.common import innermost, layer_call, listing, point
from tfdebug_ext.rules.support.layers import Construction, constructions

MAX_UNROLLED_STEPS = 32


def is_stock(layer: Layer) -> bool:
    """In Keras 3 or, going by its name, in `tf_keras`."""
    return bool(layer.stock_rnn) or layer.kind in ("LSTM", "GRU", "SimpleRNN", "RNN")


def locate(call: LayerCall, trace: Trace, probe: Probe) -> Location:
    """Where the layer was built, or failing that, the user's nearest line to its call."""
    if built := constructions(call.key, call.layer, trace, probe):
        return built[0].syntax.location(built[0].call)
    frame = innermost(call.stack, trace, trace.by_key.get(call.function))
    return point(frame, layer_call(frame, probe, call.chain[0].key))


def _all_built(
    calls: Sequence[LayerCall], trace: Trace, probe: Probe
) -> list[tuple[Construction, Layer]]:
    found = [(constructions(call.key, call.layer, trace, probe), call.layer) for call in calls]
    if not found or not all(built and is_stock(layer) for built, layer in found):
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
