"""Judges whether a fixed function's real calls agree with a replay of the original's graph."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfdebug_ext.model.proof import Comparison
from tfdebug_ext.model.words import count, listing
from tfdebug_ext.runtime.graphs import likeness, machine
from tfdebug_ext.runtime.graphs.graphs import multiplies_matrices
from tfdebug_ext.runtime.record.recorded_calls import RecordedCall
from tfdebug_ext.runtime.replay import closeness, pairing, results
from tfdebug_ext.runtime.replay.closeness import Pair
from tfdebug_ext.runtime.replay.interpreter import OutOfSteps, quietly
from tfdebug_ext.runtime.replay.originals import Original
from tfdebug_ext.runtime.replay.pairing import MAX_SECONDS, Case, Side
from tfdebug_ext.runtime.replay.verdicts import Rounding, Unknown, Verdict

LEAST_CALLS = 3
SPARE_SECONDS = 2
"""More calls than that are replayed until this time has gone by."""


def compare(
    name: str,
    original: Original,
    calls: Sequence[RecordedCall],
    paths: Mapping[int, str],
    handles: Mapping[str, Any],
    draws_under_xla: bool,
) -> Verdict:
    """`paths` name the original's variables, and `handles` are what those paths lead to now.

    Raises `Unknown` where there is no verdict.
    """
    ordered = [*calls[:1], *calls[:0:-1][:1], *calls[1:-1]]

    def judge(side: Side) -> Verdict:
        found = (
            pairing.case_of(original, call, paths, handles, draws_under_xla, side)
            for call in ordered
        )
        return _judge_in_time(name, found, original.stale)

    if not machine.gpus():
        return judge("cpu")
    try:
        return judge("gpu")
    except Rounding as doubt:
        try:
            verdict, has_noise = judge("replayed")
        except Unknown:
            raise doubt from None
    if verdict.verdict == "same":
        detail = f"{verdict.detail}; the fixed one was replayed too, since a GPU rounds coarsely"
        verdict = replace(verdict, detail=detail)
    return Verdict(verdict, has_noise)


def compare_with_own_graph(
    name: str, concrete: Any, calls: Sequence[RecordedCall], paths: Mapping[int, str]
) -> Verdict:
    """As `compare`, for calls of this very trace that ran on another device."""
    found = (pairing.case_of(Original([concrete]), call, paths, {}, False, "gpu") for call in calls)
    return _judge_in_time(name, found, stale=False)


def _judge_in_time(name: str, cases: Iterable[Case | None], stale: bool) -> Verdict:
    try:
        with quietly():
            return _judge(name, filter(None, cases), stale)
    except OutOfSteps:
        raise Unknown(f"replaying it takes more than {MAX_SECONDS} s") from None


def _judge(name: str, offered: Iterable[Case], stale: bool) -> Verdict:
    deadline, largest = time.monotonic() + MAX_SECONDS, 0.0
    compared: dict[str, bool] = {}
    noisy: set[str] = set()
    cases: list[Case] = []
    for case in offered:
        cases.append(case)
        dtypes = likeness.dtypes_in(case.graph)
        pairs, tolerance = pairing.pairs(case, deadline), closeness.tolerance(dtypes)
        for pair in (pair for pair in pairs if pair.name not in noisy):
            gap = closeness.gap(pair.original, pair.fixed)
            if gap > closeness.allowed(pair, tolerance):
                try:
                    _rule_out_other_causes(case, pair, gap, tolerance, deadline)
                except Rounding:
                    if pair.start is None:
                        raise
                    noisy.add(pair.name)
                    continue
                where = f"{pair.name}, in call {case.call.id[1]:,}"
                if stale:
                    where += "; a new trace also takes up Python values that have changed"
                return Verdict(
                    Comparison(name, "different", where, gap if np.isfinite(gap) else None)
                )
            largest = max(largest, gap)
            if closeness.says_something(pair):
                compared[pair.name] = pair.start is None
        if len(cases) >= LEAST_CALLS and time.monotonic() > deadline - MAX_SECONDS + SPARE_SECONDS:
            break
    if not cases:
        raise Unknown("the fixed function was called with other arguments than it was")
    if noisy and (not any(compared.values()) or len(noisy) > len(compared)):
        raise Rounding(f"rounding alone moves {min(noisy)} as far as it differs")
    if not compared:
        raise Unknown("it gives no finite result, and changes no weight")
    numbers = sorted(case.call.id[1] for case in cases)
    calls = f"{'calls' if cases[1:] else 'call'} {listing(f'{number:,}' for number in numbers)}"
    detail = f"{results.tally(compared)}, in {count(len(cases), 'call') if numbers[4:] else calls}"
    detail += " of this run, against the original replayed on the same inputs and weights"
    if any(case.draws for case in cases):
        detail += ", with both functions given the same random draws"
    if noisy:
        detail += f", leaving out {count(len(noisy), 'variable')} that rounding alone moves as far"
    return Verdict(Comparison(name, "same", detail, largest), bool(noisy))


def _rule_out_other_causes(
    case: Case, pair: Pair, gap: float, tolerance: float, deadline: float
) -> None:
    if case.doubts:
        raise Unknown(f"{pair.name} differs, but {case.doubts[0]}")
    if likeness.data_differ(case.graph, case.call.graph):
        raise Unknown(f"{pair.name} differs, but so do the data that the two runs built into it")
    if np.isfinite(gap):
        is_coarse = case.on_gpu and multiplies_matrices(case.call.graph)
        if case.on_gpu and closeness.gpu_may_explain(pair, gap, is_coarse):
            raise Rounding(f"{pair.name} differs by {gap:.1g}, as a GPU's rounding may")
        nudge = max(tolerance / 100, closeness.GPU_STEP if is_coarse else 0)
        case.nudged = case.nudged or pairing.pairs(case, deadline, nudge)
        again = next(p for p in case.nudged if p.name == pair.name)
        if pair.original.shape == again.original.shape:
            own = again.original
            if pair.start is not None and own.dtype.is_floating:
                own = own - again.start + pair.start
            if 4 * closeness.gap(pair.original, own) > gap:
                raise Rounding(f"rounding alone moves {pair.name} as far as it differs, {gap:.1g}")
