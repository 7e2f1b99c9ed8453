"""A call's values, at the ends of the editor's lines and in the panel."""

from playwright.sync_api import expect
from support.cells import SETUP

HELPER = """
def drain(level):
    for _ in tf.range(3):
        level = level - 1
    return level
"""
STEP = """%%tfcheck
w = tf.Variable([[9.0, 4.0], [7.0, 8.0]])
@tf.function
def step():
    left = drain(w + 0)
    root = tf.sqrt(left)
    w.assign(w - 1 + 0 * root)
for _ in range(5):
    step()
"""


def ends(bench, cell):
    return bench.editor(cell).locator(".tfcheck-inline")


def test_the_values_stand_on_their_lines_until_those_are_edited(bench):
    bench.run(SETUP + HELPER, STEP)
    bench.report.get_by_role("button", name="Show values").click()
    expect(ends(bench, 1)).to_have_text(
        [
            "left: float32[2, 2] -1 to 4, mean 2",
            "root: float32[2, 2] 1.414 to 2, mean 1.715, 1 NaN",
        ]
    )
    expect(ends(bench, 1).last).to_have_class("tfcheck-inline tfcheck-inline-bad")
    expect(ends(bench, 0)).to_contain_text(["level: float32[2, 2] -1 to 4"])

    table = bench.panel.get_by_role("region", name="Values", exact=True).last
    table.get_by_label("Iteration").select_option("1")
    expect(ends(bench, 0)).to_contain_text(["level: float32[2, 2] 1 to 6"])
    ends(bench, 1).last.click()
    expect(table.get_by_role("img", name="Heat map")).to_contain_text("2nan1.411.73")
    expect(table.get_by_role("img", name="Histogram, from 1.41 to 2")).to_be_visible()
    table.get_by_label("Call", exact=True).select_option("1")
    expect(ends(bench, 1).first).to_contain_text("1 to 6")

    bench.report.get_by_role("button", name="Restore the weights from before step 3").click()
    expect(bench.report).to_contain_text("Restored 1 variable")
    assert bench.value("w.numpy().tolist()") == "[[7.0, 2.0], [5.0, 6.0]]"

    bench.editor(0).click()
    bench.page.keyboard.type("#")
    expect(ends(bench, 0)).to_have_count(0)
    table.get_by_role("button", name="Hide values").click()
    expect(ends(bench, 1)).to_have_count(0)
    expect(bench.graph).to_be_visible()


def test_the_flag_shows_them_at_once_and_a_new_check_takes_them_away(bench):
    bench.run(SETUP + HELPER, STEP.replace("%%tfcheck", "%%tfcheck --values"))
    expect(ends(bench, 1)).to_have_count(2)
    expect(bench.notebook.locator(".tfcheck-listing")).to_contain_text("Values in call 3 of step")
    bench.activate(0)
    bench.command("tfcheck:check-cell")
    expect(ends(bench, 1)).to_have_count(0)
