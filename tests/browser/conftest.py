import pytest
from support import lab
from support.workbench import Workbench


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The browser, the server's addresses and its folder."""
    folder = tmp_path_factory.mktemp("jupyter")
    with lab.browser() as browser, lab.server(folder) as address:
        yield browser, address, folder


@pytest.fixture(scope="session")
def _workbench(site):
    return Workbench(*site)


@pytest.fixture
def bench(_workbench):
    """JupyterLab with the panel open, and a kernel that has nothing but its imports."""
    _workbench.reset()
    yield _workbench
    assert [error for error in _workbench.errors if "tfdebug-ext" in error] == []
