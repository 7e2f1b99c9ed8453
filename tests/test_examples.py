"""Executes each example in a real kernel: as written, then with its fixes applied."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tfdebug_ext import Report
from tfdebug_ext.notebook.hosts import REPORT_MIME

EXAMPLES = Path(__file__).parents[1] / "examples"
LONG, NAN = "5_after_training", "6_late_nan"
EXPECTED = {
    "1_spanning_tree": (["unsupported-op"], r"tree: \w+ -> mice, \w+ -> hide"),
    "2_leaked_dropout_mask": (["cached-dropout-mask"], r"epoch 2: loss \d"),
    "3_lstm_jacobian": (["cudnn-rnn"], r"influence: \[\d"),
    "4_dynamic_rnn": (
        ["growing-tensorarray", "recompiles-per-length"],
        r"steps: \[5, 9, 6, 12, 7, 11\]",
    ),
}


def reports(cell):
    bundles = [output.get("data", {}) for output in cell.outputs]
    return [Report.from_dict(data[REPORT_MIME]) for data in bundles if REPORT_MIME in data]


def alarms(report):
    return [finding.rule for finding in report.findings if finding.severity != "info"]


@pytest.mark.parametrize(
    "name", sorted({p.stem for p in EXAMPLES.glob("[0-9]*.ipynb")} - {LONG, NAN})
)
def test_example(name, tmp_path):
    rules, result = EXPECTED[name]
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", as_version=4)
    written = notebook.cells[-1]
    fixing = nbformat.v4.new_code_cell(written.source.replace("%%tfcheck", "%%tfcheck --fix-all"))
    notebook.cells.append(fixing)
    NotebookClient(
        notebook, allow_errors=True, resources={"metadata": {"path": tmp_path}}
    ).execute()

    (report,) = reports(written)
    assert alarms(report) == rules
    assert any(
        "image/svg+xml;base64" in o.get("data", {}).get("text/html", "") for o in written.outputs
    )
    assert alarms(reports(fixing)[-1]) == []
    assert not [output for output in fixing.outputs if output.output_type == "error"]
    if name == "3_lstm_jacobian":
        printed = re.findall("influence: .*", "".join(o.get("text", "") for o in fixing.outputs))
        assert printed[0] == printed[1], "the model is built again from the same seeds"
    assert re.search(result, "".join(output.get("text", "") for output in fixing.outputs))


def test_the_long_example_ends_with_its_trained_weights(tmp_path):
    notebook = nbformat.read(EXAMPLES / f"{LONG}.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    broken, fixed = reports(code[11])
    (fix,) = broken.first_fixes()
    assert fix.cells == [3]
    assert "In [3] is not run again" in fix.plan[0]
    assert [comparison.verdict for comparison in fixed.proof.comparisons] == ["same"]
    printed = (o.text for cell in code[11:] for o in cell.outputs if o.get("name") == "stdout")
    assert "".join(printed).splitlines() == [
        "suspect: 5",
        "layer: MaskedLSTM",
        "weights and optimizer state intact: True",
        "same predictions: True",
        "training steps: 32",
    ]


def test_the_late_nan_is_hunted_down(tmp_path):
    notebook = nbformat.read(EXAMPLES / f"{NAN}.ipynb", as_version=4)
    checked = notebook.cells[3]
    fixing = nbformat.v4.new_code_cell(checked.source.replace("%%tfcheck", "%%tfcheck --fix-all"))
    notebook.cells.append(fixing)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    (finding,) = reports(checked)[0].findings
    assert finding.message.endswith("training turns NaN at step 68")
    assert "`squared` is 0 in row 17" in finding.explanation
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    assert "pairs at distance 0: [17]\nfinite again: True" in printed
    assert re.search(r"last loss: 0\.\d+\n$", printed) and alarms(reports(fixing)[-1]) == []
