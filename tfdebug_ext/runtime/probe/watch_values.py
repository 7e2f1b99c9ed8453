"""Watches a run's values: for NaN always, and at each call under `--nan` and `--eager`."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tfdebug_ext.model.values import Difference, NoValues, Reader
from tfdebug_ext.model.words import count
from tfdebug_ext.runtime.graphs.graphs import Graphs
from tfdebug_ext.runtime.record.history import NotFiniteError
from tfdebug_ext.runtime.record.hooks import Hooks, Veto
from tfdebug_ext.runtime.record.recording import Recording, definition
from tfdebug_ext.runtime.record.windows import Call
from tfdebug_ext.runtime.replay import eager
from tfdebug_ext.runtime.replay.incidents import Incident, Judge
from tfdebug_ext.runtime.replay.interpreter import OutOfSteps
from tfdebug_ext.runtime.replay.lines import Lines
from tfdebug_ext.runtime.replay.rehearsal import Scope

EAGER_FIRST_CALLS = 3
EAGER_FREE_SECONDS = 5
EAGER_SHARE = 0.5
"""After a function's first calls, running eagerly takes this much of the cell's own time."""
_IN_PART = " Some of its results could not be compared, such as any from a random draw."


@dataclass(frozen=True)
class Wishes:
    """What the user has asked of a check, and what that needs."""

    reader: Reader
    scope: Scope
    announce: Callable[[str | None], None]
    values: bool = False
    nan: bool = False
    eager: bool = False
    profile: bool = False


class ValueWatcher:
    def __init__(self, recording: Recording, hooks: Hooks, wishes: Wishes) -> None:
        self.stop: NotFiniteError | None = None
        self.differences: dict[str, Difference] = {}
        self._recording, self._history = recording, recording.history
        self._hooks, self._wishes = hooks, wishes
        self._judge = Judge(Graphs(), self._announce)
        self._is_over = False
        self._compared: Counter[str] = Counter()
        self._in_part: set[str] = set()
        self._refused: dict[str, str] = {}
        self._began, self._spent = time.monotonic(), 0.0
        self._history.is_dense = wishes.values or wishes.nan or wishes.eager
        self._history.tests_all = wishes.nan
        if wishes.nan or wishes.eager:
            self._history.after_call = self._after_call

    def _announce(self, words: str) -> None:
        if self._is_over:
            self._wishes.announce(words)

    def _after_call(self, call: Call) -> None:
        if call.trace.is_gradient and not self._wishes.nan:
            return
        suspect = self._history.end_window()
        if self._wishes.eager and not call.trace.is_gradient and self._is_due(call):
            began = time.monotonic()
            with self._hooks.paused():
                self._compare(call)
            self._spent += time.monotonic() - began
        if self._wishes.nan and suspect and not self.stop:
            with self._hooks.paused():
                found = [each for each in self._judge.incidents(suspect) if each.is_grave]
            if found:
                self.stop = NotFiniteError(
                    f"--nan stopped the cell: step {found[0].step:,} of `{call.trace.name}` gave "
                    f"{'a NaN' if found[0].is_nan else 'an infinity'}."
                )
                raise Veto(self.stop)

    def _is_due(self, call: Call) -> bool:
        name = call.trace.name or ""
        if name in self.differences or name in self._refused:
            return False
        own = time.monotonic() - self._began - self._spent
        if self._spent < EAGER_SHARE * own + EAGER_FREE_SECONDS * (call.number < 64):
            return True
        return call.number <= EAGER_FIRST_CALLS

    def _compare(self, call: Call) -> None:
        name, recording = call.trace.name or "", self._recording
        frame = definition(call.trace.options, recording.locate)
        if not (frame := frame or next(reversed(recording.user_stack(call.trace.stack)), None)):
            return
        lines = Lines(recording.locate, self._wishes.reader)
        try:
            found, is_whole = eager.compare(call, self._history, lines, self._wishes.scope, frame)
        except NoValues as reason:
            self._refused[name] = str(reason).rstrip(".")
        except OutOfSteps:
            self._refused[name] = "replaying its graph takes too long"
        else:
            self._compared[name] += 1
            if not is_whole:
                self._in_part.add(name)
            if found:
                self.differences[name] = found

    @cached_property
    def incidents(self) -> list[Incident]:
        """Once the run has ended: the harmful calls, up to one that harms a variable."""
        self._is_over = True
        found: list[Incident] = []
        for window in self._history.kept.suspects:
            found += self._judge.incidents(window)
            if any(incident.harms == "variables" for incident in found):
                break
        return found

    def notes(self) -> Iterator[str]:
        for name in sorted(self._history.too_large):
            yield (
                f"`{name}` has too many weights to be watched for NaN unasked. `--nan` and "
                "`--values` keep a copy of them all the same."
            )
        if not self._wishes.eager:
            return
        for name, reason in self._refused.items():
            yield f"`--eager` did not finish running `{name}`: {reason[0].lower()}{reason[1:]}."
        for name, calls in self._compared.items():
            if name not in self.differences:
                total = self._history.counts[name]
                some = count(total, "call") if calls == total else f"{calls:,} of {total:,} calls"
                rest = _IN_PART if name in self._in_part else ""
                yield f"As plain Python, `{name}` gave the graph's values in {some}.{rest}"
        if not (self._refused or self._compared):
            yield "`--eager` had nothing to run: no call of a function finished."
