"""Apply and re-run rewrites real cells, and each way back works."""

from playwright.sync_api import expect
from support.cells import DROPOUT_OFF, SETUP, TREES
from support.lab import PATIENCE_MS
from support.workbench import write_notebook

TRAINED = """runs = globals().get("runs", 0) + 1
net = keras.Sequential([keras.Input((3, 1)), keras.layers.LSTM(2)])
net.set_weights([np.full_like(w, 0.25) for w in net.get_weights()])"""

PER_EXAMPLE = """%%tfcheck
def gradient(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        score = tf.reduce_sum(net(x[None]))
    return tape.gradient(score, x)
print("shape:", tf.vectorized_map(gradient, tf.ones((2, 3, 1))).shape)"""


def button(within, name):
    return within.get_by_role("button", name=name, exact=True).first


def outputs(bench):
    return bench.notebook.locator(".jp-OutputArea").last


def test_the_cell_is_rewritten_and_run_and_both_ways_of_undoing_restore_it(bench):
    bench.run(SETUP, TREES)
    expect(bench.panel.get_by_role("group", name="Changes to").first).to_contain_text(
        '+    leaf, (_, heads) = "🌿", max_spanning_tree(n, s)'
    )
    expect(bench.notebook.locator(".jupyter-widgets")).to_have_count(0)
    button(bench.panel, "Apply and re-run").click()
    expect(outputs(bench)).to_contain_text("heads: [[0, 0]]")
    expect(bench.report).to_contain_text("no findings")
    fixed = bench.sources()[1]
    assert fixed.startswith("%%tfcheck\nfrom tfdebug_ext.ops import max_spanning_tree\n")

    bench.page.keyboard.press("Control+z")
    expect(bench.panel).to_contain_text("the kernel still holds the fixed code")
    assert bench.sources()[1] == TREES
    button(bench.panel, "Undo").click()

    # The old report is back, and its fix still works, this time from under the cell.
    button(bench.report, "Apply and re-run").click()
    expect(bench.report).to_contain_text("no findings")
    assert bench.sources()[1] == fixed
    button(bench.report, "Undo").click()
    expect(button(bench.report, "Apply and re-run")).to_be_visible()
    expect(bench.editor(1)).not_to_contain_text("tfdebug_ext")
    expect(bench.report).to_contain_text("error[unsupported-op]")
    assert bench.sources()[1] == TREES


def test_an_earlier_cell_is_rewritten_and_its_model_keeps_its_weights(bench):
    bench.run(SETUP, TRAINED, PER_EXAMPLE, "later = 1")
    expect(bench.report.get_by_role("group", name="Plan").first).to_contain_text("is not run again")
    button(bench.report, "Apply and re-run").click()
    expect(bench.panel).to_contain_text("Existing models keep their weights")
    expect(bench.report).to_contain_text("no findings")
    expect(bench.notebook).to_contain_text("shape: (2, 3, 1)")
    for place in (bench.report, bench.panel):
        expect(place.get_by_role("group", name="After the fix")).to_contain_text("same results")
    assert "MaskedLSTM(2)" in bench.sources()[1]
    state = "runs, type(net.layers[0]).__qualname__, {w.mean().item() for w in net.get_weights()}"
    assert bench.value(state) == "(1, 'MaskedLSTM', {0.25})"

    bench.activate(3)
    bench.command("notebook:run-cell")
    bench.palette("Undo the Last Fix")
    expect(bench.panel).to_contain_text("Undone")
    assert bench.sources()[1] == TRAINED
    assert bench.value(state) == "(1, 'LSTM', {0.25})"


