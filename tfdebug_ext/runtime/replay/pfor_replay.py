"""Replays part of a graph to learn whether the examples of a batch touch each other."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfdebug_ext.model.vectorization import Coupling
from tfdebug_ext.runtime.graphs.graphs import Graphs
from tfdebug_ext.runtime.record.recording import CallRecord, Root
from tfdebug_ext.runtime.replay.interpreter import OutOfSteps, quietly
from tfdebug_ext.runtime.replay.on_demand import OnDemand, noise

MAX_ELEMENTS = 20_000_000


def _first_call(root: Root, graphs: Graphs) -> OnDemand:
    return OnDemand(root, root.kept[0].inputs if root.kept else (), graphs, makes_up=True)


@contextlib.contextmanager
def _apart() -> Iterator[None]:
    with quietly(), contextlib.suppress(OutOfSteps, tf.errors.OpError):
        yield


def _is_small(call: CallRecord) -> bool:
    return all((tf.TensorShape(shape).num_elements() or 0) <= MAX_ELEMENTS for shape in call.shapes)


def _dense(replay: OnDemand, gradient: Any, given: tuple[Any, Any]) -> Any:
    if not isinstance(gradient, tf.IndexedSlices):
        return replay.value(gradient, given)
    parts = (gradient.indices, gradient.dense_shape, gradient.values)
    indices, shape, values = (replay.value(part, given) for part in parts)
    if indices is None or shape is None or values is None:
        return None
    return tf.math.unsorted_segment_sum(values, indices, shape[0])


def coupling(call: CallRecord, graphs: Graphs) -> Coupling | None:
    """Send a gradient back from some examples' outputs, and see whose inputs it reaches."""
    if call.root is None or call.seed is None or call.gradient is None or not _is_small(call):
        return None
    with _apart():
        replay = _first_call(call.root, graphs)
        traced = replay.value(call.seed)
        shape = () if traced is None else tuple(traced.shape)
        if not shape or shape[0] < 2 or not call.seed.dtype.is_floating:
            return None
        rows, reached = np.arange(shape[0]), False
        for chosen in (rows == 0, rows == rows[-1], rows % 2 == 1, rows % 2 == 0):
            keep = chosen.reshape(-1, *[1] * (len(shape) - 1))
            seed = tf.where(keep, noise(shape, call.seed.dtype), 0)
            if (gradient := _dense(replay, call.gradient, (call.seed, seed))) is None:
                return None
            sizes = _sizes(gradient, len(rows))
            if sizes is None or not np.isfinite(sizes).all():
                return None
            if sizes[~chosen].max() > 1e-4 * sizes[chosen].max():
                return Coupling(True, _first_to_cross(replay, chosen, graphs))
            if sizes[~chosen].any():
                return None
            reached |= bool(sizes.any())
        return Coupling(False) if reached else None
    return None


def _sizes(value: Any, rows: int) -> Any:
    """The largest magnitude in each row."""
    if value is None or not value.dtype.is_floating or value.shape[:1] != [rows]:
        return None
    return np.abs(value.numpy().astype(float)).reshape(rows, -1).max(axis=1, initial=0)


def _first_to_cross(replay: OnDemand, chosen: Any, graphs: Graphs) -> Any:
    for tensor, value in replay.changed.values():
        if (sizes := _sizes(value, len(chosen))) is not None and sizes[~chosen].any():
            return graphs.ref(tensor.op)
    return None


def batch_arguments(call: CallRecord, graphs: Graphs) -> tuple[str, ...]:
    """Shuffle and repeat the rows of the arguments, and see whether the target's rows follow."""
    root, target = call.root, call.target
    if root is None or not root.kept or target is None or target.graph is not root.graph:
        return ()
    arguments = list(zip(root.graph.inputs, root.kept[0].inputs, strict=False))
    with _apart():
        replay = _first_call(root, graphs)
        if (plain := replay.value(target)) is None or replay.made_up or not plain.shape.rank:
            return ()
        size = len(plain)
        batch = [(t, v) for t, v in arguments if t.dtype != tf.resource and v.shape[:1] == [size]]
        others = [(t, v) for t, v in arguments if not any(t is known for known, _ in batch)]
        if np.allclose(plain, plain[:1], rtol=1e-2) or any(
            t.dtype == tf.resource for t, _ in others
        ):
            return ()
        for order in (np.arange(size)[::-1] // 2, (np.arange(size) * 7 // 3 + 1) % size):
            replay.forget()
            moved = replay.value(target, *others, *((t, tf.gather(v, order)) for t, v in batch))
            wanted = plain.numpy()[order]
            if moved is None or not np.allclose(moved, wanted, 1e-4, 1e-6 * np.abs(wanted).max()):
                return ()
        return () if _reads_size(replay, size) else tuple(t.op.name for t, _ in batch)
    return ()


def any_negative(root: Root, tensors: list[Any], graphs: Graphs) -> bool:
    with _apart():
        values = map(_first_call(root, graphs).value, tensors)
        return any(value is not None and (value.numpy() < 0).any() for value in values)
    return False


def _reads_size(replay: OnDemand, size: int) -> bool:
    """Is the batch size a factor in the target? A batch of one would then change it."""
    for tensor, _ in replay.changed.values():
        op = tensor.op
        if op.type in ("RealDiv", "Mul", "DivNoNan") and tensor.dtype.is_floating:
            scalars = (
                v for v in map(replay.known, op.inputs) if v is not None and not v.shape.rank
            )
            if any(np.isclose(float(value), [size, 1 / size]).any() for value in scalars):
                return True
    return False
