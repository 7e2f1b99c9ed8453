"""Computes single tensors of a traced graph, stepping the interpreter over just what they need."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfdebug_ext.runtime.graphs.graphs import Graphs, held_type, read_variable
from tfdebug_ext.runtime.record.recording import Root
from tfdebug_ext.runtime.replay.interpreter import Interpreter, OutOfSteps, is_static_shape, quietly

MAX_STEPS = 30_000
_UNKNOWN_SIZE = 5


def noise(shape: Any, dtype: Any) -> Any:
    return tf.constant(np.random.default_rng(0).uniform(0.25, 1, tuple(shape)), dtype)


class OnDemand:
    """The values of a graph's tensors in one call. It raises `OutOfSteps` past its budget.

    A value that was not recorded, such as an iterator's or a random draw, is None. With `makes_up`
    it is invented instead, and `made_up` tells whether that happened.
    """

    def __init__(
        self,
        root: Root,
        arguments: Sequence[Any],
        graphs: Graphs,
        steps: int = MAX_STEPS,
        makes_up: bool = False,
    ) -> None:
        self._graphs = graphs
        self._interpreter = Interpreter(graphs, (), steps)
        self._makes_up = makes_up
        self._values: dict[int, Any] = {}
        self._feeds = {graphs.add(root.graph): self._feeds_of(root.graph, arguments)}
        self.made_up = False
        self.changed: dict[int, tuple[Any, Any]] = {}
        """Tensors with their values, in order, that follow from those given to `value`."""

    def value(self, tensor: Any, *given: tuple[Any, Any]) -> Any:
        """Returns an eager tensor, or None. `given` pairs tensors with values to use for them."""
        self.changed = {id(pair[0]): pair for pair in given}
        pending = [tensor]
        while pending:
            if self._has(top := pending[-1]):
                pending.pop()
            elif missing := [t for t in self._needs(top) if not self._has(t)]:
                pending += missing
            else:
                self._compute(top)
        return self.known(tensor)

    def forget(self) -> None:
        """Drops every value, so that new arguments reach all ops."""
        self._values = {}

    def known(self, tensor: Any) -> Any:
        key = id(tensor)
        return self.changed[key][1] if key in self.changed else self._values[key]

    def _has(self, tensor: Any) -> bool:
        return id(tensor) in self.changed or id(tensor) in self._values

    def _feeds_of(self, graph: Any, arguments: Iterable[Any]) -> dict[int, Any]:
        feeds = dict(zip(map(id, graph.inputs), arguments, strict=False))
        return feeds | {id(inner): outer for outer, inner in graph.captures}

    def _needs(self, tensor: Any) -> list[Any]:
        if not tf.is_symbolic_tensor(tensor) or is_static_shape(tensor.op):
            return []
        if tensor.op.type != "Placeholder":
            return list(tensor.op.inputs)
        if (key := self._graphs.add(tensor.graph)) not in self._feeds:
            caller = self._graphs.callers.get(key)
            arguments = caller.inputs if caller and caller.type.endswith("PartitionedCall") else ()
            self._feeds[key] = self._feeds_of(tensor.graph, arguments)
        fed = self._feeds[key].get(id(tensor))
        return [] if fed is None else [fed]

    def _compute(self, tensor: Any) -> None:
        if not tf.is_symbolic_tensor(tensor):
            self._values[id(tensor)] = tensor
            return
        op, needs = tensor.op, self._needs(tensor)
        given = list(map(self.known, needs))
        if op.type == "Placeholder":
            results = given or [self._make_up(tensor, tensor.shape)]
            if tensor.dtype == tf.resource and needs and not tf.is_symbolic_tensor(needs[0]):
                results = [self._copy(needs[0], held_type(tensor)[0])]
        elif op.type.startswith("IteratorGetNext"):
            results = [self._make_up(output, output.shape) for output in op.outputs]
        elif op.type in ("RandomUniform", "RandomStandardNormal") and given[0] is not None:
            results = [self._make_up(tensor, tf.TensorShape(given[0].numpy()))]
        else:
            self._graphs.add(op.graph)
            results = self._interpreter.step(op, given)
        follows = any(id(needed) in self.changed for needed in needs)
        for output, result in zip(op.outputs, results, strict=False):
            if follows:
                self.changed.setdefault(id(output), (output, result))
            else:
                self._values[id(output)] = result

    def _copy(self, handle: Any, dtype: Any) -> Any:
        if dtype == tf.variant:
            return handle
        return self._interpreter.variable(read_variable(handle, dtype))

    def _make_up(self, tensor: Any, shape: Any) -> Any:
        self.made_up, dtype = self._makes_up, tensor.dtype
        if not self._makes_up or shape.rank is None or not (dtype.is_numeric or dtype.is_bool):
            return None
        sizes = [_UNKNOWN_SIZE if size is None else size for size in shape]
        return noise(sizes, dtype) if dtype.is_floating else tf.ones(sizes, dtype)


def recorded_values(root: Root, tensor: Any, graphs: Graphs) -> Iterator[Any]:
    """Yields a tensor's value in each recorded call, where a few hundred ops can tell it."""
    for arguments in [call.inputs for call in root.kept] or [[]]:
        value = None
        with quietly(), contextlib.suppress(OutOfSteps, tf.errors.OpError):
            value = OnDemand(root, arguments, graphs, steps=400).value(tensor)
        if value is not None:
            yield value
