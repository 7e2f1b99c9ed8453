"""The one way in which the kernel's state is saved and put back.

A `Transaction` is opened before some code runs, on what that code can reach. Closing it gives the
`Changes`. Reverting those gives the changes that would redo them.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state
from tensorflow.python.ops import stateful_random_ops

from tfdebug_ext.runtime.objects import heap, user_owned
from tfdebug_ext.runtime.state import slots, survey
from tfdebug_ext.runtime.state.sensors import Allowance, Sensor
from tfdebug_ext.runtime.state.slots import Slot
from tfdebug_ext.runtime.state.survey import Piece, Survey

MAX_VARIABLE_BYTES = 512 * 2**20
MAX_DATA_BYTES = 256 * 2**20
"""For arrays and containers, and again for the old values of the names that the code reads."""
STREAMS = "the random streams"
"""The name under which changes to the global generators are listed."""
_SMALL_BYTES = 1024


class Change(NamedTuple):
    name: str
    """The notebook's name that leads to the slot. Empty for an edit to code."""
    slot: Slot
    before: Any
    after: Hashable
    """The slot's mark, which keeps no object alive."""
    is_work: bool

    @property
    def stands(self) -> bool:
        """Is the slot still as the change left it?"""
        return not self.slot.is_gone and self.slot.mark(self.slot.read()) == self.after


@dataclass
class Changes:
    items: list[Change] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    """What has changed, or may have, and cannot be put back."""

    @property
    def size(self) -> int:
        return sum(change.slot.size or _size(change.before) for change in self.items)

    def names(self) -> list[str]:
        """Returns the notebook's names under which anything changed."""
        return list(dict.fromkeys(c.name for c in self.items if c.name not in ("", STREAMS)))

    def worked_on(self) -> list[str]:
        """Returns those under which the user's own data or variables changed."""
        return list(dict.fromkeys(change.name for change in self.items if change.is_work))

    def rebound(self) -> list[str]:
        return [change.name for change in self.items if type(change.slot) is slots.Name]

    def old_bindings(self) -> dict[str, Any]:
        bindings = (change for change in self.items if type(change.slot) is slots.Name)
        return {c.name: c.before for c in bindings if c.before is not slots.ABSENT}

    def can_rewind_streams(self) -> bool:
        return all(change.stands for change in self.items if change.name == STREAMS)

    def overtaken(self) -> set[str]:
        """Returns the names under which later work has changed the same slots."""
        live = (change for change in self.items if change.is_work and not change.slot.is_gone)
        return {change.name for change in live if not change.stands}

    def revert(self, spared: Collection[str] = (), is_forced: bool = False) -> Changes:
        """Puts back each slot that has not changed since, or all. Returns what this changed."""
        # All are tested first, since two arrays may be views of the same memory.
        live = (c for c in self.items if c.name not in spared and not c.slot.is_gone)
        chosen = [change for change in live if is_forced or change.stands]
        was = [change.slot.read() for change in chosen]
        for change in chosen:
            change.slot.write(change.before)
        pairs = zip(chosen, was, strict=True)
        return Changes([_now(change._replace(before=value)) for change, value in pairs])

    @classmethod
    def joined(cls, steps: Iterable[Changes]) -> Changes:
        """Returns the net effect of steps that came one after the other, and have just ended."""
        first: dict[Hashable, Change] = {}
        obstacles: list[str] = []
        for step in steps:
            obstacles += step.obstacles
            for change in step.items:
                if not change.slot.is_gone:
                    first.setdefault(change.slot.key, change)
        return cls(list(map(_now, first.values())), list(dict.fromkeys(obstacles)))


def _now(change: Change) -> Change:
    return change._replace(after=change.slot.mark(change.slot.read()))


def _size(value: Any) -> int:
    if issubclass(type(value), np.ndarray):
        return int(value.nbytes)
    if issubclass(type(value), tf.Tensor) and not tf.is_symbolic_tensor(value):
        return int(value.shape.num_elements() * (value.dtype.size or 8))
    return 0


class _Kept(NamedTuple):
    name: str
    slot: Slot
    value: Any
    work: bool | frozenset[str]


class _Sensed(NamedTuple):
    path: str
    sensor: Sensor
    reading: Hashable

    @property
    def label(self) -> str:
        return f"`{self.path.replace('._', '.')}` ({self.sensor.kind})"


