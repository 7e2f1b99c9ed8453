"""Clears what finished and failed traces leave in the kernel."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfdebug_ext.runtime.objects import heap, keras_types, user_owned
from tfdebug_ext.runtime.objects.callables import python_function
from tfdebug_ext.runtime.objects.referrers import Function, ReferrerGraph
from tfdebug_ext.runtime.objects.values import CACHE
from tfdebug_ext.runtime.record.watch_keras import MASKS
from tfdebug_ext.runtime.state import kinds, optimizers, slots
from tfdebug_ext.runtime.state.transaction import Transaction


def forget_traces(functions: Iterable[Any]) -> None:
    for function in functions:
        function._function_cache.clear()
        function._created_variables = function._concrete_variable_creation_fn = None
        function._variable_creation_config = function._no_variable_creation_config = None


def forget_replaced(replaced: Mapping[str, Any], names: Mapping[str, Any]) -> None:
    """What is kept only for undo needs no graphs. It would trace again."""
    if functions := [f for f in ReferrerGraph(replaced).of(Function) if len(f._function_cache)]:
        in_use = set(map(id, ReferrerGraph(names).of(Function)))
        forget_traces(function for function in functions if id(function) not in in_use)


def variable_handles(names: Mapping[str, Any]) -> dict[int, Any]:
    found = (v for reached in heap.walk(names) for v in kinds.variables_in(reached.value))
    return {id(handle): handle for v in found if (handle := vars(v).get("_handle")) is not None}


def forget_stale(
    names: Mapping[str, Any], rebound: Collection[str], handles: Mapping[int, Any]
) -> None:
    """Drops the traces that read a rebound name, or use one of `handles` that nothing holds now."""
    web, dropped = ReferrerGraph(names), handles.keys() - variable_handles(names).keys()
    forget_traces(web.traced_with((), rebound))
    for function in web.of(Function):
        captured = (
            t for trace in function._function_cache.values() for t in trace.graph.external_captures
        )
        if not dropped.isdisjoint(map(id, captured)):
            forget_traces([function])


def is_dead(value: Any) -> bool:
    """A function's graph tensor, or a tuple with one. A TensorFlow 1 graph's is still of use."""
    if issubclass(type(value), tuple):
        return any(map(is_dead, value[: heap.MAX_ITEMS]))
    is_tensor = issubclass(type(value), tf.Tensor)
    return is_tensor and tf.is_symbolic_tensor(value) and value.graph.building_function


def lacks_values(owner: Any) -> bool:
    """Has a layer or an optimizer variables that a failed trace made?"""
    return any(map(_lacks_value, keras_types.variables_of(owner)))


def _lacks_value(variable: Any) -> bool:
    held = vars(variable).get("_value", variable)
    return type(held).__name__ == "UnliftedInitializerVariable" and not held.is_initialized()


def clear_dead_tensors(
    names: Mapping[str, Any], namespace: dict[str, Any], transaction: Transaction
) -> list[str]:
    """Empty the attributes, containers and caches that hold one. Returns which those were."""
    cleared = [name for name, value in names.items() if is_dead(value)]
    namespace.update(dict.fromkeys(cleared))
    for reached, own, placed in list(user_owned.walk(names)):
        value, held = reached.value, user_owned.attributes(reached.value)
        if issubclass(type(value), keras.Optimizer):
            optimizers.finish_building(value)
            for slot, first in optimizers.first_values(value) if lacks_values(value) else ():
                if _lacks_value(slot):
                    slot.assign(first)
        if keras_types.is_layer(value):
            for name in MASKS:
                if any(map(is_dead, tf.nest.flatten(held.get(name)))):
                    held[name] = None
        for name in (name for name in own or () if is_dead(held[name])):
            cleared.append(f"{reached.path}.{name}")
            transaction.keep(slots.Attribute(value, name), reached.trail[0].step)
            held[name] = None
            if not _is_declared(type(value), name):
                del held[name]  # Its guard must be a `hasattr`.
        if type(value) is CACHE and any(is_dead(v) for _, v in heap.children(value)):
            cleared.append(reached.path)
            value.cache_clear()
        elif placed and _drop_dead_items(reached, transaction):
            cleared.append(reached.path)
    return cleared


def _is_declared(kind: type, name: str) -> bool:
    starts = (python_function(vars(base).get("__init__")) for base in kind.__mro__)
    return any(start and name in user_owned.words(start) for start in starts)


def _drop_dead_items(reached: heap.Reached, transaction: Transaction) -> bool:
    value = reached.value
    if user_owned.container(value) is None:
        return False
    items = user_owned.contents(value)
    alive: Any
    if isinstance(items, dict):
        alive = {key: item for key, item in items.items() if not is_dead(item)}
    else:
        alive = [item for item in items if not is_dead(item)]
    if len(alive) < len(items):
        transaction.keep(slots.Items(value), reached.trail[0].step)
        user_owned.refill(value, alive)
    return len(alive) < len(items)
