"""Describes a layer, a loss, a dataset's stage, a variable or a table, and where it was made."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfdebug_ext.model.data import Declaration, Role, Setting, Site
from tfdebug_ext.model.source import Frame, Locate
from tfdebug_ext.runtime.graphs.stacks import GENERATED
from tfdebug_ext.runtime.objects import keras_types
from tfdebug_ext.runtime.objects.values import own_attributes
from tfdebug_ext.runtime.record import declarations

_SETTINGS = (
    *("units", "filters", "input_dim", "output_dim", "return_sequences", "padding", "axis"),
    *("data_format", "from_logits", "ignore_class", "mask_zero"),
)
_CONSTANTS = ("batch_size", "drop_remainder", "default_value")
LIBRARIES = ("keras", "tf_keras", "tensorflow")


def sites(calls: declarations.Calls, locate: Locate) -> tuple[Site, ...]:
    found = []
    for code, instruction in calls:
        if GENERATED in code.co_filename:
            break  # Its places are not the user's, and an outer call would be the wrong one.
        line, end_line, _, end_column = declarations.position(code, instruction)
        if line and (frame := locate(code.co_filename, line, code.co_name)):
            found.append(Site(frame, frame.line + (end_line or line) - line, end_column))
    return tuple(reversed(found))


def line(calls: declarations.Calls, locate: Locate) -> Frame | None:
    """Returns the innermost of the user's lines that is not a subclass's call of its base."""
    frames = (site.frame for site in reversed(sites(calls, locate)))
    return next((f for f in frames if ".__init__(" not in f.source.line(f.line)), None)


def describe(made: Any, locate: Locate) -> Declaration:
    role, kind = _role(made), type(made).__name__
    own = own_attributes(made)
    inner = own.get("forward_layer") or own.get("layer")
    return Declaration(
        role=role,
        kind=_stage_name(kind) if role == "stage" else kind,
        name=str(own.get("name") or own.get("_name") or ""),
        sites=sites(declarations.calls_of(made), locate),
        settings=tuple(_constants(own) if role in ("stage", "table") else _settings(made)),
        is_recurrent=keras_types.is_a(made, "RNN") or keras_types.is_a(inner, "RNN"),
        is_stock=type(made).__module__.partition(".")[0] in LIBRARIES,
    )


def compiled(model: Any, locate: Locate) -> Declaration | None:
    calls = declarations.calls_of(model, is_compile=True)
    return Declaration("compile", "compile", sites=sites(calls, locate)) if calls else None


def is_stock_layer(layer: Any) -> bool:
    """Is it one of Keras's own layers, and no model or `Lambda`, which run the user's?"""
    is_keras = type(layer).__module__.startswith(("keras.", "tf_keras."))
    return is_keras and not keras_types.is_a(layer, "Model", "Lambda")


def _role(made: Any) -> Role:
    if keras_types.is_a(made, "InputLayer"):
        return "input"
    if keras_types.is_a(made, "Metric"):
        return "metric"
    if keras_types.is_a(made, "Layer"):
        return "layer"
    if keras_types.is_a(made, "Loss"):
        return "loss"
    if issubclass(type(made), tf.data.Dataset):
        return "stage"
    return "variable" if keras_types.is_variable(made) else "table"


def _stage_name(kind: str) -> str:
    """Returns `padded_batch` for `_PaddedBatchDataset`."""
    words = re.findall("[A-Z][a-z]*", kind.removesuffix("Dataset").replace("Parallel", ""))
    return "_".join(words).lower()


def _constants(own: Any) -> Iterator[tuple[str, Setting]]:
    for name in _CONSTANTS:
        value = tf.get_static_value(own.get(f"_{name}"))
        if isinstance(value, np.generic | np.ndarray) and not value.shape:
            yield name, value.item()


def _settings(made: Any) -> Iterator[tuple[str, Setting]]:
    own = own_attributes(made)
    known = {**own_attributes(own.get("cell")), **(own.get("_fn_kwargs") or {}), **own}
    yield from ((n, known[n]) for n in _SETTINGS if isinstance(known.get(n), Setting))
    if callable(activation := own.get("activation")):
        yield "activation", str(getattr(activation, "__name__", ""))
