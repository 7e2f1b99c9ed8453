"""Replays the windows in which a value was not finite, and tells whether that did harm."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tfdebug_ext.model.values import KERAS_STEPS, Harm, NoValues
from tfdebug_ext.runtime.graphs.finite import count_bad, is_worse
from tfdebug_ext.runtime.graphs.graphs import Graphs, kinds_and_names
from tfdebug_ext.runtime.record.batches import Batches
from tfdebug_ext.runtime.record.windows import Call, Window, results_of
from tfdebug_ext.runtime.replay import playback
from tfdebug_ext.runtime.replay.blame import Origin, Tracker
from tfdebug_ext.runtime.replay.interpreter import OutOfSteps, quietly
from tfdebug_ext.runtime.replay.lines import GRADIENT_SCOPE
from tfdebug_ext.runtime.replay.rerun import State

OTHER_DRAWS = 30
OTHER_DRAWS_SECONDS = 5
_TESTS = re.compile("^Is(Finite|Nan)$")


@dataclass(eq=False)
class Incident:
    call: Call
    harms: Harm
    is_nan: bool
    state: State | None = None
    """As the call found it."""
    origin: Origin | None = None
    """None where a replay does not show it."""
    tracker: Tracker | None = None
    seed: int = 0
    variables: list[int] = field(default_factory=list)
    why_unknown: str = ""

    @property
    def is_grave(self) -> bool:
        return self.harms != "result"

    @property
    def step(self) -> int:
        """Counts batches, where one call takes several."""
        window = self.call.window()
        if not (window and isinstance(window.batches, Batches)):
            return self.call.number
        used = self.origin.batch if self.origin else 0
        return window.steps_before + max(used, (self.state.batch if self.state else 0) + 1)


def gravest(incidents: Sequence[Incident]) -> Incident | None:
    """Returns the one to tell of: the first that is grave, or else the first."""
    return next((each for each in incidents if each.is_grave), next(iter(incidents), None))


class Judge:
    def __init__(self, graphs: Graphs, announce: Callable[[str], None]) -> None:
        self._graphs, self._announce = graphs, announce
        self._verdicts: dict[Window, list[Incident]] = {}

    def incidents(self, window: Window) -> list[Incident]:
        """Returns the window's harmful calls, up to the first that harms a variable."""
        if window not in self._verdicts:
            found = self._verdicts[window] = []
            try:
                with quietly():
                    for incident in self._search(window, playback.deadline()):
                        found.append(incident)
            except OutOfSteps:
                why = f"replaying it takes more than {playback.MAX_SECONDS} s"
            except NoValues:
                why = "its function is no longer in memory"
            except _Blocked as blocked:
                why = str(blocked)
            else:
                return found
            if not any(incident.is_grave for incident in found):
                found += _unexplained(window, why)
        return self._verdicts[window]

    def _search(self, window: Window, until: float) -> Iterator[Incident]:
        state, bad_calls = State(), set(window.bad_calls)
        told: set[Any] = set()
        blocker = None
        for call in window.calls:
            self._announce(f"replaying call {call.number:,} of `{call.trace.name}` for a NaN")
            before = state.updated(call.before)
            if any(is_worse(state.values.get(k), before.values[k]) for k in _changed(state, call)):
                if told:
                    return
                raise _Blocked("it came about in eager code, between two calls")
            has_bad = call in bad_calls or bool(window.harmed and _signs(call))
            is_last = call is window.calls[-1]
            needs_state = bool(window.harmed) or not is_last
            state = playback.advance(call, before, self._graphs, until) if needs_state else before
            harmed = [
                key
                for key in window.harmed & before.values.keys()
                if is_worse(before.values[key], state.values.get(key))
            ]
            is_lost = any(state.values.get(key, 0) is None for key in window.harmed)
            sign = (call.trace, _signs(call) if has_bad else None, is_lost)
            if not harmed and (sign in told or not (has_bad or is_lost)):
                continue
            told.add(sign)
            try:
                incident = self._explain(call, before, window, until, has_bad or bool(harmed))
            except _Blocked as blocked:
                blocker = blocker or blocked
                continue
            if incident:
                yield incident
                if incident.harms == "variables":
                    return
        if blocker:
            raise blocker
        if not told and window.harmed:
            raise _Blocked(_no_repeat(state))

    def _explain(
        self, call: Call, state: State, window: Window, until: float, is_sure: bool
    ) -> Incident | None:
        """Returns None if all that is not finite is harmless."""
        began = time.monotonic()
        for attempt in range(OTHER_DRAWS):
            seed = -1 if attempt == OTHER_DRAWS // 2 else call.number + attempt * 1_000_003
            tracker = Tracker(self._graphs, until, seed)
            outputs = tracker.call(call, state)
            after = tracker.state_after(state)
            variables = [
                key
                for key in state.values
                if key in window.harmed and is_worse(state.values[key], after.values[key])
            ]
            reached = list(_reached(call, state, tracker, variables, outputs))
            # A replay loses the weights at a collective op, but has seen their gradient go bad.
            lost = [key for key in sorted(window.harmed) if after.values.get(key, 0) is None]
            if lost and (bad := next((o for o in tracker.origins if o.reaches_gradient), None)):
                variables, reached = [*lost, *variables], [("variables", bad, bad.is_nan)]
            for reaches, origin, is_nan in reached:
                if harms := _harm(reaches, origin, is_nan, call):
                    return Incident(call, harms, is_nan, state, origin, tracker, seed, variables)
            if reached:
                return None
            if tracker.raised:
                op = next(iter(tracker.raised.values()))[0]
                origin = Origin("op", True, op, batch=tracker.batch)
                return Incident(call, "scalar", True, state, origin, tracker, seed)
            if tracker.blocker:
                raise _Blocked(f"the call depends on {tracker.blocker}")
            if not (is_sure and tracker.drawn) or time.monotonic() > began + OTHER_DRAWS_SECONDS:
                break
        raise _Blocked(_no_repeat(after))


