"""Has XLA lower a graph, again and again, with a stand-in for each op that it refuses."""

from __future__ import annotations

import tensorflow as tf

from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.probe import Blocker, BlockerKind, Lowering
from tfdebug_ext.runtime.graphs import errors, op_names
from tfdebug_ext.runtime.graphs.graphs import Graphs, input_values
from tfdebug_ext.runtime.record.recording import Root
from tfdebug_ext.runtime.targets.programs import Feed, XlaProgram, describe

MAX_ROUNDS = 40
WOULD_CRASH = "XLA would crash on this function and end the kernel, so tfcheck did not run it"
_KINDS: dict[str, BlockerKind] = {
    WOULD_CRASH: "abort",
    "No registered": "kernel",
    "unsupported operations": "kernel",
    "fixed tensor list size": "unbounded",
    "shapes of loop body do not match": "growing",
    "TensorList crossing the XLA/TF boundary": "boundary",
    "Trying to access resource": "device",
    "must be a compile-time constant": "constant",
}


def blocker_in(message: str, node: NodeRef | None) -> Blocker:
    kinds = [kind for words, kind in _KINDS.items() if words in message]
    return Blocker(kinds[0] if kinds else "other", node, errors.gist(message))


def lower(key: int, root: Root | None, graphs: Graphs, ahead_of_time: bool = False) -> Lowering:
    """`root` is given where the graph was called from eager code, and so has real arguments.

    Ahead of time, XLA knows the arguments' shapes and not their values.
    """
    program, blockers = XlaProgram(key, root, graphs), []
    arguments: list[Feed] = []
    values = input_values(graphs.live[key], root.kept[0].inputs if root and root.kept else ())
    for tensor, value in reversed(list(zip(program.inputs, values, strict=False))):
        if tensor.dtype == tf.string:
            # XLA refuses a string argument whether or not it is used, and names no op for it.
            blockers.append(Blocker("kernel", graphs.ref(tensor.op), ""))
            program.replace(tensor.op)
        else:
            arguments.insert(0, describe(tensor, value))
    exact = all(argument.exact for argument in arguments)
    passed = len(program.inputs) - len(graphs.plain(key).captured) - len(blockers)
    if ahead_of_time:
        # tfcompile freezes variables and captured tensors into the graph.
        arguments[:passed] = [a._replace(value="unknown") for a in arguments[:passed]]
        exact = all(tensor.shape.is_fully_defined() for tensor in program.inputs)
    for _ in range(MAX_ROUNDS):
        verdict, message = program.ask("lower", arguments)
        if verdict == "problem":
            return Lowering(tuple(blockers), complete=False, problem=message)
        if verdict == "done":
            return Lowering(tuple(blockers), complete=True)
        blocker = blocker_in(message, op_names.blamed(message, key, graphs))
        if verdict == "died":
            blocker = Blocker("abort", None, message)
        if (
            blocker.kind != "kernel"
            or not blocker.node
            or blocker.node in (b.node for b in blockers)
        ):
            # With made-up shapes or stand-ins, any other objection might be our own doing.
            if blocker.kind == "unbounded" or (exact and not blockers):
                blockers.append(blocker)
            break
        blockers.append(blocker)
        program.replace(graphs.op(blocker.node))
    return Lowering(tuple(blockers), complete=False)


def compiles_per_value(root: Root, index: int, graphs: Graphs) -> bool:
    """Does XLA's program change when only this argument's value does?"""
    first = root.kept[0].inputs
    differs = (
        call.inputs[index]
        for call in root.kept
        if call.inputs[index].shape == first[index].shape
        and call.inputs[index].numpy().tobytes() != first[index].numpy().tobytes()
    )
    if (other := next(differs, None)) is None:
        return False
    program, replies = XlaProgram(root.key, root, graphs), []
    for given in (first, [*first[:index], other, *first[index + 1 :]]):
        values = input_values(root.graph, given)
        replies.append(program.ask("lower", list(map(describe, program.inputs, values))))
    return all(verdict == "done" for verdict, _ in replies) and replies[0] != replies[1]
