import json
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tfdebug_ext.runtime.objects import versions

ROOT = Path(__file__).parents[1]
EXTENSION = ROOT / "labextension"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MANUAL = (ROOT / "docs" / "install.md").read_text()

CELL_THAT_IMPORTS_TENSORFLOW = '''
import sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_line_magic("load_ext", "tfdebug_ext")
assert "tensorflow" not in sys.modules
shell.run_cell("""%%tfcheck
import sys
early = "tensorflow" in sys.modules
import keras
import tensorflow as tf
tf.function(lambda x: tf.unique_with_counts(x), jit_compile=True)(tf.ones(1))
""", store_history=True)
import tfdebug_ext
from tfdebug_ext.views import picture
report = tfdebug_ext.last_report()
drawn = bool(picture.render_all(report)[0].svg)
print(tfdebug_ext.__file__, shell.user_ns["early"], report.findings[0].rule, drawn)
'''


def test_the_wheel_works_on_its_own_with_nothing_on_the_path(tmp_path):
    """Also: loading the extension leaves it to the user's cell to import TensorFlow."""
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    done = subprocess.run(
        [sys.executable, "-c", CELL_THAT_IMPORTS_TENSORFLOW],
        cwd=tmp_path,
        env={"PATH": "", "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    package = tmp_path / "tfdebug_ext" / "__init__.py"
    assert done.stdout.splitlines()[-1] == f"{package} False unsupported-op True"

    (installed,) = tmp_path.glob("*.data/data/share/jupyter/labextensions/tfdebug-ext")
    entry = json.loads((installed / "package.json").read_text())["jupyterlab"]["_build"]["load"]
    assert (installed / entry).is_file()
    assert files_in(installed) == files_in(EXTENSION / "prebuilt")


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_built_extension_is_as_new_as_its_sources():
    stamp = runpy.run_path(ROOT / "scripts" / "extension_stamp.py")["stamp"]()
    assert (EXTENSION / "prebuilt.sha256").read_text().strip() == stamp, "Run `make extension`."


TRAINING_JOB = """
import sys
sys.modules.update(dict.fromkeys(["IPython", "ipywidgets", "graphviz", "pygraphviz"]))
import tfdebug_ext.layers, tfdebug_ext.ops
heads = tfdebug_ext.ops.max_spanning_tree([2], [[[1.0, 0.0], [5.0, 0.0]]])[1]
states = tfdebug_ext.layers.MaskedGRU(3)(heads[..., None].numpy().astype("float32"))
print(tfdebug_ext.__file__, heads.numpy().tolist(), tuple(states.shape))
"""


def test_a_training_job_installs_from_git_with_nothing_else(tmp_path):
    clone, site = tmp_path / "clone", tmp_path / "site"
    for folder in ("tfdebug_ext", "labextension/prebuilt"):
        shutil.copytree(ROOT / folder, clone / folder)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        subprocess.run(["git", *step], cwd=clone, check=True, capture_output=True)

    (flag,) = re.findall(r'^pip install (\S+) "tfdebug-ext @ git\+', MANUAL, re.MULTILINE)
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    install += ["--target", site, flag, f"tfdebug-ext @ git+file://localhost{clone}"]
    subprocess.run(install, check=True, capture_output=True)
    assert [path.name for path in site.glob("*.dist-info")] == ["tfdebug_ext-0.1.0.dist-info"]
    assert (site / "tfdebug_ext/runtime/targets/gpu_kernels.json").is_file()
    assert (site / "share/jupyter/labextensions/tfdebug-ext/package.json").is_file()
    command = [sys.executable, "-c", TRAINING_JOB]
    done = subprocess.run(command, cwd=site, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == f"{site / 'tfdebug_ext/__init__.py'} [[0, 0]] (1, 3)"


def test_the_floors_and_the_line_for_ones_own_tensorflow_follow_the_dependencies():
    floors = [f"{name}>={major}.{minor}" for name, (major, minor) in versions.FLOORS.items()]
    (line,) = re.findall(r"^pip install --no-deps \. && pip install (.*)", MANUAL, re.MULTILINE)
    assert [*floors, *line.replace('"', "").split()] == PROJECT["dependencies"]


@pytest.mark.parametrize(
    ("platform", "machine", "has_wheel"),
    [
        ("linux", "x86_64", True),
        ("darwin", "arm64", True),
        ("darwin", "x86_64", False),
        ("win32", "AMD64", False),
    ],
)
def test_tensorflow_text_is_asked_for_only_where_it_has_a_wheel(platform, machine, has_wheel):
    wanted = (
        Requirement(each) for extra in PROJECT["optional-dependencies"].values() for each in extra
    )
    markers = [each.marker for each in wanted if each.name == "tensorflow-text"]
    there = {"sys_platform": platform, "platform_machine": machine}
    assert any(marker.evaluate(there) for marker in markers) == has_wheel
