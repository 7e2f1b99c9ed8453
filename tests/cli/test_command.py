"""The `tfcheck` command on real files. All but one test fork its process from a warm server."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.notebook import CONTEXT

from tfdebug_ext import Report
from tfdebug_ext.cli.main import main

DEFINE = """import tensorflow as tf

@tf.function(jit_compile=True)
def count(x):
    return tf.math.cumsum(tf.cast(x, tf.int16))  # <b>größe</b>
"""
CALL = "print('counted', count(tf.ones(3)))\n"


def write(path, *cells):
    code = [
        {"cell_type": "code", "metadata": {}, "outputs": [], "source": cell.splitlines(True)}
        | ({"metadata": {"tags": ["raises-exception"]}} if "on purpose" in cell else {})
        for cell in cells
    ]
    notebook = {"cells": code, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    path.write_text(json.dumps(notebook, indent=1) if path.suffix == ".ipynb" else "".join(cells))
    return path


@pytest.fixture
def tfcheck(capsys):
    def run(*words):
        status = main(list(map(str, words)), CONTEXT)
        out, err = capsys.readouterr()
        assert "fault in tfcheck" not in " ".join(out.split())
        return SimpleNamespace(status=status, out=out, err=err)

    return run


def test_a_notebook_runs_as_in_jupyter_but_installs_nothing(tfcheck, tmp_path):
    (tmp_path / "helper.py").write_text("value = 2.0")
    path = write(
        tmp_path / "clean.ipynb",
        "!pip install --no-index missing\n%pip install --no-index missing\n%tensorflow_version 2.x",
        "",
        "%reload_ext tfdebug_ext\n%tfcheck on\n!echo hello > said\n"
        "import asyncio, helper, tensorflow as tf",
        "%%tfcheck\nprint(tf.function(tf.square)(await asyncio.sleep(0, helper.value)))",
        "1 / 0  # on purpose",
        "exit()",
        "1 / 0",
    )
    ran = tfcheck(path)
    assert (ran.status, (tmp_path / "said").read_text()) == (0, "hello\n"), ran.out
    assert ran.out.count("was passed over") == 3
    assert ran.out.endswith("clean.ipynb: no findings in 5 cells, 1 with a graph\n")
    assert "clean.ipynb: " in ran.err


@pytest.mark.parametrize("form", ["text", "html"])
def test_a_clean_cell_shows_the_values_and_the_profile_that_were_asked_for(tfcheck, tmp_path, form):
    define = (
        "import tensorflow as tf\n@tf.function\ndef f(x):\n    doubled = x * 2\n    return doubled"
    )
    path = write(tmp_path / "a.ipynb", define, "f(tf.ones(3))")
    ran = tfcheck(path, "--values", "--profile", "--format", form)
    assert ran.status == 0
    assert "float32[3]" in ran.out and "Tracing" in ran.out


def test_findings_in_each_format(tfcheck, tmp_path):
    path = write(tmp_path / "a.ipynb", DEFINE, CALL, CALL)
    before, text = path.read_bytes(), tfcheck(path)
    assert text.status == 1
    assert "In [1], line 5, in count" in text.out
    assert "It stopped at In [2] of 3" in text.out

    (file,) = json.loads(tfcheck(path, "--format", "json", "--keep-going").out)["files"]
    reports = list(map(Report.from_dict, file["reports"]))
    assert (file["status"], [len(r.findings) for r in reports]) == ("findings", [0, 1, 0])

    page = tfcheck(path, "--format", "html").out
    assert page.startswith("<!DOCTYPE html>")
    assert "data:image/svg+xml" in page
    assert "&lt;b&gt;gr&#246;" in page
    assert path.read_bytes() == before


def test_flags_of_the_command_and_of_a_cell(tfcheck, tmp_path):
    caught = f"%%tfcheck --ignore unsupported-op\ntry:\n    {CALL}except Exception:\n    pass"
    assert tfcheck(write(tmp_path / "a.ipynb", DEFINE, caught)).status == 0
    script = write(tmp_path / "a.py", DEFINE.replace("jit_compile=True", ""), CALL)
    assert "for --target gpu" in tfcheck(script, "--target", "gpu").out
    for path in (script, tmp_path / "a.ipynb"):
        refused = tfcheck(path, "--device", "CPU:7")
        assert (refused.status, "There is no CPU:7" in refused.out) == (2, True)


@pytest.mark.parametrize("name", ["a.ipynb", "a.py"])
def test_diff_shows_what_fix_writes(tfcheck, tmp_path, name):
    path = write(tmp_path / name, DEFINE, CALL)
    path.write_bytes(before := b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    shown = tfcheck(path, "--diff")
    assert (shown.status, path.read_bytes()) == (1, before)
    assert "\n-    return tf.math.cumsum(" in shown.out

    fixed = tfcheck(path, "--fix")
    assert (fixed.status, fixed.out.startswith(shown.out)) == (0, True), fixed.out
    pairs = zip(before.split(b"\r\n"), path.read_bytes().split(b"\r\n"), strict=True)
    (changed,) = (new for old, new in pairs if new != old)
    assert b"cumsum" in changed


def test_only_fix_all_applies_what_needs_review(tfcheck, tmp_path):
    printing = "import tensorflow as tf\n@tf.function(jit_compile=True)\ndef f(x):\n"
    path = write(
        tmp_path / "a.py",
        printing + "    y = x + 1\n    tf.print(y)\n    return y * 2\nf(tf.ones(1))",
    )
    before, left = path.read_bytes(), tfcheck(path, "--fix")
    assert (left.status, path.read_bytes()) == (1, before)
    assert "--fix-all applies them" in left.out
    assert tfcheck(path, "--fix-all").status == 0


def test_a_fix_after_which_the_file_gets_less_far_is_taken_back(tfcheck, tmp_path):
    once = "import os\nos.mkdir('results')"
    path = write(tmp_path / "a.ipynb", once, DEFINE, CALL)
    before, ran = path.read_bytes(), tfcheck(path, "--fix")
    assert (ran.status, path.read_bytes()) == (2, before)
    assert "not fixed, since the fixed file got less far (In [1] raised FileExistsError" in ran.out


def test_each_file_that_cannot_run_says_why(tfcheck, tmp_path):
    files = {
        "raises.py": ("x = 1\n{}['key']", "line 2 raised KeyError: 'key'"),
        "raises.ipynb": ("import not_installed", "In [1] raised ModuleNotFoundError"),
        "invalid.ipynb": ("def f(:", "In [1] raised SyntaxError"),
        "asks.py": ("input()", "raised EOFError"),
        "exits.py": ("raise SystemExit(3)", "raised SystemExit: 3"),
        "dies.py": ("import os\nprint('last words')\nos.kill(os.getpid(), 9)", "last words"),
        "quits.py": ("import sys\nsys.exit(sys.argv[1:] != ['--epochs', '1'])", "no findings"),
    }
    paths = [write(tmp_path / name, code) for name, (code, _) in files.items()]
    ran = tfcheck(tmp_path / "missing.py", *paths, "--no-progress", "--", "--epochs", "1")
    assert (ran.status, ran.err) == (2, "")
    for name, (_, words) in files.items():
        assert [line for line in ran.out.splitlines() if f"{name}: " in line and words in line]


def test_a_timeout_keeps_nothing_running(tfcheck, tmp_path):
    ran = tfcheck(write(tmp_path / "a.py", "while True:\n    pass"), "--timeout", "0.5")
    assert ran.status == 2
    assert "stopped after 0.5 s" in ran.out


def test_as_it_is_installed(tmp_path):
    write(tmp_path / "a.py", "import atexit\natexit.register(print, 'own output', __name__)")
    command = [Path(sys.executable).with_name("tfcheck"), "a.py", "--format=json", "--show-output"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["files"][0]["status"] == "clean"
    assert "own output __main__" in done.stderr


def test_a_safe_fix_is_kept_only_if_the_numbers_agree(tfcheck, tmp_path):
    choices = [{"x * k": "x * k * 1.01"}, {"x * k": "k * x"}]
    rule = f"from support import editing\nediting._install({choices!r}, 'safe')"
    (tmp_path / "rule.py").write_text(rule)
    path = write(
        tmp_path / "a.ipynb",
        "import rule, numpy as np, tensorflow as tf",
        "w = tf.Variable(tf.random.normal([3]))\n"
        "step = tf.function(lambda x, k: w.assign_add(x * k))\n"
        "for k in (1.0, 2.0):\n    step(np.random.rand(3).astype('f'), k)",
    )
    told = " ".join(tfcheck(path, "--fix").out.split())
    assert "taken back: the fixed file gives other results: the output, in call 1" in told
    assert "`<lambda>`: same results, largest difference 0 (1 output and 1 updated variable" in told
    assert "w.assign_add(k * x)" in path.read_text()


def test_a_script_that_failed_is_compared_with_its_eager_run(tfcheck, tmp_path):
    path = write(tmp_path / "a.py", DEFINE, "total = count(tf.random.uniform([9], 0, 9))\n")
    told = " ".join(tfcheck(path, "--fix").out.split())
    assert "Its values: same results" in told and "The original was run eagerly" in told


def test_an_imported_module_is_written_only_if_asked(tfcheck, tmp_path):
    text = "import tensorflow as tf\ndef pool(x, ids):\n    return tf.math.segment_mean(x, ids)\n"
    (module := tmp_path / "pooling.py").write_text(text)
    call = "tf.function(pooling.pool, jit_compile=True)(tf.ones(2), tf.constant([0, 0]))"
    write(tmp_path / "a.py", "import pooling, tensorflow as tf\n", call)
    assert "--write-modules includes them" in tfcheck("--fix-all", tmp_path / "a.py").out
    assert "+++ " in tfcheck("--diff", "--write-modules", tmp_path / "a.py").out
    assert module.read_text() == text
    assert tfcheck("--fix-all", "--write-modules", tmp_path / "a.py").status == 0
    assert "xla_safe" in module.read_text()
