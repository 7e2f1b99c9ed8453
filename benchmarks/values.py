"""What watching for NaN and showing values cost. Name groups to run only those: watch, show."""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Iterator

import harness
from harness import Row
from overhead import CLEAN, RESNET, RUN, Notebook

DATA = """
import keras, numpy as np, tensorflow as tf
from keras import layers
rows, targets = np.random.rand(8192, 32).astype("float32"), np.random.rand(8192)
images, labels = np.random.rand(2048, 28, 28, 1).astype("float32"), np.arange(2048) % 10
"""
TRAININGS = {
    "A small network under fit, 12,800 steps": """
model = keras.Sequential([keras.Input((32,)), layers.Dense(64, "relu"), layers.Dense(1)])
model.compile("adam", "mse")
model.fit(rows, targets, epochs=50, verbose=0);
""",
    "A convolutional network in a loop, 1,920 steps": """
blocks = [layers.Conv2D(width, 3, 2, activation="relu") for width in (32, 64)]
head = [layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(10, "softmax")]
model, adam = keras.Sequential([keras.Input((28, 28, 1)), *blocks, *head]), keras.optimizers.Adam()

@tf.function
def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(y, model(x)))
    adam.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss

for x, y in tf.data.Dataset.from_tensor_slices((images, labels)).repeat(30).batch(32):
    step(x, y)
""",
}


def watch(nb: Notebook) -> Iterator[Row]:
    nb.run(DATA)

    def seconds(cell: str) -> float:
        return nb.run(cell).whole

    def with_check_numerics(cell: str) -> float:
        nb.run("tf.debugging.enable_check_numerics()")
        taken = seconds(cell)
        nb.run("tf.debugging.disable_check_numerics()")
        return taken

    for name, cell in TRAININGS.items():
        plain = functools.partial(seconds, cell)
        for label, ours, target, pairs in (
            (name, functools.partial(seconds, "%%tfcheck" + cell), 1.05, 5),
            ("  with --nan", functools.partial(seconds, "%%tfcheck --nan" + cell), 1.3, 3),
            ("  with enable_check_numerics", functools.partial(with_check_numerics, cell), None, 1),
        ):
            yield Row(label, harness.interleave(ours, plain, pairs), target)


def show(nb: Notebook) -> Iterator[Row]:
    nb.run(RESNET)

    def values() -> float:
        nb.run("%%tfcheck" + CLEAN + RUN + "held = step")
        return nb.run("%tfcheck values").whole

    def tracing() -> float:
        return nb.run(CLEAN + "step.get_concrete_function(images, labels);").whole

    yield Row(
        "Values of a ResNet50 step, against tracing it", harness.interleave(values, tracing, 3), 0.5
    )


def rows() -> Iterator[Row]:
    logging.getLogger("tensorflow").disabled = True  # It warns of every retracing.
    nb = Notebook()
    for group in (watch, show):
        if group.__name__ in (sys.argv[1:] or [group.__name__]):
            yield from group(nb)


if __name__ == "__main__":
    harness.main(rows)
