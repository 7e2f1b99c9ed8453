"""Sets the run of a fixed file against the original's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from tfdebug_ext.cli.documents import Document
from tfdebug_ext.cli.running import Outcome
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.proof import Comparison
from tfdebug_ext.repair import footprint
from tfdebug_ext.runtime.replay import results
from tfdebug_ext.views import wording


class Worse(Exception):
    """Its text says how the fixed file falls short."""


def judge(
    old: Document,
    fixes: Sequence[Fix],
    before: Outcome,
    after: Outcome,
    run_eagerly: Callable[[], Outcome],
) -> list[str]:
    """Returns what was compared, or raises `Worse`. `run_eagerly` runs the original once more."""
    if after.done < before.done:
        reasons = after.problems or [f.message for r, _ in after.reports for f in r.findings]
        raise Worse(f"the fixed file got less far ({'; '.join(reasons[:1])})")
    is_safe = all(fix.safety == "safe" for fix in fixes)
    volatility = footprint.volatility(old.sources, ())
    doubts = list(volatility.doubts)
    share = volatility.least_work(is_safe and not _doubts(before, after))
    for place in sorted(before.finished & before.results.keys() & after.results.keys()):
        if less := results.less_work(before.results[place], after.results[place], share):
            raise Worse(less)
    if not is_safe:
        return []
    is_eager = bool(after.finished - before.finished)
    found = [] if is_eager else _compare(before, after, doubts, volatility.names)
    if any(each.verdict == "different" for each in found):
        is_eager = any(run.compiled for run in before.results.values())  # XLA may have been wrong.
    if is_eager:
        found = _compare(run_eagerly(), after, doubts, volatility.names) or found
    against = " The original was run eagerly for that." if is_eager else ""
    if different := [each for each in found if each.verdict == "different"]:
        raise Worse(f"the fixed file gives other results: {different[0].detail}")
    if not found:
        return [f"No number could be compared with the original's.{against}"]
    # A file whose runs part ways is not called the same because an earlier cell agreed.
    shown = [each for each in found if each.verdict == "unknown"][:1] or found[-3:]
    return [" ".join(wording.compared(each, "Its values") for each in shown) + against]


def _doubts(first: Outcome, second: Outcome) -> list[str]:
    places = sorted(first.results.keys() & second.results.keys())
    pairs = ((first.results[place], second.results[place]) for place in places)
    return [doubt for pair in pairs for doubt in results.doubts_between(*pair)]


def _compare(
    first: Outcome, second: Outcome, doubts: list[str], volatile: frozenset[str]
) -> list[Comparison]:
    found = _comparisons(first, second, [*doubts, *_doubts(first, second)], volatile)
    return list(dict.fromkeys(found))


def _comparisons(
    first: Outcome, second: Outcome, doubts: list[str], volatile: frozenset[str]
) -> Iterator[Comparison]:
    rounding = 0.0
    for place in sorted(first.results.keys() & second.results.keys()):
        old, new = first.results[place], second.results[place]
        found = {name: results.compare_calls(name, old, new) for name in sorted(old.own_functions)}
        rounding = max(rounding, *(each.largest for each in found.values()), 0.0)
        verdicts = [
            results.verdict(old.own_functions[name], each, doubts) for name, each in found.items()
        ]
        if place in first.finished & second.finished:
            # With no calls to go by, eager ops and compiled ones must be allowed to round apart.
            known = (
                rounding if any(each.what for each in found.values()) else rounding or new.tolerance
            )
            values = results.compare_values(old, new, volatile, known)
            verdicts.append(results.verdict(None, values, doubts))
        yield from filter(None, verdicts)
