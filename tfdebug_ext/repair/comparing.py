"""Sets the fixed run's results against the original's, by the best evidence that there is.

What the first run really returned comes first. Where the two runs had other inputs, or the first
did not get that far, the original's graph is replayed on the fixed run's calls. Where there is no
graph, the original is run eagerly on the call that failed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.proof import Comparison
from tfdebug_ext.repair.cell_run import CellRun
from tfdebug_ext.repair.cells import user_names
from tfdebug_ext.runtime.record import recorded_calls
from tfdebug_ext.runtime.record.recorded_calls import CallRecorder
from tfdebug_ext.runtime.replay import collecting, comparison, oracle, results
from tfdebug_ext.runtime.replay.originals import Baseline, Identity, Original
from tfdebug_ext.runtime.replay.results import Agreement, Results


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
        self._eager, self._has_noise = Results(), False
        for identity, original in self._originals.items():
            try:
                self._consult(identity, original)
            except oracle.NoOracle as reason:
                original.problem = str(reason)
            except Exception as fault:
                original.problem = f"running the original met {own_fault(fault)}"

    def _consult(self, identity: Identity, original: Original) -> None:
        place = self._shell.user_ns, partial(user_names, self._shell)
        call = self._first and self._first.unfinished
        if original.unvectorizable:
            (options, signature), original.unvectorizable = original.unvectorizable, None
            original.traces.append(oracle.trace_without_pfor(options, signature, *place))
        elif call and call.id[0] == identity.name and not original.traces:
            self._eager.samples[call.id] = oracle.run_eagerly(call, *place)

    def prepare(self, recorder: CallRecorder) -> None:
        if self._first:
            first = self._first.results
            whole = {key for key, sample in first.samples.items() if sample.variables}
            last = {*first.calls.items(), *self._eager.samples}
            recorder.want({*first.samples, *last}, whole | last)

    def compare(self, after: CellRun, step: Callable[[str], None]) -> list[Comparison]:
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
            found.append(self._function(identity, real[first.logged_as[identity]], doubts, second))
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
            why = "a later check released them" if first.is_released else "the first run left none"
            return [Comparison(None, "unknown", why)]
        return list(dict.fromkeys(found))

    def _function(
        self, identity: Identity, real: Agreement, doubts: list[str], second: Baseline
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
        except comparison.Rounding as reason:
            return Comparison(name, "unknown", str(reason))
        except comparison.Unknown as reason:
            eager = self._against_eager(name, doubts, second.results)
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
        if doubts and name not in self._first.seeded:
            return replace(
                replayed, detail=f"{replayed.detail}; the two runs differ, since {doubts[0]}"
            )
        return direct

    def _replay(self, identity: Identity, second: Baseline) -> comparison.Verdict:
        assert self._first
        original = self._originals[identity]
        own = [c for c in second.calls if second.identities.get(id(c.graph)) == identity]
        if not original.traces:
            raise comparison.Unknown(original.problem)
        if not (
            calls := [call for call in own if call.has_all_weights and call.outputs is not None]
        ):
            if self._first.logged_as[identity] in second.too_large:
                limit = recorded_calls.MAX_BYTES >> 20
                raise comparison.Unknown(f"its inputs, outputs and weights exceed {limit} MiB")
            raise comparison.Unknown("this run finished no call of a `tf.function` of that name")
        handles = collecting.handles(user_names(self._shell))
        draws = self._first.logged_as[identity] in second.results.compiled_draws
        return comparison.compare(identity.name, original, calls, self._first.paths, handles, draws)

    def _against_eager(self, name: str, doubts: list[str], second: Results) -> Comparison | None:
        found = results.compare_calls(name, self._eager, second)
        if found.mismatch and found.mismatch.start != "same":
            doubts = [*doubts, "the eager run had other inputs or weights"]
        elif found.mismatch:
            doubts = [
                doubt
                for doubt in results.doubts_between(self._eager, second)
                if f"`{name}`" in doubt
            ]
        if (made := results.verdict(name, found, doubts)) is None or made.verdict == "unknown":
            return made
        return replace(made, detail=f"{made.detail}, against the original run eagerly")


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
