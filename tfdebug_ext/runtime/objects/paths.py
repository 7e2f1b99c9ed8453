"""Steps through live objects and wrappers, running none of the user's code."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfdebug_ext.model.python import PlaceKind
from tfdebug_ext.runtime.objects.mentions import LENGTH, Step
from tfdebug_ext.runtime.objects.names import stored_attribute
from tfdebug_ext.runtime.objects.values import (
    MISSING,
    describe,
    unwrapped,
)


class RawCallPath(NamedTuple):
    lines: tuple[tuple[str, int, str], ...] = ()
    called: bool = True
    certain: bool = True


_ASPECTS = frozenset({"shape", "dtype", "ndim", LENGTH[1]})


def _aspect(value: Any, name: str) -> Any:
    """What is known of an array or a container without its contents."""
    if issubclass(type(value), np.ndarray | tf.Tensor):
        shape = describe(value).shape or ()
        return {"shape": shape, "dtype": value.dtype.name, "ndim": len(shape)}.get(name, shape[:1])
    base: Any = next((b for b in (list, tuple, dict, deque) if issubclass(type(value), b)), None)
    return base.__len__(value) if base and name == LENGTH[1] else MISSING


def step_into(value: Any, step: Step) -> Any:
    """MISSING where the step would run code."""
    is_item, key = step
    if is_item:
        value = unwrapped(value)
        if issubclass(type(value), dict):
            return dict.get(value, key, MISSING)
        base: Any = next((b for b in (list, tuple) if issubclass(type(value), b)), None)
        fits = base and type(key) is int and -base.__len__(value) <= key < base.__len__(value)
        return base.__getitem__(value, key) if base and fits else MISSING
    if key in _ASPECTS and (aspect := _aspect(unwrapped(value), key)) is not MISSING:
        return aspect
    return stored_attribute(value, key)


@dataclass(eq=False)
class Path:
    """Steps from an object, from the globals of a module, or from a closure's cell."""

    root: Any
    steps: tuple[Step, ...]
    text: str
    kind: PlaceKind = "attribute"
    reads: list[RawCallPath] = field(default_factory=list)
    writes: list[RawCallPath] = field(default_factory=list)

    @property
    def key(self) -> Hashable:
        return id(self.root), self.steps

    def value(self, skip: int = 0) -> Any:
        value = self.root
        if type(value) is types.CellType:
            try:
                value = value.cell_contents
            except ValueError:
                return MISSING
        for step in self.steps[: len(self.steps) - skip]:
            value = step_into(value, step)
        return value

    def overlaps(self, other: Path) -> bool:
        """Does one lead through the other?"""
        shared = min(len(self.steps), len(other.steps))
        return self.root is other.root and self.steps[:shared] == other.steps[:shared]

    def then(self, step: Step) -> Path:
        text = f"[{step[1]!r}]" if step[0] else f".{step[1]}"
        text = f"len({self.text})" if step == LENGTH else self.text + text
        return Path(self.root, (*self.steps, step), text, "item" if step[0] else "attribute")


def is_member(value: Any) -> bool:
    """A method or property, as opposed to data."""
    return hasattr(type(value), "__get__")
