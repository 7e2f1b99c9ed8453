"""Replays recorded calls on copies, to see where XLA and plain TensorFlow part."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfdebug_ext.model.probe import Divergence, Replay
from tfdebug_ext.runtime.graphs import errors
from tfdebug_ext.runtime.graphs.finite import count_bad
from tfdebug_ext.runtime.graphs.graphs import Graphs, held_type, input_values, read_variable
from tfdebug_ext.runtime.record.recorded_calls import RecordedCall
from tfdebug_ext.runtime.record.recording import Root
from tfdebug_ext.runtime.replay import closeness
from tfdebug_ext.runtime.replay.closeness import is_inexact, size, wide
from tfdebug_ext.runtime.replay.interpreter import (
    Interpreter,
    OutOfSteps,
    Values,
    is_collective,
    is_refused_layout,
    quietly,
)
from tfdebug_ext.runtime.targets.programs import XlaProgram, describe

SUSPECT_STEPS = 20_000
COMPARE_STEPS = 500_000
MAX_ELEMENTS = 64_000_000
ONE_OF_MANY = ("Svd", "Qr", "SelfAdjointEigV2", "Eig", "Lu", "ApproxTopK")
"""These have several right answers, such as either sign of a vector."""


def _copies(
    interpreter: Interpreter, graph: Any, values: Values, call: RecordedCall | None, all_known: bool
) -> Values:
    """Variables as the call found them, where that is known; others as they are now, or unknown."""
    copies, counters = [], call.counters if call else {}
    if call and all_known:
        counters = {id(weight.handle): weight.before for weight in call.weights}
    for tensor, value in zip(graph.inputs, values, strict=False):
        dtype = held_type(tensor)[0] if tensor.dtype == tf.resource else tf.variant
        if dtype != tf.variant and value is not None:
            saved = counters.get(id(value))
            now = read_variable(value, dtype) if saved is None and all_known else saved
            value = interpreter.variable(now)
        copies.append(value)
    return copies


def plain_errors(root: Root, ops: Sequence[Any], graphs: Graphs) -> Replay:
    """Which of these ops raise on a plain kernel, given the real inputs of the recorded calls?"""
    interpreter = Interpreter(graphs, ops, SUSPECT_STEPS)
    with quietly(), contextlib.suppress(OutOfSteps):
        for call in root.kept:
            values = input_values(root.graph, call.inputs)
            copies = _copies(interpreter, root.graph, values, call, all_known=False)
            interpreter.run(root.graph, copies, frozenset())
            if interpreter.raised:
                break
    watched = set(map(id, ops))
    raised = (pair for key, pair in interpreter.raised.items() if key in watched)
    return Replay(tuple(Divergence(graphs.ref(op), errors.gist(e), True) for op, e in raised))


class _IndexWatch(Interpreter):
    """Follows one integer input of an op, and stops as soon as that reaches a limit."""

    def __init__(self, graphs: Graphs, op: Any, slot: int, limit: int) -> None:
        super().__init__(graphs, [op], SUSPECT_STEPS)
        self._op, self._slot, self._limit = op, slot, limit
        self.has_reached = False
        self.has_missed = False
        """The op may have run with an index that is not known."""

    def step(self, op: Any, given: Values, slots: frozenset[int] | None = None) -> Values:
        if op is self._op:
            if (index := given[self._slot]) is None:
                self.has_missed = True
            elif int(index) >= self._limit:
                self.has_reached = True
                raise OutOfSteps
        return super().step(op, given, slots)

    def _control(
        self, op: Any, bodies: Sequence[Any], given: Values, slots: frozenset[int] | None
    ) -> Values | None:
        results = super()._control(op, bodies, given, slots)
        self.has_missed |= results is None and id(op) in self._leads_to_watched
        return results

    def _inputs_needed(self, op: Any, slots: frozenset[int]) -> Iterable[int]:
        return [self._slot] if op is self._op and not slots else super()._inputs_needed(op, slots)


def index_reaches(root: Root, op: Any, slot: int, limit: int, graphs: Graphs) -> bool | None:
    """Is an op's input ever `limit` or more in the recorded calls? None if that is not known."""
    watch = _IndexWatch(graphs, op, slot, limit)
    try:
        with quietly():
            for call in root.kept or [RecordedCall([])]:
                values = input_values(root.graph, call.inputs)
                copies = _copies(watch, root.graph, values, call, all_known=False)
                watch.run(root.graph, copies, frozenset())
    except OutOfSteps:
        return True if watch.has_reached else None
    return None if watch.has_missed else False


