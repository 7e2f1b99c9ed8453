import json
from pathlib import Path

import pytest

from tfdebug_ext import Report
from tfdebug_ext.model.fix import ChangedCellError, Edit, Fix, apply_fixes, compatible
from tfdebug_ext.model.source import source_hash

STORED = json.loads((Path(__file__).parent / "report_version_1.json").read_text())


def fix(start, end, text):
    return Fix("", "safe", "", (Edit(1, source_hash("abcdef"), start, end, text),))


def test_a_stored_report_opens_whole():
    report = Report.from_dict(STORED)
    assert report.to_dict() == STORED
    assert report.fixed_cells()[2].startswith("%%tfcheck\nfrom tfdebug_ext.ops import")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"version": 2}, "version 2"),
        ({"findings": [{}]}, r"report.findings\[0\] lacks 'rule'"),
        ({"cell": "7"}, "report.cell cannot be '7'"),
    ],
)
def test_a_bad_report_is_refused_with_its_cause(change, complaint):
    with pytest.raises(ValueError, match=complaint):
        Report.from_dict(STORED | change)


def test_of_two_overlapping_fixes_the_first_wins_and_a_shared_edit_is_made_once():
    fixes = compatible([fix(1, 3, "X"), fix(2, 4, "Y"), fix(1, 3, "X"), fix(3, 3, "Z")])
    assert apply_fixes(fixes, {1: "abcdef"}) == {1: "aXZdef"}


def test_a_fix_is_refused_for_a_changed_cell_but_not_for_a_trailing_newline():
    assert apply_fixes([fix(0, 1, "X")], {1: "abcdef\n"}) == {1: "Xbcdef\n"}
    with pytest.raises(ChangedCellError, match=r"In \[1\] has changed"):
        apply_fixes([fix(0, 1, "X")], {1: "abcdeg"})
