"""The swap of TensorFlow Text's spanning tree."""

from __future__ import annotations

import ast

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import Syntax, find, syntax_of
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace


def _references(syntax: Syntax, root: ast.AST, probe: Probe) -> list[ast.expr]:
    """Expressions that read TensorFlow Text's function, by whatever name."""
    found = []
    for node in find(root, ast.expr):
        if isinstance(getattr(node, "ctx", None), ast.Load):
            symbol = names.resolve(syntax, node, probe)
            if symbol and symbol.name == "max_spanning_tree" and "tfdebug_ext" not in symbol.module:
                found.append(node)
    return found


def swap_tree(frame: Frame, trace: Trace, probe: Probe) -> Fix | None:
    syntax = syntax_of(frame.source)
    statement = syntax.statement_at(frame.line)
    references = _references(syntax, statement, probe) if statement else []
    references = [node for node in references if syntax.statement_of(node) is statement]
    for source in () if references else reversed(trace.sources):
        # The line calls it through an attribute or a partial: swap it where it was handed over.
        syntax = syntax_of(source)
        references = [
            node
            for node in _references(syntax, syntax.tree, probe)
            if getattr(syntax.parent(node), "func", None) is not node
        ]
        if references:
            break
    if not references:
        return None
    name, imports = names.ours(syntax, probe, "tfdebug_ext.ops", "max_spanning_tree")
    return Fix(
        "Use the XLA-safe spanning tree",
        "safe",
        "The same best trees, scores and gradient, from ops that XLA compiles. A tie may be "
        "broken another way. XLA cannot raise, so a graph that has no tree gets a NaN score and "
        "heads of -1.",
        (*imports, *(rewrite.replace(syntax, node, name) for node in references)),
    )