def test_apply_all_safe_fixes_shows_the_diffs_and_leaves_the_others(bench):
    bench.run(SETUP, DROPOUT_OFF + TREES.removeprefix("%%tfcheck"))
    expect(bench.tab).to_have_text("tfcheck (2)")
    bench.palette("Apply All Safe Fixes")
    dialog = bench.page.get_by_role("dialog")
    expect(dialog).to_contain_text("+from tfdebug_ext.ops import max_spanning_tree")
    assert "tfdebug_ext.ops" not in bench.sources()[1]
    button(dialog, "Apply and re-run").click()
    expect(outputs(bench)).to_contain_text("heads: [[0, 0]]")
    expect(bench.tab).to_have_text("tfcheck (1)")
    assert "training=True" not in bench.sources()[1]

    bench.editor(1).press("Control+End")
    bench.page.keyboard.type("  # mine")
    button(bench.panel, "Undo").click()
    expect(bench.panel).to_contain_text("that would lose what you have typed")
    assert bench.sources()[1].endswith("# mine")


def test_the_toolbar_checks_a_cell_that_has_no_magic_in_a_kernel_without_the_extension(bench):
    plain = TREES.removeprefix("%%tfcheck\n")
    bench.run(SETUP.replace("%load_ext tfdebug_ext", ""), plain)
    expect(outputs(bench)).to_contain_text("InvalidArgumentError")
    bench.editor(1).click()
    bench.notebook.get_by_role("button", name="Check this cell with tfcheck").click()
    expect(bench.report).to_contain_text("error[unsupported-op]")
    assert bench.sources()[1] == plain
    button(bench.report, "Apply and re-run").click()
    expect(bench.report).to_contain_text("no findings")

    fixed = bench.sources()[1]
    button(bench.report, "Re-run on GPU").click()
    expect(bench.report).to_contain_text("GPU:0" if _has_gpu(bench) else "no GPU to run on")
    expect(bench.report.locator(".tfcheck-heading.tfcheck-clean")).to_have_count(
        int(_has_gpu(bench))
    )
    assert bench.sources()[1] == fixed

    button(bench.report, "Undo").click()
    expect(bench.report).to_contain_text("The fix before that run still stands")
    expect(bench.report).to_contain_text("1 resolved")
    assert bench.sources()[1] == fixed
    button(bench.report, "Undo").click()
    expect(bench.report).to_contain_text("Undone: the code")
    assert bench.sources()[1] == plain


def test_the_line_magic_fixes_the_cell_that_failed_and_its_undo_restores_the_text(bench):
    plain = TREES.removeprefix("%%tfcheck\n")
    bench.run(SETUP, plain, "%tfcheck", "%tfcheck undo")
    expect(bench.notebook).to_contain_text("InvalidArgumentError")
    bench.activate(2)
    bench.command("notebook:run-cell")
    button(bench.report, "Apply and re-run").click()
    expect(bench.notebook).to_contain_text("heads: [[0, 0]]")
    assert "from tfdebug_ext.ops import" in bench.sources()[1]
    bench.activate(3)
    bench.command("notebook:run-cell")
    expect(outputs(bench)).to_contain_text("has been rewritten")
    assert bench.sources()[1:3] == [plain, "%tfcheck"]


def test_a_moved_cell_is_fixed_where_it_is_and_a_deleted_one_is_refused(bench):
    definition, _, call = TREES.removeprefix("%%tfcheck\n").rpartition("\n")
    bench.run(SETUP, definition, f"%%tfcheck\n{call}")
    expect(bench.report).to_contain_text("error[unsupported-op]")
    bench.activate(1)
    bench.command("notebook:move-cell-up")
    button(bench.report, "Apply and re-run").click()
    expect(outputs(bench)).to_contain_text("heads: [[0, 0]]")
    assert bench.sources()[0].startswith("from tfdebug_ext.ops import")
    button(bench.report, "Undo").click()
    expect(bench.editor(0)).not_to_contain_text("tfdebug_ext")
    expect(button(bench.report, "Apply and re-run")).to_be_enabled()
    bench.activate(0)
    bench.command("notebook:delete-cell")
    expect(bench.report).to_contain_text("has been removed or edited")
    expect(button(bench.report, "Apply and re-run")).to_be_disabled()


