"""Finds the traced op behind a name that TensorFlow's runtime gives.

A partitioned graph spells an op's whole path, so `traced` is exact. The profiler's names may have
been changed by the graph optimizer or by XLA, so `Index` settles for the nearest op. An error names
an op only within its own function, so `blamed` goes by the functions and lines in the message.
"""

from __future__ import annotations

import re
from collections import defaultdict

from tfdebug_ext.model.graph import Graph, NodeRef
from tfdebug_ext.runtime.graphs.graphs import Graphs

_INLINED = re.compile(r"(?:(body|cond|then|else|branch\d+)/_\d+/)?(.*)")
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def traced(name: str, graph: Graph) -> NodeRef | None:
    """Returns the op as it was traced. Once inlined, it has its callers' names in front."""
    if name in graph.by_name:
        return NodeRef(graph.key, name)
    for end in (found.start() for found in re.finditer("/", name)):
        if (caller := graph.by_name.get(name[:end])) and caller.bodies:
            inlined = _INLINED.fullmatch(name[end + 1 :])
            assert inlined
            arm = inlined[1] or ""
            index = int(arm[6:]) if arm.startswith("branch") else int(arm in ("body", "else"))
            if index < len(caller.bodies) and (
                ref := traced(inlined[2], caller.bodies[index].graph)
            ):
                return ref
    return None


class Index:
    """A graph's ops by name, in its loops, branches and calls too."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._by_name: dict[str, list[tuple[NodeRef, str, str]]] = defaultdict(list)
        self._add(graph, "")

    def _add(self, graph: Graph, path: str) -> None:
        for node in graph.nodes:
            self._by_name[node.name].append((NodeRef(graph.key, node.name), node.op, path))
            for body in node.bodies:
                self._add(body.graph, f"{path}/{node.name}")

    def nearest(self, name: str, kind: str) -> NodeRef | None:
        """Returns the op itself, or else the one that the longest run of its scopes names."""
        if ref := traced(name, self._graph):
            return ref
        scopes = name.split("/")
        for length in range(len(scopes), 0, -1):
            for start in range(len(scopes) - length, -1, -1):
                if found := self._by_name.get("/".join(scopes[start : start + length])):
                    return max(found, key=lambda each: _fit(kind, scopes[:start], *each[1:]))[0]
        return None


def _fit(wanted: str, callers: list[str], kind: str, path: str) -> tuple[bool, int]:
    return kind in wanted, -len(set(path.split("/")[1:]) ^ set(callers))


def blamed(message: str, key: int, graphs: Graphs) -> NodeRef | None:
    """Returns the first op that an error's message names, in the graph with this key."""
    graph = graphs.plain(key)
    named = re.search(r"\{\{node ([^}]+)\}\}|Detected at node '?([^\s']+)", message)
    if named is None:
        return None
    scopes = (named[1] or named[2]).split("/")
    owner = re.search(r"\{\{function_node ([^}]+)\}\}$", message[: named.start()])
    compiled = re.search(r"(?:while converting|compile graph) ([^\[\s]+)", message)
    # An op of an inlined function may have its caller's name in front.
    suffixes = ["/".join(scopes[start:]) for start in range(len(scopes))]
    candidates = [
        NodeRef(part.key, suffix)
        for part in graph.parts.values()
        for suffix in suffixes
        if suffix in part.by_name
    ]

    stack = message[named.end() :].partition("Detected at node")[0] if candidates[1:] else ""
    quoted = {(file, int(line)) for file, line in _FRAME.findall(stack)}

    def rank(ref: NodeRef) -> tuple[int, bool, bool, int]:
        name = graph.parts[ref.graph].name
        is_owner = owner and re.fullmatch(rf"(__[a-z]+_)?{re.escape(name)}(_\d+)?", owner[1])
        is_compiled = compiled is not None and name in compiled[1]
        frames = graphs.op(ref).traceback if quoted else None
        shared = quoted.intersection((frame.filename, frame.lineno) for frame in frames or ())
        return len(ref.name), bool(is_owner), is_compiled, len(shared)

    return max(candidates, key=rank, default=None)
