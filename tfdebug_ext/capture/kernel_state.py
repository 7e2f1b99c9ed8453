"""Undoes what a failed run left in the kernel, and changes built layers in place."""

from __future__ import annotations

import copy
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfdebug_ext.capture import heap
from tfdebug_ext.capture.watch_keras import MASKS

MAX_BYTES = 512 * 2**20
MAX_ITEMS = 100_000
_CONTAINERS = (list, dict, set, deque)
Undo = Callable[[], None]


class _VariableState:
    """Reading a variable shares its buffer, so a copy is made only if the cell then writes."""

    def __init__(self, variable: Any) -> None:
        self._variable = weakref.ref(variable)

    def read(self) -> Any:
        variable = self._variable()
        return None if variable is None else variable.read_value()

    def write(self, value: Any) -> None:
        if (variable := self._variable()) is not None:
            variable.assign(value)

    @staticmethod
    def same(a: Any, b: Any) -> bool:
        if a is None or b is None or a.shape != b.shape:
            return a is b
        return bool(a.numpy().tobytes() == b.numpy().tobytes())


class _ContainerState:
    def __init__(self, container: Any) -> None:
        self._container = container

    def read(self) -> Any:
        return copy.copy(self._container)

    def write(self, value: Any) -> None:
        self._container.clear()
        (self._container.update if isinstance(value, dict | set) else self._container.extend)(value)

    @staticmethod
    def same(a: Any, b: Any) -> bool:
        if isinstance(a, dict):
            a, b = [*a, *a.values()], [*b, *b.values()]
        return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))


class Checkpoint:
    """The variables and the notebook's own lists, dicts and sets, as they were before a run."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._before: list[tuple[str, _VariableState | _ContainerState, Any]] = []
        self._after: list[Any] = []
        self.too_large: list[str] = []
        room = MAX_BYTES
        for reached in heap.walk(namespace):
            value = reached.value
            state: _VariableState | _ContainerState | None = None
            if issubclass(type(value), keras.Variable):
                value = vars(value).get("_value")
            if issubclass(type(value), tf.Variable) and value.dtype.is_numeric:
                size = (value.shape.num_elements() or 0) * value.dtype.size
                state, fits = _VariableState(value), size <= room
                room -= size * fits
            elif reached.parent is None and type(value) in _CONTAINERS:
                state, fits = _ContainerState(value), len(value) <= MAX_ITEMS
            if state is None:
                continue
            try:
                if fits:
                    self._before.append((reached.trail[0].step, state, state.read()))
                else:
                    self.too_large.append(reached.trail[0].step)
            except (tf.errors.OpError, TypeError):
                continue  # A failed trace made it, and it never got a value.

    def keep_changed(self) -> list[str]:
        """Call when the run ends. Returns the user's names under which something changed."""
        now = [(saved, saved[1].read()) for saved in self._before]
        changed = [
            (s, after) for s, after in now if after is not None and not s[1].same(s[2], after)
        ]
        self._before, self._after = [saved for saved, _ in changed], [after for _, after in changed]
        return list(dict.fromkeys(name for name, _, _ in self._before))

    def restore(self) -> Undo | None:
        """None, with nothing restored, if later work has built on what the run left."""
        pairs = list(zip(self._before, self._after, strict=True))
        if not all(state.same(after, state.read()) for (_, state, _), after in pairs):
            return None
        for (_, state, before), _ in pairs:
            state.write(before)

        def undo() -> None:
            for (_, state, _), after in pairs:
                state.write(after)

        return undo


def clear_dead_masks(namespace: Mapping[str, Any]) -> None:
    """Empty the Keras cells that hold a dropout mask of a finished trace."""
    for reached in list(heap.walk(namespace)):
        if issubclass(type(reached.value), keras.Layer):
            held = vars(reached.value)
            for name in MASKS:
                if any(map(tf.is_symbolic_tensor, tf.nest.flatten(held.get(name)))):
                    held[name] = None


def change_layer(layer: Any, change: str) -> Undo:
    """Give a built layer the effect of an edit to the line that made it."""
    from tfdebug_ext.layers import MaskedGRU, MaskedLSTM

    kind, settings = type(layer), vars(layer)
    saved = {name: settings[name] for name in ("unroll", "use_cudnn") if name in settings}
    supports_jit = layer.supports_jit
    if change == "masked":
        masked = MaskedLSTM if isinstance(layer, keras.layers.LSTM) else MaskedGRU
        object.__setattr__(layer, "__class__", masked)
    else:
        settings.update({"unroll": True} if change == "unroll" else {"use_cudnn": False})
    layer.supports_jit = True

    def undo() -> None:
        object.__setattr__(layer, "__class__", kind)
        settings.update(saved)
        layer.supports_jit = supports_jit

    return undo
