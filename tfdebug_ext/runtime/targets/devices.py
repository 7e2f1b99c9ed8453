"""Which devices there are, and where a function's work really ran."""

from __future__ import annotations

import os
import re
import subprocess
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from tfdebug_ext.runtime.record.hooks import Hooks, Watching
from tfdebug_ext.runtime.record.recording import Recording
from tfdebug_ext.runtime.record.watch_functions import CALL

_MOVES_DATA = re.compile(
    r"_(Device|Host)?(Arg|Retval|Send|Recv)|ReadVariableOp|Identity|NoOp|Const"
)
_ONEDNN_PREFIX = re.compile(r"^_(Mkl(Native)?)?")


def short_name(name: str) -> str:
    found = re.search(r"[A-Z_]+:\d+$", name)
    return found[0] if found else name


def available() -> list[str]:
    return [short_name(device.name) for device in tf.config.list_logical_devices()]


def why_no_gpu() -> str:
    if tf.config.list_physical_devices("GPU"):
        return "this notebook has hidden it with `tf.config.set_visible_devices`"
    if not _driver_lists_a_gpu():
        return "this machine has no NVIDIA GPU, or no driver for one"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "`CUDA_VISIBLE_DEVICES` hides this machine's GPU"
    if not tf.test.is_built_with_cuda():
        return "this machine has one, but this TensorFlow was built without CUDA"
    return (
        "this machine has one, but TensorFlow lacks its CUDA libraries; "
        'run `%pip install "tensorflow[and-cuda]"` and restart the kernel'
    )


def _driver_lists_a_gpu() -> bool:
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listing.stdout.startswith(b"GPU")


def watch_placement(recording: Recording, hooks: Hooks, device: str) -> None:
    """Install this before the function watcher's hooks, whose records it adds to."""

    def call(concrete: Any, *args: Any, **kwargs: Any) -> Watching:
        root, runtime = recording.roots.get(id(concrete.graph)), context.context()
        if root is None or root.devices or not context.executing_eagerly():
            return
        runtime.enable_run_metadata()
        result, error = yield
        metadata = runtime.export_run_metadata()
        runtime.disable_run_metadata()
        if error:
            return
        placed = {
            (short_name(node.device), _ONEDNN_PREFIX.sub("", node.op))
            for function in metadata.function_graphs
            for graph in function.partition_graphs
            for node in graph.node
            if not _MOVES_DATA.match(node.op)
        }
        root.devices = {name for name, _ in placed}
        root.fallen_back = {op for name, op in placed if name != device}
        if not root.devices:
            # A compiled function has no partitions. It runs where its results are.
            outputs = tf.nest.flatten(result, expand_composites=True)
            root.devices = {
                short_name(t.backing_device) for t in outputs if isinstance(t, tf.Tensor)
            }

    hooks.observe(CALL, call, "placement")
