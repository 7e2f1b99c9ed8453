"""What a function was traced for, as plain data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfdebug_ext.model.graph import TensorType
from tfdebug_ext.runtime.graphs.shapes import plain_shape

MAX_ITEMS = 50
MAX_TEXT = 200


def of(concrete: Any) -> Iterator[tuple[str, TensorType | str]]:
    """Yields each argument, or each part of one, with its type or else its value in words."""
    if concrete is not None and concrete.function_type is not None:
        for parameter in concrete.function_type.parameters.values():
            yield from _parts(parameter.name, parameter.type_constraint)


def _parts(name: str, kind: Any) -> Iterator[tuple[str, TensorType | str]]:
    own = vars(kind) if hasattr(kind, "__dict__") else {}
    if isinstance(kind, tf.TensorSpec):
        yield name, TensorType(kind.dtype.name, plain_shape(kind.shape))
    elif "mapping" in own:
        for key, item in list(own["mapping"].items())[:MAX_ITEMS]:
            yield from _parts(f"{name}[{_value(key)}]", item)
    elif "components" in own:
        for index, item in enumerate(own["components"][:MAX_ITEMS]):
            yield from _parts(f"{name}[{index}]", item)
    elif inner := own.get("components_tuple") or own.get("attributes"):
        yield from _parts(name, inner)
    elif "value" in own:
        yield name, _value(own["value"])
    elif "_ref" in own:
        yield name, _value(own["_ref"]())
    else:
        yield name, type(kind).__name__.removesuffix("Spec")


def _value(value: Any) -> str:
    """The `repr` of a user's class is the user's code, and must not run."""
    kind = type(value)
    if kind in (bool, float, complex, str, bytes, type(None)):
        return repr(value)[:MAX_TEXT]
    if kind is int:
        return repr(value) if value.bit_length() < MAX_TEXT else "a huge int"
    if issubclass(kind, tf.DType):
        return str(value.name)
    if kind.__name__ == "function":
        return str(value.__name__)
    return f"<{kind.__name__} {id(value) >> 4 & 0xFFFF:04x}>"


def labels(name: str, kind: Any) -> list[str]:
    """Returns a name for each tensor of an argument, in the order of its placeholders."""
    parts = vars(kind) if hasattr(kind, "__dict__") else {}
    if "mapping" in parts:
        steps = [(f"[{key!r}]", parts["mapping"][key]) for key in sorted(parts["mapping"])]
    elif "attribute_names" in parts:
        named = zip(parts["attribute_names"], parts["attributes"].components, strict=True)
        steps = [(f".{field}", item) for field, item in named]
    elif "components" in parts:
        steps = [(f"[{index}]", item) for index, item in enumerate(parts["components"])]
    elif "components_tuple" in parts:
        return labels(name, parts["components_tuple"])
    else:
        return [name] * len(kind.flatten())
    return [label for step, item in steps for label in labels(name + step, item)]
