"""Sets the fixed run's results against the original's, by the best evidence that there is.

What the first run really returned comes first. Where the two runs had other inputs, or the first
did not get that far, the original's graph is replayed on the fixed run's calls. Where there is no
graph, the original is run eagerly on those calls.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.proof import Comparison
from tfdebug_ext.repair.cell_run import CellRun
from tfdebug_ext.repair.cells import user_names
from tfdebug_ext.runtime.graphs import likeness
from tfdebug_ext.runtime.graphs.graphs import draws_in
from tfdebug_ext.runtime.record import recorded_calls
from tfdebug_ext.runtime.record.recorded_calls import CallRecorder, RecordedCall
from tfdebug_ext.runtime.replay import collecting, comparison, oracle, results
from tfdebug_ext.runtime.replay.originals import Baseline, Identity, Original
from tfdebug_ext.runtime.replay.results import Agreement, Results
from tfdebug_ext.runtime.replay.verdicts import Rounding, Unknown, Verdict

EAGER_SECONDS = 3
"""No further call is run eagerly after this time."""
Suspend = Callable[[], AbstractContextManager[None]]
"""Gives the kernel its old code and state for a while."""


class Comparer:
    def __init__(
        self,
        shell: Any,
        before: CellRun,
        functions: Sequence[Identity],
        doubts: Sequence[str],
        volatile: Collection[str],
    ) -> None:
        """Call while the old code is in place, and the first run's state too."""
        self._shell, self._first, self._finished = shell, before.observed, not before.failed
        self._doubts, self._volatile = list(doubts), volatile
        kept = self._first.originals if self._first else {}
        self._originals = {key: kept[key].held() for key in functions if key in kept}
        self._has_noise = False
        self._place = shell.user_ns, partial(user_names, shell)
        unfinished = self._first and self._first.unfinished
        self._failed = {unfinished.id[0]: unfinished.restored()} if unfinished else {}
        for original in self._originals.values():
            if original.unreplayable:
                with _noting_problem(original):
                    original.traces.append(
                        oracle.trace_plainly(*original.unreplayable, *self._place)
                    )

    def prepare(self, recorder: CallRecorder) -> None:
        if self._first:
            first = self._first.results
            whole = {key for key, sample in first.samples.items() if sample.variables}
            last = set(first.calls.items())
            recorder.want({*first.samples, *last}, whole | last)

    def compare(
        self, after: CellRun, suspended: Suspend, step: Callable[[str], None]
    ) -> list[Comparison]:
        first, second = self._first, after.observed
        if not (first and second):
            return [Comparison(None, "unknown", "one of the two runs could not be checked")]
        doubts = [*self._doubts, *results.doubts_between(first.results, second.results)]
        aimed = {first.logged_as[identity] for identity in self._originals}
        own = first.results.own_functions
        real = {n: results.compare_calls(n, first.results, second.results) for n in {*aimed, *own}}
        found = []
        for identity in self._originals:
            step(f"comparing `{identity.name}` with the original")
            found.append(
                self._function(identity, real[first.logged_as[identity]], doubts, second, suspended)
            )
        others = (results.verdict(own[n], real[n], doubts) for n in sorted(own.keys() - aimed))
        found += (each for each in others if each and each.verdict == "different")
        if self._finished and not after.failed:
            rounding = max((each.largest for each in real.values()), default=0.0)
            values = results.compare_values(
                first.results, second.results, self._volatile, rounding, not self._has_noise
            )
            calls_differ = any(real[name].mismatch for name in aimed)
            verdict = results.verdict(None, values, doubts)
            found = _with_values(found, verdict, bool(doubts), calls_differ)
        if not found:
            why = (
                "the first run's results are no longer kept"
                if first.is_released
                else "the first run left no results"
            )
            return [Comparison(None, "unknown", why)]
        return list(dict.fromkeys(found))

    def _function(
        self,
        identity: Identity,
        real: Agreement,
        doubts: list[str],
        second: Baseline,
        suspended: Suspend,
    ) -> Comparison:
        assert self._first
        name, original = identity.name, self._originals[identity]
        if self._volatile and real.mismatch and real.mismatch.start == "other literals":
            doubts = [*doubts, "its arguments may depend on the clock"]
        direct = results.verdict(name, real, doubts)
        if direct and direct.verdict == "same" and self._finished:
            return direct
        try:
            replayed, has_noise = self._replay(identity, second)
        except Rounding as reason:
            return Comparison(name, "unknown", str(reason))
        except Unknown as reason:
            eager = self._against_eager(identity, second, suspended)
            return eager or direct or Comparison(name, "unknown", str(reason))
        if direct is None or direct.verdict == "same" or replayed.verdict == "different":
            return replayed
        self._has_noise |= has_noise
        if has_noise and real.outputs_agree:
            return replace(replayed, detail=f"{replayed.detail}; the two runs' outputs agree too")
        if has_noise and direct.verdict == "different":
            why = (
                f"there is a difference in {direct.detail}, but rounding may have built up that far"
            )
            return Comparison(name, "unknown", why)
        if (
            direct.verdict == "different"
            and self._first.logged_as[identity] in self._first.results.compiled
        ):
            doubts.insert(0, results.WAS_WRONG)  # Plain TensorFlow sides with the fixed function.
        elif direct.verdict == "different":
            stale = "; a new trace also takes up Python values that have changed"
            return replace(direct, detail=direct.detail + (stale if original.stale else ""))
        is_explained = results.WAS_WRONG in doubts or self._edit_shows(identity, second)
        if doubts and name not in self._first.seeded and is_explained:
            return replace(
                replayed, detail=f"{replayed.detail}; the two runs differ, since {doubts[0]}"
            )
        return direct

    def _replay(self, identity: Identity, second: Baseline) -> Verdict:
        assert self._first
        original = self._originals[identity]
        if not original.traces:
            raise Unknown(original.problem)
        if not (calls := _calls_of(identity, second)):
            if self._first.logged_as[identity] in second.too_large:
                limit = recorded_calls.MAX_BYTES >> 20
                raise Unknown(f"its inputs, outputs and weights exceed {limit} MiB")
            raise Unknown("this run finished no call of a `tf.function` of that name")
        handles = collecting.handles(user_names(self._shell))
        draws = self._first.logged_as[identity] in second.results.compiled_draws
        return comparison.compare(identity.name, original, calls, self._first.paths, handles, draws)

    def _edit_shows(self, identity: Identity, second: Baseline) -> bool:
        """Can a replay of this function speak for the fix? Not if the edit lies elsewhere."""
        assert self._first
        if second.traces < self._first.traces:
            return True
        old = self._originals[identity].traces[0].graph
        return not likeness.are_alike(old, _calls_of(identity, second)[0].graph)

    def _against_eager(
        self, identity: Identity, second: Baseline, suspended: Suspend
    ) -> Comparison | None:
        name, original, eager = identity.name, self._originals[identity], Results()
        calls = [c for c in _calls_of(identity, second) if c.id in second.results.samples]
        if original.traces or not calls or not (failed := self._failed.get(name)):
            return None
        if draws_in(calls[0].graph) or name in second.results.compiled_draws:
            return Comparison(name, "unknown", "it draws other random numbers when run eagerly")
        deadline = time.monotonic() + EAGER_SECONDS
        with _noting_problem(original), suspended():
            for call in calls:
                real = second.results.samples[call.id]
                eager.samples[call.id] = oracle.run_eagerly(failed, call, real, *self._place)
                if time.monotonic() > deadline:
                    break
        found = results.compare_calls(name, eager, second.results)
        has_same_start = not found.mismatch or found.mismatch.start == "same"
        made = results.verdict(
            name, found, () if has_same_start else ["the eager run had other variables"]
        )
        if made is None or made.verdict == "unknown":
            return made or Comparison(name, "unknown", original.problem)
        return replace(made, detail=f"{made.detail}, against the original run eagerly")


