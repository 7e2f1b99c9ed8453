"""What the analysis knows about a tensor, and what it concludes about a graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# Shapes, axes and paddings are this small. The contents of larger tensors are not followed.
MAX_ENTRIES = 32


class UnsafeOpError(Exception):
    """An op could read the padding. `path` leads to it by (function, node), outermost first."""

    def __init__(self, reason: str = "is not known to ignore the padding") -> None:
        super().__init__(reason)
        self.reason = reason
        self.op = ""
        self.path: list[tuple[str, str]] = []

    def __str__(self) -> str:
        return f"{self.op} {self.reason}"


@dataclass(frozen=True)
class Length:
    """`factor * (n + offset)` for the true length n of an argument. None: an unknown factor."""

    name: str
    factor: int | None = 1
    offset: int = 0


@dataclass(frozen=True)
class Index:
    """An integer known only at run time: `low <= it < below`, where those are given."""

    low: int | None = None
    below: "Length | int | None" = None


# In both, None is a number that is unknown here but owes nothing to the padded arguments.
Dim = int | Length | None
Entry = int | Length | Index | None
Dims = tuple[Dim, ...]


@dataclass(frozen=True)
class Value:
    """A tensor. For a tensor list, `dims` holds the count and `item` covers all that it holds."""

    dims: Dims | None = None
    entries: tuple[Entry, ...] | None = None
    derived: bool = False  # It depends on the contents or the length of a padded argument.
    integer: bool = True  # It is not known to be floating point, so it could size a tensor.
    is_list: bool = False
    item: "Value | None" = None
    absent: bool = False  # It stands in for an output that only the other branch computes.
    unmarked: bool = False  # XLA has lost its true length, and takes its zero padding for data.

    @property
    def padded(self) -> bool:
        if self.item is not None and self.item.padded:
            return True
        return any(isinstance(dim, Length) for dim in self.dims or ())

    def array(self) -> np.ndarray[Any, Any] | None:
        """The entries of a small integer tensor, as objects."""
        shape = [dim for dim in self.dims or () if isinstance(dim, int)]
        if self.is_list or not self.integer or self.dims is None or len(shape) < len(self.dims):
            return None
        if self.entries is not None:
            return np.array(self.entries, object).reshape(shape)
        if np.prod(shape, dtype=float) > MAX_ENTRIES:
            return None
        return np.full(shape, Index() if self.derived else None, object)


@dataclass
class Needs:
    """The lengths for which the padded graph is known to match the unpadded one."""

    equal: set[tuple[str, str]] = field(default_factory=set)
    minimum: dict[str, int] = field(default_factory=dict)

    def at_least(self, name: str, length: int) -> None:
        self.minimum[name] = max(length, self.minimum.get(name, 1))

    def include(self, other: "Needs") -> None:
        self.equal |= other.equal
        for name, length in other.minimum.items():
            self.at_least(name, length)

    def met_by(self, lengths: Mapping[str, int]) -> bool:
        return all(n >= self.minimum.get(name, 1) for name, n in lengths.items()) and all(
            lengths[a] == lengths[b] for a, b in self.equal if a in lengths and b in lengths
        )


def lowest(entry: Entry) -> int | None:
    """A lower bound, if one is known."""
    if isinstance(entry, Length):
        return 1 + entry.offset if entry.factor == 1 else None
    return entry.low if isinstance(entry, Index) else entry


def opaque(*operands: Entry) -> Entry:
    """The result of arithmetic that is not followed."""
    return Index() if any(isinstance(each, Length | Index) for each in operands) else None


def add(a: Entry, b: Entry) -> Entry:
    if isinstance(a, int):
        a, b = b, a
    if isinstance(b, int):
        if isinstance(a, int):
            return a + b
        if b == 0:
            return a
        if isinstance(a, Length) and a.factor == 1:
            return Length(a.name, 1, a.offset + b)
        if isinstance(a, Index):
            below = add(a.below, b)
            return Index(
                None if a.low is None else a.low + b, None if isinstance(below, Index) else below
            )
    return opaque(a, b)


def multiply(a: Entry, b: Entry) -> Entry:
    if isinstance(b, Length):
        a, b = b, a
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    if isinstance(a, Length) and (b is None or (isinstance(b, int) and b > 0)):
        return Length(a.name, None if a.factor is None or b is None else a.factor * b, a.offset)
    return opaque(a, b)


def product(entries: Any) -> Entry:
    result: Entry = 1
    for entry in entries:
        result = multiply(result, entry)
    return result
