"""The process that XLA is allowed to abort. It lowers or runs one function for each request."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import pickle
import sys
from typing import Any

_CPU = "/job:localhost/replica:0/task:0/device:CPU:0"


def _argument(tf: Any, is_variable: bool, dtype: int, shape: list[int], value: Any) -> Any:
    if isinstance(value, str) and not is_variable:
        return tf.TensorSpec(shape, dtype)
    tensor = tf.zeros(shape, dtype) if value is None or isinstance(value, str) else value
    tensor = tf.convert_to_tensor(tensor, dtype)
    return tf.Variable(tensor) if is_variable else tensor


def serve(request: dict[str, Any]) -> tuple[str, Any]:
    """`lower` answers with a digest of XLA's program, and `run` with its results."""
    import tensorflow as tf
    from tensorflow.core.framework import function_pb2
    from tensorflow.python.eager import context

    for module in request["modules"]:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    context.ensure_initialized()
    runtime, name = context.context(), request["name"]
    held = [_argument(tf, *argument) for argument in request["arguments"]]
    arguments = [getattr(argument, "handle", argument) for argument in held]
    # Arguments known only by their shapes come first, and go apart from those with values.
    specs = sum(isinstance(argument, tf.TensorSpec) for argument in arguments) or len(arguments)
    with contextlib.ExitStack() as cleanup:
        for serialized in request["functions"]:
            function = function_pb2.FunctionDef.FromString(serialized)
            runtime.add_function_def(function)
            cleanup.callback(runtime.remove_function, function.signature.name)
        try:
            if request["verb"] == "run":
                results = runtime.call_function(name.encode(), arguments, request["outputs"])
                return "done", [result.numpy() for result in results]
            program = runtime.get_compiler_ir(
                _CPU, None, name, arguments[:specs], arguments[specs:], "hlo"
            )
            return "done", hashlib.sha256(program).hexdigest()
        except (ValueError, tf.errors.OpError) as error:
            return "refused", str(error)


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
            reply = serve(request)
        except Exception as error:
            reply = ("problem", repr(error))
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
