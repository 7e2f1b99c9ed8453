"""What a leak's finding tells, and what its picture shows."""

import re

import pytest
from support.graphs import groups, picture_of

KEPT = """
class Holder:
    pass
holder = Holder()
@tf.function
def first(x):
    made = tf.exp(x)
    holder.kept = made
first(tf.ones(2))
"""
USES = {
    "second": KEPT + "@tf.function\ndef second(x):\n    return x + holder.kept\nsecond(tf.ones(2))",
    "eager code": KEPT + "holder.kept + 1",
    "first": """
@tf.function
def first(x):
    found = []
    for _ in tf.range(2):
        made = tf.exp(x)
        found.append(made)
    return tf.stack(found)
first(tf.ones(2))
""",
}


@pytest.mark.parametrize("user", USES)
def test_a_leak_is_told_in_three_steps_and_drawn_from_left_to_right(nb, user):
    report = nb.check(USES[user]).report
    (finding,) = report.findings
    made, stored, used = (step.location.excerpt.strip() for step in finding.story)
    assert made == "made = tf.exp(x)"
    assert stored in ("holder.kept = made", "found.append(made)")
    assert used in ("return x + holder.kept", "holder.kept + 1", "return tf.stack(found)")

    drawing = report.drawings[0]
    assert drawing.title == f"first → {user}"
    svg = picture_of(drawing).svg
    stages = groups(svg, "tfcheck-leak")
    assert [words.split()[0] for words in stages] == ["made", "stored", "used"]
    for words, line in zip(stages, (made, stored, used), strict=True):
        assert line.replace(" ", "") in words.replace(" ", "")
    lefts = [
        float(x) for x in re.findall(r'<text[^>]* x="([\d.]+)"[^>]*>(?:made [wi]|stored|used)', svg)
    ]
    assert len(lefts) == 3
    assert lefts[0] + 80 < lefts[1] < lefts[2] - 80
