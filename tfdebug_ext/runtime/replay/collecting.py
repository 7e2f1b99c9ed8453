"""Copies what a run returned and left out of TensorFlow, as `Results`."""

from __future__ import annotations

import numbers
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import ops

from tfdebug_ext.runtime.graphs.graphs import on_host
from tfdebug_ext.runtime.objects import heap, keras_types, user_owned, values
from tfdebug_ext.runtime.objects.callables import closure, python_function
from tfdebug_ext.runtime.record.recorded_calls import RecordedCall
from tfdebug_ext.runtime.replay.results import LEFT_OUT, Sample
from tfdebug_ext.runtime.state import kinds, slots, survey

MAX_BYTES = 256 * 2**20
"""Of the values that a run left, and again of its variables."""
MAX_VALUES = 5_000
MAX_DEPTH = 6
MAX_ITEMS = 200
"""Of a list that holds more than numbers. Half are taken from each end."""
MAX_CHARACTERS = 40
LENGTH = ".__len__()"
"""Ends the path of a container's length."""
_NOTHING = np.empty(0)


def handles(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Each variable's handle by its path, which finds its successor in a model built again."""
    return {path: variable.handle for path, variable in variables_by_path(namespace).items()}


def paths_by_handle(namespace: Mapping[str, Any]) -> dict[int, str]:
    """Returns each variable's path, by the id of its handle."""
    return {id(handle): path for path, handle in handles(namespace).items()}


def variables_by_path(namespace: Mapping[str, Any]) -> dict[str, Any]:
    return {
        reached.path.replace("._", "."): variable
        for reached in heap.walk(namespace)
        for variable in kinds.variables_in(reached.value)[:1]
        if kinds.is_readable(variable)
    }


def _is_plain(tensor: Any) -> bool:
    return type(tensor) is ops.EagerTensor and tensor.dtype not in (tf.resource, tf.variant)


def array(tensor: Any) -> Any:
    """It shares the memory of a tensor that is on the host already."""
    return np.asarray(on_host(tensor)._numpy())


def sample(call: RecordedCall, paths: Mapping[int, str]) -> Sample | None:
    """None if the call's results were not kept. `paths` name variables by their handle's id."""
    if call.outputs is None:
        return None
    arguments, literals = {}, set()
    for name, given in call.parameters.items():
        arguments[name] = [array(tensor) for tensor in given.tensors if _is_plain(tensor)]
        if isinstance(value := getattr(given.constant, "value", None), numbers.Real):
            arguments[name] = [np.asarray(value, float)]
            literals.add(name)
    variables = {
        paths[id(handle)]: (array(before), array(after))
        for handle, before, after in call.weights
        if id(handle) in paths and before is not None and after is not None
    }
    outputs = [array(tensor) for tensor in call.outputs if _is_plain(tensor)]
    return Sample(
        arguments, frozenset(literals), outputs, variables if call.has_all_weights else None
    )


def pieces(namespace: Mapping[str, Any], names: Iterable[str]) -> Iterator[survey.Piece]:
    """Yields the state under these names."""
    found = survey.Survey()
    for name in sorted(namespace.keys() & names):
        yield from found.from_value(name, namespace[name])


def optimizer_steps(state: Iterable[survey.Piece]) -> int:
    held = (piece.found.value for piece in state)
    counters = (vars(v).get("_iterations") for v in held if keras_types.is_optimizer(v))
    read = (slots.Variable(v).read() for c in counters for v in kinds.variables_in(c)[:1])
    return sum(int(value) for value in read if value is not None)


def variables(state: Iterable[survey.Piece], paths: Mapping[int, str]) -> dict[str, Any]:
    """Returns the values of the variables in it, by path."""
    found, room = {}, MAX_BYTES
    for piece in state:
        slot = piece.state
        if type(slot) is slots.Variable and piece.work and slot.size <= room:
            path, value = paths.get(id(piece.found.value.handle)), slot.read()
            if path and value is not None:
                found[path], room = array(value), room - slot.size
    return found


def bound_values(namespace: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Returns the numbers and arrays under these names, by path. `LEFT_OUT` marks each gap."""
    found: dict[str, Any] = {}
    room = MAX_BYTES
    for name in sorted(namespace.keys() & names):
        for path, value in _leaves(name, namespace[name], MAX_DEPTH, set()):
            held = array(value) if type(value) is ops.EagerTensor else np.asarray(value)
            if len(found) >= MAX_VALUES:
                return found | {name + LEFT_OUT: _NOTHING}
            if held.nbytes <= room and (held.dtype != object or tf.is_tensor(value)):
                found[path] = held.copy() if isinstance(value, np.ndarray) else held
                room -= held.nbytes
            else:
                found[path + LEFT_OUT] = _NOTHING
    return found


_MADE_UP = re.compile(r"_\d|0x")
"""Names that Keras numbers, and addresses, differ from run to run."""
_NUMBERS = (int, float, bool, complex)


def _leaves(path: str, value: Any, depth: int, seen: set[int]) -> Iterator[tuple[str, Any]]:
    value = values.unwrapped(value)
    kind = type(value)
    if kind in _NUMBERS or issubclass(kind, np.number | np.bool_) or _is_plain(value):
        yield path, value
    elif kind is np.ndarray:
        yield (path, value) if value.dtype.kind in "biufcSU" else (path + LEFT_OUT, _NOTHING)
    elif id(value) not in seen:
        seen.add(id(value))
        for step, item in _parts(value):
            if not depth:
                yield path + LEFT_OUT, _NOTHING
                seen.remove(id(value))  # A shorter path may lead to it.
                return
            yield from _leaves(path + step, item, depth - 1, seen)


def _gap(is_there: bool) -> list[tuple[str, Any]]:
    return [(LEFT_OUT, _NOTHING)] if is_there else []


def _parts(value: Any) -> Iterable[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, tf.RaggedTensor | tf.SparseTensor):
        value, kind = tf.nest.flatten(value, expand_composites=True), list
    if issubclass(kind, dict):
        named = [(f"[{k!r}]", item) for k, item in dict.items(value) if type(k) in heap.SCALARS]
        length = user_owned.length(value)
        return [(LENGTH, length), *named, *_gap(len(named) < length)]
    if issubclass(kind, set):
        return [(LENGTH, length := user_owned.length(value)), *_gap(length > 0)]
    if (function := python_function(value)) and user_owned.is_users(function.__module__):
        return ((f".{name}", item) for name, item in closure(function).items())
    if issubclass(kind, values.SEQUENCES):
        items = user_owned.contents(value)
        if all(type(item) in _NUMBERS or issubclass(type(item), np.number) for item in items):
            return [("", np.array(items))]
        if all(type(item) in (str, np.str_) and not _MADE_UP.search(item) for item in items):
            starts = np.array([item[:MAX_CHARACTERS] for item in items])
            return [("", starts), *_gap(max(map(len, items)) > MAX_CHARACTERS)]
        is_cut, half = len(items) > MAX_ITEMS, MAX_ITEMS // 2
        ends = (*range(half), *range(-half, 0)) if is_cut else range(len(items))
        return [(LENGTH, len(items)), *((f"[{n}]", items[n]) for n in ends), *_gap(is_cut)]
    held = user_owned.attributes(value)
    if keras_types.is_a(value, "History"):
        return [(".history", held.get("history"))]
    own = held if issubclass(kind, kinds.PLAIN) else user_owned.own_attributes(value) or ()
    return ((f".{name}", held[name]) for name in own)
