"""Phrases that the text and the HTML report share."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.proof import Comparison, Cost, Proof
from tfdebug_ext.model.report import Report
from tfdebug_ext.model.words import count

_NOUNS = {"error": "error", "warning": "warning", "info": "hint"}


def printable(text: str) -> str:
    """The user's text must not be able to drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


def verdict(report: Report) -> str:
    if report.no_gpu:
        rest = verdict(replace(report, no_gpu=None, target=None)).removeprefix("tfcheck: ")
        return f"tfcheck: {report.no_gpu.replace('`', '')} Predicted for a GPU: {rest}"
    if not report.checked:
        return "tfcheck: not checked"
    counts = Counter(finding.severity for finding in report.findings)
    parts = [count(n, _NOUNS[severity]) for severity, n in counts.items()]
    target = f" for --target {report.target}" if report.target else ""
    if report.raised and not report.explains_error:
        found = f"{', '.join(parts)}{target}, and " if parts else ""
        return f"tfcheck: {found}no explanation for the {report.raised}"
    return "tfcheck: " + (", ".join(parts) or "no findings") + target


def tag(finding: Finding) -> str:
    return f"{finding.severity}[{finding.rule}]"


def fix_name(report: Report, finding: Finding, index: int) -> str:
    """Fixes are numbered through the whole report, so that a button can name one."""
    earlier = report.findings[: report.findings.index(finding)]
    return f"Fix {sum(len(other.fixes) for other in earlier) + index + 1}"


def no_fix_lines(finding: Finding) -> list[tuple[str, str]]:
    """Why the finding has no fix and what to do instead, each as a label and its text."""
    if finding.no_fix is None:
        return []
    lines = [("No fix", finding.no_fix.reason), ("By hand", finding.no_fix.by_hand)]
    return [(label, text) for label, text in lines if text]


def diffs(report: Report, fix: Fix) -> dict[str, list[str]]:
    """By the name of the cell or file."""
    return {f"In [{n}]": lines for n, lines in report.diffs(fix).items()} | report.file_diffs(fix)


def plan(report: Report, fix: Fix) -> tuple[str, ...]:
    if report.modules(fix) and not fix.plan:
        return ("This edits a module of yours, which `--fix` does only with `--write-modules`.",)
    return fix.plan


def proof_tone(proof: Proof) -> Literal["error", "info", "clean"]:
    open_questions = any(comparison.verdict != "same" for comparison in proof.comparisons)
    if proof.worse:
        return "error"
    return "info" if open_questions or proof.unreached or not proof.resolved else "clean"


def proof_lines(proof: Proof) -> Iterator[str]:
    """The headline comes first."""
    groups = {"Resolved": proof.resolved, "Remains": proof.remaining, "New": proof.new}
    if proof.taken_back:
        yield f"The fix made things worse, and was taken back: {proof.worse}."
        yield from (compared(each) for each in proof.comparisons if each.verdict == "different")
        return
    if proof.worse:
        yield f"The fix made things worse: {proof.worse}. Undo, or `%tfcheck undo`, takes it back."
    else:
        counts = f"{len(proof.resolved)} resolved, {len(proof.remaining)} remaining, "
        unknown = f", {len(proof.unreached)} not reached" if proof.unreached else ""
        yield f"After the fix: {counts}{len(proof.new)} new{unknown}."
    for name, findings in (*groups.items(), ("Not reached by this run", proof.unreached)):
        yield from (f"{name}: {finding}" for finding in findings)
    yield from map(compared, proof.comparisons)
    if proof.before and proof.after:
        yield f"Before: {_cost(proof.before)}. After: {_cost(proof.after)}."


def compared(comparison: Comparison, values: str = "The cell's values") -> str:
    name = f"`{comparison.function}`" if comparison.function else values
    if comparison.verdict == "unknown":
        return f"{name} could not be compared with the original: {comparison.detail}."
    words = "same results" if comparison.verdict == "same" else "the results differ"
    if comparison.difference is not None:
        size = f"{comparison.difference:.1g}".replace("e-0", "e-")
        words += f", largest difference {size}"
    return f"{name}: {words} ({comparison.detail})."


def _cost(cost: Cost) -> str:
    words = f"{count(cost.traces, 'trace')}, {count(cost.compilations, 'compilation')}"
    call = f", fastest call {cost.call_seconds * 1000:,.1f} ms" if cost.call_seconds else ""
    return f"{words}, {cost.seconds:.2f} s in all{call}"
