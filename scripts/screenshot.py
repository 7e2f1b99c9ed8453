"""Takes the README's picture in a real JupyterLab. `make screenshot` runs it."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect
from support import lab
from support.workbench import Workbench

EXAMPLES = Path(__file__).parents[1] / "examples"


def take(target: str, folder: Path) -> None:
    shutil.copytree(EXAMPLES, folder / "notebooks")
    with lab.server(folder) as address, lab.browser() as browser:
        bench = Workbench(browser, address, folder, width=1440, height=1040)
        bench.reset()
        bench.open(path="1_spanning_tree.ipynb")
        bench.panel_width(400)
        bench.command("notebook:run-all-cells")
        bench.panel.get_by_role("button", name="XLA cannot compile").click()
        expect(bench.box("MaxSpanningTree")).to_have_attribute("aria-current", "true")
        expect(bench.page.get_by_text("| Idle")).to_be_visible()
        bench.on_notebook("nb.content.activeCell.node.scrollIntoView({ block: 'start' })")
        bench.page.mouse.move(0, 0)
        bench.page.wait_for_timeout(1000)  # Scrolling and the cell toolbar settle.
        bench.page.screenshot(path=target)


if __name__ == "__main__":
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # Otherwise the import logs a paragraph.
    with tempfile.TemporaryDirectory() as scratch:
        take(sys.argv[1], Path(scratch))
