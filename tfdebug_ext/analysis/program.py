"""All of the user's code that is live in the kernel, with what the run saw of it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from tfdebug_ext.analysis import scopes, syntax
from tfdebug_ext.analysis.scopes import Variable
from tfdebug_ext.analysis.syntax import N
from tfdebug_ext.model.observed import Observed
from tfdebug_ext.model.source import Source

_Mentions = tuple[list[ast.AST], list[ast.AST]]
"""All the nodes that name a variable, and those of them that bind it."""


class _Outline(NamedTuple):
    """What it takes to tell whether later cells have replaced a cell."""

    code: int
    """A hash that leaves out comments, layout and magics."""
    defines: set[str]
    reads: set[str]
    binds: set[str]


@lru_cache(maxsize=4096)
def _outline(text: str) -> _Outline:
    """Outlasts a check, so that a long history of replaced cells is parsed only once."""
    body = syntax.tree_of(Source(text)).body
    return _Outline(
        hash("".join(ast.dump(s) for s in body if not isinstance(s, ast.Pass))),
        {s.name for s in body if isinstance(s, syntax.Definition | ast.ClassDef)},
        scopes.free_names(body),
        scopes.bound_names(body),
    )


class Program:
    """`sources` are the cells, oldest first. The files that the run reached are added to them."""

    def __init__(self, sources: Iterable[Source], observed: Observed) -> None:
        self.observed = observed
        self._given = tuple(sources)
        self._edited: frozenset[Source] = frozenset()
        self._found: dict[type, list[ast.AST]] = {}
        self._mentions: dict[tuple[Variable, ast.Module | None], _Mentions] = {}

    @cached_property
    def trees(self) -> list[ast.Module]:
        """The files, and then the cells whose code has not been run again or replaced."""
        given = {source.place for source in self._given}
        files = [source for source in self.observed.files() if source.place not in given]
        kept: list[Source] = []
        codes: set[int] = set()
        defined: set[str] = set()
        read: set[str] = set()
        bound: set[str] = set()
        for source in reversed(self._given):
            cell = _outline(source.text)
            is_needed = any(name in read and name not in bound for name in cell.binds)
            replaced = cell.defines and cell.defines <= defined and not is_needed
            if cell.code not in codes and not replaced:
                kept.append(source)
                read |= cell.reads
                bound |= cell.binds
            codes.add(cell.code)
            defined |= cell.defines
        return [*map(syntax.tree_of, (*files, *reversed(kept)))]

    def trees_with(self, node: ast.AST) -> list[ast.Module]:
        """Returns `trees`, and the node's own: old objects still run a replaced cell's code."""
        own = syntax.root(node)
        if own in self.trees:
            return self.trees
        return sorted([*self.trees, own], key=lambda tree: syntax.source_of(tree).cell or 0)

    def find(self, kind: type[N]) -> list[N]:
        """Returns the nodes of one kind in the whole program, oldest first."""
        if kind not in self._found:
            self._found[kind] = [*syntax.find(self.trees, kind)]
        return [node for node in self._found[kind] if isinstance(node, kind)]

    def occurrences(self, variable: Variable, near: ast.AST | None = None) -> list[ast.AST]:
        """Returns the nodes that read or bind a variable, oldest first."""
        return list(self._mentions_of(variable, near)[0])

    def bindings(self, variable: Variable, near: ast.AST | None = None) -> list[ast.AST]:
        return list(self._mentions_of(variable, near)[1])

    def _mentions_of(self, variable: Variable, near: ast.AST | None) -> _Mentions:
        own = None
        if variable.scope:
            trees = [syntax.root(variable.scope)]
        elif near and syntax.root(near) not in self.trees:
            trees, own = self.trees_with(near), syntax.root(near)
        else:
            trees = self.trees
        key = variable, own
        if key not in self._mentions:
            named = (n for tree in trees for n in scopes.occurrences(tree).get(variable.name, ()))
            found = [node for node in named if scopes.variable_of(node) == variable]
            self._mentions[key] = found, list(filter(scopes.bound_name, found))
        return self._mentions[key]

    def reads(self, variable: Variable, near: ast.AST | None = None) -> list[ast.Name]:
        named = (n for n in self.occurrences(variable, near) if isinstance(n, ast.Name))
        return [node for node in named if scopes.is_read(node)]

    def edited(self, texts: Mapping[Source, Source]) -> Program:
        """Returns the program with new texts in the place of some of its sources."""
        live = [syntax.source_of(tree) for tree in self.trees]
        sources = [*(source for source in texts if source not in live), *live]
        program = Program((texts.get(source, source) for source in sources), self.observed)
        program._edited = frozenset(texts)
        return program

    def was_edited(self, node: ast.AST) -> bool:
        """Is the node from a text that `edited` has replaced? The run still points at those."""
        return syntax.source_of(node) in self._edited
