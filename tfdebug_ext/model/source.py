"""The user's source text, and places in it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property


def split_lines(text: str) -> list[str]:
    """Split where Python's parser does, keeping line ends. `str.splitlines` splits on more."""
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def source_hash(text: str) -> str:
    """Identify a text. Trailing white space is left out, because hosts add and strip it."""
    return hashlib.sha256(text.rstrip().encode("utf-8", "surrogatepass")).hexdigest()[:16]


def _label(cell: int | None, file: str | None) -> str:
    return file if file is not None else f"In [{cell}]"


@dataclass(frozen=True)
class Source:
    """A cell as the editor shows it, or a file of the user's."""

    text: str
    cell: int | None = None
    file: str | None = None

    @cached_property
    def hash(self) -> str:
        return source_hash(self.text)

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)

    @property
    def place(self) -> int | str | None:
        return self.cell if self.file is None else self.file

    @property
    def label(self) -> str:
        return _label(self.cell, self.file)

    def line(self, number: int) -> str:
        return self.lines[number - 1].rstrip() if 0 < number <= len(self.lines) else ""


@dataclass(frozen=True)
class Frame:
    """A line of the user's code that was running."""

    source: Source
    line: int
    function: str | None = None

    def location(self, column: int | None = None, end_column: int | None = None) -> Location:
        excerpt = self.source.line(self.line)
        return Location(
            cell=self.source.cell,
            file=self.source.file,
            line=self.line,
            column=len(excerpt) - len(excerpt.lstrip()) if column is None else column,
            end_column=len(excerpt) if end_column is None else end_column,
            function=self.function,
            excerpt=excerpt,
            source_hash=self.source.hash,
        )


Stack = tuple[Frame, ...]
"""The user's frames only, outermost first."""
Locate = Callable[[str, int, str], Frame | None]
"""From a file name, a line and a function to the user's frame. None for a library's."""


@dataclass(frozen=True)
class Location:
    """Part of one line. Lines count from 1 and columns, in characters, from 0."""

    cell: int | None
    file: str | None
    line: int
    column: int
    end_column: int
    function: str | None
    excerpt: str
    source_hash: str

    @property
    def brief(self) -> str:
        return f"{_label(self.cell, self.file)}, line {self.line}"

    def __str__(self) -> str:
        return f"{self.brief}, in {self.function}" if self.function else self.brief
