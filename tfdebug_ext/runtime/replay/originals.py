"""What one run's functions were and cost, kept so that a fix can be held against them."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tfdebug_ext.model.report import Report
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.runtime.graphs import machine
from tfdebug_ext.runtime.graphs.graphs import (
    draws_in,
    has_random_ops,
    multiplies_matrices,
    op_types,
)
from tfdebug_ext.runtime.objects.values import FUNCTION
from tfdebug_ext.runtime.record.recorded_calls import RecordedCall, UnfinishedCall, function_name
from tfdebug_ext.runtime.record.recording import KERAS_LOOPS, KERAS_STEP, Recording, Root
from tfdebug_ext.runtime.replay import closeness, collecting
from tfdebug_ext.runtime.replay.results import Results

KEPT_TRACES = 16
"""Of one function: the first ones, and the last."""


class Identity(NamedTuple):
    """The same in two runs of a cell, though each may define the function anew."""

    name: str
    ordinal: int
    """Among the cell's functions of that name, such as Keras's training and test steps."""


@dataclass(eq=False)
class Original:
    traces: list[Any] = field(default_factory=list)
    problem: str = "the original never finished tracing"
    stale: bool = False
    unreplayable: tuple[Any, Any] | None = None
    """The options and the arguments of a trace that pfor ended, or that calls cuDNN."""
    _loose: tuple[list[Any], Any, Any] | None = None

    def loosen(self) -> None:
        """From now on it lasts only as long as the user keeps the function."""
        if self._loose is None:
            options, signature = self.unreplayable or (None, None)
            self._loose = (
                [*map(weakref.ref, self.traces)],
                options and weakref.ref(options),
                signature,
            )
            self.traces, self.unreplayable = [], None

    def held(self) -> Original:
        """Returns a copy that keeps alive whatever is still in memory."""
        if self._loose is None:
            return replace(self, traces=list(self.traces))
        traces, options, signature = self._loose
        return Original(
            [concrete for ref in traces if (concrete := ref()) is not None],
            "the original is no longer in memory" if traces or options else self.problem,
            self.stale,
            (options(), signature) if options and options() else None,
        )


class Baseline:
    def __init__(
        self,
        recording: Recording,
        trace: Trace,
        report: Report,
        namespace: Mapping[str, Any],
        touched: Collection[str],
        compares: bool,
    ) -> None:
        """`touched` are the names that the run bound or worked on. Unless it `compares`, only
        counts are kept.
        """
        self.identities: dict[int, Identity] = {}
        """By `Function.key`."""
        wrappers: dict[str, list[int]] = defaultdict(list)
        for function in trace.functions:
            name = function.name.removeprefix("bucketed_" if function.bucketed else "")
            if function.wrapper not in wrappers[name]:
                wrappers[name].append(function.wrapper)
            self.identities[function.key] = Identity(name, wrappers[name].index(function.wrapper))
        self.ran = {self.identities[f.key].name for f in trace.functions if f.ran}
        self.traces = recording.dropped + sum(f.traced_here for f in trace.functions)
        by_value = {f.function for f in report.findings if f.rule == "recompiles-per-value"}
        self.compilations = sum(
            _compilations(recording.roots[f.key], f.key in by_value) for f in trace.functions
        )
        self.fastest: dict[Identity, float] = {}
        for key, identity in self.identities.items():
            times = [call.seconds for call in recording.roots[key].kept if call.seconds]
            if times:
                self.fastest[identity] = min(*times, self.fastest.get(identity, times[0]))
        self.originals: dict[Identity, Original] = {}
        self.paths: dict[int, str] = {}
        """Of the variables, by the id of their handle."""
        self.calls: list[RecordedCall] = []
        """For a replay. They hold their graphs, so they go as soon as the report is made."""
        self.unfinished: UnfinishedCall | None = None
        self.is_released = False
        self.too_large = recording.calls.too_large
        self.seeded: set[str] = set()
        """The functions whose random draws the user has fixed with a seed."""
        self.logged_as = {
            identity: function_name(recording.roots[key].graph)
            for key, identity in self.identities.items()
        }
        """The name under which a function's calls are recorded. All Keras's steps share one."""
        own = {
            n: n for n, value in namespace.items() if type(value) is FUNCTION and value._name == n
        }
        for function in reversed(trace.functions):
            name = self.logged_as[identity := self.identities[function.key]]
            if function.definition or name.startswith((KERAS_STEP, *KERAS_LOOPS)):
                own[name] = identity.name
        state = list(collecting.pieces(namespace, touched))
        self.results = Results(
            dict(recording.calls.counts()),
            own,
            collecting.optimizer_steps(state),
            doubts=sorted(recording.calls.unrepeatable),
            on_gpu=bool(machine.gpus()),
        )
        if compares:
            self._collect(recording, namespace, touched)
            self.results.variables = collecting.variables(state, self.paths)

    def _collect(
        self, recording: Recording, namespace: Mapping[str, Any], touched: Collection[str]
    ) -> None:
        results, logs = self.results, recording.calls.logs.values()
        self.paths = collecting.paths_by_handle(namespace)
        self.calls = [call for log in logs for _, call in sorted(log.kept.items())]
        self.unfinished = recording.calls.unfinished
        samples = ((call.id, collecting.sample(call, self.paths)) for call in self.calls)
        results.samples = {key: sample for key, sample in samples if sample}
        results.values = collecting.bound_values(namespace, touched)
        for key, identity in self.identities.items():
            self._keep(identity, recording.roots[key])
        # The traces of one function use the same ops, so the first will do for all.
        firsts = {identity: key for key, identity in reversed(self.identities.items())}
        for identity, root in (
            (identity, recording.roots[key]) for identity, key in firsts.items()
        ):
            dtypes = {t.dtype.name for op in root.graph.get_operations() for t in op.outputs}
            compiles = root.compiled or root.compiled_inside
            results.tolerance = max(results.tolerance, closeness.tolerance(dtypes, compiles))
            results.multiplies |= results.on_gpu and multiplies_matrices(root.graph)
            if compiles and root.ran:
                results.compiled.add(self.logged_as[identity])
                if has_random_ops(root.graph):
                    results.compiled_draws.add(self.logged_as[identity])
            if draws := draws_in(root.graph):
                results.doubts.append(f"`{identity.name}` draws random numbers")
                is_seeded = all(node.attr["seed"].i or node.attr["seed2"].i for node in draws)
                if is_seeded and root.traced_here and not compiles:
                    self.seeded.add(identity.name)

    def _keep(self, identity: Identity, root: Root) -> None:
        original = self.originals.setdefault(identity, Original())
        original.stale |= not root.traced_here
        is_unfinished = root.concrete is None and any(v.error for v in root.vectorizations)
        if root.options and (is_unfinished or _calls_cudnn(root)):
            original.unreplayable = root.options, root.graph.structured_input_signature
        elif root.concrete is not None:
            original.traces[KEPT_TRACES - 1 :] = [root.concrete]

    def loosen(self) -> None:
        self.calls = []
        for original in self.originals.values():
            original.loosen()

    def release(self) -> None:
        """Lets go of all but the counts."""
        self.is_released = True
        self.originals, self.paths, self.calls, self.unfinished = {}, {}, [], None
        self.results.samples, self.results.values, self.results.variables = {}, {}, {}


def _calls_cudnn(root: Root) -> bool:
    """Its ops have no CPU kernel."""
    return bool(root.layers) and any(kind.startswith("CudnnRNN") for kind in op_types(root.graph))


def _compilations(root: Root, by_value: bool) -> int:
    def values(inputs: list[Any]) -> bytes:
        return b"".join(np.asarray(t).tobytes() for t in inputs if t.dtype.is_integer)

    return max(len(root.first_calls), len({values(c.inputs) for c in root.kept if by_value}))
