import os

import pytest
from support.notebook import Notebook

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

IMPORTS = "import keras\nimport numpy as np\nimport tensorflow as tf"


@pytest.fixture
def new_notebook(tmp_path):
    opened = []

    def open_notebook(load=True):
        opened.append(Notebook(tmp_path, load))
        return opened[-1]

    yield open_notebook
    for notebook in opened:
        notebook.close()


@pytest.fixture
def nb(new_notebook):
    """A notebook with the extension loaded, whose first cell made the usual imports."""
    notebook = new_notebook()
    notebook.run(IMPORTS)
    return notebook
