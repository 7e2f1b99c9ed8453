"""pfor runs an op in a loop, once for each row, because it cannot vectorize it.

TensorFlow does this silently inside a jacobian, a nested function, a loop or a branch. The results
are right. It is a warning from 8 rows on for an op of the function that `vectorized_map` is given.
In a backward pass it takes 32 rows, or 16 where the loop handles 1,000 elements.
A norm, which is a small part of a per-example gradient, takes 128 rows. A random draw from each
row's own seed has no other way to run, and is only ever for information.

## Broken

```python
import tensorflow as tf

def chosen_value(example):
    values, action = example
    return values[action]  # the action that was taken

result = tf.vectorized_map(chosen_value, (tf.eye(32), tf.range(32) % 5))
```

## Fixed

```python
import tensorflow as tf

def chosen_value(example):
    values, action = example
    return tf.gather(values, action)  # the action that was taken

result = tf.vectorized_map(chosen_value, (tf.eye(32), tf.range(32) % 5))
```

## Fix safety

| Falls back | Becomes |
| --- | --- |
| `x[i]`, `x[i : i + width]` | `tf.gather`; `review`, as an index may no longer be negative, unless one was |
| A reduction of `x[mask]` or `tf.boolean_mask` | A reduction of `tf.where`; `safe` |
| A reduction of `x[start:end]` | The same; `review`, as no bound may be negative |
| `tf.where(mask)[0, 0]` | `tf.argmax`; `review`, as a row with no match gives 0 |
| `bincount`, `scatter_nd`, `tensor_scatter_nd_add` | A sum; `review`, as a bad index no longer raises |
| `tf.random.shuffle` | A sort of random keys; `review`, as the draws are others |
| `histogram_fixed_width` | A sum; `review`, as a value on an edge may round the other way |
| `global_norm`, `clip_by_global_norm` | A sum of squares; `review`, as an embedding's repeated rows add up first |
| `l2_loss`, `segment_sum`, `tf.linalg.det` | A sum of squares, `unsorted_segment_sum`, `slogdet`; `safe` |
| A `tf.random.Generator`'s draw | `tf.random`'s; `review`, as the draws are others |
| `tf.image.adjust_contrast` | Its formula; `review`, as it is for float32 alone |
| `tf.pad` by reflection | `pad_by_gather`; `safe` |
| `tf.image.resize`, up to 128 pixels to a side | `resize_by_matmul`; `review`, as a NaN spreads |

## By hand

Write the step so that every row has the same shapes, with a mask or `tf.gather`, or move it out of
the vectorized code.
"""  # noqa: E501

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Fallback
from tfdebug_ext.model.words import count, listing
from tfdebug_ext.rules.support import pfor_calls, vectorizing
from tfdebug_ext.rules.support.goals import offer

MIN_SLOW_ROWS = 16
MIN_SLOW_ELEMENTS = 1_000
MIN_MAPPED_ROWS = 8
MANY_ROWS = 32
MANY_NORMS = 128
_SEEDED = ("Stateless", "RngReadAndSkip")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for vectorization in trace.vectorizations:
        key, rows = vectorization.function, pfor_calls.rows_of(vectorization)
        failed = pfor_calls.failed_fallback(vectorization, trace)
        stopped_at = failed and pfor_calls.culprit(failed.source, key, trace, probe)
        by_place: dict[tuple[object, ...], list[tuple[Fallback, pfor_calls.Culprit]]] = defaultdict(
            list
        )
        for fallback in vectorization.fallbacks:
            if not fallback.op.startswith("CudnnRNN"):
                culprit = vectorizing.culprit(fallback, key, trace, probe)
                by_place[culprit.location, culprit.subject].append((fallback, culprit))
        for group in by_place.values():
            (fallback, culprit), ops = group[0], [each.op for each, _ in group]
            if stopped_at and stopped_at.frame == culprit.frame:
                continue  # The error on this line is the news.
            mapped = bool(vectorization.call and vectorization.call.api == "vectorized_map")
            asked = mapped and not culprit.origin.gradient
            slow = any(_is_slow(each, rows, asked, probe) for each, _ in group)
            times = count(rows, "time") if rows else "once for each row"
            reason = fallback.reason.rstrip(".") or "pfor has only a loop for it"
            finding = Finding(
                rule="fallback-loop",
                family="pfor",
                severity="warning" if slow else "info",
                message=f"pfor falls back to a loop for {culprit.subject}",
                explanation=f"{listing(f'`{op}`' for op in ops)} "
                f"{'runs' if len(set(ops)) == 1 else 'run'} {times}, where the rest runs once, "
                f"because {reason[0].lower()}{reason[1:]}.",
                location=culprit.location,
                story=(pfor_calls.vectorized_here(vectorization, trace),),
                function=key,
                marks=tuple(
                    Mark("fallback", each.loop, f"{each.op}: {culprit.location.brief}")
                    for each, _ in group
                ),
            )
            yield offer(
                finding, partial(vectorizing.rewrite, fallback, vectorization, trace, probe)
            )


def _is_slow(fallback: Fallback, rows: int | None, asked: bool, probe: Probe) -> bool:
    """`asked`: the op is one that the user gave to `vectorized_map`, so as to have no loop."""
    if fallback.op.startswith(_SEEDED):
        return False
    if fallback.op == "L2Loss":
        return (rows or 0) >= MANY_NORMS
    if rows is None or rows >= (MIN_MAPPED_ROWS if asked else MANY_ROWS):
        return True
    graph = probe.graph(fallback.source.graph)
    node = graph.node(fallback.source)
    tensors = (*node.outputs, *(graph.by_name[p.node].outputs[p.slot] for p in node.inputs))
    largest = max(math.prod(size or 1 for size in tensor.shape or ()) for tensor in tensors)
    return rows >= MIN_SLOW_ROWS and rows * largest >= MIN_SLOW_ELEMENTS
