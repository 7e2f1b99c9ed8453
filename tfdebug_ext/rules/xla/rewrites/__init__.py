"""Exact, XLA-safe rewrites of the calls that XLA refuses. The table is in `entries.py`."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from tfdebug_ext.edits import names
from tfdebug_ext.edits.syntax import Syntax, find, syntax_of
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph, Node
from tfdebug_ext.model.probe import Origin, Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.xla.rewrites.entries import ENTRIES
from tfdebug_ext.rules.xla.rewrites.entry import Entry, Site
from tfdebug_ext.rules.xla.rewrites.sizes import is_foldable


def rewrite_for(
    frame: Frame, origin: Origin, ops: Sequence[str], dtype: str | None, trace: Trace, probe: Probe
) -> Fix | None:
    """The fix for the refused `ops` of one line, if the table has one. May raise `CannotEdit`."""
    fixes: dict[str, Fix] = {}
    for entry in ENTRIES:
        if entry.api in fixes or set(ops).isdisjoint(entry.ops.split()):
            continue
        if not _was_called(entry, origin, probe):
            continue
        made = list(_made_by(frame, origin.api, entry, trace, probe))
        only_dtype = dtype if all(node.outputs[0].dtype == dtype for _, node in made) else None
        site = Site(*_references(entry, frame, trace, probe), only_dtype, probe)
        sized = all(is_foldable(graph, node, entry.sized_by) for graph, node in made)
        if not sized and not site.passes(entry.size_keyword):
            return None
        if site.references and (fix := entry.fix(site)):
            fixes[entry.api] = fix
    return _joined(list(fixes.values())) if fixes else None


def _joined(fixes: list[Fix]) -> Fix:
    """Functions that share a name, as TensorFlow's and Keras's do, share a finding."""
    return Fix(
        fixes[0].title,
        "safe" if all(fix.safety == "safe" for fix in fixes) else "review",
        " ".join(dict.fromkeys(fix.effect for fix in fixes)),
        tuple(dict.fromkeys(edit for fix in fixes for edit in fix.edits)),
    )


def table() -> str:
    """The rewrites, in Markdown."""
    rows = (f"| `{entry.api}` | {entry.writes} | `{entry.safety}` |\n" for entry in ENTRIES)
    header = "| You wrote | The fix writes | Safety |\n| --- | --- | --- |\n"
    return header + "".join(dict.fromkeys(rows))


def _was_called(entry: Entry, origin: Origin, probe: Probe) -> bool:
    """Many functions make the same op, and one line may call several of them."""
    symbol = entry.symbol(probe)
    # For sparse and ragged arguments, TensorFlow dispatches to a function with the public name.
    # All raw ops are entered through one `wrapper`.
    public = "wrapper" if ".raw_ops." in entry.api else entry.api.rpartition(".")[2]
    return symbol is not None and origin.api in (symbol.name, public)


def _made_by(
    frame: Frame, api: str | None, entry: Entry, trace: Trace, probe: Probe
) -> Iterator[tuple[Graph, Node]]:
    """The entry's ops that the line made by calling `api`, in any trace."""
    ops = entry.ops.split()
    for function in trace.samples:
        graph = probe.graph(function.key)
        for ref, node in graph.walk():
            origin = probe.origin(ref) if node.op in ops else None
            if origin and origin.api == api and origin.stack[-1:] == (frame,):
                yield graph.parts[ref.graph], node


def _reads(root: ast.AST) -> list[ast.expr]:
    return [n for n in find(root, ast.expr) if isinstance(getattr(n, "ctx", None), ast.Load)]


def _references(
    entry: Entry, frame: Frame, trace: Trace, probe: Probe
) -> tuple[Syntax, list[ast.expr]]:
    syntax = syntax_of(frame.source)
    if statement := syntax.statement_at(frame.line):
        own = [node for node in _reads(statement) if syntax.statement_of(node) is statement]
        found, wanted = entry.references(syntax, own, probe), entry.symbol(probe)
        public = (entry.api.rpartition(".")[2], wanted and wanted.name)
        symbols = (names.resolve(syntax, node, probe) for node in own)
        # If the line names another library's function of that name, that is the one it called.
        if found or any(
            symbol and symbol.name in public and symbol.module != "__main__" for symbol in symbols
        ):
            return syntax, found
    # The line calls it through an attribute or a partial: swap it where it was handed over.
    for source in reversed(trace.sources):
        syntax = syntax_of(source)
        handed = [
            n for n in _reads(syntax.tree) if getattr(syntax.parent(n), "func", None) is not n
        ]
        if found := entry.references(syntax, handed, probe):
            return syntax, found
    return syntax, []
