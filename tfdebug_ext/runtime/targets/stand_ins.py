"""Replaces an op that XLA refused, so that the next lowering gets past it."""

from __future__ import annotations

from typing import Any

import tensorflow as tf


def stand_in(function: Any, op: Any) -> None:
    """Edit a `FunctionDef`.

    The stand-in waits for the op's inputs, so that they are not pruned, and its values are opaque,
    so that what reads them is not folded.
    """
    if op.type == "Placeholder":
        _replace_string_argument(function, op)
        return
    node = next((n for n in function.node_def if n.name == op.name and n.op == op.type), None)
    if node is None:
        return
    waits = list(dict.fromkeys("^" + name.lstrip("^").partition(":")[0] for name in node.input))
    node.op = "NoOp"
    node.attr.clear()
    node.ClearField("experimental_type")
    node.input[:] = waits
    renamed = {}
    for index, (name, tensor) in enumerate(zip(output_names(op), op.outputs, strict=True)):
        made = function.node_def.add(name=f"{op.name}/stand_in_{index}", input=[f"^{op.name}"])
        renamed[name] = _produce(made, tensor)
    _rewire(function, renamed)


def _replace_string_argument(function: Any, op: Any) -> None:
    index = next(i for i, tensor in enumerate(op.graph.inputs) if tensor.op is op)
    name = function.signature.input_arg[index].name
    del function.signature.input_arg[index]
    function.arg_attr.clear()
    function.attr.pop("_input_shapes", None)
    _rewire(function, {name: _produce(function.node_def.add(name=name), op.outputs[0])})


def output_names(op: Any) -> list[str]:
    """How a `FunctionDef` spells each of the op's outputs."""
    names = []
    for output in op.op_def.output_arg:
        count = 1
        if output.number_attr:
            count = op.get_attr(output.number_attr)
        elif output.type_list_attr:
            count = len(op.get_attr(output.type_list_attr))
        names += [f"{op.name}:{output.name}:{index}" for index in range(count)]
    return names


def _produce(node: Any, like: Any) -> str:
    sizes = [1 if size is None else size for size in like.shape] if like.shape.rank else []
    node.attr["dtype"].type = like.dtype.as_datatype_enum
    if like.dtype == tf.string:
        node.op = "Const"
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto("", shape=sizes))
    else:
        node.op = "XlaCustomCall"
        node.attr["shape"].shape.CopyFrom(tf.TensorShape(sizes).as_proto())
        node.attr["target_name"].s, node.attr["backend_config"].s = b"stand_in", b""
        node.attr["T"].list.SetInParent()
    return f"{node.name}:output:0"


def _rewire(function: Any, renamed: dict[str, str]) -> None:
    for node in function.node_def:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for output, name in list(function.ret.items()):
        function.ret[output] = renamed.get(name, name)
