"""A notebook from someone else: untrusted, and perhaps malformed or full of markup."""

import base64
import json
from pathlib import Path

import nbformat
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from support.cells import SETUP, TREES

from tfdebug_ext.notebook.hosts import REPORT_MIME

STORED = json.loads((Path(__file__).parents[1] / "model" / "report_version_1.json").read_text())
MARKUP = "<img src=x onerror='window.ran = true'>"
SVG = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 90 40" width="90pt"
  onload="window.ran = true">
<script>window.ran = true</script><style>body { display: none }</style>
<foreignObject><img xmlns="http://www.w3.org/1999/xhtml" src="x" onerror="window.ran = true"/>
</foreignObject><a href="javascript:window.ran = true"><text>link</text></a><image href="x"/>
<g id="main" onclick="window.ran = true" style="position:fixed" fill="url(x)">
<text x="5" y="20">harmless</text></g></svg>"""


def cell_with(report, html=""):
    output = nbformat.v4.new_output("display_data", {REPORT_MIME: report, "text/html": html})
    return nbformat.v4.new_code_cell(STORED["sources"][0]["text"], outputs=[output])


def test_markup_in_a_report_or_its_picture_runs_nothing(bench):
    finding = STORED["findings"][0] | {"message": MARKUP, "explanation": f"`{MARKUP}`"}
    picture = {"key": "1", "title": MARKUP, "description": MARKUP, "findings": [0]}
    panel = {"run": "'\"); ran = 1 #\\", "verdict": MARKUP, "pictures": [picture]}
    address = "data:image/svg+xml;base64," + base64.b64encode(SVG.encode()).decode()
    html = f'{MARKUP}<img class="tfcheck-picture-1" src="{address}">'
    bench.open(cell_with(STORED | {"findings": [finding], "panel": panel}, html))

    expect(bench.report).to_contain_text(MARKUP)
    expect(bench.panel).to_contain_text("earlier kernel")
    bench.graph.get_by_text("harmless").click()
    bench.editor(0).locator(".tfcheck-underline").first.hover()
    expect(bench.page.get_by_role("tooltip")).to_contain_text(MARKUP)
    kept = (
        bench.graph.get_by_role("application")
        .locator("svg *")
        .evaluate_all("all => all.map(each => [each.localName, ...each.getAttributeNames()])")
    )
    assert kept == [["g"], ["text", "x", "y"]]
    assert bench.page.evaluate("window.ran") is None
    assert bench.value("'ran' in globals()") == "False"


def test_a_malformed_or_newer_report_gets_a_message(bench):
    bench.open(*map(cell_with, [STORED | {"version": 2}, STORED | {"findings": [{}]}, STORED]))
    for place in (bench.panel, bench.notebook):
        expect(place).to_contain_text("This report has version 2")
        expect(place).to_contain_text("cannot be read: report.findings[0].rule")
        expect(place).to_contain_text("XLA cannot compile")


def test_the_report_and_graph_survive_clear_output_saving_and_nbconvert(bench, site):
    clearing = "from IPython.display import clear_output\nclear_output(wait=True)\nprint("
    bench.run(SETUP, TREES.replace("print(", clearing))
    expect(bench.box("MaxSpanningTree")).to_be_visible()
    assert bench.value("1") == "1"
    bench.on_notebook("await nb.context.save()")
    saved = nbformat.read(bench.folder / bench.path, as_version=4)
    assert len(json.dumps(saved.cells[1])) < 40_000

    # A change of any kind leaves a notebook without its signature.
    saved.cells[0].source += "\n# from a colleague"
    bench.open(*saved.cells)
    assert bench.on_notebook("return nb.model.cells.get(1).trusted") is False
    with site[0].new_page() as converted:
        html = HTMLExporter().from_notebook_node(saved)[0]
        converted.route("**/*", lambda route: route.abort())  # The template names scripts on a CDN.
        converted.set_content(html)
        for place in (bench.report, converted.locator("body")):
            expect(place).to_contain_text("error[unsupported-op]")
            picture = place.get_by_role("img", name="Highlighted: XLA cannot compile (1)")
            expect(picture).to_be_visible()
            assert (
                picture.evaluate("async image => (await image.decode(), image.naturalWidth)") > 99
            )
