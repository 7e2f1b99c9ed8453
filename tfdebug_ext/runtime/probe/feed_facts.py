"""Describes the data that a Keras method was given, and reads the range of all of it."""

from __future__ import annotations

import inspect
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.util import nest

from tfdebug_ext.model.data import Feed, Stage, Tensor
from tfdebug_ext.model.graph import Shape
from tfdebug_ext.model.source import Locate
from tfdebug_ext.runtime.graphs import datasets
from tfdebug_ext.runtime.graphs.shapes import plain_shape
from tfdebug_ext.runtime.objects.values import own_attributes
from tfdebug_ext.runtime.probe import declared, lineage
from tfdebug_ext.runtime.probe.lineage import Lineage
from tfdebug_ext.runtime.probe.tensor_facts import TensorFacts, is_array, with_range
from tfdebug_ext.runtime.record.feeds import FeedRecord
from tfdebug_ext.runtime.replay import pipeline
from tfdebug_ext.runtime.replay.interpreter import quietly

READ_SECONDS = 3


class FeedFacts:
    def __init__(self, facts: TensorFacts, steps: Lineage, locate: Locate) -> None:
        self._facts, self._steps, self._locate = facts, steps, locate
        self._parts: dict[int, tuple[Any, int]] = {}
        """By a description's key, the dataset and the position in its elements."""
        self._ranges: dict[int, list[Tensor]] = {}

    def describe(self, record: FeedRecord) -> Feed:
        is_dataset = issubclass(type(record.x), tf.data.Dataset)
        spec = record.x.element_spec if is_dataset else None
        if is_dataset:
            parts = self.parts(record.x)
            items = [len(nest.flatten(item)) for item in (spec if type(spec) is tuple else [spec])]
            x, y = parts[: items[0]], parts[items[0] : sum(items[:2])]
        else:
            rows = {len(each) for each in (record.x, record.y) if _has_rows(each)}
            x, y = (tuple(self._arrays(each, rows)) for each in (record.x, record.y))
        model = record.model
        steps = getattr(own_attributes(model).get("optimizer"), "iterations", None)
        return Feed(
            method=record.method,
            sites=declared.sites(record.calls, self._locate),
            is_validation=record.is_validation,
            x=x,
            y=y,
            is_arrays=bool(x) and not is_dataset,
            stages=self.stages(record.x) if is_dataset else (),
            compiled=declared.compiled(model, self._locate),
            inputs=tuple(map(self._steps.maker, lineage.model_inputs(model))),
            outputs=tuple(map(self._facts.describe, lineage.model_outputs(model))),
            has_trained=steps is not None and int(steps.numpy()) > 0,
            parts=len(spec) if type(spec) is tuple else 0,
            is_generator=inspect.isgenerator(record.x),
        )

    def _arrays(self, given: Any, rows: set[int]) -> Iterator[Tensor]:
        """Yields none for a generator. A list with an item for each example counts as one."""
        if type(given) is list and given and (not is_array(given[0]) or len(given) in rows):
            yield self._facts.describe(given)
            return
        parts = [given[key] for key in sorted(given)] if type(given) is dict else given
        parts = parts if type(parts) in (list, tuple) else [given]
        yield from map(self._facts.describe, parts) if all(map(is_array, parts)) else ()

    def stages(self, dataset: Any) -> tuple[Stage, ...]:
        return tuple(
            Stage(
                declared.describe(stage, self._locate),
                tuple(map(_shape, nest.flatten(stage.element_spec))),
            )
            for stage in pipeline.stages(dataset)
        )

    def parts(self, dataset: Any) -> tuple[Tensor, ...]:
        """Returns the parts of a dataset's elements, with no ranges."""
        found = []
        for position, spec in enumerate(nest.flatten(dataset.element_spec)):
            key = hash((id(dataset), position))
            self._parts[key] = dataset, position
            found.append(Tensor(key, getattr(spec, "dtype", tf.variant).name, _shape(spec)))
        return tuple(found)

    def with_range(self, part: Tensor) -> Tensor:
        """Reads a copy of the dataset for a few seconds, unless that would run Python."""
        if part.key not in self._parts:
            return part
        dataset, position = self._parts[part.key]
        if id(dataset) not in self._ranges:
            with quietly():
                self._ranges[id(dataset)] = self._read(dataset)
        return self._ranges[id(dataset)][position]

    def _read(self, dataset: Any) -> list[Tensor]:
        found, specs = list(self.parts(dataset)), nest.flatten(dataset.element_spec)
        is_dense = all(isinstance(spec, tf.TensorSpec) for spec in specs)
        copy = datasets.copy_of(dataset._variant_tensor, specs) if is_dense else None
        until, is_complete = time.monotonic() + READ_SECONDS, True
        try:
            for element in copy.elements if copy else ():
                found = list(map(_widened, found, element))
                if time.monotonic() > until:
                    is_complete = False
                    break
        except tf.errors.OpError:
            is_complete = False
        return [replace(part, is_complete=is_complete) for part in found]


def _has_rows(given: Any) -> bool:
    is_list = type(given) is list and given and not is_array(given[0])
    return bool(is_list or (is_array(given) and len(given.shape)))


def _widened(known: Tensor, value: Any) -> Tensor:
    new = with_range(replace(known, low=None, high=None), np.asarray(value._numpy()))
    if new.low is None or new.high is None:
        return known
    if known.low is None or known.high is None:
        return new
    low, high = min(known.low, new.low), max(known.high, new.high)
    return replace(new, low=low, high=high, is_whole=known.is_whole and new.is_whole)


def _shape(spec: Any) -> Shape:
    return plain_shape(getattr(spec, "shape", None))
