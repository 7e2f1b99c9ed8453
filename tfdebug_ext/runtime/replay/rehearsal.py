"""Runs the user's Python once more, and then takes back all that it did."""

from __future__ import annotations

import contextlib
import functools
import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.data.util import structure
from tensorflow.python.eager import context

from tfdebug_ext.model.values import NoValues
from tfdebug_ext.runtime.graphs.graphs import Graphs, read_variable
from tfdebug_ext.runtime.record.batches import Batches
from tfdebug_ext.runtime.record.history import History
from tfdebug_ext.runtime.record.windows import Call, Handle
from tfdebug_ext.runtime.replay import rerun
from tfdebug_ext.runtime.replay.rerun import State
from tfdebug_ext.runtime.state.transaction import Transaction

Visible = Callable[[], Mapping[str, Any]]
_CALLED = "<called>"
_LASTING_OPS = ("Write", "Save", "Insert", "Remove", "Enqueue", "Dequeue", "Collective", "Nccl")


class Scope(NamedTuple):
    namespace: dict[str, Any]
    visible: Visible
    """Returns the user's own names in it."""


def transaction_for(called: Any, scope: Scope) -> Transaction:
    """Returns an open transaction on all that calling something can reach."""
    transaction = Transaction()
    transaction.watch_code({**scope.visible(), _CALLED: called}, [([_CALLED], ())])
    transaction.watch_names(scope.namespace, scope.visible, holds_all=True)
    return transaction


class Rehearsal:
    """One recorded call as plain Python, from the variables that the real call found."""

    def __init__(self, call: Call, state: State, history: History, scope: Scope) -> None:
        concrete, function = rerun.concrete_of(call), call.trace.function()
        if function is None:
            raise NoValues(f"The Python code of `{call.trace.name}` is not known.")
        arguments = _arguments(call, concrete, state)
        self.run = functools.partial(function.python_function, *arguments.args, **arguments.kwargs)
        self._variables = [
            (handle, value)
            for key, value in state.values.items()
            if value is not None and (handle := history.handles[key]()) is not None
        ]
        given = arguments.arguments.values()
        own = [value for value in given if not isinstance(value, tf.data.Iterator)]
        self._transaction = transaction_for((function, own), scope)
        graphs = Graphs()
        kinds = {node.op for _, node in graphs.plain(graphs.add(concrete.graph)).walk()}
        self.lasting = [
            *(name.replace(_CALLED, call.trace.name or "") for name in self._transaction.unkept()),
            *(f"`{kind}`" for kind in sorted(kinds) if any(word in kind for word in _LASTING_OPS)),
        ]
        """What it would repeat that cannot be put back."""

    @contextlib.contextmanager
    def staged(self) -> Iterator[None]:
        """Call `run` inside this."""
        was_eager = tf.config.functions_run_eagerly()
        now = [(handle, read_variable(handle, value.dtype)) for handle, value in self._variables]
        try:
            _assign(self._variables)
            tf.config.run_functions_eagerly(True)
            with _other_seeds():
                yield
        finally:
            tf.config.run_functions_eagerly(was_eager)
            _assign(now)
            self._transaction.close().revert()


@contextlib.contextmanager
def _other_seeds() -> Iterator[None]:
    """Eager ops take their seeds from a spare stream.

    Rewinding the real one would drop all kernels, and each seeded function would start its draws
    again.
    """
    if context.global_seed() is None:
        yield
        return
    runtime = context.context()
    real, runtime._rng = runtime._rng, random.Random("tfcheck")
    try:
        yield
    finally:
        runtime._rng = real


def _assign(pairs: list[tuple[Any, Any]]) -> None:
    for handle, value in pairs:
        if value is not None:
            tf.raw_ops.AssignVariableOp(resource=handle, value=value)


def _arguments(call: Call, concrete: Any, state: State) -> inspect.BoundArguments:
    """Returns the call's arguments in the form in which the function got them."""
    inputs, window, given = list(call.inputs), call.window(), {}
    for name, parameter in concrete.function_type.parameters.items():
        kind = parameter.type_constraint
        count = len(kind.flatten())
        own, inputs = inputs[:count], inputs[count:]
        if isinstance(kind, tf.data.IteratorSpec):
            if not (window and isinstance(window.batches, Batches)):
                raise NoValues(f"The batches that `{name}` gave were not recorded.")
            given[name] = _iterator(window.batches, state.batch)
            continue
        tensors = [value.live() if isinstance(value, Handle) else value for value in own]
        if any(tensor is None for tensor in tensors):
            raise NoValues(f"The argument `{name}` is no longer in memory.")
        given[name] = kind.from_tensors(iter(tensors))
    return inspect.BoundArguments(concrete.function_type, given)


def _iterator(batches: Any, first: int) -> Any:
    def batch(index: int) -> Any:
        return structure.from_compatible_tensor_list(batches.spec, batches.tensors(index))

    rest = range(first, batches.count)
    return iter(
        tf.data.Dataset.from_generator(lambda: map(batch, rest), output_signature=batches.spec)
    )
