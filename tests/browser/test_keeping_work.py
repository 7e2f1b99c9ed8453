"""In JupyterLab a fix loses neither typing nor training, and the panel claims only what is true."""

from playwright.sync_api import expect
from support.cells import SETUP, TREES

DEFINITION, _, CALL = TREES.removeprefix("%%tfcheck\n").rpartition("\n")
WAIT = "import os, time\nwhile not os.path.exists('{0}'):\n    time.sleep(0.05)\n"
TWO_FUNCTIONS = """@tf.function
def scale(x, k):
    return x * k
w = tf.Variable(0.0)
model = keras.Sequential([keras.Input((2,)), keras.layers.Dropout(0.5), keras.layers.Dense(1)])
@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(tf.ones((1, 2))))
    model.weights[1].assign_add(tape.gradient(loss, model.weights[1]))"""
COUNTING = """w = tf.Variable(0.0)
@tf.function
def add(k):
    return w.assign_add(k * tf.ones(()))"""
TRAIN = "%%tfcheck\nfor k in range(8):\n    add(k / 1)"


def button(within, name):
    return within.get_by_role("button", name=name, exact=True).first


def run(bench, *indexes):
    for index in indexes:
        bench.activate(index)
        bench.command("notebook:run-cell")


def start(bench, index):
    bench.activate(index)
    bench.page.evaluate("() => { void jupyterapp.commands.execute('notebook:run-cell'); }")


def test_typing_stays_where_it_is_when_a_busy_kernel_answers_late(bench):
    bench.open(SETUP, TREES, WAIT.format("late"), "note = ")
    run(bench, 0, 1)
    start(bench, 2)
    button(bench.panel, "Apply and re-run").click()
    bench.editor(3).click()
    bench.page.keyboard.press("End")
    bench.page.keyboard.type("'first half")
    (bench.folder / "late").touch()
    expect(bench.report).to_contain_text("no findings")
    bench.page.keyboard.type(", second half'")
    assert bench.sources()[3] == "note ='first half, second half'"
    assert "half" not in bench.sources()[1]


def test_a_cell_that_is_queued_between_never_sees_state_wound_back(bench):
    bench.open(SETUP, COUNTING, TRAIN, WAIT.format("queued"), "seen = float(w.assign_add(100.0))")
    run(bench, 0, 1, 2)
    start(bench, 3)
    button(bench.panel, "Apply and re-run").click()
    start(bench, 4)
    (bench.folder / "queued").touch()
    expect(bench.notebook).to_contain_text("Another cell ran first")
    assert bench.value("seen, float(w)") == "(128.0, 128.0)"
    assert bench.sources()[1:3] == [COUNTING, TRAIN]


def test_typing_in_a_fix_cell_while_it_runs_is_kept(bench):
    cell = TREES.replace("%%tfcheck\n", "%%tfcheck --fix\n" + WAIT.format("typed"))
    bench.open(SETUP, cell)
    run(bench, 0)
    start(bench, 1)
    bench.editor(1).click()
    bench.page.keyboard.press("Control+End")
    bench.page.keyboard.type("  # mine")
    (bench.folder / "typed").touch()
    expect(bench.notebook).to_contain_text("still holds the old code")
    bench.value("1")
    assert bench.sources()[1] == cell + "  # mine"


def test_fix_says_that_a_cell_is_rewritten_only_if_it_is(bench):
    bench.run(SETUP, TREES.replace("%%tfcheck", "%%tfcheck --fix") + "\nraise KeyError")
    expect(bench.notebook).to_contain_text("has been rewritten")
    assert "tfdebug_ext.ops" in bench.sources()[1]
    expect(bench.notebook).not_to_contain_text("now holds")


def fix_both(bench):
    for count in ("tfcheck (1)", "tfcheck"):
        expect(bench.panel).not_to_contain_text("edited since")
        button(bench.report, "Apply and re-run").click()
        expect(bench.tab).to_have_text(count)
        expect(bench.report.get_by_role("group", name="After the fix")).to_be_visible()
    expect(bench.panel).not_to_contain_text("edited since")


