"""Runs only on Colab's pins, under `make test-colab`.

Classic Notebook stands in for Colab's front end, and an empty `google.colab` for its module.
"""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import nbformat
import pytest
from packaging.requirements import Requirement
from playwright.sync_api import expect
from support import lab
from support.cells import SETUP, TREES
from support.workbench import write_notebook

ROOT = Path(__file__).parents[2]
AS_COLAB = "import sys, types\nsys.modules['google.colab'] = types.ModuleType('google.colab')"


def test_these_are_the_pins():
    lines = (Path(__file__).parent / "pins.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    assert sys.version_info[:2] == (3, 13)
    assert [str(pin) for pin in pins if version(pin.name) not in pin.specifier] == []


def open_notebook(browser, address, name):
    page = browser.new_page(viewport={"width": 1100, "height": 2200})
    page.set_default_timeout(lab.PATIENCE_MS)
    page.goto(address(f"notebooks/{name}"))
    page.wait_for_function("window.Jupyter?.notebook?.kernel?.info_reply?.status")
    page.wait_for_function("Jupyter.WidgetManager?._managers.length")
    page.evaluate("Jupyter.notebook.execute_all_cells()")
    return page


@pytest.fixture
def runtime(tmp_path, monkeypatch):
    """A Python that has Colab's packages and not ours, and takes new ones in a layer of its own."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    create = [sys.executable, "-m", "venv", "--system-site-packages", "--without-pip"]
    subprocess.run([*create, tmp_path / "runtime"], check=True)
    for folder in ("etc/jupyter", "share/jupyter/nbextensions"):
        shutil.copytree(Path(sys.prefix, folder), tmp_path / "runtime" / folder)
    python = tmp_path / "runtime" / "bin" / "python"
    monkeypatch.setenv("PATH", f"{python.parent}{os.pathsep}{os.environ['PATH']}")
    return python


def test_the_quick_start_from_installing_to_undoing(tmp_path, runtime):
    folder = tmp_path / "notebooks"
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    cells = nbformat.read(ROOT / "examples" / "colab_quick_start.ipynb", as_version=4).cells
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    write_notebook(folder / "start.ipynb", [*code[:-1], AS_COLAB, code[-1]])

    with lab.server(tmp_path, runtime, classic=True) as address, lab.browser() as browser:
        page = open_notebook(browser, address, "start.ipynb")
        expect(page.get_by_text("error[unsupported-op]")).to_be_visible()
        added = [path.name for path in runtime.parents[1].glob("lib/*/site-packages/*.dist-info")]
        assert [name.partition("-")[0] for name in added] == ["tfdebug_ext"]

        page.get_by_role("button", name="Explore the graph").click()
        graph = page.get_by_role("img", name="Explored graph of decode")
        words = "image => atob(image.src.split(',')[1])"
        assert "LogSoftmax" not in graph.evaluate(words)
        statement = "1. arcs = tf.nn.log_softmax(scores / 2)"
        page.get_by_label("Open").select_option(label=statement)
        expect(page.get_by_label("Fold")).to_contain_text(statement)
        assert "LogSoftmax" in graph.evaluate(words)
        page.get_by_label("Fold").select_option(label=statement)
        expect(page.get_by_label("Open")).to_contain_text(statement)
        assert "LogSoftmax" not in graph.evaluate(words)

        page.get_by_role("button", name="Apply and re-run").first.click()
        expect(page.get_by_text("heads: [[0, 0, 1]]")).to_be_visible()
        expect(page.get_by_text("still holds the old code")).to_be_visible()
        assert page.evaluate("Jupyter.notebook.get_cell(3).get_text()") == code[-1]
        page.evaluate("() => { google = {colab: {notebook: {addCell: (...a) => (added = a)}}} }")
        page.get_by_role("button", name="Add as a new cell").click()
        text, kind = page.evaluate("added")
        assert (kind, text.splitlines()[-1]) == ("code", code[-1].splitlines()[-1])
        assert "heads = max_spanning_tree(" in text

        page.get_by_role("button", name="Re-run on GPU").click()
        advice = page.get_by_text("Runtime > Change runtime type")
        expect(advice.or_(page.get_by_text("ran on GPU"))).to_be_visible()
        # The run on the GPU has an Undo of its own, below that of the fix.
        undo = page.get_by_role("button", name="Undo")
        expect(undo).to_have_count(2)
        undo.first.click()
        expect(page.get_by_text("Undo the run on the GPU first")).to_be_visible()
        expect(page.get_by_text("still holds the old code")).to_be_visible()
        undo.last.click()
        expect(page.get_by_text("Undone:")).to_be_visible()
        expect(undo).to_have_count(1)
        undo.click()
        expect(page.get_by_text("read as follows before the fix")).to_be_visible()
        expect(page.get_by_text("still holds the old code")).to_be_hidden()


def test_fix_rewrites_the_cell_in_classic_notebook(tmp_path):
    (tmp_path / "notebooks").mkdir()
    cell = TREES.replace("%%tfcheck", "%%tfcheck --fix")
    write_notebook(tmp_path / "notebooks" / "fix.ipynb", [SETUP, cell])
    with lab.server(tmp_path, classic=True) as address, lab.browser() as browser:
        page = open_notebook(browser, address, "fix.ipynb")
        expect(page.locator(".input_area").nth(1)).to_contain_text("from tfdebug_ext.ops import")
        expect(page.get_by_text("heads: [[0, 0]]")).to_be_visible()
        expect(page.get_by_text("error[unsupported-op]", exact=True)).to_be_visible()
        expect(page.get_by_text("same results, largest difference")).to_be_visible()


def test_the_buttons_show_values_and_restore_weights(tmp_path):
    (tmp_path / "notebooks").mkdir()
    cell = """%%tfcheck
w = tf.Variable(1.0)
@tf.function
def step():
    root = tf.sqrt(w)
    w.assign(root - 1)
for _ in range(4):
    step()"""
    write_notebook(tmp_path / "notebooks" / "nan.ipynb", [SETUP, cell])
    with lab.server(tmp_path, classic=True) as address, lab.browser() as browser:
        page = open_notebook(browser, address, "nan.ipynb")
        page.get_by_role("button", name="Show values").click()
        expect(page.get_by_text("root: float32 NaN")).to_be_visible()
        page.get_by_role("button", name="Restore the weights from before step 3").click()
        expect(page.get_by_text("Restored 1 variable")).to_be_visible()