class _Blocked(Exception):
    """Its text says why a replay cannot show where a value came from."""


def _no_repeat(state: State) -> str:
    return "a replay does not bring it back" + (" with other random draws" if state.drawn else "")


def _changed(state: State, call: Call) -> list[int]:
    """Returns the variables that eager code wrote just before a call."""
    return [key for key in call.before or () if state.values.get(key) is not None]


def _signs(call: Call) -> tuple[Any, ...]:
    counts = enumerate(map(count_bad, results_of(call)))
    return tuple((index, bool(nan)) for index, (nan, bad) in counts if bad)


def _reached(
    call: Call, state: State, tracker: Tracker, variables: list[int], outputs: list[Any]
) -> Iterator[tuple[Harm, Origin, bool]]:
    """Yields what is not finite in both the real call and the replay, the gravest first."""
    # Keras sums each loss into a variable, which is no weight.
    is_metric = call.trace.name in KERAS_STEPS and not any(
        state.values[key].shape.rank for key in variables
    )
    for key in variables:
        if origin := tracker.origin_of(tracker.handle_for(key)):
            yield "scalar" if is_metric else "variables", origin.culprit, origin.is_nan
    real = results_of(call)
    if isinstance(call.outputs, tf.experimental.Optional):
        pairs = [(outputs[0], value) for value in real]
    elif call.trace.is_gradient:
        pairs = [(value, value) for value in outputs if value is not None]
    else:
        pairs = list(zip(outputs, real, strict=False))
    for ours, theirs in sorted(pairs, key=lambda pair: pair[1]._num_elements() > 1):
        if any(count_bad(theirs)) and (origin := tracker.origin_of(ours)):
            is_scalar = theirs._num_elements() == 1
            yield "scalar" if is_scalar else "result", origin.culprit, origin.is_nan


def _harm(reaches: Harm, origin: Origin, is_nan: bool, call: Call) -> Harm | None:
    """Returns what a non-finite value harms, or None if it is meant or dealt with."""
    is_made = origin.cause == "op"
    if reaches == "variables":
        has_spread = is_nan and origin.is_mixed and origin.cause != "constant"
        return "variables" if is_made or origin.reaches_gradient or has_spread else None
    if origin.is_tested or origin.cause == "constant":
        return None
    if call.trace.is_gradient or (origin.reaches_gradient and reaches != "scalar"):
        return "gradient"
    if reaches == "scalar":
        return (
            "scalar" if is_made or origin.reaches_gradient or (is_nan and origin.is_mixed) else None
        )
    return "result" if is_nan and (is_made or origin.cause == "variable") else None


def _unexplained(window: Window, why: str) -> list[Incident]:
    """With no origin to go by, only a NaN, or an infinity in a variable that learns, counts."""
    scalars = (
        call
        for call in window.bad_calls
        if any(count_bad(value)[0] and value._num_elements() == 1 for value in results_of(call))
    )
    call = next(scalars, None)
    if window.has_nan or (window.harmed and _has_op(window.calls[-1], GRADIENT_SCOPE)):
        state, variables = State(window.checkpoint), sorted(window.harmed)
        last = call or window.calls[-1]
        return [Incident(last, "variables", window.has_nan, state, None, None, 0, variables, why)]
    if call and not _has_op(call, _TESTS):
        return [Incident(call, "scalar", True, why_unknown=why)]
    return []


def _has_op(call: Call, pattern: re.Pattern[str]) -> bool:
    """Goes by the ops' kinds and names, in the functions that the call's graph runs too."""
    if (concrete := call.trace.concrete) is None:
        return False
    nodes = kinds_and_names(concrete.graph)
    return any(pattern.fullmatch(kind) or pattern.search(name) for kind, name in nodes)
