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
    found = {}
    for name in sorted(names):
        value = namespace.get(name, slots.ABSENT)
        work = {_key(piece): piece for piece in Survey().from_value(name, value) if piece.work}
        marks |= _marks({key: work[key] for key in work if key not in marks}, allowance)
        contents = hash(frozenset((key, marks[key]) for key in work))
        variables = frozenset(key for key in work if type(work[key].state) is slots.Variable)
        is_filled = any(type(state) is slots.Items and state.size for _, state in work.values())
        found[name] = Fingerprint(
            slots.token(value), contents, variables, is_filled or bool(variables)
        )
    return found


def _key(piece: Piece) -> Hashable:
    return id(piece.found.value) if isinstance(piece.state, Sensor) else piece.state.key


def _marks(pieces: Mapping[Hashable, Piece], allowance: Allowance) -> dict[Hashable, Hashable]:
    marks: dict[Hashable, Hashable] = {}
    unread: list[tuple[Piece, Slot]] = []
    for key, piece in pieces.items():
        state = piece.state
        if isinstance(state, Sensor):
            marks[key] = state.read(allowance)
        elif type(state) is slots.Array:  # Its own reading would be a copy.
            marks[key] = survey.sensor(piece.found.value, "").read(allowance)
        elif type(state) is not slots.Variable or allowance.grants(state.size):
            unread.append((piece, state))
        else:
            marks[key] = None
    readings = slots.read_all([slot for _, slot in unread])
    for (piece, slot), value in zip(unread, readings, strict=True):
        if isinstance(work := piece.work, frozenset):
            value = {name: item for name, item in value.items() if name in work}
        marks[slot.key] = slot.mark(value)
    return marks


def with_sharers(prints: Mapping[str, Fingerprint], names: Iterable[str]) -> set[str]:
    """Returns these names, and those that hold the same variables, as a model's optimizer does."""
    found, size = set(names), -1
    while size != (size := len(found)):
        held = frozenset().union(*(prints[name].variables for name in found & prints.keys()))
        found |= {name for name, each in prints.items() if not held.isdisjoint(each.variables)}
    return found
