"""Looks into recorded calls: `%tfcheck values`, `debug` and `restore`, and `value()`."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from types import FrameType
from typing import TYPE_CHECKING, Any

from IPython.core.debugger import InterruptiblePdb
from IPython.core.error import UsageError

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.report import Report
from tfdebug_ext.model.source import Locate
from tfdebug_ext.model.values import CallValues, NoValues
from tfdebug_ext.model.words import count, listing, names, number

if TYPE_CHECKING:
    from tfdebug_ext.runtime.probe.inspector import Inspector, Shown

SUPERSEDED = "Only the newest check's calls are kept. Check this cell again."
_newest: Inspector | None = None
"""Only one check's calls are held at a time."""


def hold(inspector: Inspector | None) -> None:
    """A check that recorded no call leaves the earlier one's within reach."""
    global _newest
    if inspector:
        _newest = inspector


def release() -> None:
    global _newest
    _newest = None


def loosen() -> None:
    try:
        if _newest:
            _newest.loosen()
    except Exception as fault:
        own_fault(fault)
        release()


def newest() -> Inspector:
    if _newest is None:
        raise NoValues("No call has been recorded. Run a cell that makes one under `%%tfcheck`.")
    return _newest


def show(inspector: Inspector, function: str | None = None, call: int | None = None) -> Shown:
    try:
        return inspector.show(function, call)
    finally:
        syntax.forget()


def with_values(report: Report, values: CallValues) -> Report:
    return replace(report, values=values.rows, values_notes=values.notes)


def value(name: str, line: int | None) -> Any:
    inspector = newest()
    shown = inspector.shown or show(inspector)
    values = shown.values
    pairs = list(zip(values.rows, shown.tensors, strict=True))
    named = [(row, tensor) for row, tensor in pairs if row.name == name]
    where = f"call {values.call:,} of `{values.function}`"
    if not named:
        known = list(dict.fromkeys(row.name for row in values.rows))
        rest = f" and {len(known) - 40:,} more" if known[40:] else ""
        raise NoValues(f"There is no `{name}` in {where}. There are {names(known[:40])}{rest}.")
    if not (found := [pair for pair in named if line in (None, pair[0].location.line)]):
        lines = listing(str(row.location.line) for row, _ in named)
        raise NoValues(f"`{name}` gets no value on line {line} in {where}, only on line {lines}.")
    # A helper's parameter is only another name for its caller's tensor.
    assigned = [p for p in found if not p[0].location.excerpt.lstrip().startswith("def ")]
    row, tensor = assigned[-1] if assigned else found[0]
    if tensor is None:
        why = row.caveat or (
            "was too large to keep" if row.nan is not None else "never got a value"
        )
        raise NoValues(f"`{name}` is not known in {where}: it {why}.")
    if row.caveat:
        warnings.warn(f"`{name}` is not the real call's: it {row.caveat}.", stacklevel=3)
    return tensor


def restore(inspector: Inspector) -> str:
    """Returns what to tell the user."""
    restored, largest, others = inspector.restore()
    told = f"Restored {count(restored, 'variable')} to the values from before step "
    told += f"{inspector.good_step:,}."
    if largest > 1e6:
        told += f" They had grown as large as {number(largest)} by then."
    if others:
        rest = f" and {len(others) - 1:,} more" if others[1:] else ""
        told += f" No copy was kept of `{others[0]}`{rest}, which still hold NaN."
    return told


def debug(locate: Locate, function: str | None, call: int | None) -> None:
    name, chosen, rehearsal = newest().rehearsal(function, call)
    print(f"Call {chosen:,} of `{name}`, as plain Python. What it changes is put back afterwards.")
    if rehearsal.lasting:
        print(f"But not {listing(rehearsal.lasting)}. `q` leaves before any line runs.")

    class Debugger(InterruptiblePdb):
        def stop_here(self, frame: FrameType) -> bool:
            is_users = locate(frame.f_code.co_filename, frame.f_lineno, "") is not None
            return is_users and bool(super().stop_here(frame))

    debugger = Debugger()
    with rehearsal.staged():
        debugger.runcall(rehearsal.run)


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except NoValues as reason:
        raise UsageError(str(reason)) from None