class Transaction:
    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept] = {}
        self._sensed: list[_Sensed] = []
        self._obstacles: list[str] = []
        self._too_large: set[str] = set()
        self._modules: set[str] | None = None
        self._room = {True: MAX_VARIABLE_BYTES, False: MAX_DATA_BYTES}
        self._allowance = Allowance()
        self.read: set[str] = set()
        """The names whose earlier values the watched code may use."""

    def keep(self, slot: Slot, name: str = "", work: bool | frozenset[str] = False) -> None:
        """Call before the slot is written. The earliest reading counts."""
        if slot.key not in self._kept:
            self._kept[slot.key] = _Kept(name, slot, slot.read(), work)

    def watch(self, name: str, value: Any) -> None:
        """Keeps all that an object holds."""
        self._take(Survey().from_value(name, value))

    def watch_code(
        self, names: Mapping[str, Any], steps: Iterable[tuple[Collection[str], Collection[str]]]
    ) -> None:
        """Keeps all that some code can reach, and the global random streams.

        Each step of the code gives the names that it reads, and those bound anew before it.
        """
        found = Survey(names)
        for reads, fresh in steps:
            self._take(found.from_names(reads, fresh))
        self.read |= found.names
        self._modules = set(sys.modules)
        self._obstacles += [f"`{name}` (too many objects)" for name in found.unfinished]
        for slot in slots.global_streams():
            self.keep(slot, STREAMS)
        self.keep(slots.NumericsCheck(tf.debugging))
        self.keep(slots.Attribute(stateful_random_ops, "global_generator"), STREAMS)
        shared = global_state.get_global_attribute("global_seed_generator")
        self._take(
            found.from_value(STREAMS, [shared, stateful_random_ops.global_generator], "scratch")
        )
        self.keep(
            slots.Setting(vars(global_state.GLOBAL_STATE_TRACKER), "global_seed_generator"), STREAMS
        )

    def watch_names(
        self, namespace: dict[str, Any], visible: Callable[[], Mapping[str, Any]], holds_all: bool
    ) -> None:
        """Keeps what the names mean. Call after `watch_code`.

        Unless it `holds_all`, a value that the code does not read is left free to be deleted.
        """
        slot, room = slots.Names(namespace, visible), MAX_DATA_BYTES
        before = slot.read()
        for name, value in () if holds_all else before.items():
            size = _size(value)
            if name in self.read and size <= room:
                room -= size
            elif type(value) not in heap.SCALARS and not 0 < size <= _SMALL_BYTES:
                before[name] = slots.Unheld(value)
                self._too_large |= {name} & self.read
        self._kept[slot.key] = _Kept("", slot, before, True if holds_all else frozenset(self.read))

    def _take(self, pieces: Iterable[Piece]) -> None:
        fresh: list[tuple[Piece, Slot]] = []
        for piece in pieces:
            found, state = piece
            if not isinstance(state, Sensor):
                is_variable = type(state) is slots.Variable
                if state.key in self._kept:
                    continue
                if state.size <= self._room[is_variable]:
                    self._room[is_variable] -= state.size
                    fresh.append((piece, state))
                    continue
                state = survey.sensor(found.value, "too large to keep")
            self._sensed.append(_Sensed(found.path, state, state.read(self._allowance)))
        readings = slots.read_all([slot for _, slot in fresh])
        for (piece, slot), value in zip(fresh, readings, strict=True):
            self._kept.setdefault(slot.key, _Kept(piece.found.name, slot, value, piece.work))

    def variables(self) -> set[Hashable]:
        """Returns the keys of the variables that were there when it was opened."""
        large = (
            slots.Variable(v).key
            for s in self._sensed
            if isinstance(v := s.sensor.value(), tf.Variable)
        )
        return {key for key, kept in self._kept.items() if type(kept.slot) is slots.Variable} | {
            *large
        }

    def at_risk(self) -> list[str]:
        """Returns the names under which the code could have changed some work."""
        holds_work = (slots.Variable, slots.Array, slots.Items)
        kept = (k.name for k in self._kept.values() if k.work and type(k.slot) in holds_work)
        return list(dict.fromkeys([*kept, *(sensed.path for sensed in self._sensed)]))

    def unkept(self) -> list[str]:
        """Returns what the code can reach that could not be put back."""
        return [*self._obstacles, *(sensed.label for sensed in self._sensed)]

    def close(self) -> Changes:
        changes, allowance = Changes(obstacles=self._obstacles), Allowance()
        # Holding the owners keeps them from being collected while they are compared.
        live = [
            (kept, owner) for kept in self._kept.values() if (owner := kept.slot.owner) is not None
        ]
        readings = slots.read_all([kept.slot for kept, _ in live])
        for ((name, whole, value, work), _), now in zip(live, readings, strict=True):
            for slot, before in whole.changes(value, now):
                part = getattr(slot, "name", "")
                is_work = work if isinstance(work, bool) else part in work
                own = part if type(slot) is slots.Name else name
                changes.items.append(_now(Change(own, slot, before, None, is_work)))
                if type(slot) is slots.Name and own in self._too_large:
                    changes.obstacles.append(f"`{own}` (too large to keep)")
        # A module of the user's that the code first imported is imported afresh, with its state.
        for name in filter(
            user_owned.is_users, sys.modules.keys() - (self._modules or sys.modules)
        ):
            changes.items.append(
                _now(Change("", slots.Setting(sys.modules, name), slots.ABSENT, None, False))
            )
        for sensed in self._sensed:
            _, sensor, reading = sensed
            if not sensor.is_gone and (reading is None or sensor.read(allowance) != reading):
                changes.obstacles.append(sensed.label)
        self._kept, self._sensed, self._obstacles, self._modules = {}, [], [], None
        return changes