def test_a_fix_that_would_repeat_a_download_asks_first(bench):
    loading = """loads = []
def load_data():
    loads.append(1)
    return tf.data.Dataset.range(1)
@tf.function(jit_compile=True)
def decode(n, s):
    return text.max_spanning_tree(n, s)[1]
data = load_data()
data = data.map(lambda _: decode(sizes, arcs))"""
    bench.run(SETUP, loading, "%%tfcheck\ndecode(sizes, arcs)\nprint(next(iter(data)).numpy())")
    button(bench.report, "Apply and re-run").click()
    expect(bench.report.get_by_role("status")).to_contain_text("Not applied yet")
    assert (bench.sources()[1], bench.value("loads")) == (loading, "[1]")
    button(bench.report, "Apply anyway").click()
    expect(outputs(bench)).to_contain_text("[[0 0]]")
    assert bench.value("loads") == "[1, 1]"


def _has_gpu(bench):
    return bench.value("tf.config.list_physical_devices('GPU')") != "[]"


def run_in(page, site, path):
    _, address, folder = site
    write_notebook(folder / "notebooks" / path.rpartition("/")[2], [SETUP, TREES])
    page.set_default_timeout(PATIENCE_MS)
    # Cells that are run before the kernel has introduced itself are silently dropped.
    with page.expect_websocket(lambda socket: "/api/kernels/" in socket.url) as opened:
        page.goto(address(path))
    opened.value.wait_for_event("framereceived", lambda frame: "kernel_info_reply" in str(frame))
    expect(page.get_by_text("Python 3 (ipykernel)")).to_be_visible()
    expect(page.locator(".jp-Notebook-ExecutionIndicator")).to_have_attribute("data-status", "idle")
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_role("menu").get_by_text("Run All Cells", exact=True).click()


def test_without_the_extension_ipywidgets_8_runs_the_fix_and_hands_it_over(site):
    with site[0].new_page(viewport={"width": 1400, "height": 1900}) as page:
        page.route("**/extensions/tfdebug-ext/**", lambda route: route.abort())
        run_in(page, site, "notebooks/widgets.ipynb")
        button(page, "Apply and re-run").click()
        expect(page.get_by_text("heads: [[0, 0]]")).to_be_visible()
        expect(page.get_by_text("still holds the old code")).to_be_visible()
        button(page, "Undo").click()
        expect(page.get_by_text("Undone:")).to_be_visible()


def test_the_apply_flow_in_notebook_7(site):
    with site[0].new_page(viewport={"width": 1400, "height": 1300}) as page:
        run_in(page, site, "notebooks/seven.ipynb")
        button(page, "Explore the graph").click()
        panel = page.get_by_role("region", name="tfcheck panel")
        expect(panel.get_by_role("application").get_by_role("button").first).to_be_visible()

        button(panel, "Apply and re-run").click()
        expect(page.get_by_text("heads: [[0, 0]]")).to_be_visible()
        editor = page.locator(".jp-Cell .cm-content").nth(1)
        expect(editor).to_contain_text("from tfdebug_ext.ops import")
        button(panel, "Undo").click()
        expect(editor).not_to_contain_text("from tfdebug_ext.ops import")


CLIPPING = """\
import tensorflow as tf

@tf.function
def clip(x):
    return x / tf.reduce_max(x).numpy()
"""


def test_a_fix_in_the_users_module_is_written_on_a_click_and_undone(bench):
    path = bench.folder / "clipping.py"
    path.write_text(CLIPPING)
    bench.run(
        SETUP, "import clipping", "%%tfcheck\nprint('got', clipping.clip(tf.ones(1)).numpy())"
    )
    expect(bench.panel.get_by_role("group", name="Changes to").first).to_contain_text("clipping.py")
    assert path.read_text() == CLIPPING
    button(bench.panel, "Apply and re-run").click()
    expect(outputs(bench)).to_contain_text("got [1.]")
    assert ".numpy()" not in path.read_text()
    button(bench.panel, "Undo").click()
    expect(bench.report).to_contain_text("error[numpy-on-tensor]")
    assert path.read_text() == CLIPPING
