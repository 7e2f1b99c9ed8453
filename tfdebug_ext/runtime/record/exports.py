"""What `tf.saved_model.save` was given, and what it could not track."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from tfdebug_ext.model.python import Exported, Save
from tfdebug_ext.model.source import Locate
from tfdebug_ext.runtime.graphs import stacks
from tfdebug_ext.runtime.objects import heap, keras_types, symbols
from tfdebug_ext.runtime.objects.paths import step_into
from tfdebug_ext.runtime.objects.values import FUNCTION, describe, own_attributes
from tfdebug_ext.runtime.record.python_records import SaveRecord


def record(
    error: BaseException | None,
    obj: Any,
    export_dir: Any,
    signatures: Any = None,
    *_: Any,
    **__: Any,
) -> SaveRecord:
    functions = []
    for name in dict.fromkeys(
        n for owner in (obj, *type(obj).__mro__) for n in own_attributes(owner)
    ):
        if issubclass(type(function := step_into(obj, (False, name))), FUNCTION):
            functions.append((name, function._descriptor_cache.get(obj, function)))
    untracked: set[int] = set()
    if error and "untracked" in str(error):
        tracked = {h for part in tf.train.TrackableView(obj).descendants() for h in _handles(part)}
        given = [*(function for _, function in functions), *tf.nest.flatten(signatures)]
        for concrete in (c for function in given for c in traces(function)):
            resources = (t for t in concrete.graph.external_captures if t.dtype == tf.resource)
            untracked |= set(map(id, resources)) - tracked
    return SaveRecord(stacks.here(), obj, functions, bool(signatures), untracked, bool(error))


def traces(function: Any) -> list[Any]:
    if issubclass(type(function), FUNCTION):
        return list(function._function_cache.values())
    return [function] if issubclass(type(function), tf.types.experimental.ConcreteFunction) else []


def _handles(value: Any) -> set[int]:
    table = own_attributes(value).get("_resource_handle_value")
    return keras_types.handles(value) if table is None else {id(table)}


def summarize(save: SaveRecord, held: Iterable[heap.Reached], locate: Locate) -> Save:
    owners = []
    for reached in held if save.untracked else ():
        if _handles(reached.value) & save.untracked:
            trackable = (
                link
                for link in reached.trail
                if link.value is not save.saved
                and (
                    issubclass(type(link.value), tf.__internal__.tracking.Trackable)
                    or link is reached
                )
            )
            owners.append(next(trackable).path)
    return Save(
        stacks.user_stack(save.stack, locate),
        tuple(_exported(save, locate)),
        save.has_signatures,
        tuple(dict.fromkeys(owners)),
        save.failed,
    )


def _exported(save: SaveRecord, locate: Locate) -> Iterator[Exported]:
    for name, function in save.functions:
        if frame := symbols.definition(function, locate):
            signatures = tuple(
                tuple(
                    (key, describe(p.type_constraint))
                    for key, p in c.function_type.parameters.items()
                )
                for c in traces(function)
            )
            yield Exported(name, frame, signatures, function.input_signature is not None)
