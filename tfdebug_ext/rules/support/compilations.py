"""Which graphs XLA compiles or would compile, and everything that stops it."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tfdebug_ext.model.finding import Severity
from tfdebug_ext.model.graph import Graph, NodeRef
from tfdebug_ext.model.probe import Blocker, BlockerKind, Probe
from tfdebug_ext.model.trace import Failure, Function, Trace
from tfdebug_ext.rules.support import switches
from tfdebug_ext.rules.support.common import input_values, severity_of
from tfdebug_ext.rules.support.goals import program_of

MAX_REPLAYED = 8
FASTEST_COMPILATION_SECONDS = 0.005
_EXAMINED: weakref.WeakKeyDictionary[Trace, list[Compilation]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Compilation:
    function: Function
    graph: Graph
    name: str
    why: str
    """The opening of an explanation: why XLA gets this graph."""
    failure: Failure | None = None
    """XLA's own refusal, where the cell met it."""
    blockers: tuple[Blocker, ...] = ()
    unconfirmed: tuple[Blocker, ...] = ()
    """In the registry's view, where lowering could not settle it."""
    problem: str | None = None

    @property
    def severity(self) -> Severity:
        return severity_of(self.failure)

    @property
    def predicted(self) -> bool:
        """The function ran here, so its blockers are about the target."""
        return self.function.predicted or (self.function.ran and self.failure is None)

    @property
    def compiles(self) -> bool:
        return self.function.complete and not (self.blockers or self.unconfirmed or self.problem)

    def blocker(self, *kinds: BlockerKind) -> Blocker | None:
        return next((blocker for blocker in self.blockers if blocker.kind in kinds), None)

    def met(self, blocker: Blocker) -> tuple[int, ...]:
        """The key of the cell's failure, if this is the blocker that it named."""
        return (self.failure.key,) if self.failure and blocker is self.blockers[0] else ()


def compiled_graphs(function: Function, graph: Graph) -> list[Graph]:
    """The outermost graphs that XLA gets."""
    if function.predicted_parts:
        return [graph.parts[key] for key in function.predicted_parts if key in graph.parts]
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


def compilations(trace: Trace, probe: Probe) -> list[Compilation]:
    if trace not in _EXAMINED:
        _EXAMINED[trace] = [c for f in trace.samples for c in _of_function(f, trace, probe)]
    return _EXAMINED[trace]


def _of_function(function: Function, trace: Trace, probe: Probe) -> Iterator[Compilation]:
    failure = trace.failure_of(function.key)
    refusal = failure if failure and failure.phase == "compiling" else None
    by_keras = function.predicted and trace.target_facts.keras_compiles
    if by_keras and switches.is_switched_off(program_of(trace, probe), function):
        return
    for index, graph in enumerate(compiled_graphs(function, probe.graph(function.key))):
        nested = graph.key != function.key and probe.definition(graph.key)
        name = graph.name if nested else function.name
        why = _why(f"`{name}`", function, graph, trace, probe)
        compilation = Compilation(function, graph, name, why)
        asks = function.predicted or trace.target_facts.ahead_of_time
        if asks or refusal or not function.ran:
            own = refusal and _own_refusal(refusal, graph, index == 0, probe)
            compilation = _examine(replace(compilation, failure=own), asks, probe)
        yield _for_a_gpu(compilation, probe) if trace.target_facts.has_gpu else compilation


def _own_refusal(refusal: Failure, graph: Graph, is_first: bool, probe: Probe) -> Failure | None:
    """Returns XLA's refusal if it is about this graph, of those that a function has compiled."""
    if refusal.node is None:
        return refusal if is_first else None
    if refusal.node.graph in graph.parts:
        return refusal
    # For a variable on another device, XLA names the call and not an op inside.
    bodies = probe.graph(refusal.node.graph).node(refusal.node).bodies
    is_call = any(body.graph.key == graph.key for body in bodies)
    if is_call and probe.blocker_in(refusal.message, None).kind == "device":
        return replace(refusal, node=None)
    return None


def _why(name: str, function: Function, graph: Graph, trace: Trace, probe: Probe) -> str:
    if trace.target_facts.ahead_of_time:
        return f"tfcompile would hand {name} to XLA, knowing only the shapes of its arguments"
    if function.predicted and trace.target_facts.keras_compiles:
        return f"When Keras sees a GPU, it compiles {name} with XLA by itself"
    if function.predicted:
        return f"{name} runs as it is, but would be compiled under `jit_compile=True`"
    flag = switches.flag_location(program_of(trace, probe), probe.definition(graph.key))
    return f"{name} is compiled" + (f" (asked for at {flag.brief})" if flag else "")


