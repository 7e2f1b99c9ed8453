"""One fix in the making: its edits, the names that it needs, and what it cannot promise."""

from __future__ import annotations

import ast
import itertools
import keyword
from collections.abc import Iterable

from tfdebug_ext.analysis import dataflow, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.fix import Fix, LayerChange
from tfdebug_ext.refactor import layout, soundness
from tfdebug_ext.refactor.editor import Editor
from tfdebug_ext.refactor.refusal import Refusal


class Patch(Editor):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        self.caveats: list[str] = []
        self.opened: dict[ast.AST, list[str]] = {}
        """For each lambda or comprehension that has become statements, the lines to run in it."""
        self._taken: set[str] = set()

    def caveat(self, sentence: str) -> None:
        """Says how results may change, for some caller or value. The fix is then not `safe`."""
        if sentence not in self.caveats:
            self.caveats.append(sentence)

    def fix(
        self,
        title: str,
        effect: str,
        exact: bool = False,
        layer_changes: Iterable[LayerChange] = (),
    ) -> Fix:
        """Returns the fix, or refuses code that would not compile, bind a name or make a call.

        It is `safe` only if the rule holds its goal to be `exact`, and no refactoring had a caveat.
        """
        if not self:
            raise Refusal("tfcheck finds nothing here that it could rewrite")
        safe = exact and not self.caveats
        words = " ".join(filter(None, [effect, *self.caveats]))
        fix = Fix(
            title, "safe" if safe else "review", words, tuple(self.edits()), tuple(layer_changes)
        )
        soundness.require(self.program, fix, {syntax.source_of(c.owners[0]) for c in self._changes})
        return fix

    def fresh(self, stem: str, at: ast.AST) -> str:
        """Returns a name that means nothing yet in a node's source, the notebook or the fix."""
        stem = "".join(c if c.isalnum() else "_" for c in stem).strip("_") or "value"
        for number in itertools.count(1):
            name = stem if number == 1 else f"{stem}_{number}"
            if name not in self._taken and self._is_free(name, at):
                self._taken.add(name)
                return name
        raise AssertionError

    def _is_free(self, name: str, at: ast.AST) -> bool:
        used = name in scopes.occurrences(syntax.root(at)) or keyword.iskeyword(name)
        return not used and self.program.observed.symbol(name, dataflow.module_frame(at)) is None

    def tf(self, at: ast.AST) -> str:
        """Returns the name of TensorFlow at a node, and imports it if it has none there."""
        return self.module("tensorflow", at, "tf")

    def module(self, path: str, at: ast.AST, short: str | None = None) -> str:
        """Returns the name of a module at a node, and imports it if it has none there."""
        notebook = None if syntax.source_of(at).file else self.program.observed.module_alias(path)
        for name in filter(None, [*self._imported(path, at), notebook]):
            if scopes.lookup(name, at).scope is None:
                return name
        name = short if short and self._is_free(short, at) else path
        self._import(f"import {path}" if name == path else f"import {path} as {name}", at)
        return name

    def drop_in(self, path: str, at: ast.AST) -> str:
        """Returns a name for one of ours, such as `tfdebug_ext.ops.bucketed`, and imports it."""
        module, _, name = path.rpartition(".")
        if known := next(iter(self._imported(path, at)), None):
            return known
        held = self.program.observed.symbol(name, dataflow.module_frame(at))
        is_ours = held is not None and held.package == "tfdebug_ext"
        if self._is_free(name, at) or (is_ours and scopes.lookup(name, at).scope is None):
            self._import(f"from {module} import {name}", at)
            return name
        self._import(f"import {path if path.endswith('xla_safe') else module}", at)
        return path

    def _imported(self, path: str, at: ast.AST) -> list[str]:
        """Returns the names under which the top of a node's own source imports something."""
        top = (s for s in syntax.root(at).body if isinstance(s, ast.Import | ast.ImportFrom))
        aliases = (
            a
            for s in top
            for a in s.names
            if syntax.function_of(at) or syntax.span(s) < syntax.span(syntax.statement_of(at))
        )
        return [a.asname or a.name for a in aliases if symbols.imported_path(a) == path]

    def _import(self, statement: str, at: ast.AST) -> None:
        tree = syntax.root(at)
        if statement not in map(ast.unparse, tree.body):
            offset, spaced = layout.import_offset(tree)
            self.splice(tree, offset, offset, statement + ("\n\n" if spaced else "\n"), order=-1)
