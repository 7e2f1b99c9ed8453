"""The sections that Keras gives a graph: its layers, and the phases of a step under `fit`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfdebug_ext.model.provenance import Section
from tfdebug_ext.model.source import Frame, Locate
from tfdebug_ext.runtime.objects import keras_types
from tfdebug_ext.runtime.objects.callables import keras_step
from tfdebug_ext.runtime.objects.values import own_attributes
from tfdebug_ext.runtime.probe import declared
from tfdebug_ext.runtime.record import declarations
from tfdebug_ext.runtime.record.recording import LayerRecord, Root

DATA_OPS = ("IteratorGetNext", "IteratorGetNextAsOptional", "OptionalGetValue")
_STEPS = ("train_step", "test_step", "predict_step")
_PHASES = {
    "__call__": "model",
    **dict.fromkeys(("compute_loss", "_compute_loss", "scale_loss"), "loss"),
    **dict.fromkeys(("gradient", "compute_gradients"), "gradients"),
    **dict.fromkeys(("apply", "apply_gradients"), "optimizer"),
    "unpack_x_y_sample_weight": "data",
}
"""By the function that Keras's step calls. All else in it serves the metrics."""
_RESULTS = {"model": "predictions", "loss": "loss", "gradients": "gradients"}


def phase_in(raw: Sequence[Any], locate: Locate) -> tuple[int, str] | None:
    """Returns where a stack enters Keras's own step, and the phase that the step is in."""
    for index, frame in enumerate(raw):
        if frame.name in _STEPS and f"keras{os.sep}" in frame.filename:
            if locate(frame.filename, frame.lineno or 0, frame.name):
                continue
            for inner in raw[index + 1 :]:
                if inner.name in _PHASES:
                    return index, _PHASES[inner.name]
                if inner.name in ("compute_metrics", "update_state"):
                    break
            return index, "metrics"
    return None


@dataclass(frozen=True)
class KerasStep:
    """The line and the words of each phase."""

    is_step: bool = False
    frames: Mapping[str, Frame | None] = field(default_factory=dict)
    details: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, root: Root | None, called: Frame | None, locate: Locate) -> KerasStep:
        if not (root and root.options):
            return cls()
        if not (step := keras_step(root.options.python_function, root.graph.name)):
            return cls()
        model, own = step[0], own_attributes(step[0])
        compiled = declared.line(declarations.calls_of(model, is_compile=True), locate)
        made = declared.line(declarations.calls_of(model), locate)
        frames = {"data": called, "model": made, "gradients": called}
        frames |= {"loss": compiled, "optimizer": compiled, "metrics": compiled}
        details = {"model": type(model).__name__}
        details |= {name: _name(own.get(name)) for name in ("loss", "optimizer")}
        return cls(True, frames, details)

    def section(self, name: str, parent: Section | None, order: int) -> Section:
        targets = (_RESULTS[name],) if name in _RESULTS else ()
        detail = self.details.get(name, "")
        return Section("phase", name, self.frames.get(name), parent, detail, targets, order=order)


def layer_section(call: LayerRecord, parent: Section | None, order: int, locate: Locate) -> Section:
    """Its line is the one that made the layer. What a stock layer makes for itself has none."""
    layer, owner = call.layer, call.parent.layer if call.parent else None
    is_part = (
        type(owner).__module__.partition(".")[0] in ("keras", "tf_keras")
        and not keras_types.is_a(owner, "Model")
        and type(layer).__module__.partition(".")[0] in ("keras", "tf_keras")
    )
    frame = None if is_part else declared.line(declarations.calls_of(layer), locate)
    return Section("layer", layer.name, frame, parent, type(layer).__name__, order=order)


def _name(setting: Any) -> str:
    if setting is None or isinstance(setting, list | tuple | dict):
        return ""
    if isinstance(setting, str):
        return setting
    return str(getattr(setting, "__name__", type(setting).__name__))
