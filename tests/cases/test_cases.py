"""Small notebooks that go wrong, or only look as if they might. Code and labels are model-written.

A `.cells` file has a TOML header in comments, then the sections `setup` (an earlier cell), `cell`
(the checked one) and `verify` (holds for any right repair). `# cause` marks the fair lines to name.
`fix = "none"` is a case for diagnosis alone, and `fix = "restart"` one whose checks count on the
cell running once, although it ran to its end before the fix. `since` is the first TensorFlow on
which the labels are known to hold.
"""

import re
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

CASES = sorted(Path(__file__).parent.glob("*.cells"))
TENSORFLOW = [int(part) for part in version("tensorflow").split(".")[:2]]


class Case:
    def __init__(self, path):
        header, *parts = re.split(r"^# %% (\w+)\n", path.read_text(), flags=re.MULTILINE)
        self.labels = tomllib.loads(re.sub(r"^# ", "", header, flags=re.MULTILINE))
        sections = dict(zip(parts[::2], parts[1::2], strict=True))
        self.setup, self.cell, self.verify = (sections[s] for s in ("setup", "cell", "verify"))
        self.applies = self.labels.get("since", [0]) <= TENSORFLOW
        self.flags = f"--target {self.labels['target']}" if "target" in self.labels else ""

    def start(self, new_notebook, flags=""):
        nb = new_notebook()
        nb.run(self.setup)
        return nb, nb.check(self.cell, f"{self.flags} {flags}".strip())


def cases(keep):
    chosen = {path.stem: case for path in CASES if keep(case := Case(path)) and case.applies}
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
