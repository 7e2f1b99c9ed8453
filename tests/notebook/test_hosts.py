"""A real kernel, asked as Colab, JupyterLab and nbclient ask it."""

import pytest
from jupyter_client.manager import start_new_kernel

PATIENCE = 300
CELL = """%%tfcheck{flags}
@tf.function
def scale(x):
    return np.sin(x) * 1
y = scale(tf.ones(2))"""


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    manager, client = start_new_kernel(PATIENCE, cwd=str(tmp_path_factory.mktemp("kernel")))

    def send(kind, content, metadata):
        """Returns the bundles that the kernel displayed, and the widgets that it made."""
        request = client.session.msg(kind, content, metadata=metadata)
        client.shell_channel.send(request)
        shown = []
        while True:
            message = client.get_iopub_msg(PATIENCE)
            if message["parent_header"].get("msg_id") == request["msg_id"]:
                if message["content"].get("execution_state") == "idle":
                    return shown
                if message["msg_type"] == "display_data":
                    shown.append(message["content"]["data"])
                elif message["msg_type"] == "comm_open":
                    shown.append(message["content"]["data"]["state"] | message["content"])

    def run(code, metadata=None, allow_stdin=True):
        content = {"code": code, "silent": False, "allow_stdin": allow_stdin}
        shown = send("execute_request", content | {"stop_on_error": False}, metadata or {})
        # A slow start leaves replies to the requests for the kernel's info.
        replies = iter(lambda: client.get_shell_msg(PATIENCE), None)
        return next(r["content"] for r in replies if r["msg_type"] == "execute_reply"), shown

    run("import numpy as np, tensorflow as tf\n%load_ext tfdebug_ext")
    yield run, send
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def words(shown):
    return " ".join(" ".join(bundle.get("text/plain", "") for bundle in shown).split())


def test_in_colab_the_fix_of_a_cell_that_has_been_edited_since_is_refused(ask):
    run, send = ask
    colab, cell = {"colab": {"cell_id": "first"}}, CELL.format(flags="")
    button = next(w for w in run(cell, colab)[1] if w.get("description") == "Apply and re-run")
    run(cell.replace("* 1", "* 100"), colab)
    click = {"method": "custom", "content": {"event": "click"}}
    said = words(send("comm_msg", {"comm_id": button["comm_id"], "data": click}, {}))
    assert said.startswith("Not applied:") and said.endswith("Check the cell again.")


@pytest.mark.parametrize(
    ("ending", "is_editor", "rewrites"),
    [("", True, True), ("\nmissing", True, False), ("", False, False)],
    ids=["an editor", "the fixed cell raises", "nbclient"],
)
def test_the_cell_is_said_to_hold_the_fix_only_if_the_host_will_take_it(
    ask, ending, is_editor, rewrites
):
    run, _ = ask
    reply, shown = run(CELL.format(flags=" --fix-all") + ending, allow_stdin=is_editor)
    assert (reply["status"] == "error") == bool(ending)
    assert bool(reply.get("payload")) == ("now holds the fixed code" in words(shown)) == rewrites
    assert ("tf.sin(x)" in words(shown).partition("replace it with")[2]) != rewrites


def test_a_cell_with_await_gets_the_edits_to_modules_too(ask, tmp_path):
    run, _ = ask
    path = tmp_path / "waves.py"
    path.write_text(before := "import numpy as np\ndef wave(x):\n    return np.sin(x)\n")
    run(f"import asyncio, sys\nsys.path.insert(0, {str(tmp_path)!r})\nimport waves")
    cell = "await asyncio.sleep(0)\ny = tf.function(waves.wave)(tf.ones(2))"
    said = words(run(f"%%tfcheck --fix-all --write-modules\n{cell}")[1])
    assert "only you can run it again" in said
    assert path.read_text() != before
    assert run(cell)[0]["status"] == "ok"
    run("%tfcheck undo")
    assert path.read_text() == before
