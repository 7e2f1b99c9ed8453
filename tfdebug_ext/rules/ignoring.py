"""`--ignore RULE`, and the comment `# tfcheck: ignore[RULE]`."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Collection, Iterator, Sequence

from tfdebug_ext.edits.syntax import Syntax, find, syntax_of
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.source import Location, Source
from tfdebug_ext.rules.support.common import count, listing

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
    syntax = syntax_of(source)
    literals = (*find(syntax.tree, ast.Constant), *find(syntax.tree, ast.JoinedStr))
    first, last = _lines_of(syntax, location.line)
    strings = [
        syntax.span(n) for n in literals if n.lineno <= last and first <= (n.end_lineno or 0)
    ]
    start, end = syntax.line_start(first), syntax.line_start(last + 1)
    for comment in _COMMENT.finditer(source.text, start, end):
        if not any(opens <= comment.start() < closes for opens, closes in strings):
            yield from [None] if comment[1] is None else re.findall(r"[^\s,]+", comment[1])


def _lines_of(syntax: Syntax, line: int) -> tuple[int, int]:
    """The statement on a line, with its decorators and without its body."""
    if (statement := syntax.statement_at(line)) is None:
        return line, line
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    body = getattr(statement, "body", None)
    last = max(statement.lineno, body[0].lineno - 1) if body else statement.end_lineno or line
    return (first, last) if line <= last else (line, line)
