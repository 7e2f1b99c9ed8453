"""What one run's functions were and cost, kept so that a fix can be held against them."""

from __future__ import annotations

import contextlib
import io
import random
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.parallel_for import control_flow_ops as pfor

from tfdebug_ext.model.report import Report
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.runtime.graphs import errors
from tfdebug_ext.runtime.objects import heap
from tfdebug_ext.runtime.record.recording import Recording, Root
from tfdebug_ext.runtime.state import transaction

KEPT_TRACES = 16
"""Of one function."""


class Identity(NamedTuple):
    """The same in two runs of a cell, though each may define the function anew."""

    name: str
    ordinal: int
    """Among the cell's functions of that name, such as Keras's training and test steps."""


@dataclass(eq=False)
class Original:
    traced_as: str
    traces: list[Any] = field(default_factory=list)
    problem: str = "the original never finished tracing"
    stale: bool = False
    unvectorizable: tuple[Any, Any] | None = None
    """The options and the arguments of a trace that pfor ended."""
    _loose: tuple[list[Any], Any, Any] | None = None

    def loosen(self) -> None:
        """From now on it lasts only as long as the user keeps the function."""
        if self._loose is None:
            options, signature = self.unvectorizable or (None, None)
            self._loose = (
                [*map(weakref.ref, self.traces)],
                options and weakref.ref(options),
                signature,
            )
            self.traces, self.unvectorizable = [], None

    def hold(self) -> Original:
        if self._loose is not None:
            (traces, options, signature), self._loose = self._loose, None
            self.traces = [concrete for ref in traces if (concrete := ref()) is not None]
            self.unvectorizable = (options(), signature) if options and options() else None
            if traces or options:
                self.problem = "the original is no longer in memory"
        return self


class Baseline:
    def __init__(
        self, recording: Recording, trace: Trace, report: Report, namespace: Mapping[str, Any]
    ) -> None:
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
        """Released when the next check begins."""
        self.paths: dict[int, str] = {}
        if any(fix.safety == "safe" for finding in report.findings for fix in finding.fixes):
            for key, identity in self.identities.items():
                self._keep(identity, recording.roots[key])
            self.paths = {id(handle): path for path, handle in handles(namespace).items()}

    def _keep(self, identity: Identity, root: Root) -> None:
        original = self.originals.setdefault(identity, Original(root.graph.name))
        original.stale |= not root.traced_here
        if root.concrete is not None and len(original.traces) < KEPT_TRACES:
            original.traces.append(root.concrete)
        elif root.concrete is None and root.options and any(v.error for v in root.vectorizations):
            signature = root.graph.structured_input_signature
            original.unvectorizable = root.options, signature

    def loosen(self) -> None:
        for original in self.originals.values():
            original.loosen()

    def release(self) -> None:
        self.originals, self.paths = {}, {}


def _compilations(root: Root, by_value: bool) -> int:
    def values(inputs: list[Any]) -> bytes:
        return b"".join(np.asarray(t).tobytes() for t in inputs if t.dtype.is_integer)

    return max(len(root.first_calls), len({values(c.inputs) for c in root.kept if by_value}))


def handles(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Each variable's handle by its path, which finds its successor in a model built again."""
    found = {}
    for reached in heap.walk(namespace):
        for variable in transaction.variables_in(reached.value)[:1]:
            found[reached.path] = vars(variable).get("_handle")
    return found


def trace_without_pfor(original: Original, namespace: Mapping[str, Any]) -> None:
    """Call while the old code is still in place. What its Python does is taken back."""
    if original.unvectorizable is None:
        return
    (options, (args, kwargs)), original.unvectorizable = original.unvectorizable, None
    try:
        with _unnoticed(namespace):
            function = tf.function(options.python_function, autograph=options.autograph)
            traced = function.get_concrete_function(*args, **kwargs)
        original.traces.append(traced)
    except Exception as error:
        original.problem = f"the original fails without pfor too ({errors.gist(error):.150})"


@contextlib.contextmanager
def _unnoticed(namespace: Mapping[str, Any]) -> Iterator[None]:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise ValueError("it makes a variable")

    checkpoint, vectorize = transaction.Checkpoint(namespace), pfor._pfor_impl
    rewinds = [_rewind(reached.value) for reached in heap.walk(namespace)]
    rewinds += [_rewind(random._inst), _rewind(np.random.mtrand._rand)]
    try:
        pfor._pfor_impl = _one_by_one
        with tf.variable_creator_scope(refuse), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        pfor._pfor_impl = vectorize
        for rewind in filter(None, rewinds):
            rewind()
        checkpoint.keep_changed()
        checkpoint.restore()


def _rewind(stream: Any) -> Callable[[], None] | None:
    if type(stream) is np.random.Generator:
        return partial(setattr, stream.bit_generator, "state", stream.bit_generator.state)
    if type(stream) is np.random.RandomState:
        return partial(stream.set_state, stream.get_state())
    return partial(stream.setstate, stream.getstate()) if type(stream) is random.Random else None


def _one_by_one(loop_fn: Any, iters: Any, *args: Any, **kwargs: Any) -> Any:
    def row(index: Any) -> Any:
        results = loop_fn(index)
        return tf.nest.map_structure(lambda r: r if r is None else tf.convert_to_tensor(r), results)

    traced = tf.function(row).get_concrete_function(tf.TensorSpec([], tf.int32))
    like = tf.nest.flatten(traced.structured_outputs)
    rows = tf.map_fn(
        lambda index: [r for r in tf.nest.flatten(traced(index)) if r is not None],
        tf.range(iters),
        fn_output_signature=[r.dtype for r in like if r is not None],
    )
    flat = [None if r is None else rows.pop(0) for r in like]
    return tf.nest.pack_sequence_as(traced.structured_outputs, flat)
