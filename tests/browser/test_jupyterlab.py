import base64
import shutil
from pathlib import Path

from playwright.sync_api import expect
from support import lab

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_spanning_tree_example_from_failure_to_trees(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "notebooks")
    with lab.server(tmp_path) as address, lab.browser() as browser:
        page = browser.new_page(viewport={"width": 1300, "height": 1900})
        page.goto(address("lab/tree/1_spanning_tree.ipynb"))
        lab.run_all(page)

        expect(page.get_by_text("error[unsupported-op]")).to_be_visible()
        expect(page.get_by_text("explained above")).to_be_visible()
        graph = page.get_by_role("img", name="Highlighted: XLA cannot compile (1)")
        expect(graph).to_be_visible()
        assert graph.evaluate("image => image.naturalWidth") > 100
        svg = base64.b64decode(graph.get_attribute("src").partition(",")[2]).decode()
        assert "MaxSpanningTree" in svg.partition("tfcheck&#45;unsupported")[2].partition("</g>")[0]

        page.get_by_role("button", name="Apply and re-run").click()
        trees = page.locator(".jp-OutputArea-output").get_by_text("tree: ", exact=False).first
        expect(trees).to_contain_text("-> night")
        expect(page.get_by_text("tfcheck: no findings")).to_be_visible()
        expect(page.get_by_text("still holds the old code")).to_be_visible()

        page.get_by_role("button", name="Re-run on GPU").click()
        expect(
            page.get_by_text("There is no GPU to run on").or_(page.get_by_text("ran on GPU"))
        ).to_be_visible()

        page.get_by_role("button", name="Undo").click()
        expect(page.get_by_text("Undone:")).to_be_visible()
        expect(page.get_by_role("button", name="Apply and re-run")).to_be_enabled()
