"""Tells later whether the objects under some names have been worked on, holding none of them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from tfdebug_ext.runtime.state import slots, survey
from tfdebug_ext.runtime.state.sensors import Allowance, Sensor
from tfdebug_ext.runtime.state.slots import Slot
from tfdebug_ext.runtime.state.survey import Piece, Survey


class Fingerprint(NamedTuple):
    identity: int
    contents: int
    variables: frozenset[Hashable]
    is_filled: bool
    """It has variables, or a container with something in it."""

    def matches(self, other: Fingerprint) -> bool:
        return (self.identity, self.contents) == (other.identity, other.contents)


def take(namespace: Mapping[str, Any], names: Iterable[str]) -> dict[str, Fingerprint]:
    allowance, marks = Allowance(), dict[Hashable, Hashable]()
    parts: dict[Hashable, list[Any]] = {}
    found = {}
    for name in sorted(names):
        value, keys, is_filled = namespace.get(name, slots.ABSENT), [], False
        variables: dict[Hashable, Slot] = {}
        for piece in Survey().from_value(name, value):
            if not piece.work:
                continue
            state = piece.state
            keys.append(key := id(piece.found.value) if isinstance(state, Sensor) else state.key)
            if type(state) is slots.Variable:
                variables[key] = state
            elif key not in marks:
                marks[key] = _mark(piece, allowance)
            if isinstance(state, Sensor):
                # Only its first reading lists the parts, which each name's survey must follow.
                state.parts = parts.setdefault(key, state.parts)
            is_filled |= type(state) is slots.Items and state.size > 0
        marks |= _variable_marks([v for k, v in variables.items() if k not in marks], allowance)
        contents = hash(frozenset((key, marks[key]) for key in keys))
        found[name] = Fingerprint(
            slots.token(value), contents, frozenset(variables), is_filled or bool(variables)
        )
    return found


def _mark(piece: Piece, allowance: Allowance) -> Hashable:
    state = piece.state
    if isinstance(state, Sensor):
        return state.read(allowance)
    if type(state) is slots.Array:
        return survey.sensor(piece.found.value, "").read(allowance)
    value = state.read()
    if isinstance(work := piece.work, frozenset):
        value = {name: item for name, item in value.items() if name in work}
    return state.mark(value)


def _variable_marks(variables: list[Slot], allowance: Allowance) -> dict[Hashable, Hashable]:
    """Those past the allowance get None."""
    granted = [slot for slot in variables if allowance.grants(slot.size)]
    readings = zip(granted, slots.read_all(granted), strict=True)
    marks = {slot.key: slot.mark(value) for slot, value in readings}
    return {slot.key: marks.get(slot.key) for slot in variables}


def with_sharers(prints: Mapping[str, Fingerprint], names: Iterable[str]) -> set[str]:
    """Returns these names, and those that hold the same variables, as a model's optimizer does."""
    found, size = set(names), -1
    while size != (size := len(found)):
        held = frozenset().union(*(prints[name].variables for name in found & prints.keys()))
        found |= {name for name, each in prints.items() if not held.isdisjoint(each.variables)}
    return found
