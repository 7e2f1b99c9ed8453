"""Carries weights and optimizer state from an object to the one that is built in its place."""

from __future__ import annotations

import difflib
import re
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdebug_ext.runtime.objects import heap, keras_types, referrers, user_owned
from tfdebug_ext.runtime.objects.callables import python_function
from tfdebug_ext.runtime.state import dead_tensors, optimizers
from tfdebug_ext.runtime.state.transaction import Transaction

FIRST_EMBEDDINGS = 0.05
"""Keras draws a new embedding's numbers within this of zero."""
_NUMBERS = (int, float, np.generic, np.ndarray, tf.Tensor)


def trained(names: dict[str, Any]) -> dict[int, heap.Reached]:
    """The variables that would be missed, by the id of their storage. A metric's would not."""
    found = {}
    for reached in heap.walk(names):
        if keras_types.is_variable(reached.value) and not _is_scratch(reached):
            found[id(_storage(reached.value))] = reached
    return found


def is_fresh(reached: heap.Reached) -> bool:
    """Is it a weight of a model that has neither trained nor loaded, or its optimizer's slot?

    Biases tell: they start as zeros and ones, and leave those at the first step. An
    embedding, which has none and is often loaded by itself, must also lie in its first range.
    """
    layers = [link.value for link in reached.trail if keras_types.is_layer(link.value)]
    if not layers or not layers[-1].trainable:
        return False
    biases = [v for v in keras_types.variables_of(layers[0]) if re.search("bias|beta", v.name)]
    if not biases or not all(
        np.isin(b.numpy(), (0, 1)).all() and not b.numpy().all() for b in biases
    ):
        return False
    own = keras_types.variables_of(layers[-1])
    has_bias = any(variable is bias for variable in own for bias in biases)
    return has_bias or all((np.abs(v.numpy()) <= FIRST_EMBEDDINGS).all() for v in own)


def describe(reached: heap.Reached) -> str:
    for link in reached.trail:
        if issubclass(type(link.value), keras.Optimizer):
            return f"the state of `{link.path}`"
    return f"`{reached.path.replace('._', '.')}`"


def _is_scratch(reached: heap.Reached) -> bool:
    kinds = (keras.Metric, keras.random.SeedGenerator)
    for link in reached.trail:
        if issubclass(type(link.value), keras.Optimizer) and not link.value.built:
            return True
    return any(issubclass(type(link.value), kinds) for link in reached.trail)


def _storage(variable: Any) -> Any:
    return (
        vars(variable).get("_value")
        if isinstance(variable, keras_types.KerasVariable)
        else variable
    )


def build_like(old: Any, new: Any) -> None:
    """Give a layer its weights, by tracing it on the shapes that the old one saw."""
    if config := old.get_build_config():
        with warnings.catch_warnings(), optimizers.scope_of(old):
            warnings.simplefilter("ignore")
            new.build_from_config(config)


