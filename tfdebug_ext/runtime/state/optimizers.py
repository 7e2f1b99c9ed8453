"""Moves a Keras optimizer's state to another, or to another list of variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import tensorflow as tf

from tfdebug_ext.runtime.objects import keras_types

_NOT_STATE = ("_variables", "_trainable_variables")


def known(optimizer: Any) -> list[Any]:
    return list(optimizer._trainable_variables) if optimizer.built else []


def is_local(optimizer: Any) -> bool:
    """Under a strategy, making variables may be a collective op."""
    return not any(
        isinstance(v.value, tf.distribute.DistributedValues) for v in optimizer.variables
    )


def scope_of(owner: Any) -> AbstractContextManager[Any]:
    """That of the strategy under which a layer's or an optimizer's variables were made."""
    for variable in keras_types.variables_of(owner):
        held = vars(variable).get("_value", variable)
        if isinstance(held, tf.distribute.DistributedValues):
            scope: AbstractContextManager[Any] = held.distribute_strategy.scope()
            return scope
    return nullcontext()


def _blank(optimizer: Any) -> Any:
    """A new optimizer with the same settings. A schedule is shared, since it may have no config."""
    rate = vars(optimizer).get("_learning_rate")
    plain = object.__new__(type(optimizer))
    vars(plain).update(vars(optimizer), **({"_learning_rate": None} if callable(rate) else {}))
    config = plain.get_config() | ({"learning_rate": rate} if callable(rate) else {})
    made = type(optimizer).from_config(config)
    for name, value in vars(optimizer).items():
        if name.startswith("_exclude_from_weight_decay") and "cache" not in name:
            vars(made)[name] = value
    return made


def first_values(optimizer: Any) -> list[tuple[Any, Any]]:
    """Each variable that `build` made, with the value that it gave it."""
    made, early = _built_again(optimizer)
    pairs = list(zip(optimizer.variables, made, strict=False))[early:]
    return [(slot, first.value.read_value()) for slot, first in pairs]


def finish_building(optimizer: Any) -> None:
    """Keras calls an optimizer built before it makes the slots, which a trace may refuse it."""
    held, count = known(optimizer), len(optimizer.variables)
    if held and count < len(held) + 2 and count < len(_built_again(optimizer)[0]):
        rebuild(optimizer, held, {})


def _built_again(optimizer: Any) -> tuple[list[Any], int]:
    """The variables of a twin, and how many it had before `build`. Empty if it has no twin."""
    if not is_local(optimizer):
        return [], 0
    try:
        made = _blank(optimizer)
    except (NotImplementedError, TypeError, ValueError):
        return [], 0  # A class of the user's, whose config leaves its arguments out.
    early = len(made.variables)
    made.build(known(optimizer))
    return made.variables, early


def share_state(old: Any, new: Any, was: Mapping[int, Any]) -> None:
    """`was` gives, by id, the variable of `old` that each of a few of `new` stands for."""
    places = {old._var_key(variable): index for index, variable in enumerate(known(old))}
    order = [places.get(old._var_key(was.get(id(v), v))) for v in known(new)]
    for name, theirs in vars(old).items():
        ours = vars(new).get(name)
        if isinstance(theirs, keras.Optimizer):
            share_state(theirs, ours, was)
        elif isinstance(theirs, list) and isinstance(ours, list) and name not in _NOT_STATE:
            if (len(theirs), len(ours)) == (len(places), len(order)):
                for slot, index in zip(ours, order, strict=True):
                    if index is not None:
                        _share(theirs[index], slot)
        else:
            _share(theirs, ours)


def _share(old: Any, new: Any) -> None:
    both = isinstance(old, keras_types.KerasVariable) and isinstance(new, keras_types.KerasVariable)
    if both and (old.shape, old.dtype) == (new.shape, new.dtype):
        new._value = old._value


def rebuild(optimizer: Any, variables: Sequence[Any], was: Mapping[int, Any]) -> None:
    """In place. New variables start with fresh state, and the others keep theirs."""
    with scope_of(optimizer):
        made = _blank(optimizer)
        made.build(list(variables))
    share_state(optimizer, made, was)
    vars(optimizer).update(vars(made))
