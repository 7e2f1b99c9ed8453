"""Finds the line that built a Keras layer."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass

from tfdebug_ext.edits import names
from tfdebug_ext.edits.syntax import Syntax, argument, constant, find, last_name, syntax_of
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Layer, Trace


@dataclass(frozen=True)
class Construction:
    syntax: Syntax
    call: ast.Call


def constructions(call: int, layer: Layer, trace: Trace, probe: Probe) -> list[Construction]:
    """The calls that may have built the layer: several if their arguments cannot tell them apart.

    Layers are often built before the extension is loaded, so this goes by the source.
    """
    path = {word for s in probe.spellings(call) for word in re.findall(r"\w+", s.text)}
    by_cell = []
    for syntax in map(syntax_of, reversed(trace.sources)):
        found = [
            Construction(syntax, node)
            for node in find(syntax.tree, ast.Call)
            if any(
                names.is_call_of(syntax, node, probe, p, layer.kind) for p in ("keras", "tf_keras")
            )
            if _agrees(node, layer)
        ]
        named = [c for c in found if _bound_in(syntax.statement_of(c.call)) & path]
        if found:
            by_cell.append((bool(_bound_in(syntax.tree) & path), named or found))
    return max(by_cell, key=lambda ranked: ranked[0], default=(False, []))[1]


def _bound_in(root: ast.AST) -> set[str | None]:
    nodes = (n for n in ast.walk(root) if isinstance(getattr(n, "ctx", None), ast.Store))
    return set(map(last_name, nodes))


def _agrees(call: ast.Call, layer: Layer) -> bool:
    given = {keyword.arg: constant(keyword.value) for keyword in call.keywords}
    given["units"] = constant(argument(call, 0, "units"))
    # `Bidirectional` renames its copies of a layer.
    if isinstance(name := given.pop("name", None), str) and not layer.name.endswith(name):
        return False
    return all(given.get(name) in (None, value) for name, value in layer.settings)
