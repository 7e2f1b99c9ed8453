"""Dataclasses to JSON values and back, led by their annotations."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

TRANSIENT = {"transient": True}
"""Field metadata: this makes sense only in the kernel, and stays out of the JSON."""
SPARSE = {"sparse": True}
"""Field metadata: the JSON has this key only where it says something."""


def _stored(kind: Any) -> list[dataclasses.Field[Any]]:
    return [f for f in dataclasses.fields(kind) if not f.metadata.get("transient")]


def dump(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        held = ((f, getattr(value, f.name)) for f in _stored(value))
        return {
            f.name: dump(item)
            for f, item in held
            if item or type(item) is float or not f.metadata.get("sparse")
        }
    if isinstance(value, tuple):
        return [dump(item) for item in value]
    return value


def load(kind: Any, value: Any, path: str) -> Any:
    """Unknown keys are passed over; a missing or mistyped value is a ValueError that names it."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (UnionType, Union) and NoneType in arguments:
        return None if value is None else load(arguments[0], value, path)
    if dataclasses.is_dataclass(kind) and isinstance(value, Mapping):
        return _load_fields(kind, value, path)
    if origin is tuple and isinstance(value, list):
        return tuple(load(arguments[0], item, f"{path}[{i}]") for i, item in enumerate(value))
    if kind is float and type(value) is int:
        return float(value)  # JavaScript writes 2.0 as 2.
    if value in arguments if origin is Literal else type(value) is kind:
        return value
    raise ValueError(f"{path} cannot be {value!r:.60}.")


def _load_fields(kind: Any, value: Mapping[str, Any], path: str) -> Any:
    hints, loaded = get_type_hints(kind), {}
    for field in _stored(kind):
        if field.name in value:
            loaded[field.name] = load(hints[field.name], value[field.name], f"{path}.{field.name}")
        elif field.default is dataclasses.MISSING:
            raise ValueError(f"{path} lacks {field.name!r}.")
    return kind(**loaded)
