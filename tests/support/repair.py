"""Checks a cell and tries its fix, as a user would."""

import re
import textwrap


def comments(text):
    return re.findall(r"#.*", text)


def repair(nb, source, rule, flags=""):
    """Expect just that rule, then run the fixed cell and expect silence. Returns both reports."""
    broken = nb.check(source, flags)
    assert set(broken.rules) == {rule}, broken.output
    fixed = broken.report.fixed_cells()
    assert list(fixed) == [broken.report.cell], broken.output
    text = fixed[broken.report.cell]
    assert sorted(comments(text)) == sorted(comments(textwrap.dedent(source)))
    again = nb.run(text)
    assert not again.rules, again.output
    return broken.report, text


def quiet(nb, source, flags=""):
    ran = nb.check(source, flags)
    assert ran.error is None, ran.output
    assert ran.report.checked
    assert not ran.rules, ran.output
    return ran.report


def marked(finding):
    where = finding.location
    return where.excerpt[where.column : where.end_column]
