"""Turns a rule's goals into the fixes of its finding, or into the reason that it has none."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.finding import Finding, NoFix
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.common import capital

Goal = Callable[[], Fix | None]
"""Makes a fix, raises `Refusal`, or returns None where it is not meant for this kind of code."""
_PROGRAMS: weakref.WeakKeyDictionary[Trace, Program] = weakref.WeakKeyDictionary()


def program_of(trace: Trace, probe: Probe) -> Program:
    """Returns the one analysis of the user's code that all rules of a check share."""
    if trace not in _PROGRAMS:
        _PROGRAMS[trace] = Program(trace.sources, probe.observed)
    return _PROGRAMS[trace]


def offer(finding: Finding, *goals: Goal | None) -> Finding:
    """Returns the finding with the fix of each goal that can be reached, best first.

    If none can, the finding tells the first goal's reason.
    """
    fixes, refusals = list(finding.fixes), []
    for goal in filter(None, goals):
        try:
            if (fix := goal()) and fix not in fixes:
                fixes.append(fix)
        except Refusal as refusal:
            refusals.append(refusal)
        except Exception as error:
            refusals.append(Refusal(f"the rewrite met {own_fault(error)}"))
    no_fix = finding.no_fix
    if refusals and no_fix is None:
        no_fix = NoFix(f"{capital(refusals[0].reason)}.", refusals[0].by_hand)
    return replace(finding, fixes=tuple(fixes), no_fix=None if fixes else no_fix)


def first(*goals: Goal) -> Goal:
    """Returns the goal of reaching the first of these that can be reached."""

    def reach() -> Fix | None:
        refusals = []
        for goal in goals:
            try:
                if fix := goal():
                    return fix
            except Refusal as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]
        return None

    return reach


def is_reached(goal: Goal) -> bool:
    with suppress(Refusal):
        return goal() is not None
    return False
