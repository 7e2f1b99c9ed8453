"""Untidy cells that were written to make a `safe` fix change a result. All are model-written.

After `--fix`, `result`, and the `later` of a further cell, must be what the cell gives as it was
written. Where XLA or pfor spoils that, it is what the cell gives without them, or else eagerly.
"""

import re
from pathlib import Path

import numpy as np
import pytest

_PARTS = re.split(r"^# %% (.+)\n", Path(__file__).with_name("untidy.cells").read_text(), flags=re.M)
CELLS = dict(zip(_PARTS[1::2], _PARTS[2::2], strict=True))
IMPORTS = "import functools, keras, numpy as np, tensorflow as tf"
VALUES = "[np.asarray(part) for part in tf.nest.flatten([result, globals().get('later', 0)])]"


@pytest.mark.parametrize("name", CELLS)
def test_a_safe_fix_changes_no_result(name, new_notebook):
    cell, _, later = CELLS[name].partition("# later\n")
    nb = new_notebook()
    nb.run(IMPORTS)
    ran = nb.check(cell, "--fix")
    assert ran.report is not None
    fixed = ran.report.source(ran.report.cell).text.partition("\n")[2]
    if fixed.strip() == cell.strip():
        assert ran.alarms, "the cell must tempt a fix"
        assert not ran.report.first_fixes(safe_only=True), ran.output
        return
    assert ran.error is None, ran.output
    assert nb.attempt(later or "pass").error is None, fixed

    plain = cell.replace("jit_compile=True", "jit_compile=False")
    plain = plain.replace("tf.vectorized_map(", "tf.map_fn(")
    reference = new_notebook(load=False)
    reference.run(IMPORTS)
    if reference.attempt(plain).error:
        reference.run(f"tf.config.run_functions_eagerly(True)\n{plain}")
    reference.run(later or "pass")
    for ours, theirs in zip(nb.value(VALUES), reference.value(VALUES), strict=True):
        assert ours.dtype == theirs.dtype, fixed
        tolerance = 1e-12 if ours.dtype == np.float64 else 1e-5
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, err_msg=fixed)
