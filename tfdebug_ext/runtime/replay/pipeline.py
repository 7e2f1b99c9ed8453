"""Walks a dataset's stages again, so that the functions that it maps can be replayed.

Iterating the dataset itself would move its shuffles on, fill its caches and run its generators. So
the elements come in the source's order, and a source that has such effects is not read.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.data.util import nest, structure

from tfdebug_ext.model.reachable import reachable
from tfdebug_ext.model.source import Frame, Locate
from tfdebug_ext.model.values import NoValues
from tfdebug_ext.runtime.graphs import datasets
from tfdebug_ext.runtime.graphs.graphs import held_type, op_types, read_variable
from tfdebug_ext.runtime.objects import symbols
from tfdebug_ext.runtime.record.windows import with_handle
from tfdebug_ext.runtime.replay.interpreter import Values
from tfdebug_ext.runtime.replay.rerun import Rerun, State

_KEEPS_ELEMENTS = re.compile(
    r"_?(Shuffle|Prefetch|Cache|Options|Repeat|Name|AssertCardinality)Data"
)
_HAS_EFFECTS = re.compile(f"Shuffle|Random|Rng|Cache|Generator|{datasets.HAS_EFFECTS.pattern}")


class Element(NamedTuple):
    tensors: Values
    note: Any = None
    """Whatever the caller's function for a map has attached to it."""


class Mapped(NamedTuple):
    stage: Any
    name: str
    definition: Frame


Apply = Callable[[Any, Element], Element]


def stages(dataset: Any) -> list[Any]:
    return reachable([dataset], lambda stage: stage._inputs())


def mapped(dataset: Any, locate: Locate) -> Iterator[Mapped]:
    """Yields the stages that map a function of the user's."""
    for stage in filter(_is_map, stages(dataset)):
        function = stage._map_func._func
        found = symbols.symbol(function, locate)
        if found and found.definition:
            yield Mapped(stage, found.name.rpartition(".")[2], found.definition)


def _is_map(stage: Any) -> bool:
    return type(stage).__name__.lstrip("_") in ("MapDataset", "ParallelMapDataset")


def run(rerun: Rerun, concrete: Any, tensors: Values) -> Values:
    """Runs a dataset's function on one element, with its variables as they are now."""
    inputs, state = list(tensors), State()
    for placeholder, value in zip(
        concrete.graph.inputs[len(tensors) :], concrete.captured_inputs, strict=True
    ):
        if value.dtype == tf.resource and (dtype := held_type(placeholder)[0]) != tf.variant:
            state.values[id(value)] = read_variable(value, dtype)
        inputs.append(with_handle(value))
    return rerun.enter(concrete, inputs, state)


def elements(dataset: Any, apply: Apply, plain: Callable[[], Rerun]) -> Iterator[Element]:
    """Yields a dataset's elements. `apply` runs a map, and `plain` gives a filter's replay."""
    kind = type(dataset).__name__.lstrip("_")
    inputs = [elements(each, apply, plain) for each in dataset._inputs()]
    if _is_map(dataset):
        for element in inputs[0]:
            made = apply(dataset, element)
            if any(tensor is None for tensor in made.tensors):
                raise NoValues("a function that the dataset maps runs Python or has other effects")
            yield made
    elif _KEEPS_ELEMENTS.match(kind):
        yield from inputs[0]
    elif kind in ("TakeDataset", "SkipDataset"):
        count = int(dataset._count)
        limits = (count if count >= 0 else None,) if kind == "TakeDataset" else (abs(count), None)
        yield from itertools.islice(inputs[0], *limits)
    elif kind == "FilterDataset":
        test = dataset._predicate.function
        yield from (each for each in inputs[0] if run(plain(), test, each.tensors)[0])
    elif kind == "ZipDataset":
        parts = [elements(each, apply, plain) for each in nest.flatten(dataset._datasets)]
        for group in zip(*parts, strict=False):
            yield Element([t for each in group for t in each.tensors], _first_note(group))
    elif kind in ("BatchDataset", "ParallelBatchDataset") and _is_dense(dataset):
        while rows := list(itertools.islice(inputs[0], int(dataset._batch_size))):
            if len(rows) == int(dataset._batch_size) or not dataset._drop_remainder:
                columns = zip(*(row.tensors for row in rows), strict=True)
                yield Element([tf.stack(column) for column in columns], _first_note(rows))
    elif any(map(_has_effects, stages(dataset))):
        raise NoValues("reading the dataset again would repeat its effects or move its shuffle on")
    else:
        for each in dataset:
            yield Element(structure.to_tensor_list(dataset.element_spec, each))


def _first_note(group: Any) -> Any:
    return next((each.note for each in group if each.note is not None), None)


def _is_dense(dataset: Any) -> bool:
    return all(isinstance(spec, tf.TensorSpec) for spec in nest.flatten(dataset.element_spec))


def _has_effects(stage: Any) -> bool:
    words = [type(stage).__name__]
    for graph in (wrapper.function.graph for wrapper in stage._functions()):
        words += op_types(graph)
    return any(map(_HAS_EFFECTS.search, words))