class Carrier:
    """Keras variables come to share their storage, so whatever holds an old one stays right."""

    def __init__(self) -> None:
        self.copied: dict[int, tuple[Any, Any]] = {}
        """Old and new, by the id of the old, where only the value could be carried."""
        self.failed: list[str] = []
        self._optimizers: list[tuple[Any, Any]] = []
        self._seen: set[int] = set()

    def carry(self, name: str, old: Any, new: Any) -> None:
        if keras_types.is_variable(new) and issubclass(type(old), _NUMBERS):
            if not dead_tensors.is_dead(old) and not _copy(old, new):
                self.failed.append(f"the value of `{name}`")
            return
        queue = deque([(old, new)])
        while queue:
            old, new = queue.popleft()
            if old is new or not self._seen.isdisjoint((id(old), id(new))):
                continue
            self._seen |= {id(old), id(new)}
            if keras_types.is_variable(old) and keras_types.is_variable(new):
                self._variable(old, new)
            elif issubclass(type(old), keras.Optimizer):
                if type(old) is type(new) and old.built:
                    self._optimizers.append((old, new))
            else:
                if issubclass(type(old), keras.Layer) and issubclass(type(new), keras.Layer):
                    if old.built and not new.built:
                        build_like(old, new)
                    if old.trainable != new.trainable:
                        new.trainable = old.trainable
                self._python_state(name, old, new)
                queue += _pairs(old, new)

    def _python_state(self, name: str, old: Any, new: Any) -> None:
        """Such as a step counter or a list of losses, on an object of the user's."""
        before, after = user_owned.attributes(old), user_owned.attributes(new)
        for attribute in set(user_owned.own_attributes(old) or ()) & after.keys():
            was, now = before[attribute], after[attribute]
            if issubclass(type(was), _NUMBERS) and not dead_tensors.is_dead(was):
                if keras_types.is_variable(now):
                    self.carry(f"{name}.{attribute}", was, now)
                elif attribute in user_owned.progress_of(type(old)):
                    after[attribute] = was
            elif user_owned.container(was) is not None and user_owned.container(now) is not None:
                is_log = type(was) is type(now) and not len(now) and not trained({"": was})
                if is_log:
                    user_owned.refill(now, user_owned.contents(was))

    def _variable(self, old: Any, new: Any) -> None:
        alike = (tuple(old.shape), old.dtype) == (tuple(new.shape), new.dtype)
        if (
            alike
            and isinstance(old, keras_types.KerasVariable)
            and isinstance(new, keras_types.KerasVariable)
        ):
            new._value = old._value
        elif _storage(old) is not None and _copy(_storage(old), new):
            self.copied[id(_storage(old))] = old, new

    def finish(self, objects: referrers.ReferrerGraph, transaction: Transaction) -> None:
        """The optimizers come last, since they must be told of every variable."""
        was = {id(new): old for old, new in self.copied.values()}

        def now(optimizer: Any) -> list[Any]:
            held = optimizers.known(optimizer)
            return [self.copied.get(id(_storage(v)), (v, v))[1] for v in held]

        for old, new in self._optimizers:
            if not new.built:
                with optimizers.scope_of(old):
                    new.build(now(old))
            optimizers.share_state(old, new, was)
        for optimizer in objects.of(keras.Optimizer):
            if any(id(_storage(v)) in self.copied for v in optimizers.known(optimizer)):
                transaction.watch(objects.name_of(optimizer), optimizer)
                optimizers.rebuild(optimizer, now(optimizer), was)


def _copy(value: Any, variable: Any) -> bool:
    """False if it does not fit, or would lose more than rounding."""
    given = np.asarray(value)
    if tf.as_dtype(variable.dtype) == tf.string:
        fits = given.dtype.kind in "OS" and given.shape == tuple(variable.shape)
        if fits:
            variable.assign(given)
        return fits
    if given.dtype.kind in "OSU":
        return False
    converted = given.astype(tf.as_dtype(variable.dtype).as_numpy_dtype)
    if given.shape == () and not given.any():
        converted = np.zeros(variable.shape, converted.dtype)  # As a sum starts, before any term.
    elif given.shape != tuple(variable.shape) or not np.allclose(given, converted, equal_nan=True):
        return False
    variable.assign(converted)
    return True


def _kind(value: Any) -> str:
    """`MaskedLSTM` counts as `LSTM`."""
    return next(b.__name__ for b in type(value).__mro__ if "tfdebug_ext" not in b.__module__)


def _pairs(old: Any, new: Any) -> Iterator[tuple[Any, Any]]:
    """Attributes go by name. Lists are aligned by kind, since an item may have been put in."""
    if any(issubclass(type(value), referrers.Function) for value in (old, new)):
        old, new = (python_function(value) or value for value in (old, new))
    a, b = (
        {
            step: child
            for step, child in referrers.children(value)
            if not step.startswith(".layers[")
        }
        for value in (old, new)
    )
    if not issubclass(type(old), list | tuple):
        yield from ((child, b[step]) for step, child in a.items() if step in b)
        return
    left, right = list(a.values()), list(b.values())
    matcher = difflib.SequenceMatcher(None, [*map(_kind, left)], [*map(_kind, right)], False)
    for tag, i, end, j, stop in matcher.get_opcodes():
        if tag == "equal" or end - i == stop - j:
            yield from zip(left[i:end], right[j:stop], strict=True)
