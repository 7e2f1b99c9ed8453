"""Small notebooks that go wrong, or only look as if they might. Code and labels are model-written.

A `.cells` file has a TOML header in comments, then the sections `setup` (an earlier cell), `cell`
(the checked one) and `verify` (holds for any right repair). `# cause` marks the fair lines to name.
"""

import re
import tomllib
from pathlib import Path

import pytest

CASES = sorted(Path(__file__).parent.glob("*.cells"))


class Case:
    def __init__(self, path):
        header, *parts = re.split(r"^# %% (\w+)\n", path.read_text(), flags=re.MULTILINE)
        self.labels = tomllib.loads(re.sub(r"^# ", "", header, flags=re.MULTILINE))
        sections = dict(zip(parts[::2], parts[1::2], strict=True))
        self.setup, self.cell, self.verify = (sections[s] for s in ("setup", "cell", "verify"))
        self.flags = f"--target {self.labels['target']}" if "target" in self.labels else ""

    def start(self, new_notebook, flags=""):
        nb = new_notebook()
        nb.run(self.setup)
        return nb, nb.check(self.cell, f"{self.flags} {flags}".strip())


def cases(clean):
    chosen = [path for path in CASES if path.stem.startswith("clean_") == clean]
    return pytest.mark.parametrize("case", map(Case, chosen), ids=[path.stem for path in chosen])


@cases(clean=True)
def test_correct_code_is_quiet_and_unchanged(case, new_notebook):
    nb, ran = case.start(new_notebook)
    assert (ran.error, ran.rules) == (None, []), ran.output
    assert ran.report.drawings
    nb.run(case.verify)


@cases(clean=False)
def test_a_fault_is_located_and_its_fix_stands_without_the_extension(case, new_notebook):
    nb, ran = case.start(new_notebook)
    assert ran.alarms, ran.output
    for finding in ran.alarms:
        assert finding.family in case.labels["family"]
        assert finding.location.excerpt.endswith("# cause")

    fixed = dict(enumerate(nb.cells, 1)) | ran.report.fixed_cells()
    plain = new_notebook(load=False)
    plain.run(fixed[1])
    plain.run(fixed[2].partition("\n")[2])
    plain.run(case.verify)


@cases(clean=False)
def test_a_fix_works_in_the_kernel_that_failed(case, new_notebook):
    nb, ran = case.start(new_notebook, "--fix-all")
    assert (ran.error, ran.rules) == (None, []), ran.output
    nb.run(case.verify)
