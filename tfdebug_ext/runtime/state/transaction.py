"""Undoes what a run changed in the kernel, and changes built layers in place."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import keras
import tensorflow as tf

from tfdebug_ext.runtime.objects import keras_types, user_owned
from tfdebug_ext.runtime.state import dead_tensors, optimizers, weights

MAX_BYTES = 512 * 2**20
MAX_ITEMS = 100_000
"""Of one container. All of them together get ten times that."""
_LEAST_ITEMS = 200
"""What a container or an object counts as, so that a great many small ones take no long time."""
Undo = Callable[[], None]
_ABSENT = object()
_LAYER_SETTINGS = ("unroll", "use_cudnn", "_could_use_gpu_kernel")


class _State(Protocol):
    def read(self) -> Any: ...
    def write(self, value: Any) -> None: ...
    def same(self, a: Any, b: Any) -> bool: ...
    def was_built(self, before: Any, after: Any) -> bool:
        """Did the run give it weights? An optimizer may know them, so they must stay."""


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

    def same(self, a: Any, b: Any) -> bool:
        if a is None or b is None or a.shape != b.shape:
            return a is b
        return bool(a.numpy().tobytes() == b.numpy().tobytes())

    def was_built(self, before: Any, after: Any) -> bool:
        return False


class _ContainerState:
    def __init__(self, container: Any) -> None:
        self._container = container

    def read(self) -> Any:
        return user_owned.contents(self._container)

    def write(self, value: Any) -> None:
        user_owned.refill(self._container, value)

    def same(self, a: Any, b: Any) -> bool:
        if isinstance(a, dict):
            a, b = [*a, *a.values()], [*b, *b.values()]
        return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))

    def was_built(self, before: Any, after: Any) -> bool:
        is_tracked = type(self._container).__module__.startswith(("keras", "tensorflow"))
        return is_tracked and not before and _has_weights(after)


class _AttributeState:
    """What an object of the user's class holds, such as a step counter."""

    def __init__(self, owner: Any) -> None:
        self._owner = weakref.ref(owner)
        self._was_built = self._is_built()

    def _is_built(self) -> Any:
        owner = self._owner()
        return user_owned.attributes(owner).get("built") if keras_types.is_layer(owner) else None

    def read(self) -> Any:
        if (owner := self._owner()) is None:
            return None
        held = user_owned.attributes(owner)
        return {name: held[name] for name in user_owned.own_attributes(owner) or ()}

    def write(self, value: Any) -> None:
        if (now := self.read()) is not None:
            held = user_owned.attributes(self._owner())
            for name in now.keys() - value.keys():
                del held[name]
            held.update(value)

    def same(self, a: Any, b: Any) -> bool:
        if a is None or b is None:
            return True
        return all(a.get(name, _ABSENT) is b.get(name, _ABSENT) for name in a | b)

    def was_built(self, before: Any, after: Any) -> bool:
        new = (value for name, value in after.items() if before.get(name) is not value)
        return self._is_built() != self._was_built or any(map(_has_weights, new))


def _has_weights(value: Any) -> bool:
    if user_owned.container(value) is not None:
        items = user_owned.contents(value)
        items = list(items.values()) if isinstance(items, dict) else items
        return any(_has_weights(v) for v in items[:100] if user_owned.container(v) is None)
    if keras_types.is_variable(value):
        return not dead_tensors.lacks_values(value)
    return issubclass(type(value), tf.Module) or keras_types.is_a(value, "Layer", "BaseOptimizer")


class _Saved(NamedTuple):
    name: str
    state: _State
    value: Any


def variables_in(value: Any) -> list[Any]:
    """Reading a distributed variable may be a collective op, and reading its parts is not."""
    if issubclass(type(value), keras.Variable):
        value = vars(value).get("_value")
    if not issubclass(type(value), tf.Variable):
        return []
    return list(value.values) if isinstance(value, tf.distribute.DistributedValues) else [value]


