"""Which graphs XLA compiles or would compile, and everything that stops it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from tfdebug_ext.edits.syntax import constant, dotted, find, syntax_of
from tfdebug_ext.model.finding import Severity
from tfdebug_ext.model.graph import Graph, NodeRef
from tfdebug_ext.model.probe import Blocker, Probe
from tfdebug_ext.model.source import Location, Source
from tfdebug_ext.model.trace import Failure, Function, Trace
from tfdebug_ext.rules.common import severity_of

_FLAGS = ("jit_compile", "experimental_compile")


@dataclass(frozen=True)
class Compilation:
    function: Function
    graph: Graph
    failure: Failure | None
    """XLA's own refusal, where the cell met it."""
    blockers: tuple[Blocker, ...] = ()
    unconfirmed: tuple[Blocker, ...] = ()
    """In the registry's view, where lowering could not settle it."""
    problem: str | None = None

    @property
    def name(self) -> str:
        return self.function.name if self.graph.key == self.function.key else self.graph.name

    @property
    def severity(self) -> Severity:
        return severity_of(self.failure)

    def met(self, blocker: Blocker) -> tuple[int, ...]:
        """The key of the cell's failure, if this is the blocker that it named."""
        return (self.failure.key,) if self.failure and blocker is self.blockers[0] else ()

    def why(self, trace: Trace) -> str:
        """The opening of an explanation."""
        if self.function.predicted:
            return f"`{self.name}` runs as it is, but would be compiled under `jit_compile=True`"
        flag = flag_location(self.function, trace) if self.name == self.function.name else None
        return f"`{self.name}` is compiled" + (f" (asked for at {flag.brief})" if flag else "")


def flag_location(function: Function, trace: Trace) -> Location | None:
    """Where the user wrote `jit_compile=True` for this function."""
    found = wrapping_call(function, trace)
    return syntax_of(found[0]).location(found[1]) if found else None


def wrapping_call(function: Function, trace: Trace) -> tuple[Source, ast.Call] | None:
    """The `tf.function(...)` call that switches XLA on: a decorator, or a call that names it."""
    if (definition := function.definition) is None:
        return None

    def compiles(node: ast.AST) -> bool:
        given = node.keywords if isinstance(node, ast.Call) else []
        return any(k.arg in _FLAGS and constant(k.value) is not False for k in given)

    statement = syntax_of(definition.source).statement_at(definition.line)
    for decorator in getattr(statement, "decorator_list", ()):
        if compiles(decorator):
            return definition.source, decorator
    for source in reversed(trace.sources):
        for call in filter(compiles, find(syntax_of(source).tree, ast.Call)):
            wrapped = call.args[0] if call.args else None
            if isinstance(wrapped, ast.Lambda):
                if (source, wrapped.lineno) == (definition.source, definition.line):
                    return source, call
            elif wrapped and (dotted(wrapped) or "").rpartition(".")[2] == definition.function:
                return source, call
    return None


def compiled_graphs(function: Function, graph: Graph) -> list[Graph]:
    """The outermost graphs that XLA gets."""
    if function.compiled or function.predicted:
        return [graph]
    found, pending = {}, [graph]
    while pending:
        for body in (body for node in pending.pop().nodes for body in node.bodies):
            if body.compiled:
                found[body.graph.key] = body.graph
            else:
                pending.append(body.graph)
    return list(found.values())


def compilations(trace: Trace, probe: Probe) -> Iterator[Compilation]:
    for function in trace.samples:
        failure = trace.failure_of(function.key)
        refusal = failure if failure and failure.phase == "compiling" else None
        for index, graph in enumerate(compiled_graphs(function, probe.graph(function.key))):
            if function.ran and not function.predicted and refusal is None:
                yield Compilation(function, graph, None)
                continue
            node = refusal.node if refusal else None
            here = node.graph in graph.parts if node else index == 0
            yield _examine(function, graph, refusal if here else None, probe)


def _examine(
    function: Function, graph: Graph, failure: Failure | None, probe: Probe
) -> Compilation:
    met = [probe.blocker_in(failure.message, failure.node)] if failure else []
    suspects = [Blocker("kernel", missing.node, "") for missing in probe.missing_kernels(graph.key)]
    suspects += [Blocker("unbounded", ref, "") for ref in _unbounded_lists(function, graph, probe)]

    def place(blocker: Blocker) -> object:
        return blocker.kind, blocker.node and probe.origin(blocker.node).stack[-1:]

    settled = set(map(place, met))
    if not function.predicted and all(place(suspect) in settled for suspect in suspects):
        return Compilation(function, graph, failure, (*met, *suspects))
    if not function.complete and graph.key == function.key:
        return Compilation(function, graph, None, (), _unfolded(graph, suspects, pruned=False))
    lowering = probe.lower(graph.key)
    found = (*met, *lowering.blockers)
    settled.update(map(place, found))
    rest = _unfolded(graph, [s for s in suspects if place(s) not in settled], pruned=True)
    if not lowering.complete:
        return Compilation(function, graph, failure, found, rest, lowering.problem)
    # The stand-in for a string is a constant, so lowering folds away the ops that read it.
    readers = (s for s in rest if found and s.node and _reads_a_string(s.node, graph))
    return Compilation(function, graph, failure, (*found, *readers))


def _reads_a_string(ref: NodeRef, graph: Graph) -> bool:
    nodes = graph.parts[ref.graph].by_name
    return any(nodes[p.node].outputs[p.slot].dtype == "string" for p in nodes[ref.name].inputs)


def _unbounded_lists(function: Function, graph: Graph, probe: Probe) -> Iterator[NodeRef]:
    """A loop saves values for its gradient in lists as long as its bound; -1 means it has none."""
    for ref, node in graph.walk():
        if node.op == "EmptyTensorList":
            bound = node.inputs[1]
            if probe.values(function.key, NodeRef(ref.graph, bound.node), bound.slot)[:1] == [-1]:
                yield ref


def _unfolded(graph: Graph, suspects: list[Blocker], pruned: bool) -> tuple[Blocker, ...]:
    """Leave out what XLA would fold to a constant, and, if `pruned`, what nothing needs."""
    kept: set[NodeRef] = set()
    for part in graph.parts.values():
        varying, needed = set(), {port.node for port in part.outputs}
        for node in part.nodes:
            fed = any(port.node in varying for port in node.inputs)
            if fed or node.stateful or node.op in ("Placeholder", "EmptyTensorList"):
                varying.add(node.name)
        for node in reversed(part.nodes):
            if node.stateful or node.name in needed or node.op == "EmptyTensorList":
                needed.update((node.name, *(port.node for port in node.inputs)))
        kept.update(NodeRef(part.key, name) for name in (varying & needed if pruned else varying))
    return tuple(suspect for suspect in suspects if suspect.node in kept)
