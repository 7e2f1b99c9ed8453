"""Records the first real calls of a fixed function: what went in, and what came of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from tfdebug_ext.runtime.graphs.graphs import held_type, read_variable
from tfdebug_ext.runtime.record.hooks import Hooks, Watching
from tfdebug_ext.runtime.record.watch_functions import CALL

CALLS = 3
"""Of one trace. All traces of one name get four times that."""
MAX_BYTES = 256 * 2**20


class Parameter(NamedTuple):
    tensors: list[Any]
    constant: Any = None
    """TensorFlow's type for an argument that is no tensor. A literal's has a `value`."""


class Weight(NamedTuple):
    handle: Any
    before: Any
    after: Any


@dataclass(eq=False)
class RecordedCall:
    graph: Any
    parameters: dict[str, Parameter]
    weights: list[Weight] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)


def parameters(concrete: Any, tensors: Sequence[Any]) -> dict[str, Parameter]:
    """Deal a function's flat inputs out to its parameters."""
    found, waiting = {}, list(tensors)
    for name, parameter in concrete.function_type.parameters.items():
        count = len(parameter.type_constraint.flatten())
        found[name] = Parameter(waiting[:count], None if count else parameter.type_constraint)
        del waiting[:count]
    return found


def tensors_in(structure: Any) -> list[Any]:
    return list(filter(tf.is_tensor, tf.nest.flatten(structure, expand_composites=True)))


def _bytes(dtype: Any, shape: Any) -> int:
    return int((shape.num_elements() or 0) * (dtype.size or 1))


class Witness:
    def __init__(self, names: Collection[str]) -> None:
        self.calls: list[RecordedCall] = []
        self.too_large: set[str] = set()
        self._names = {*names, *(f"bucketed_{name}" for name in names)}
        self._counts: Counter[Any] = Counter()
        self._room = MAX_BYTES
        self._hooks = Hooks()

    def start(self) -> None:
        self._hooks.observe(CALL, self._call, "a fix's results")
        padded = "tfdebug_ext.ops.buckets:Bucketed.__call__"
        self._hooks.observe(padded, self._padded_call, "a fix's results")

    def stop(self) -> None:
        self._hooks.remove()

    def _call(self, concrete: Any, tensor_inputs: Any, captured_inputs: Any) -> Watching:
        graph, counts = concrete.graph, self._counts
        if not context.executing_eagerly() or graph.name not in self._names:
            return
        if counts[id(graph)] >= CALLS or counts[graph.name] >= 4 * CALLS:
            return
        counts.update((id(graph), graph.name))
        inputs = [*tensor_inputs, *captured_inputs]
        held = list(_variables(graph, inputs))
        size = sum(_bytes(tensor.dtype, tensor.shape) for tensor in tensor_inputs)
        size += 2 * sum(_bytes(dtype, shape) for _, dtype, shape in held)
        if self._fits(graph, size):
            before = [read_variable(handle, dtype) for handle, dtype, _ in held]
            result, error = yield
            call = RecordedCall(graph, parameters(concrete, tensor_inputs), [], tensors_in(result))
            if not error and self._fits(graph, sum(_bytes(t.dtype, t.shape) for t in call.outputs)):
                for (handle, dtype, _), value in zip(held, before, strict=True):
                    call.weights.append(Weight(handle, value, read_variable(handle, dtype)))
                self.calls.append(call)

    def _fits(self, graph: Any, size: int) -> bool:
        if size > self._room:
            self.too_large.add(graph.name)
            return False
        self._room -= size
        return True

    def _padded_call(self, bucketed: Any, /, *args: Any, **kwargs: Any) -> Watching:
        """What counts is the call as the user made it, without the padding."""
        known = len(self.calls)
        result, error = yield
        for call in self.calls[known:]:
            if call.graph.name.startswith("bucketed_"):
                if error or call is not self.calls[-1]:
                    self.calls.remove(call)
                    continue
                given = bucketed._signature.bind(*args, **kwargs).arguments
                call.parameters = {name: _parameter(value) for name, value in given.items()}
                call.outputs = tensors_in(result)


def _parameter(value: Any) -> Parameter:
    leaves = tf.nest.flatten(value, expand_composites=True)
    dense = [tf.convert_to_tensor(v) for v in leaves if isinstance(v, tf.Tensor | np.ndarray)]
    return Parameter(dense, None if dense else _Literal(value))


class _Literal(NamedTuple):
    value: Any


def _variables(graph: Any, inputs: Sequence[Any]) -> Iterator[tuple[Any, Any, Any]]:
    for placeholder, handle in zip(graph.inputs, inputs, strict=False):
        if placeholder.dtype == tf.resource:
            dtype, shape = held_type(placeholder)
            if dtype != tf.variant:
                yield handle, dtype, shape
