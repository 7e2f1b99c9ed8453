"""A cause in the user's own module is located there, and its fix is only shown."""

from tfdebug_ext import Report
from tfdebug_ext.views.html import to_html

MODULE = '''#!/usr/bin/env python
"""Decoding."""
from __future__ import annotations
import tensorflow as tf
import tensorflow_text as text

@tf.function(jit_compile=True)
def decode(n, s):
    return text.max_spanning_tree(n, s)[1]
'''
CALL = "heads = trees.decode(tf.constant([2]), tf.constant([[[1.0, 0.0], [5.0, 0.0]]]))"


def test_the_fix_is_a_diff_that_works_and_is_never_written(nb, tmp_path):
    path = tmp_path / "trees.py"
    path.write_text(MODULE)
    nb.run(f"import sys\nsys.path.insert(0, {str(tmp_path)!r})\nimport trees")
    ran = nb.check(CALL, "--fix-all")
    (finding,) = ran.alarms
    assert (finding.location.file, finding.location.line) == (str(path), 9)
    assert "+    return max_spanning_tree(n, s)[1]" in ran.output
    assert "does not write to your modules" in ran.output
    assert (bool(ran.error), path.read_text(), ran.report.fixed_cells()) == (True, MODULE, {})

    stored = Report.from_dict(ran.report.to_dict())
    assert "trees.py</div>" in to_html(stored)
    path.write_text(stored.fixed_files(stored.findings[0].fixes[:1])[str(path)])
    nb.run("import importlib\nimportlib.reload(trees)")
    assert nb.check(CALL).rules == []
    assert nb.value("heads.numpy().tolist(), trees.__doc__") == ([[0, 0]], "Decoding.")


def test_a_cause_in_a_library_points_at_the_users_nearest_line(nb):
    ran = nb.check("""
        @tf.function(jit_compile=True)
        def spectrum(x):
            return keras.ops.eig(x)
        spectrum(tf.eye(2))
    """)
    assert {(f.location.file, f.location.excerpt.strip()) for f in ran.alarms} == {
        (None, "return keras.ops.eig(x)")
    }
