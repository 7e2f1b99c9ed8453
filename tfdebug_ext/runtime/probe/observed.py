"""Answers the analysis's questions about the user's lines from the record of their frames."""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
import tokenize
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfdebug_ext.model.graph import Graph, Node, NodeRef
from tfdebug_ext.model.observed import Symbol
from tfdebug_ext.model.python import Lines, Value
from tfdebug_ext.model.source import Frame, Source
from tfdebug_ext.runtime.graphs.graphs import Graphs
from tfdebug_ext.runtime.objects import names, symbols
from tfdebug_ext.runtime.objects.values import MISSING, describe, own_attributes
from tfdebug_ext.runtime.record.frames import MAX_VALUES, LineRecord, Snapshot
from tfdebug_ext.runtime.record.recording import Recording

_Statement = tuple[int | str | None, int]
"""A cell or a file, and the first line of a statement in it."""


class LiveObserved:
    """All the lines of one statement count as one, since AutoGraph does not tell them apart."""

    def __init__(
        self,
        recording: Recording,
        graphs: Graphs,
        namespace: Mapping[str, Any],
        lines: Callable[[int], Lines],
    ) -> None:
        self._recording = recording
        self._graphs = graphs
        self._namespace = namespace
        self._lines = lines
        self._first_lines = functools.cache(_first_lines)
        self._ops: dict[_Statement, list[Node]] = {}

    def values(self, dotted: str, at: Frame | None = None) -> tuple[Value, ...]:
        newest_first = dict.fromkeys(s.value for s in reversed(self._snapshots(dotted, at)))
        return tuple(newest_first)[:MAX_VALUES][::-1]

    def symbol(self, dotted: str, at: Frame | None = None) -> Symbol | None:
        return next((s.symbol for s in reversed(self._snapshots(dotted, at))), None)

    def callees(self, at: Frame) -> tuple[Frame, ...]:
        codes = (code for record in self._records(at) for code in record.callees)
        found = (self._recording.locate(c.co_filename, c.co_firstlineno, c.co_name) for c in codes)
        return tuple(dict.fromkeys(filter(None, found)))

    def ops(self, at: Frame) -> Sequence[Node]:
        if (statement := self._statement(at.source, at.line)) not in self._ops:
            made = self._refs.get(statement, ())
            nodes = {ref: graph.node(ref) for graph, refs in made for ref in refs}
            self._ops[statement] = list(nodes.values())
        return self._ops[statement]

    def converted(self, at: Frame) -> bool | None:
        records = self._records(at)
        return any(record.converted for record in records) if records else None

    def module_alias(self, module: str) -> str | None:
        return names.module_alias(module, self._namespace)

    def files(self) -> tuple[Source, ...]:
        reaches = (root.python.reach for root in self._recording.roots.values())
        lines = (*self._recording.frames.lines, *(c for r in reaches if r for c in r.codes))
        frames = (self._recording.locate(file, 1, "") for file in dict(lines))
        return tuple(dict.fromkeys(f.source for f in frames if f and f.source.file is not None))

    def _statement(self, source: Source, line: int) -> _Statement:
        return source.place, self._first_lines(source).get(line, line)

    def _records(self, at: Frame) -> list[LineRecord]:
        return self._by_statement.get(self._statement(at.source, at.line), [])

    @functools.cached_property
    def _by_statement(self) -> dict[_Statement, list[LineRecord]]:
        found = defaultdict(list)
        for (file, line), record in self._recording.frames.lines.items():
            if frame := self._recording.locate(file, line, ""):
                found[self._statement(frame.source, frame.line)].append(record)
        return found

    @functools.cached_property
    def _refs(self) -> dict[_Statement, list[tuple[Graph, Sequence[NodeRef]]]]:
        """Of each function's first two traces and its last."""
        traces = defaultdict(list)
        for root in self._recording.roots.values():
            traces[id(root.options.function_cache if root.options else root)].append(root.key)
        found: dict[_Statement, list[tuple[Graph, Sequence[NodeRef]]]] = defaultdict(list)
        for key in (key for keys in traces.values() for key in (*keys[:2], *keys[2:][-1:])):
            for (source, line), refs in self._lines(key).items():
                found[self._statement(source, line)].append((self._graphs.plain(key), refs))
        return found

    def _snapshots(self, dotted: str, at: Frame | None) -> list[Snapshot]:
        if at is None:
            return self._now(names.look_up(dotted, self._namespace, vars(builtins), sys.modules))
        if at.line == 0:
            return self._now(names.look_up(dotted, self._globals(at.source), vars(builtins)))
        records, parts = self._records(at), dotted.split(".")
        for length in range(len(parts), 0, -1):
            prefix = ".".join(parts[:length])
            if knowing := [record for record in records if prefix in record.names]:
                found = [snapshot for record in knowing for snapshot in record.names[prefix]]
                if length == len(parts):
                    return found
                owner = found[-1].live() if found and found[-1].live else None
                return self._now(names.follow(owner, parts[length:]))
        if not records:
            return []
        return self._now(names.look_up(dotted, records[-1].globals, vars(builtins)))

    def _now(self, value: Any) -> list[Snapshot]:
        if value is MISSING:
            return []
        return [Snapshot(describe(value), symbols.symbol(value, self._recording.locate), None)]

    def _globals(self, source: Source) -> Mapping[str, Any]:
        if source.file is None:
            return self._namespace
        ran = (
            r.globals
            for (file, _), r in self._recording.frames.lines.items()
            if file == source.file
        )
        imported = map(own_attributes, list(sys.modules.values()))
        return next(ran, None) or next(
            (g for g in imported if g.get("__file__") == source.file), {}
        )


def _first_lines(source: Source) -> dict[int, int]:
    """Map each line to the first line of its simple statement, or of its block's header."""
    found: dict[int, int] = {}
    first = 0
    layout = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT)
    with contextlib.suppress(tokenize.TokenError, SyntaxError):  # A magic need not be Python.
        for token in tokenize.generate_tokens(functools.partial(next, iter(source.lines), "")):
            if token.type == tokenize.NEWLINE:
                first = first or token.end[0]
                found.update(dict.fromkeys(range(first, token.end[0] + 1), first))
                first = 0
            elif not first and token.type not in layout:
                first = token.start[0]
    return found
