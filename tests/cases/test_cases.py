"""Small notebooks that go wrong, or only look as if they might. Code and labels are model-written.

A `.cells` file has a TOML header in comments, then the sections `setup` (an earlier cell), `cell`
(the checked one) and `verify` (holds for any right repair). `# cause` marks the fair lines to name.
`fix = "none"` is a case for diagnosis alone, and `fix = "restart"` one whose checks count on the
cell running once, although it ran to its end before the fix. `since` is the first TensorFlow on
which the labels are known to hold.
"""

import pytest
from support.cases import read_cases


def cases(keep):
    chosen = {case.name: case for case in read_cases() if keep(case)}
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen)


@cases(lambda case: case.labels["family"] == "clean")
def test_correct_code_is_quiet_and_unchanged(case, new_notebook):
    nb, ran = case.start(new_notebook)
    assert (ran.error, ran.rules) == (None, []), ran.output
    assert ran.report.drawings
    nb.run(case.verify)


@cases(lambda case: case.labels["family"] != "clean")
def test_a_fault_is_located_and_its_fix_stands_without_the_extension(case, new_notebook):
    nb, ran = case.start(new_notebook)
    relevant = [finding for finding in ran.alarms if finding.family in case.labels["family"]]
    located = {f.location.excerpt for f in relevant if f.location.excerpt.endswith("# cause")}
    assert len(located) >= case.labels.get("faults", 1), ran.output
    if case.labels.get("fix") == "none":
        return

    setup, cell = nb.cells
    for _ in range(3):
        if not (fixed := ran.report.fixed_cells()):
            break
        setup, cell = fixed.get(ran.report.cell - 1, setup), fixed.get(ran.report.cell, cell)
        nb.run(setup)
        ran = nb.attempt(cell)
    assert (ran.error, ran.rules) == (None, []), ran.output
    plain = new_notebook(load=False)
    for source in (setup, cell.partition("\n")[2], case.verify):
        plain.run(source)


@cases(lambda case: case.labels["family"] != "clean" and "fix" not in case.labels)
def test_a_fix_works_in_the_kernel_that_failed(case, new_notebook):
    nb, ran = case.start(new_notebook, "--fix-all")
    assert (ran.error, ran.rules) == (None, []), ran.output
    nb.run(case.verify)
