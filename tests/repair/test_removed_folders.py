"""A folder that a run removed or renamed cannot be put back, unless the run made it too."""

from support.editing import fix, told

SETUP = """
import os, pathlib, shutil, tempfile
from shutil import rmtree
def fill(folder):
    os.makedirs(f"{folder}/inner")
    pathlib.Path(folder, "inner", "weights").write_text("1")
    tf.raw_ops.WriteFile(filename=f"{folder}/native", contents="1")
"""


def test_a_folder_that_was_there_before_is_named(nb):
    nb.run(SETUP)
    for n, use in enumerate(
        [
            "shutil.rmtree({})",
            "rmtree({}, ignore_errors=True)",
            "tf.io.gfile.rmtree({})",
            "os.rename({}, 'a')",
            "shutil.move({}, 'b'); rmtree('b')",
        ]
    ):
        nb.run(f"fill('run{n}')")
        ran = fix(nb, use.format(f"'run{n}'") + "\ndone = 'old'", {"'old'": "'new'"})
        assert f"Not applied yet: tfcheck cannot put back `run{n}` (a folder)" in told(ran)


def test_a_folder_that_came_and_went_is_no_obstacle(nb):
    nb.run(SETUP + "fill('kept')\npathlib.Path('weights').write_text('a namesake')")
    cell = """
        with tempfile.TemporaryDirectory() as folder:
            fill(folder)
        fill("a"); os.rename("a", "b"); tf.io.gfile.rmtree("b")
        os.makedirs("kept/new"); os.removedirs("kept/new")
        shutil.rmtree("missing", ignore_errors=True)
        done = 'old'
    """
    fix(nb, cell, {"'old'": "'new'"})
    assert nb.value("done") == "new"
