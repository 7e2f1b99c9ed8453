"""Judges a fix by the run that follows it."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.proof import Comparison, Cost, Proof
from tfdebug_ext.repair.cell_run import CellRun
from tfdebug_ext.repair.cells import user_names
from tfdebug_ext.views.wording import tag

if TYPE_CHECKING:
    from tfdebug_ext.runtime.replay.originals import Identity

Step = Callable[[str], None]
MAX_FUNCTIONS = 3
SLOWER_SECONDS = 10.0
_MIXED = "it differs, but a `review` fix was applied together with the safe one"


class Trial:
    """Made before the fix changes anything, and released once it has given its proof."""

    def __init__(self, shell: Any, before: CellRun, fixes: Sequence[Fix]) -> None:
        from tfdebug_ext.runtime.record.recorded_calls import Witness
        from tfdebug_ext.runtime.replay.originals import trace_without_pfor

        self._shell, self._before = shell, before
        self._safe = all(fix.safety == "safe" for fix in fixes)
        self._compares = any(fix.safety == "safe" for fix in fixes)
        self._aimed = [f for f in before.report.findings if set(f.fixes) & set(fixes)]
        chosen = self._choose()
        self._main = chosen[0] if chosen else None
        kept = before.observed.originals if before.observed and self._compares else {}
        self._originals = {key: kept[key].hold() for key in chosen if key in kept}
        self._paths = before.observed.paths if before.observed else {}
        names = user_names(shell)
        for original in self._originals.values():
            trace_without_pfor(original, names)
            shell.user_ns.update(names)
        self.witness = Witness([original.traced_as for original in self._originals.values()])

    def _choose(self) -> list[Identity]:
        """The functions that the findings are about, or else those that the cell called."""
        known = self._before.observed.identities if self._before.observed else {}
        named = [known[f.function] for f in self._aimed if f.function and f.function in known]
        if any(identity.ordinal >= MAX_FUNCTIONS for identity in named):
            named = [identity._replace(ordinal=0) for identity in named]  # Made in a loop.
        return list(dict.fromkeys(named or known.values()))[:MAX_FUNCTIONS]

    def proof(self, after: CellRun, error: BaseException | None, step: Step) -> Proof:
        """Judges the run after the fix. `step` is told what is being compared."""
        before = self._before
        remaining, new, gone = _match(before.report.findings, after.report.findings)
        unreached = [finding for finding in gone if not self._reached(finding, after)]
        try:
            comparisons = tuple(self._comparisons(after, step))
        except Exception as fault:
            comparisons = (Comparison(None, "unknown", f"the comparison met {own_fault(fault)}"),)
        finally:
            self._originals, self._paths, self.witness.calls = {}, {}, []
        finished = not before.failed and not after.failed
        costs = (_cost(before, self._main), _cost(after, self._main)) if finished else (None, None)
        worse = None
        if error is not None and not before.failed and (before.changed or after.failed):
            worse = f"the cell ran before, and now raises `{type(error).__name__}`"
            if before.changed:
                worse += ", so the first run's work is not done again"
        elif different := [c for c in comparisons if c.verdict == "different"]:
            worse = f"`{different[0].function}` gives other results"
        elif finished and any(finding.severity == "error" for finding in new):
            was_wrong = any(finding.severity == "error" for finding in gone)
            worse = None if was_wrong else "there is a new error"
        elif self._safe and costs[0] and costs[1]:
            slower = costs[1].seconds > 2 * costs[0].seconds + SLOWER_SECONDS
            for_speed = all(f.severity == "warning" and not f.predicted for f in self._aimed)
            worse = "the cell takes over twice as long" if slower and for_speed else None
        resolved = [finding for finding in gone if finding not in unreached]
        a, b, c, d = map(_headlines, (resolved, remaining, new, unreached))
        return Proof(a, b, c, d, comparisons, *costs, worse)

    def _reached(self, finding: Finding, after: CellRun) -> bool:
        """A finding is also missing from a run that stopped short of it."""
        old, new = self._before.observed, after.observed
        if not after.report.checked or not after.failed:
            return after.report.checked
        identity = old and old.identities.get(finding.function or 0)
        if identity and new and identity.name in new.ran:
            return True
        # Another fault of the same function shows only once this one is out of the way.
        seen = new and identity and identity in new.identities.values()
        is_aimed = finding in self._aimed
        return bool(after.report.explains_error and is_aimed and (seen or not identity))

    def _comparisons(self, after: CellRun, step: Step) -> Iterator[Comparison]:
        from tfdebug_ext.runtime.record import recorded_calls
        from tfdebug_ext.runtime.replay import comparison, originals

        if self._compares and not self._originals:
            was_seen = self._before.observed and self._before.observed.identities
            why = "it was released by a later check" if was_seen else "it left no whole graph"
            yield Comparison(None, "unknown", why)
        identities = after.observed.identities if after.observed else {}
        handles = originals.handles(user_names(self._shell)) if self.witness.calls else {}
        for identity, original in self._originals.items():
            step(f"comparing `{identity.name}` with the original")
            calls = [c for c in self.witness.calls if identities.get(id(c.graph)) == identity]
            if original.traces and calls:
                found = comparison.compare(identity.name, original, calls, self._paths, handles)
                if found.verdict == "different" and not self._safe:
                    found = Comparison(identity.name, "unknown", _MIXED)
                yield found
                continue
            why = "this run finished no call of a `tf.function` of that name"
            if not original.traces:
                why = original.problem
            elif self.witness.too_large:
                why = f"its inputs, outputs and weights exceed {recorded_calls.MAX_BYTES >> 20} MiB"
            yield Comparison(identity.name, "unknown", why)


def _headlines(findings: Sequence[Finding]) -> tuple[str, ...]:
    return tuple(f"{tag(finding)} {finding.message}" for finding in findings)


def _cost(result: CellRun, function: Identity | None) -> Cost | None:
    if (seen := result.observed) is None:
        return None
    call = seen.fastest.get(function) if function else None
    return Cost(seen.traces, seen.compilations, result.seconds, call)


def _match(
    before: Sequence[Finding], after: Sequence[Finding]
) -> tuple[list[Finding], list[Finding], list[Finding]]:
    """Those that remain, are new, and are gone. Lines move, and a message may hold a count."""

    def likeness(a: Finding, b: Finding) -> float:
        lines = (finding.location.excerpt.strip() for finding in (a, b))
        same_line = difflib.SequenceMatcher(None, next(lines), next(lines)).ratio()
        return (a.rule == b.rule) * ((a.message == b.message) + same_line)

    gone, remaining, new = list(before), [], []
    for finding in after:
        best = max(gone, key=lambda old: likeness(old, finding), default=None)
        if best is not None and likeness(best, finding) >= 1:
            gone.remove(best)
            remaining.append(finding)
        else:
            new.append(finding)
    return remaining, new, gone