def compare(root: Root, key: int, suspects: Sequence[Any] | None, graphs: Graphs) -> Replay:
    """Run the graph under XLA in the worker, then each op plainly on the inputs that XLA gave it.

    Because every op starts from XLA's own values, rounding does not add up along the graph, and
    both sides see the same random draws.
    """
    graph = graphs.live[key]
    if not root.kept:
        return Replay(problem="no call of it was recorded")
    if any(is_collective(node.op) for _, node in graphs.plain(key).walk()):
        return Replay(problem="it has collective ops, which a replay never runs")
    try:
        with quietly():
            interpreter = Interpreter(graphs, (), COMPARE_STEPS)
            inputs = _compiled_inputs(root, graph, interpreter, graphs)
            if isinstance(inputs, str):
                return Replay(problem=inputs)
            seen = _under_xla(
                XlaProgram(key, root if key == root.key else None, graphs), graph, inputs, suspects
            )
            if isinstance(seen, str):
                return Replay(problem=seen)
            return _judge(graph, inputs, seen, suspects, interpreter, graphs)
    except OutOfSteps:
        return Replay(problem=f"it takes more than {COMPARE_STEPS:,} ops")


def _compiled_inputs(root: Root, graph: Any, owner: Interpreter, graphs: Graphs) -> Values | str:
    call = root.kept[0]
    values = input_values(root.graph, call.inputs)
    if graph is root.graph:
        return _copies(owner, graph, values, call, all_known=True)
    caller = graphs.callers[id(graph)]
    outer = Interpreter(graphs, [caller], COMPARE_STEPS)
    with contextlib.suppress(OutOfSteps):
        outer.run(root.graph, _copies(outer, root.graph, values, call, all_known=True), frozenset())
    given = outer.inputs_seen.get(id(caller), [None])
    if any(value is None for value in given):
        return "its arguments come from random draws, iterators or Python"
    return _copies(owner, graph, given, None, all_known=True)


def _under_xla(
    program: XlaProgram, graph: Any, inputs: Values, suspects: Sequence[Any] | None
) -> dict[int, Any] | str:
    """XLA's value of each tensor of interest, by id; or why there are none."""
    if suspects is None:
        tensors = [t for op in graph.get_operations() for t in op.outputs if t.consumers()]
    else:
        tensors = [t for op in suspects for t in (*op.inputs, *op.outputs)]
    tensors = list({id(t): t for t in (*tensors, *graph.outputs) if _is_numeric(t)}.values())
    values = {id(tensor): value for tensor, value in zip(graph.inputs, inputs, strict=False)}
    shown = [tensor for tensor in tensors if id(tensor) not in values]
    arguments = [describe(t, values[id(t)], MAX_ELEMENTS) for t in program.inputs]
    sizes = [tensor.shape.num_elements() or 0 for tensor in shown]
    if sum(sizes) + sum(int(np.prod(argument.shape)) for argument in arguments) > MAX_ELEMENTS:
        return f"its tensors have more than {MAX_ELEMENTS:,} elements"
    if any(argument.value is None for argument in arguments):
        return "one of its arguments is a string, a table, an iterator or an empty variable"
    program.return_instead(shown)
    verdict, results = program.ask("run", arguments)
    if verdict != "done":
        return f"XLA could not run it with its inner values shown ({errors.gist(results)})"
    return values | {id(t): tf.constant(v, t.dtype) for t, v in zip(shown, results, strict=True)}


def _is_numeric(tensor: Any) -> bool:
    return bool(tensor.dtype.is_numeric or tensor.dtype.is_bool)


