"""What the command prints for a report."""

import json

from tfdebug_ext.cli import formats
from tfdebug_ext.cli.running import Outcome
from tfdebug_ext.model.finding import Finding, NoFix
from tfdebug_ext.model.report import Report
from tfdebug_ext.model.source import Frame, Source


def test_every_format_says_why_a_finding_has_no_fix():
    where = Frame(Source("y = f(x)", cell=1), 1, "f").location(4, 8)
    no_fix = NoFix("Others call it.", "Pass a < b.")
    finding = Finding("a-rule", "trace", "error", "Wrong", "Because.", where, no_fix=no_fix)
    outcome = Outcome("train.ipynb", [(Report(1, "", findings=(finding,)), [])])

    assert "  No fix: Others call it.\n  By hand: Pass a < b.\n" in formats.to_text(outcome)
    assert "<b>By hand:</b> Pass a &lt; b." in formats.to_html([outcome])
    [report] = json.loads(formats.to_json([outcome]))["files"][0]["reports"]
    assert report["findings"][0]["no_fix"] == {"reason": no_fix.reason, "by_hand": no_fix.by_hand}
