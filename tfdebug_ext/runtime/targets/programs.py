"""A traced graph and its arguments, packed for the worker process."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.core.framework import function_pb2

from tfdebug_ext.runtime.graphs.graphs import Graphs, held_type, read_variable
from tfdebug_ext.runtime.record.recording import Root
from tfdebug_ext.runtime.targets.stand_ins import output_names, stand_in
from tfdebug_ext.runtime.targets.worker_client import WORKER, Reply

SENT_ELEMENTS = 100_000
"""For lowering, larger arguments go as zeros: XLA needs only the values that it makes constants."""


class Feed(NamedTuple):
    is_variable: bool
    dtype: int
    shape: list[int]
    value: Any
    exact: bool
    """False where a made-up size or value might change XLA's answer."""


def describe(placeholder: Any, value: Any, limit: float = SENT_ELEMENTS) -> Feed:
    dtype, shape = placeholder.dtype, placeholder.shape
    if is_variable := dtype == tf.resource:
        dtype, shape = held_type(placeholder)
    elif value is not None:
        shape = value.shape
    if dtype in (tf.variant, tf.resource, tf.string):
        return Feed(is_variable, tf.float32.as_datatype_enum, [], None, exact=False)
    sizes = [1 if size is None else size for size in (shape.as_list() if shape.rank else [])]
    exact = shape.is_fully_defined() and (value is not None or not dtype.is_integer)
    if value is None or math.prod(sizes) > limit:
        value = None
    elif is_variable:
        value = read_variable(value, dtype)
    sent = None if value is None else value.numpy()
    return Feed(is_variable, dtype.as_datatype_enum, sizes, sent, exact)


class XlaProgram:
    """Copies of a function's definition and of all that it calls, which may be edited."""

    def __init__(self, key: int, root: Root | None, graphs: Graphs) -> None:
        self._graphs = graphs
        self._plain = graphs.plain(key)
        atomic = root.concrete._inference_function if root else graphs.functions[key]
        self._library: dict[str, Any] = {}
        pending = [atomic]
        while pending:
            if (name := _text((function := pending.pop()).name)) not in self._library:
                self._library[name] = function_pb2.FunctionDef()
                if hasattr(function, "graph"):
                    self._library[name].CopyFrom(function.cached_definition)
                    pending += [*function.children, *function.graph._functions.values()]
                else:  # A TensorFlow 1 `Defun`.
                    self._library[name].CopyFrom(function.definition)
                    pending += function._sub_functions.values()
        self._main = self._library[_text(atomic.name)]
        self._main.attr["_XlaMustCompile"].b = True
        self.inputs = graphs.live[key].inputs[: len(self._main.signature.input_arg)]

    def replace(self, op: Any) -> None:
        """Put a stand-in in the op's place."""
        if id(op.graph) == self._plain.key:
            stand_in(self._main, op)
            return
        own = _text(self._graphs.functions[id(op.graph)].name)
        for name, function in self._library.items():
            # A differentiated function is in the library twice, once with its saved values.
            if name == own or op.graph.name in name:
                stand_in(function, op)

    def return_instead(self, tensors: Sequence[Any]) -> None:
        signature = self._main.signature
        del signature.output_arg[:]
        self._main.ret.clear()
        for index, tensor in enumerate(tensors):
            signature.output_arg.add(name=f"seen_{index}", type=tensor.dtype.as_datatype_enum)
            self._main.ret[f"seen_{index}"] = output_names(tensor.op)[tensor.value_index]

    def ask(self, verb: str, arguments: Sequence[Feed]) -> Reply:
        """`verb` is one of the worker's."""
        return WORKER.ask(
            {
                "verb": verb,
                "name": self._main.signature.name,
                "outputs": len(self._main.signature.output_arg),
                "functions": [function.SerializeToString() for function in self._library.values()],
                "arguments": [tuple(argument[:4]) for argument in arguments],
                "modules": self._op_libraries(),
            }
        )

    def _op_libraries(self) -> list[str]:
        """Packages such as TensorFlow Text, if the graph has ops that only they register."""
        ops = {node.op for _, node in self._plain.walk()}
        if all(hasattr(tf.raw_ops, op) or op.startswith("Xla") for op in ops):
            return []
        return [n for n in list(sys.modules) if n.startswith("tensorflow_") and "." not in n]


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name
