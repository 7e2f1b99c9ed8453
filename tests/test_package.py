import json
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
EXTENSION = ROOT / "labextension"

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
drawn = bool(picture.render(report.drawings[0]).svg)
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