def _calls_of(identity: Identity, run: Baseline) -> list[RecordedCall]:
    """Returns those that were recorded whole, with their variables and results."""
    own = (call for call in run.calls if run.identities.get(id(call.graph)) == identity)
    return [call for call in own if call.has_all_weights and call.outputs is not None]


@contextmanager
def _noting_problem(original: Original) -> Iterator[None]:
    try:
        yield
    except oracle.NoOracle as reason:
        original.problem = str(reason)
    except Exception as fault:
        original.problem = f"running the original met {own_fault(fault)}"


def _with_values(
    found: list[Comparison], values: Comparison | None, has_doubts: bool, calls_differ: bool
) -> list[Comparison]:
    """Adds the verdict on what the cell left, so that no "same" stands beside a difference."""
    agreeing = [each for each in found if each.verdict == "same"]
    if values is None or any(each.verdict == "different" for each in found):
        return found
    if values.verdict == "different":
        return [*(each for each in found if each not in agreeing), values]
    if calls_differ and (has_doubts or not agreeing):
        return found  # They say why already.
    if not agreeing:
        return [*found, values]
    if values.verdict == "unknown" and not has_doubts:
        return [replace(values, function=c.function) if c in agreeing else c for c in found]
    joint = "; also " if values.verdict == "same" else "; in what the cell left, "
    merged = replace(agreeing[0], detail=agreeing[0].detail + joint + values.detail)
    return [merged if each is agreeing[0] else each for each in found]
