"""Tells the calls and traces that are repeated to no purpose from those worth their cost."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import Tracing
from tfdebug_ext.model.timing import Repeat, RepeatKind
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.values import KERAS_STEPS
from tfdebug_ext.rules.support import declared

MIN_TRACES = 6
MIN_REUSED_TRACES = 12


def alike(trace: Trace, least: int, *kinds: RepeatKind) -> Iterator[tuple[Repeat, ast.Call | None]]:
    """Yields those that did the same at least so often, outside Keras's callbacks for an epoch."""
    for repeat in trace.repeats:
        is_per_epoch = any(
            (site.frame.function or "").startswith("on_epoch") for site in repeat.sites
        )
        if repeat.kind in kinds and repeat.is_alike and repeat.count >= least and not is_per_epoch:
            yield repeat, declared.call_at(repeat.sites[-1])


def is_per_step(repeat: Repeat, trace: Trace, apart_from: Collection[str] = ()) -> bool:
    """Is there no function that the cell calls several times for each of these calls?"""
    calls: Counter[str] = Counter()
    for function in trace.functions:
        calls[function.name] += 0 if function.name in apart_from else function.calls
    return max(calls.values(), default=0) < 2 * repeat.count


def retracing_seconds(trace: Trace, probe: Probe) -> float:
    """Returns what it took to trace and compile Keras's steps, after the first of each."""
    tracing = {each.function: each.seconds for each in probe.python.tracings()}
    seen, total = set(), 0.0
    for function in (f for f in trace.functions if f.name in KERAS_STEPS and f.traced_here):
        if function.name in seen:
            total += tracing.get(function.key, 0.0) + sum(c.seconds for c in function.first_calls)
        seen.add(function.name)
    return total


def is_wasteful(tracings: Sequence[Tracing], counts_up: bool = False) -> bool:
    """Traces that are each used often are worth their cost, unless there is no end to them."""
    traces, uses = len(tracings), sum(tracing.calls for tracing in tracings) / len(tracings)
    if counts_up and not any(tracing.revisited for tracing in tracings):
        return traces >= MIN_TRACES
    return uses < 20 if traces >= MIN_REUSED_TRACES else traces >= MIN_TRACES and uses < 3
