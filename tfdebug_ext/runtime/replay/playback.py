"""Plays a window's calls forward from its checkpoint, and checks a replay against the real call."""

from __future__ import annotations

import time

import tensorflow as tf

from tfdebug_ext.runtime.graphs.graphs import Graphs
from tfdebug_ext.runtime.record.windows import Call, results_of
from tfdebug_ext.runtime.replay import closeness
from tfdebug_ext.runtime.replay.interpreter import Values
from tfdebug_ext.runtime.replay.rerun import Rerun, State, concrete_of

MAX_SECONDS = 60


def deadline() -> float:
    return time.monotonic() + MAX_SECONDS


def advance(call: Call, state: State, graphs: Graphs, until: float) -> State:
    """Returns the variables as a call leaves them."""
    window = call.window()
    if not call.trace.variables and not (window and window.batches):
        return state
    if call.trace.concrete is None:
        return State(dict.fromkeys(state.values), batch=state.batch)
    rerun = Rerun(graphs, until, seed=call.number)
    rerun.takes_shortcuts = True
    rerun.call(call, state)
    return rerun.state_after(state)


def state_before(call: Call, graphs: Graphs, until: float) -> State:
    """Returns the variables as a call found them."""
    window = call.window()
    assert window
    if not call.trace.variables and not window.batches:
        return State()
    state = State()
    for earlier in window.calls[: window.calls.index(call)]:
        state = advance(earlier, state.updated(earlier.before), graphs, until)
    return state.updated(call.before)


def agrees(call: Call, rerun: Rerun, outputs: Values, graphs: Graphs) -> bool:
    """Does a replay give the real call's results, as far as it claims to?"""
    graph, real = concrete_of(call).graph, results_of(call)
    if isinstance(call.outputs, tf.experimental.Optional) and real:
        if outputs[0] is None or rerun.drawn.get(outputs[0]):
            return True
        outputs = tf.raw_ops.OptionalGetValue(
            optional=outputs[0],
            output_types=[value.dtype for value in real],
            output_shapes=[value.shape for value in real],
        )
    dtypes = {t.dtype for _, node in graphs.plain(id(graph)).walk() for t in node.outputs}
    relative = 10 * closeness.tolerance(dtypes, across_xla=True)
    for ours, theirs in zip(outputs, real, strict=False):
        if ours is None or rerun.drawn.get(ours) or not closeness.is_inexact(theirs):
            continue
        if closeness.gap(ours, theirs) > relative * max(closeness.size(theirs), 1e-3):
            return False
    return True