def _examine(compilation: Compilation, asks: bool, probe: Probe) -> Compilation:
    """`asks` is true where only the worker can say whether the graph compiles."""
    function, graph, failure = compilation.function, compilation.graph, compilation.failure
    met = [probe.blocker_in(failure.message, failure.node)] if failure else []
    suspects = [Blocker("kernel", missing.node, "") for missing in probe.missing_kernels(graph.key)]
    suspects += [Blocker("unbounded", ref, "") for ref in _unbounded_lists(function, graph, probe)]

    def place(blocker: Blocker) -> object:
        return blocker.kind, blocker.node and probe.origin(blocker.node).stack[-1:]

    settled = set(map(place, met))
    if not asks and all(place(suspect) in settled for suspect in suspects):
        return replace(compilation, blockers=(*met, *suspects))
    if not function.complete and graph.key == function.key:
        return replace(compilation, unconfirmed=unfolded(graph, suspects, pruned=False))
    lowering = probe.lower(graph.key)
    found = (*met, *lowering.blockers)
    settled.update(map(place, found))
    rest = unfolded(graph, [s for s in suspects if place(s) not in settled], pruned=True)
    if not lowering.complete:
        return replace(compilation, blockers=found, unconfirmed=rest, problem=lowering.problem)
    # The stand-in for a string is a constant, so lowering folds away the ops that read it.
    readers = (s for s in rest if found and s.node and _reads_a_string(s.node, graph))
    return replace(compilation, blockers=(*found, *readers))


def _for_a_gpu(compilation: Compilation, probe: Probe) -> Compilation:
    """XLA has a few kernels for the CPU that it lacks for the GPU."""
    key = compilation.graph.key
    here = {missing.node for missing in probe.missing_kernels(key)}
    there = (missing.node for missing in probe.missing_kernels(key, "xla_gpu"))
    extra = [Blocker("kernel", node, "") for node in there if node not in here]
    live = unfolded(compilation.graph, extra, pruned=True) if extra else ()
    return replace(compilation, blockers=(*compilation.blockers, *live))


def _reads_a_string(ref: NodeRef, graph: Graph) -> bool:
    indices = range(len(graph.node(ref).inputs))
    return any(graph.input_type(ref, index).dtype == "string" for index in indices)


def _unbounded_lists(function: Function, graph: Graph, probe: Probe) -> Iterator[NodeRef]:
    """A loop saves values for its gradient in lists as long as its bound; -1 means it has none."""
    for ref, node in graph.walk():
        if node.op == "EmptyTensorList" and input_values(function, ref, 1, probe)[:1] == [-1]:
            yield ref


def unfolded(graph: Graph, suspects: list[Blocker], pruned: bool) -> tuple[Blocker, ...]:
    """Leave out what XLA would fold to a constant, and, if `pruned`, what nothing needs."""
    kept: set[NodeRef] = set()
    for part in graph.parts.values():
        acting = [n.name for n in part.nodes if n.stateful or n.op == "EmptyTensorList"]
        fed = [node.name for node in part.nodes if node.op == "Placeholder"]
        live = {node.name for node in part.descendants([*acting, *fed])}
        if pruned:
            live &= {n.name for n in part.ancestors([*acting, *(p.node for p in part.outputs)])}
        kept.update(NodeRef(part.key, name) for name in live)
    return tuple(suspect for suspect in suspects if suspect.node in kept)


def shapes_reach_xla(traces: Sequence[Function], probe: Probe) -> bool:
    """A plain function may hand its compiled part the same shapes whatever it is given."""
    ends = [compiled_graphs(f, probe.graph(f.key)) for f in (traces[0], traces[-1])]
    first, last = (
        [part.by_name[name].outputs[0].shape for part in parts for name in part.inputs]
        for parts in ends
    )
    if first != last or not any(shape is None or None in shape for shape in last):
        return first != last
    if traces[-1].compiled or traces[-1].predicted:
        return True
    seen = [
        shapes
        for function in traces[-MAX_REPLAYED:]
        for parts in [compiled_graphs(function, probe.graph(function.key))]
        for shapes in probe.compiled_shapes(function.key, [part.key for part in parts])
    ]
    if len(seen) > 2:
        return len(set(seen)) > 2
    later = [call.seconds for function in traces for call in function.first_calls[1:]]
    return not later or min(later) > FASTEST_COMPILATION_SECONDS
