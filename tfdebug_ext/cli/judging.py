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
    doubts = ["it makes a random generator without a seed"] if volatility.is_unseeded else []
    doubts += (doubt for run in (before, after) for r in run.results.values() for doubt in r.doubts)
    for place in sorted(before.finished & before.results.keys() & after.results.keys()):
        is_repeatable = is_safe and not doubts and not volatility.names
        if less := results.less_work(before.results[place], after.results[place], is_repeatable):
            raise Worse(less)
    if not is_safe:
        return []
    is_eager = bool(after.finished - before.finished)
    oracle = run_eagerly() if is_eager else before
    found = list(dict.fromkeys(_comparisons(oracle, after, doubts, volatility.names)))
    against = " The original had failed, so it was run eagerly." if is_eager else ""
    if different := [each for each in found if each.verdict == "different"]:
        raise Worse(f"the fixed file gives other results: {different[0].detail}")
    if not found:
        return [f"No number could be compared with the original's.{against}"]
    # A file whose runs part ways is not called the same because an earlier cell agreed.
    shown = [each for each in found if each.verdict == "unknown"][:1] or found[-3:]
    return [" ".join(wording.compared(each, "Its values") for each in shown) + against]


def _comparisons(
    first: Outcome, second: Outcome, doubts: list[str], volatile: frozenset[str]
) -> Iterator[Comparison]:
    rounding = 0.0
    for place in sorted(first.results.keys() & second.results.keys()):
        old, new = first.results[place], second.results[place]
        found = {name: results.compare_calls(name, old, new) for name in sorted(old.own_functions)}
        rounding = max(rounding, *(each.largest for each in found.values()), 0.0)
        verdicts = [results.verdict(name, each, doubts) for name, each in found.items()]
        if place in first.finished & second.finished:
            # With no calls to go by, eager ops and compiled ones must be allowed to round apart.
            known = (
                rounding if any(each.what for each in found.values()) else rounding or new.tolerance
            )
            values = results.compare_values(old, new, volatile, known)
            verdicts.append(results.verdict(None, values, doubts))
        yield from filter(None, verdicts)
