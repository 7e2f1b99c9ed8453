"""Checks a variant in a real kernel, applies its fixes, and says how that ended."""

from dataclasses import dataclass

ROUNDS = 3
VERDICTS = {
    "repaired": "the fixed cells draw no error or further fix, and pass `verify` on their own",
    "refused": "a finding says why it has no fix, and the cell is no worse than before",
    "unexplained": "as `refused`, but the finding does not say why",
    "missed": "there is no finding, or one that only repeats TensorFlow's error",
    "broken": "the fixed cells raise something new, fail `verify`, or never settle",
}


@dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str = ""
    fixed: str = ""
    """The setup and the cell after the last fix, if there was one."""


def judge(case, new_notebook):
    nb, first = case.start(new_notebook)
    if set(first.rules) <= {"graph-error"}:
        return Outcome("missed", first.error or "")
    ran, fixed = first, ""
    setup, cell = nb.cells
    for _ in range(ROUNDS):
        if not (texts := ran.report.fixed_cells()):
            break
        setup, cell = texts.get(ran.report.cell - 1, setup), texts.get(ran.report.cell, cell)
        fixed = f"{setup}\n{cell}"
        if error := nb.attempt(setup).error:
            return Outcome("broken", f"the setup raises {error}", fixed)
        ran = nb.attempt(cell)
    if ran.report.fixed_cells():
        return Outcome("broken", f"still has a fix for {', '.join(ran.rules)}", fixed)
    if fixed and _raises_something_new(first, ran):
        return Outcome("broken", f"raises {ran.error}", fixed)

    failure = ran.error
    if fixed and not ran.error and all(f.severity != "error" for f in ran.alarms):
        failure = _failure(new_notebook(load=False), setup, cell.partition("\n")[2], case.verify)
        if not failure:
            return Outcome("repaired", fixed=fixed)
    # A first run that raised may have stopped short of a fault that was there all along.
    standing = [f for f in ran.alarms if first.error or f.rule in first.rules]
    if not standing:
        detail = f"fails with {failure}" if failure else f"now draws {', '.join(ran.rules)}"
        return Outcome("broken", detail, fixed)
    for finding in standing:
        if finding.no_fix and not finding.fixes:
            return Outcome("refused", f"{finding.rule}: {finding.no_fix.reason}", fixed)
    return Outcome("unexplained", ", ".join(finding.rule for finding in standing), fixed)


def _raises_something_new(first, last):
    """Messages hold line numbers and op names, so errors are compared by type and by finding."""
    if last.error is None:
        return False
    if first.error is None or first.error.partition(":")[0] != last.error.partition(":")[0]:
        return True
    return not set(last.rules) & (set(first.rules) - {"graph-error"})


def _failure(notebook, *sources):
    return next(filter(None, (notebook.attempt(source).error for source in sources)), None)
