"""A real JupyterLab server, and a real browser on it."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect, sync_playwright

START_SECONDS = 120
PATIENCE_MS = 180_000
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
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
def server(folder):
    """Serve `folder / "notebooks"` on loopback, and yield a function from a path to its address."""
    for plugin, values in _SETTINGS.items():
        path = folder / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    places = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    token = secrets.token_hex()
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--port=0"]
    command += ["--LabApp.extension_manager=readonly", f"--IdentityProvider.token={token}"]
    command += ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    environment = os.environ | {name: str(folder / place) for name, place in places.items()}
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


def _port(folder, process):
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        for record in (folder / "runtime").glob("jpserver-*.json"):
            with contextlib.suppress(json.JSONDecodeError):
                return json.loads(record.read_text())["port"]
        time.sleep(0.2)
    pytest.fail((folder / "server.log").read_text())


def run_all(page):
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_role("menu").get_by_text("Run All Cells", exact=True).click()