class Checkpoint:
    """The variables, and the user's own containers and attributes, as they were before a run."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._before: list[_Saved] = []
        self._after: list[_Saved] = []
        self._settled: list[_Saved] = []
        self._unbuilt: list[tuple[str, weakref.ref[Any]]] = []
        self._unbuild: list[tuple[weakref.ref[Any], Undo]] = []
        self._bytes, self._items = MAX_BYTES, 10 * MAX_ITEMS
        self.too_large: list[str] = []
        for reached, own, placed in user_owned.walk(namespace):
            value, name = reached.value, reached.trail[0].step
            is_lazy = issubclass(type(value), keras.Layer | keras.Optimizer)
            if is_lazy and not vars(value).get("built"):
                self._unbuilt.append((name, weakref.ref(value)))
                if isinstance(value, keras.Layer):
                    self._unbuild.append((weakref.ref(value), weights.snapshot(value)))
            for state in self._states(name, value, own, placed):
                try:
                    self._before.append(_Saved(name, state, state.read()))
                except (tf.errors.OpError, TypeError, RuntimeError):
                    continue  # A failed trace never gave it a value, or a thread is changing it.

    def _states(self, name: str, value: Any, own: Any, placed: bool) -> Iterator[_State]:
        for variable in variables_in(value):
            if variable.dtype.is_numeric or variable.dtype.is_bool:
                size = (variable.shape.num_elements() or 0) * variable.dtype.size
                if size <= self._bytes:
                    self._bytes -= size
                    yield _VariableState(variable)
                else:
                    self.too_large.append(name)
        held = own if own is not None else user_owned.container(value) if placed else None
        if held is not None and (own is None or hasattr(type(value), "__weakref__")):
            if len(held) <= min(MAX_ITEMS, self._items):
                self._items -= max(len(held), _LEAST_ITEMS)
                yield _ContainerState(value) if own is None else _AttributeState(value)
            else:
                self.too_large.append(name)

    def keep_changed(self) -> list[str]:
        """Call when the run ends. Returns the user's names under which something changed."""
        now = ((saved, saved.state.read()) for saved in self._before)
        changed = [
            (saved, after)
            for saved, after in now
            if after is not None
            and not saved.state.same(saved.value, after)
            and not saved.state.was_built(saved.value, after)
        ]
        self._before = [saved for saved, _ in changed]
        self._after = [saved._replace(value=after) for saved, after in changed]
        self._unbuild = [pair for pair in self._unbuild if dead_tensors.lacks_values(pair[0]())]
        self._unbuilt = [pair for pair in self._unbuilt if getattr(pair[1](), "built", False)]
        return list(dict.fromkeys(saved.name for saved in self._before))

    def trained_from_nothing(self) -> list[str]:
        """Layers that the run built and may have trained. Their first weights were never seen."""
        if not any(isinstance(saved.state, _VariableState) for saved in self._before):
            return []
        built = ((name, made()) for name, made in self._unbuilt)
        layers = ((name, made) for name, made in built if isinstance(made, keras.Layer))
        return [
            name for name, made in layers if made.weights and not dead_tensors.lacks_values(made)
        ]

    def is_current(self) -> bool:
        """False once later work has built on what the run left."""
        return _holds(self._after)

    def restore(self) -> Undo | None:
        """None, with nothing restored, unless it `is_current`."""
        if not self.is_current():
            return None
        after = list(self._after)
        for _, unbuild in self._unbuild:
            unbuild()  # A failed trace made its weights, and they never got values.
        for name, made in self._unbuilt:
            optimizer = made()
            if isinstance(optimizer, keras.Optimizer) and not dead_tensors.lacks_values(optimizer):
                for slot, first in optimizers.first_values(optimizer):
                    for state in map(_VariableState, variables_in(slot)):
                        after.append(_Saved(name, state, state.read()))
                        state.write(first)
        _write(self._before)
        self._settled = []

        def undo() -> None:
            if _holds(self._settled):
                _write(after)

        return undo

    def settle(self) -> None:
        """Call when the next run has ended. Undoing `restore` then spares any work after that."""
        self._settled = [saved._replace(value=saved.state.read()) for saved in self._after]


def _holds(states: list[_Saved]) -> bool:
    return all(saved.state.same(saved.value, saved.state.read()) for saved in states)


def _write(states: list[_Saved]) -> None:
    for saved in states:
        saved.state.write(saved.value)


def change_layer(layer: Any, change: str) -> Undo:
    """Give a built layer the effect of an edit to the line that made it."""
    from tfdebug_ext.layers import MaskedGRU, MaskedLSTM

    kind, settings = type(layer), vars(layer)
    saved = {name: settings[name] for name in _LAYER_SETTINGS if name in settings}
    supports_jit = getattr(layer, "supports_jit", None)
    if change == "masked":
        masked = MaskedLSTM if isinstance(layer, keras.layers.LSTM) else MaskedGRU
        object.__setattr__(layer, "__class__", masked)
    else:
        settings.update({"unroll": True} if change == "unroll" else {"use_cudnn": False})
        if "_could_use_gpu_kernel" in settings:
            settings["_could_use_gpu_kernel"] = False  # `tf_keras` decides that in `__init__`.
    layer.supports_jit = True

    def undo() -> None:
        object.__setattr__(layer, "__class__", kind)
        settings.update(saved)
        layer.supports_jit = supports_jit

    return undo
