"""Notes whether a run drew random numbers that a second run would not draw again."""

from __future__ import annotations

import random
from typing import Any

from tensorflow.python.eager import context
from tensorflow.python.framework import random_seed

from tfdebug_ext.model.reachable import reachable
from tfdebug_ext.runtime.graphs.graphs import draws_in
from tfdebug_ext.runtime.record.hooks import Hooks, Watching
from tfdebug_ext.runtime.record.recorded_calls import CallRecorder

_CHECK = "whether a second run would draw the same numbers"


def install(recorder: CallRecorder, hooks: Hooks) -> None:
    def draw(op_seed: Any = None) -> Watching:
        seeds = (yield).result
        if context.executing_eagerly() and seeds and (op_seed is not None or seeds[0] is None):
            recorder.unrepeatable.add("`tf.random` draws other numbers in each run")

    def iterate(iterator: Any, dataset: Any) -> None:
        if any(map(_is_random, reachable([dataset], lambda stage: stage._inputs()))):
            recorder.unrepeatable.add("the data are shuffled anew in each run")

    python = "tensorflow.python"
    hooks.observe(f"{python}.framework.random_seed:get_seed", draw, _CHECK)
    hooks.observe(f"{python}.data.ops.iterator_ops:OwnedIterator._create_iterator", iterate, _CHECK)


def pin_eager_draws(seed: int) -> None:
    """Makes unseeded eager ops draw alike in each process that is given this seed.

    Unlike `tf.random.set_seed`, it leaves graphs alone, where a seed makes traces repeat draws.
    """
    get_seed, stream = random_seed.get_seed, random.Random(seed)

    def pinned(op_seed: Any = None) -> Any:
        if op_seed is None and context.executing_eagerly() and context.global_seed() is None:
            return stream.randrange(1, 2**31 - 1), stream.randrange(1, 2**31 - 1)
        return get_seed(op_seed)

    random_seed.get_seed = pinned


def _is_random(stage: Any) -> bool:
    kind = type(stage).__name__
    mapped = (wrapper.function.graph for wrapper in stage._functions())
    return "Shuffle" in kind or "Random" in kind or any(map(draws_in, mapped))
