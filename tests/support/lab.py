"""A real JupyterLab server, and a real browser on it."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

START_SECONDS = 120
PATIENCE_MS = int(os.environ.get("BROWSER_PATIENCE_MS", 180_000))
PREBUILT = Path(__file__).parents[2] / "labextension" / "prebuilt"
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


def chromium():
    names = [os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"]
    if found := next(filter(None, map(shutil.which, filter(None, names))), None):
        return found
    pytest.fail(
        "The browser tests need Chromium. Install it (on Debian: apt-get install chromium), "
        "or set CHROMIUM to its path.",
        pytrace=False,
    )


@contextlib.contextmanager
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium(), args=_QUIET)


@contextlib.contextmanager
def server(folder, python=sys.executable, classic=False):
    """Serve `folder / "notebooks"` on loopback, and yield a function from a path to its address.

    The one server has JupyterLab under `lab/` and Notebook 7 under `notebooks/`.
    """
    (folder / "notebooks").mkdir(exist_ok=True)
    # An editable install copies the extension, and that copy may be older than the checkout's.
    shutil.copytree(PREBUILT, folder / "data" / "labextensions" / "tfdebug-ext")
    for plugin, values in _SETTINGS.items():
        path = folder / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    places = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "JUPYTER_PATH": "data",
        "JUPYTER_DATA_DIR": "user-data",
        "IPYTHONDIR": "ipython",
    }
    token = secrets.token_hex()
    command = [python, "-m", "notebook" if classic else "jupyterlab", "--no-browser"]
    command += ["--ip=127.0.0.1", f"--port={_free_port()}"]
    if not classic:
        command += ["--LabApp.extension_manager=readonly", "--LabApp.expose_app_in_browser=True"]
    command += ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    environment = os.environ | {name: str(folder / place) for name, place in places.items()}
    environment["JUPYTER_TOKEN"] = token
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(
            command, cwd=folder / "notebooks", env=environment, stdout=log, stderr=log
        )
        try:
            port = _port(folder, process)
            yield lambda path: f"http://127.0.0.1:{port}/{path}?token={token}&reset"
        finally:
            process.terminate()
            process.wait(60)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _port(folder, process):
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        for record in (folder / "runtime").glob("*server-*.json"):
            with contextlib.suppress(json.JSONDecodeError):
                return json.loads(record.read_text())["port"]
        time.sleep(0.2)
    pytest.fail((folder / "server.log").read_text())
