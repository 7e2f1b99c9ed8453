"""`--ignore RULE`, and the comment `# tfcheck: ignore[RULE]`."""

from __future__ import annotations

import linecache
import re
from collections.abc import Collection, Iterator, Sequence

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.source import Frame, Location, Source
from tfdebug_ext.model.words import count, listing
from tfdebug_ext.refactor import layout

_COMMENT = re.compile(r"#\s*tfcheck:\s*ignore\b(?:\s*\[([^\]]*)\]|(?!\s*\[))")


def sift(
    findings: Sequence[Finding],
    sources: Sequence[Source],
    ignored: Collection[str],
    known: Collection[str],
) -> tuple[list[Finding], list[str]]:
    """The findings that remain, and notes on the others and on comments that name no rule."""
    kept, dropped, notes = [], [], []
    for finding in findings:
        named = list(_named_at(finding.location, sources))
        notes += [
            f"The comment at {finding.location.brief} ignores `{name}`, which is no rule."
            for name in named
            if name is not None and name not in known
        ]
        if finding.rule in (*ignored, *named) or None in named:
            dropped.append(f"`{finding.rule}`")
        else:
            kept.append(finding)
    if dropped:
        notes.append(f"Ignored, as asked: {count(len(dropped), 'finding')} of {listing(dropped)}.")
    return kept, notes


def _named_at(location: Location, sources: Sequence[Source]) -> Iterator[str | None]:
    """The rules that the comments of a statement name. None stands for all."""
    source = next((s for s in sources if s.hash == location.source_hash), None)
    source = source or Source("".join(linecache.getlines(location.file or "")))
    if not _COMMENT.search(source.text):
        return
    statement = syntax.statement_at(Frame(source, location.line))
    lines = syntax.own_lines(statement) if statement else range(0)
    lines = lines if location.line in lines else range(location.line, location.line + 1)
    tree = syntax.tree_of(source)
    start, end = syntax.line_start(tree, lines.start), syntax.line_start(tree, lines.stop)
    for comment in layout.comments(tree, start, end):
        for found in _COMMENT.finditer(source.text, *comment.span()):
            yield from [None] if found[1] is None else re.findall(r"[^\s,]+", found[1])
