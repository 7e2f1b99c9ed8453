"""A shape of TensorFlow, Keras or NumPy as plain data."""

from __future__ import annotations

from typing import Any

from tfdebug_ext.model.graph import Shape


def plain_shape(shape: Any) -> Shape:
    """Returns its sizes, or None for no shape or an unknown rank."""
    return None if shape is None or getattr(shape, "rank", 0) is None else tuple(shape)
