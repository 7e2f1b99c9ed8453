"""This process's devices. Nothing here starts TensorFlow's runtime, or has CUDA look for GPUs.

Until then, the user's code can still hide, split and configure them.
"""

from __future__ import annotations

import re

import tensorflow as tf
from tensorflow.python.eager import context


def short_name(name: str) -> str:
    found = re.search(r"[A-Z_]+:\d+$", name)
    return found[0] if found else name


def has_started() -> bool:
    return bool(context.context()._initialized)


def devices() -> list[str]:
    """Returns names such as `GPU:0`. Before the runtime starts, only the CPUs are known."""
    if has_started():
        return [short_name(device.name) for device in tf.config.list_logical_devices()]
    splits = context.context()._virtual_device_map.items()
    count = sum(len(parts) for device, parts in splits if device.device_type == "CPU")
    return [f"CPU:{index}" for index in range(count or 1)]


def gpus() -> list[str]:
    """Returns the full names of this process's own. A cluster's other hosts have more."""
    if not has_started():
        return []
    found = tf.config.list_logical_devices("GPU")
    return [d.name for d in found if _is_at(d.name, context.context().host_address_space())]


def _is_at(name: str, host: str) -> bool:
    return "/job:" not in name or name.startswith(host)


def wait_for_gpus() -> None:
    """A call on a GPU returns once its kernels are launched, which is before they have run."""
    for name in gpus():
        with tf.device(name):
            tf.raw_ops.SyncDevice()
