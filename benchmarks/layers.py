"""`MaskedLSTM` and `MaskedGRU` against the stock layers: batch 32, 64 units, left-padded."""

from __future__ import annotations

import functools
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import harness
import keras
import tensorflow as tf

from tfdebug_ext.layers import MaskedGRU, MaskedLSTM

BATCH, FEATURES, UNITS = 32, 16, 64
KINDS = {"LSTM": (MaskedLSTM, keras.layers.LSTM), "GRU": (MaskedGRU, keras.layers.GRU)}
OTHER_STEPS = {
    "unknown batch": (UNITS, 1, True),
    "unknown batch and length": (UNITS, 2, True),
    "the same with no mask": (UNITS, 2, False),
    "256 units": (256, 0, True),
}


def losses(layer: Any, x: Any, mask: Any) -> Any:
    return tf.reduce_sum(layer(x, mask=mask) ** 2, axis=(1, 2))


def training_step(layer: Any, x: Any, mask: Any) -> Any:
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(losses(layer, x, mask))
    return tape.gradient(loss, layer.trainable_variables)


def jacobian(layer: Any, x: Any, mask: Any) -> Any:
    with tf.GradientTape() as tape:
        each = losses(layer, x, mask)
    return tape.jacobian(each, layer.trainable_variables)


def per_example(layer: Any, x: Any, mask: Any) -> Any:
    return tf.vectorized_map(
        lambda row: training_step(layer, row[0][None], row[1][None]), (x, mask)
    )


def work(task: Callable[..., Any], kind: Any, steps: int, xla: bool) -> harness.Work:
    """A new function each time, so its first call traces and compiles."""
    layer = kind(UNITS, return_sequences=True)
    layer.build((BATCH, steps, FEATURES))
    x = tf.random.stateless_normal((BATCH, steps, FEATURES), (1, 2))
    lengths = tf.random.stateless_uniform((BATCH,), (3, 4), steps // 2, steps + 1, tf.int32)
    mask = tf.sequence_mask(lengths, steps)[:, ::-1]
    function = tf.function(lambda x, mask: task(layer, x, mask), jit_compile=xla)
    return functools.partial(function, x, mask)


def other_step(kind: Any, units: int, unknown: int, is_masked: bool) -> harness.Work:
    """A training step without XLA, traced with so many leading sizes `unknown`."""
    layer = kind(units, return_sequences=True)
    x = tf.random.stateless_normal((BATCH, 50, FEATURES), (1, 2))
    layer.build(x.shape)
    spec = tf.TensorSpec([*[None] * unknown, *x.shape[unknown:]])

    @tf.function(input_signature=[spec])
    def step(x: Any) -> Any:
        return training_step(layer, x, x[..., 0] > -1 if is_masked else None)

    return functools.partial(step, x)


def first_call(*args: Any) -> float:
    return harness.cpu_time(work(*args))


def rows() -> Iterator[harness.Row]:
    logging.getLogger("tensorflow").disabled = True  # It takes the new functions for retracing.
    warnings.filterwarnings("ignore", ".*does not support masking")
    for name, (ours, stock) in KINDS.items():
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        fast, slow = (per_example, ours, 50, True), (jacobian, stock, 50, False)
        title = f"{name} per-example gradients, XLA / stock jacobian"
        yield harness.compare(title, work(*fast), work(*slow), 1 / 15)
        firsts = (functools.partial(first_call, *side) for side in (fast, slow))
        yield harness.Row(f"{name} the same, first call", harness.interleave(*firsts, 3), 2.0)
        fresh = ((training_step, kind, 50, False) for kind in (ours, stock))
        firsts = (functools.partial(first_call, *side) for side in fresh)
        yield harness.Row(f"{name} training step, first call", harness.interleave(*firsts, 3))
        for what, options in OTHER_STEPS.items():
            sides = (other_step(kind, *options) for kind in (ours, stock))
            yield harness.compare(f"{name} training step, {what}", *sides)
        for task in (training_step, jacobian):
            for xla in (False, True):
                title = f"{name} {task.__name__.replace('_', ' ')}{', XLA' * xla}"
                pairs = 15 if task is training_step else 5
                short, long = (work(task, ours, steps, xla) for steps in (50, 500))
                for steps, mine in ((50, short), (500, long)):
                    # The stock layer's jacobian does not compile, so it runs without XLA.
                    theirs = work(task, stock, steps, xla and task is training_step)
                    yield harness.compare(f"{title}, {steps} steps", mine, theirs, 1.0, pairs)
                yield harness.compare(f"{title}, 500 steps / 50 steps", long, short, 12.0, pairs)


if __name__ == "__main__":
    harness.main(rows)
