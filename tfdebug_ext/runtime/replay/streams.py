"""Loops over a dataset inside a graph, as a replay runs them.

AutoGraph makes `for batch in dataset` a scan, a take-while and a reduce. Here each of those is a
Python generator over a private copy of the dataset, so that the loop's body is replayed op by op.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfdebug_ext.runtime.graphs import datasets
from tfdebug_ext.runtime.graphs.graphs import function_named
from tfdebug_ext.runtime.replay.interpreter import Values

KINDS = ("ScanDataset", "TakeWhileDataset", "ReduceDataset", "AnonymousIteratorV3", "MakeIterator")
SOURCES = ("RangeDataset", "TensorDataset", "TensorSliceDataset")
"""These count as stateful, and have no effect."""


class Unreadable(Exception):
    """The dataset cannot be read again, or an element is not known."""


@dataclass(eq=False)
class Stream:
    """Stands for a dataset or an iterator among a replay's values."""

    elements: Iterator[Values] | None = None
    source: Any = None
    dtype = tf.resource
    shape = ()


class Streams:
    def __init__(
        self, run: Callable[[Any, Values], Values], took: Callable[[Values, bool], None]
    ) -> None:
        """`run` runs a graph. `took` hears of each element, and whether it is the real one."""
        self._run, self._took = run, took

    def step(self, op: Any, given: Values) -> Values:
        if op.type == "AnonymousIteratorV3":
            return [Stream()]
        if op.type == "MakeIterator":
            given[1].source = given[0]
            return []
        if op.type.startswith("IteratorGetNext"):
            return self._next(op, given[0])
        name = op.get_attr("predicate" if op.type == "TakeWhileDataset" else "f").name
        graph = function_named(op.graph, name).graph
        held = 0 if op.type == "TakeWhileDataset" else len(op.get_attr("Tstate"))
        state, captured = given[1 : 1 + held], given[1 + held :]
        parts = graph.inputs[held : len(graph.inputs) - len(captured)]
        elements = self._elements(given[0], [tf.TensorSpec(t.shape, t.dtype) for t in parts])
        if op.type == "ScanDataset":
            return [Stream(self._scan(graph, elements, state, captured))]
        if op.type == "TakeWhileDataset":
            return [Stream(self._take_while(graph, elements, captured))]
        for element in elements:
            state = self._run(graph, [*state, *element, *captured])
        return state

    def _elements(self, source: Any, specs: Sequence[Any]) -> Iterator[Values]:
        if isinstance(source, Stream) and source.elements is not None:
            yield from source.elements
            return
        if not tf.is_tensor(source) or (copy := datasets.copy_of(source, specs)) is None:
            raise Unreadable
        for element in copy.elements:
            self._took(element, copy.is_exact)
            yield element

    def _scan(
        self, graph: Any, elements: Iterator[Values], state: Values, captured: Values
    ) -> Iterator[Values]:
        for element in elements:
            results = self._run(graph, [*state, *element, *captured])
            state, made = results[: len(state)], results[len(state) :]
            yield made

    def _take_while(
        self, graph: Any, elements: Iterator[Values], captured: Values
    ) -> Iterator[Values]:
        for element in elements:
            if (going := self._run(graph, [*element, *captured])[0]) is None:
                raise Unreadable
            if not going:
                return
            yield element

    def _next(self, op: Any, iterator: Stream) -> Values:
        if iterator.elements is None:
            kinds = zip(op.get_attr("output_shapes"), op.get_attr("output_types"), strict=True)
            specs = [tf.TensorSpec(tf.TensorShape(shape), dtype) for shape, dtype in kinds]
            iterator.elements = self._elements(iterator.source, specs)
        if (element := next(iterator.elements, None)) is None and op.type == "IteratorGetNext":
            raise Unreadable
        return element or []
