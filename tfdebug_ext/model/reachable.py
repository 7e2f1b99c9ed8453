"""The one walk behind graph slices, call chains and other questions of what leads to what."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def reachable(start: Iterable[T], step: Callable[[T], Iterable[T]]) -> list[T]:
    """Returns these items and all that repeated steps reach from them, nearest first, each once."""
    found = list(dict.fromkeys(start))
    seen = set(found)
    for item in found:
        for other in step(item):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found
