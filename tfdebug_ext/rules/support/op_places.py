"""What the user wrote to get an op, in words, and where."""

from __future__ import annotations

from typing import NamedTuple

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.graph import LOOP_OPS, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame, Location
from tfdebug_ext.model.trace import Function, Origin, Trace
from tfdebug_ext.rules.support.common import innermost, written
from tfdebug_ext.rules.support.layers import constructions


class OpPlace(NamedTuple):
    subject: str
    location: Location
    frame: Frame
    origin: Origin


def place_of(node: NodeRef, function: Function | None, trace: Trace, probe: Probe) -> OpPlace:
    """The forward line, or the line that built the Keras layer that made the op."""
    origin = probe.origin(node)
    frame = innermost(origin.stack, trace, function)
    what, location = written(origin, frame, probe)
    subject = f"`{what or origin.op}`"
    if origin.op == "StridedSlice" and what is None:
        subject = "this indexing"
    elif origin.op in LOOP_OPS and what in (None, "tf.range"):
        subject = "this loop"
    if origin.stock_call:
        key, layer = origin.stock_call
        subject = f"the {layer.kind} layer `{layer.name}`"
        if built := constructions(key, layer, trace, probe):
            location = syntax.location(built[0].call)
    if origin.gradient:
        subject = f"the gradient of {subject}"
    return OpPlace(subject, location, frame, origin)
