"""Random ops in a replay, which must never move the user's own streams on."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfdebug_ext.runtime.replay.interpreter import Values

_STAND_INS: dict[str, Callable[[Values, list[int], Any], Any]] = {
    "RandomUniform": lambda x, seed, dtype: tf.random.stateless_uniform(x[0], seed, dtype=dtype),
    "RandomUniformInt": lambda x, seed, dtype: tf.random.stateless_uniform(
        x[0], seed, x[1], x[2], dtype
    ),
    "RandomStandardNormal": lambda x, seed, dtype: tf.random.stateless_normal(
        x[0], seed, dtype=dtype
    ),
    "TruncatedNormal": lambda x, seed, dtype: tf.random.stateless_truncated_normal(
        x[0], seed, dtype=dtype
    ),
    "Multinomial": lambda x, seed, dtype: tf.random.stateless_categorical(x[0], x[1], seed, dtype),
    "RandomShuffle": lambda x, seed, dtype: tf.random.experimental.stateless_shuffle(x[0], seed),
}


class StandIns:
    """The nth draw of one kind and shape gives the same numbers in every replay with this seed.

    With a negative seed, each uniform draw holds an exact 0, as a real one does once in a while.
    """

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed
        self._drawn: Counter[str] = Counter()

    def draw(self, op: Any, given: Values) -> Any:
        """Returns None for an op that has no stand-in."""
        if op.type not in _STAND_INS or given[0] is None:
            return None
        kind = f"{op.type} {given[0].numpy() if given[0].dtype.is_integer else given[0].shape}"
        self._drawn[kind] += 1
        seed = [(zlib.crc32(kind.encode()) ^ abs(self._seed) << 1) >> 1, self._drawn[kind]]
        drawn = _STAND_INS[op.type](given, seed, op.outputs[0].dtype)
        if self._seed < 0 and op.type == "RandomUniform":
            return tf.where(drawn == tf.reduce_min(drawn), tf.zeros_like(drawn), drawn)
        return drawn


def blocker(op: Any) -> str | None:
    """Returns words for an op that a replay does not run."""
    for word, what in (("Random", "random numbers"), ("Iterator", "an iterator"), ("Py", "Python")):
        if word in op.type:
            return f"{what} (`{op.type}`)"
    return f"`{op.type}`, which a replay does not run" if op.inputs and op._is_stateful else None
