"""What the run saw of the user's Python. The analysis asks here before it reasons from the text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from inspect import Signature
from typing import Protocol

from tfdebug_ext.model.graph import Node
from tfdebug_ext.model.python import Value
from tfdebug_ext.model.source import Frame, Source


@dataclass(frozen=True)
class Symbol:
    """The function, class or module that a name refers to. An instance is named for its class."""

    module: str
    name: str
    """Empty for a module."""
    classes: tuple[str, ...] = field(default=(), compare=False)
    """For a class or an instance: the names of the class and of its bases."""
    is_class: bool = field(default=False, compare=False)
    definition: Frame | None = field(default=None, compare=False)
    """The first line of the user's function that a call runs, seen through wrappers.

    That is `__init__` for a class, `__call__` for an instance, and `call` for a Keras layer.
    """
    signature: Signature | None = field(default=None, compare=False)
    """As a call sees it, so without `self`. It has no annotations, and only literal defaults."""

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    def is_a(self, package: str, *names: str) -> bool:
        return self.package == package and self.name in names


class Observed(Protocol):
    """A dotted name is looked up at a line.

    On a line that ran during a trace, or that led to one, it means what it meant in that frame just
    then. On any other line nothing is known. Line 0 stands for the globals of the frame's cell or
    file as they are now, and `at=None` for the notebook's, followed by the imported modules.
    """

    def values(self, dotted: str, at: Frame | None = None) -> tuple[Value, ...]:
        """The different values that the name had there, the newest last."""

    def symbol(self, dotted: str, at: Frame | None = None) -> Symbol | None:
        """What the name referred to there, the last time."""

    def callees(self, at: Frame) -> tuple[Frame, ...]:
        """The first lines of the user's functions that ran next below this line, in any trace."""

    def ops(self, at: Frame) -> Sequence[Node]:
        """The ops that were made while this line ran, in a few traces of each function."""

    def converted(self, at: Frame) -> bool | None:
        """Did this line run as AutoGraph's translation of it? None if it was not seen to run."""

    def module_alias(self, module: str) -> str | None:
        """The notebook's name for an imported module."""

    def files(self) -> tuple[Source, ...]:
        """The user's own files that traced code ran or can reach."""
