"""Code reads a size from `x.shape`, and that size is `None` in the graph.

`fit`, an `input_signature` and a batched dataset leave the batch size open until the graph runs.
`tf.shape(x)` gives it then. Where a tensor has no known rank at all, as after `tf.py_function` or
`tf.io.decode_image`, the finding names the line that lost it.

## Broken

```python
import tensorflow as tf

@tf.function(input_signature=[tf.TensorSpec([None, 2])])
def mean_square(x):
    rows = x.shape[0]  # the batch
    return tf.reduce_sum(x**2) / rows

result = mean_square(tf.ones((3, 2)))
```

## Fixed

```python
import tensorflow as tf

@tf.function(input_signature=[tf.TensorSpec([None, 2])])
def mean_square(x):
    rows = tf.shape(x)[0]  # the batch
    return tf.reduce_sum(x**2) / tf.cast(rows, tf.float32)

result = mean_square(tf.ones((3, 2)))
```

## Fix safety

`review`: the size becomes an integer tensor, with the value that eager code would see.
"""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import rewrite, statements
from tfdebug_ext.edits.syntax import dotted, find, keyword
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import offer
from tfdebug_ext.rules.support.scenes import Scene, scenes
from tfdebug_ext.rules.trace import sizes
from tfdebug_ext.rules.trace.promotion import Promotion
from tfdebug_ext.rules.trace.sizes import SizeRead
from tfdebug_ext.rules.trace.variables import live_sources

_NONE = r"None|partially known TensorShape|len is not well defined"
_NO_RANK = r"unknown TensorShape|unknown rank|contains no shape|Shape.* <unknown>"
_LOSE_THE_RANK = ("py_function", "numpy_function", "decode_image", "parse_tensor")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for failed in scenes(trace, probe, _NONE):
        for scene in failed.outward():
            fed = statements.feeding(scene.syntax, scene.statement)
            parts = (part for statement in fed for part in statements.header(statement))
            reads = [
                r for part in parts for r in sizes.reads(scene.syntax, part) if _is_open(scene, r)
            ]
            if reads and scene.frame.function:
                yield scene.finding(
                    "unknown-static-size",
                    f"`{scene.syntax.text(reads[0].node)}` is not known during the trace",
                    "The graph serves any size there, so Python sees `None`. `tf.shape` gives the "
                    "size when the graph runs.",
                    at=reads[0].node,
                    fixes=offer(partial(_read_at_run_time, scene, reads)),
                )
                break
    for scene in scenes(trace, probe, _NO_RANK):
        yield from _lost_rank(scene)


def _is_unknown(scene: Scene, read: SizeRead, axis: int) -> bool:
    """The tensor's name may have been bound anew, so a name that took the size is asked first."""
    statement = scene.syntax.statement_of(read.node)
    taken = statements.targets(statement) if getattr(statement, "value", None) is read.node else []
    target = (
        taken[axis if read.axis is None else 0 :][:1] if len(taken) > (read.axis is None) else []
    )
    if target and (size := scene.value(target[0])):
        return size.kind == "none"
    value = scene.value(read.tensor)
    if value is None or value.kind != "symbolic":
        return False
    return value.shape is not None and None in value.shape[axis:][:1]


def _is_open(scene: Scene, read: SizeRead) -> bool:
    if statements.is_named(read.node, "len"):
        value = scene.value(read.tensor)
        return bool(
            scene.says("len is not")
            and (value.kind == "symbolic" if value else scene.is_tensor(read.tensor))
        )
    if read.axis is not None:
        return _is_unknown(scene, read, read.axis)
    axes = range(len(value.shape or ())) if (value := scene.value(read.tensor)) else range(0)
    return any(_is_unknown(scene, read, axis) for axis in axes)


def _read_at_run_time(scene: Scene, reads: list[SizeRead]) -> Fix | None:
    syntax = scene.syntax
    promotion = Promotion(scene.trace, scene.probe, None, is_int=True, float_type=scene.float_type)
    others = sizes.reads(syntax, syntax.function_of(scene.statement) or scene.statement)
    later = (r for r in others if r.node.lineno > scene.statement.lineno and r.axis is not None)
    for read in (*reads, *(read for read in later if _is_open(scene, read))):
        parent = syntax.parent(read.node)
        if (
            read.axis is None
            and isinstance(parent, ast.Assign)
            and (name := dotted(parent.targets[0]))
        ):
            _through_a_name(scene, read, name, promotion)
        else:
            sizes.make_dynamic(syntax, read, promotion, partial(_is_unknown, scene, read))
    effect = "The size is an integer tensor, with the value that eager code would see."
    return scene.fix("Read the size with `tf.shape`", "review", effect, *promotion.edits)


def _through_a_name(scene: Scene, read: SizeRead, name: str, promotion: Promotion) -> None:
    syntax = scene.syntax
    sizes.make_dynamic(syntax, read, promotion, lambda axis: True)
    for node in find(syntax.scope_of(read.node), ast.Subscript):
        if dotted(node.value) == name and not isinstance(node.slice, ast.Slice):
            promotion.use(syntax, node)


def _lost_rank(scene: Scene) -> Iterator[Finding]:
    for syntax in reversed(live_sources(scene.trace, *scene.failure.stack)):
        for call in find(syntax.tree, ast.Call):
            scope = syntax.function_of(call) or syntax.statement_of(call)
            mended = any(
                statements.is_named(c, "set_shape", "ensure_shape") for c in find(scope, ast.Call)
            )
            if (
                not statements.is_named(call, *_LOSE_THE_RANK)
                or mended
                or keyword(call, "expand_animations")
            ):
                continue
            there = dataclasses.replace(scene, syntax=syntax)
            still = (
                partial(_decode_stills, there, call)
                if statements.is_named(call, "decode_image")
                else None
            )
            yield there.finding(
                "unknown-static-size",
                f"The result of `{dotted(call.func)}` has no known rank",
                f"Later code needs it: {scene.failure.message} State the shape with "
                "`tf.ensure_shape`.",
                at=call,
                fixes=offer(still) if still else (),
            )
            return


def _decode_stills(scene: Scene, call: ast.Call) -> Fix | None:
    edits = rewrite.set_keyword(scene.syntax, call, "expand_animations", "False")
    return scene.fix(
        "Decode still images", "review", "Of an animated GIF, only the first frame is kept.", *edits
    )
