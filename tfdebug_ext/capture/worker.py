"""The process that XLA is allowed to abort. It lowers one function for each request."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import sys
from typing import Any


def _argument(tf: Any, is_variable: bool, dtype: int, shape: list[int], value: Any) -> Any:
    tensor = tf.zeros(shape, dtype) if value is None else tf.constant(value, dtype)
    return tf.Variable(tensor) if is_variable else tensor


def lower(request: dict[str, Any]) -> str | None:
    """XLA's objection, if it has one."""
    import tensorflow as tf
    from tensorflow.core.framework import function_pb2
    from tensorflow.python.eager import context

    for module in request["modules"]:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    context.ensure_initialized()
    runtime = context.context()
    held = [_argument(tf, *argument) for argument in request["arguments"]]
    arguments = [getattr(argument, "handle", argument) for argument in held]
    with contextlib.ExitStack() as cleanup:
        for serialized in request["functions"]:
            function = function_pb2.FunctionDef.FromString(serialized)
            runtime.add_function_def(function)
            cleanup.callback(runtime.remove_function, function.signature.name)
        device = "/job:localhost/replica:0/task:0/device:CPU:0"
        try:
            runtime.get_compiler_ir(device, None, request["name"], arguments, [], "hlo")
        except (ValueError, tf.errors.OpError) as error:
            return str(error)
    return None


def main() -> None:
    # Replies get a channel of their own, since libraries print.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.path[:] = pickle.load(sys.stdin.buffer)
    while True:
        try:
            request = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            reply = ("lowered", lower(request))
        except Exception as error:
            reply = ("problem", repr(error))
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