def test_a_cell_that_ran_twice_or_was_split_or_duplicated_is_not_marked_as_edited(bench):
    both = "%%tfcheck\nstep()\nstep(), [scale(tf.ones(2), k / 2) for k in range(8)];"
    for rearrange in ("run again", "split", "duplicate"):
        bench.reset()
        bench.run(SETUP, TWO_FUNCTIONS, both)
        expect(bench.tab).to_have_text("tfcheck (2)")
        bench.activate(1)
        if rearrange == "split":
            bench.on_notebook(
                "nb.content.activeCell.editor.setCursorPosition({line: 3, column: 0})"
            )
            bench.command("notebook:split-cell-at-cursor")
        elif rearrange == "duplicate":
            bench.command("notebook:duplicate-below")
        run(bench, *{"run again": [1], "split": [], "duplicate": [2]}[rearrange])
        expect(bench.tab).to_have_text("tfcheck (2)")
        fix_both(bench)
        assert "training=True" in bench.sources()[2 if rearrange == "split" else 1]


def test_the_panel_drops_claims_that_are_no_longer_true(bench):
    bench.open(SETUP, DEFINITION, CALL, "%tfcheck", "%tfcheck undo")
    run(bench, 0, 1, 2, 3)
    button(bench.panel, "Apply and re-run").click()
    expect(bench.panel).to_contain_text("1 resolved")
    expect(bench.panel).to_contain_text("fix applied")
    expect(bench.tab).to_have_text("tfcheck")
    run(bench, 4)
    expect(bench.panel).to_contain_text("fix undone")
    expect(bench.panel).not_to_contain_text("1 resolved")
    expect(bench.tab).to_have_text("tfcheck (1)")

    button(bench.panel, "Apply and re-run").click()
    expect(bench.panel).to_contain_text("1 resolved")
    bench.activate(2)
    bench.command("notebook:delete-cell")
    expect(bench.panel).not_to_contain_text("Applied")


def test_undo_outlasts_dismiss_another_check_and_a_reload(bench):
    bench.run(SETUP, COUNTING, TRAIN)
    button(bench.panel, "Apply and re-run").click()
    expect(bench.panel).to_contain_text("1 resolved")
    button(bench.panel, "Dismiss").click()
    expect(button(bench.panel, "Undo")).to_be_visible()
    bench.activate(2)
    bench.command("tfcheck:check-cell")
    assert bench.value("float(w)") == "56.0"
    expect(button(bench.panel, "Undo")).to_be_enabled()
    bench.reload()
    button(bench.panel, "Undo").click()
    expect(bench.panel).to_contain_text("except for what later cells have changed: w")
    assert (bench.sources()[1:3], bench.value("float(w)")) == ([COUNTING, TRAIN], "56.0")


def test_a_question_offers_to_apply_without_running_which_leads_after_a_long_run(bench):
    short = "from tfdebug_ext.repair import cell_run\ncell_run.LONG_SECONDS = {}\n"
    cell = TRAIN.replace("range(8)", "batches")
    bench.run(SETUP, short.format(0) + "batches = iter(range(8))\n" + COUNTING, cell)
    expect(bench.report.locator(".tfcheck-primary").first).to_have_text("Apply without running")
    bench.value("setattr(cell_run, 'LONG_SECONDS', 20.0)")
    button(bench.report, "Apply and re-run").click()
    question = bench.report.get_by_role("status")
    expect(question).to_contain_text("cannot put back batches (an iterator)")
    button(question, "Apply without running").click()
    expect(bench.panel).to_contain_text("fix applied")
    assert bench.sources()[2] != cell and bench.value("float(w)") == "28.0"


def test_a_fix_that_is_taken_back_leaves_the_old_text_and_the_old_report(bench):
    counted = COUNTING.replace("    return", "    assert not np.hidden\n    return")
    bench.run(SETUP, "import numpy as np\nnp.hidden = False\n" + counted, TRAIN)
    expect(bench.tab).to_have_text("tfcheck (1)")
    bench.value("setattr(np, 'hidden', True)")
    button(bench.report, "Apply and re-run").click()
    expect(bench.report).to_contain_text("was taken back: the cell ran before, and now raises")
    expect(bench.notebook).to_contain_text("has been rewritten")
    assert (bench.sources()[2], bench.value("float(w)")) == (TRAIN, "28.0")
    expect(bench.panel).not_to_contain_text("edited since")
    button(bench.report, "Apply and re-run").click()
    expect(bench.report.get_by_role("status")).to_contain_text("it was tried and taken back")