def _judge(
    graph: Any,
    inputs: Values,
    seen: dict[int, Any],
    suspects: Sequence[Any] | None,
    interpreter: Interpreter,
    graphs: Graphs,
) -> Replay:
    found, skipped, touchy = [], [], []

    def check(op: Any, given: Values, results: Values) -> Values:
        theirs = [seen.get(id(tensor)) for tensor in op.outputs]
        pairs = [(a, b) for a, b in zip(results, theirs, strict=True) if b is not None]
        # What an op makes of a NaN is not defined, and the NaN is not its doing.
        tolerance = None if any(count_bad(v)[0] for v in given) else _tolerance(op, graphs)
        # The other outputs of a fused op are its own workspace.
        for plain, compiled in pairs[: 1 if op.type.startswith("Fused") else None]:
            if plain is None:
                skipped.append(op)
            elif tolerance and (words := _difference(plain, compiled, given, tolerance)):
                if _is_stable(op, given, results, tolerance, interpreter):
                    found.append(Divergence(graphs.ref(op), words, raises=False))
                else:
                    touchy.append(op)
                break
        return [a if b is None else b for a, b in zip(results, theirs, strict=True)]

    if suspects is None:
        interpreter.run(graph, inputs, None, check)
    for op in suspects or ():
        given = [seen.get(id(tensor)) for tensor in op.inputs]
        check(op, given, interpreter.step(op, given))
    raised = [
        Divergence(graphs.ref(op), errors.gist(error), True)
        for op, error in interpreter.raised.values()
        if not is_refused_layout(op, error)
    ]
    bodies = [op for op in skipped if graphs.plain(id(graph)).by_name[op.name].bodies]
    problems = [
        f"the CPU has no plain kernel for its `{op.name}` with channels first"
        for op in interpreter.refused_layouts
    ]
    problems += [f"its `{op.name}` amplifies rounding too much to tell" for op in touchy]
    problems += [f"its `{op.name}` draws random numbers, or has ops of XLA's own" for op in bodies]
    return Replay((*raised, *found), problems[0] if problems and not raised else None)


def _is_stable(
    op: Any, given: Values, results: Values, tolerance: float, plain: Interpreter
) -> bool:
    """False if a nudge the size of rounding moves the result as far, as in a chaotic loop."""
    if not any(result is not None and result.dtype.is_floating for result in results):
        return True
    nudged = [
        value * (1 + tolerance / 1000) if value is not None and value.dtype.is_floating else value
        for value in given
    ]
    pairs = zip(results, plain.step(op, nudged), strict=True)
    return not any(
        _difference(a, b, given, tolerance)
        for a, b in pairs
        if a is not None and b is not None and _is_numeric(a)
    )


def _tolerance(op: Any, graphs: Graphs) -> float | None:
    """That of the coarsest dtype in the op. None where there is no single right answer.

    XLA may compute on a 16-bit value before it is rounded, so its readers are only that exact.
    """
    node = graphs.plain(id(op.graph)).by_name[op.name]
    nodes = [node, *(inner for body in node.bodies for _, inner in body.graph.walk())]
    dtypes = {t.dtype.name for t in op.inputs} | {t.dtype for n in nodes for t in n.outputs}
    coarsest = closeness.tolerance((*dtypes, "float64"), across_xla=True)
    decides = op.outputs and not op.outputs[0].dtype.is_floating
    if any("Random" in n.op or n.op in ONE_OF_MANY for n in nodes):
        return None
    return None if decides and not dtypes.isdisjoint(("float16", "bfloat16")) else coarsest


def _difference(plain: Any, compiled: Any, given: Values, tolerance: float) -> str | None:
    """Words for a difference that is more than rounding."""
    a, b = plain.numpy(), compiled.numpy()
    if np.shape(a) != np.shape(b):
        return f"XLA gives the shape {np.shape(b)}, and plain TensorFlow {np.shape(a)}"
    allowed: Any = 0.0
    if is_inexact(plain):
        a, b = wide(plain), wide(compiled)
        # A sum that cancels is off by a share of its terms, not of its result.
        terms = [wide(v) for v in given if v is not None and v.dtype == plain.dtype]
        own = np.where(np.isfinite(a), np.abs(a), 0)
        allowed = tolerance * (own + max(map(size, (a, *terms)))) + 1e-30
    wrong = np.asarray(closeness.gaps(plain, compiled) > allowed)
    if not wrong.any():
        return None
    at = tuple(int(index) for index in np.argwhere(wrong)[0]) if wrong.ndim else ()
    where = f" at {list(at)}" if at else ""
    return f"XLA gives {np.asarray(b)[at]:.6g}{where}, and plain TensorFlow {np.asarray(a)[at]:.6g}"
