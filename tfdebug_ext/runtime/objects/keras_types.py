"""Tells Keras's objects apart, whether they come from Keras 3 or from `tf_keras`."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, cast

import tensorflow as tf
from keras.src import backend

BACKEND: str = backend.backend()
KerasVariable = backend.Variable
"""The class of a layer's weights. In Keras 3.5, `keras.Variable` is only a subclass of it."""
OPTIMIZERS = ("BaseOptimizer", "_BaseOptimizer", "OptimizerV2")


@lru_cache(maxsize=512)
def library_bases(kind: Any) -> frozenset[str]:
    ours = (
        base for base in kind.__mro__ if str(base.__module__).startswith(("keras.", "tf_keras."))
    )
    return frozenset(base.__name__ for base in ours)


def is_a(value: Any, *names: str) -> bool:
    """Asks the type alone, since `isinstance` may run a proxy's `__class__`."""
    return not library_bases(cast(Any, type(value))).isdisjoint(names)


def is_layer(value: Any) -> bool:
    return is_a(value, "Layer") and not is_a(value, "Metric")


def is_optimizer(value: Any) -> bool:
    return is_a(value, *OPTIMIZERS)


def is_variable(value: Any) -> bool:
    return issubclass(type(value), tf.Variable | KerasVariable)


def sublayers(layer: Any) -> list[Any]:
    """The layer itself, and all below it."""
    return list(layer._flatten_layers(include_self=True, recursive=True))


def own_weights(layer: Any, trainable: bool = False) -> list[Any]:
    held = vars(layer)
    kinds = ("_trainable",) if trainable else ("_trainable", "_non_trainable")
    return [
        v for k in kinds for end in ("variables", "weights") for v in held.get(f"{k}_{end}", ())
    ]


def handles(variable: Any) -> set[int]:
    """The ids of the tensors by which a graph captures the variable, one for each replica."""
    if issubclass(type(variable), KerasVariable):
        variable = vars(variable).get("_value")
    if not issubclass(type(variable), tf.Variable):
        return set()
    held = vars(variable)
    parts = held.get("_values") or ([held["_variable"]] if "_variable" in held else ())
    return {h for part in parts for h in handles(part)} if parts else {id(held.get("_handle"))}


def variables_of(value: Any) -> list[Any]:
    if is_variable(value):
        return [value]
    if is_layer(value):
        return [weight for layer in sublayers(value) for weight in own_weights(layer)]
    if is_optimizer(value) or is_a(value, "Metric"):
        return [*vars(value).get("_variables", ()), *own_weights(value)]
    return []
