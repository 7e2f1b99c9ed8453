"""Phrases that the text and the HTML report share."""

from __future__ import annotations

from collections import Counter

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.report import Report

_NOUNS = {"error": "error", "warning": "warning", "info": "hint"}


def verdict(report: Report) -> str:
    if not report.checked:
        return "tfcheck: not checked"
    counts = Counter(finding.severity for finding in report.findings)
    parts = [f"{n} {_NOUNS[severity]}{'s' * (n > 1)}" for severity, n in counts.items()]
    target = f" for --target {report.target}" if report.target else ""
    return "tfcheck: " + (", ".join(parts) or "no findings") + target


def tag(finding: Finding) -> str:
    return f"{finding.severity}[{finding.rule}]"


def fix_name(report: Report, finding: Finding, index: int) -> str:
    """Fixes are numbered through the whole report, so that a button can name one."""
    earlier = report.findings[: report.findings.index(finding)]
    return f"Fix {sum(len(other.fixes) for other in earlier) + index + 1}"
