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
    return tf.reduce_sum(x**2) / tf.cast(rows, x.dtype)

result = mean_square(tf.ones((3, 2)))
```

## Fix safety

`review`: the size becomes an integer tensor, with the value that eager code would see. The result
of a `tf.numpy_function` gets a `tf.ensure_shape`, where its Python function shows the shape.

## By hand

Read a size with `tf.shape(x)`, and state a lost shape with `tf.ensure_shape`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import dataflow, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.data import Feed
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import replace_call, result_shapes, sizes
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.promotion import Promotion
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.refactor.sizes import SizeRead
from tfdebug_ext.rules.support import declared, fed, losses
from tfdebug_ext.rules.support.goals import first, program_of
from tfdebug_ext.rules.support.scenes import Scene, scenes

_NONE = r"None|partially known TensorShape|len is not well defined"
_NO_RANK = r"unknown TensorShape|unknown rank|contains no shape|Shape.* <unknown>"
_CALL_PYTHON = ("tf.py_function", "tf.numpy_function")
_LOSE_THE_RANK = (*_CALL_PYTHON, "tf.io.decode_image", "tf.io.parse_tensor")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    program = program_of(trace, probe)
    for failed in scenes(trace, probe, _NONE):
        for scene in failed.outward():
            code = dataflow.feeding(program, scene.statement)
            reads = [read for read in sizes.reads(program, code) if _is_open(scene, read)]
            if reads and scene.frame.function:
                yield scene.finding(
                    "unknown-static-size",
                    f"`{syntax.text(reads[0].node)}` is not known during the trace",
                    "The graph serves any size there, so Python sees `None`. `tf.shape` gives the "
                    "size when the graph runs.",
                    at=reads[0].node,
                    goals=[partial(_read_at_run_time, scene, reads)],
                )
                break
    for scene in scenes(trace, probe, ""):
        is_fed = scene.failure.phase == "tracing" and _feed_without_a_rank(scene.failure.key, probe)
        if is_fed or scene.says(_NO_RANK):
            yield from _lost_rank(scene)


def _shape(scene: Scene, read: SizeRead) -> tuple[int | None, ...]:
    value = types.value_of(scene.program, read.tensor)
    return (value.shape or ()) if value and value.kind == "symbolic" else ()


def _is_unknown(scene: Scene, read: SizeRead, axis: int) -> bool:
    """The tensor may have no name, so a name that took the size is asked first."""
    statement = syntax.statement_of(read.node)
    taken = syntax.targets(statement) if getattr(statement, "value", None) is read.node else []
    is_whole = read.axis is None and not isinstance(read.node, ast.Subscript)
    for target in (
        taken[axis : axis + 1] if is_whole and taken[1:] else taken[: read.axis is not None]
    ):
        if seen := types.observed_values(scene.program, target):
            return seen[-1].kind == "none"
    return None in _shape(scene, read)[axis:][:1]


def _is_open(scene: Scene, read: SizeRead) -> bool:
    if read.node is read.shape and read.axis == 0:
        return bool(scene.says("len is not")) and types.is_tensor(scene.program, read.tensor)
    count = max(len(_shape(scene, read)), len(syntax.targets(syntax.statement_of(read.node))))
    return any(
        _is_unknown(scene, read, axis)
        for axis in (range(count) if read.axis is None else [read.axis])
    )


def _read_at_run_time(scene: Scene, reads: list[SizeRead]) -> Fix:
    promotion = Promotion(patch := Patch(scene.program), True, lenient=True)
    others = sizes.reads(scene.program, syntax.function_of(scene.statement) or scene.statement)
    later = (r for r in others if r.node.lineno > scene.statement.lineno and r.axis is not None)
    for read in (*reads, *(read for read in later if _is_open(scene, read))):
        sizes.make_dynamic(promotion, read, partial(_is_unknown, scene, read))
    promotion.finish("int32")
    patch.caveats.clear()  # They compare with a Python number, and this size was `None`.
    effect = "The size is an integer tensor, with the value that eager code would see."
    return patch.fix("Read the size with `tf.shape`", effect)


def _lost_rank(scene: Scene) -> Iterator[Finding]:
    program, feed = scene.program, _feed_without_a_rank(scene.failure.key, scene.probe)
    by_the_model = partial(_state_the_batches, program, feed)
    for call in reversed(symbols.all_calls_of(program, *_LOSE_THE_RANK)):
        around = syntax.find(syntax.function_of(call) or syntax.statement_of(call), ast.Call)
        mended = any(
            syntax.last_name(other.func) in ("set_shape", "ensure_shape") for other in around
        )
        if not mended and not syntax.keyword(call, "expand_animations"):
            yield scene.finding(
                "unknown-static-size",
                f"The result of `{syntax.dotted(call.func)}` has no known rank",
                f"Later code needs it: {scene.failure.message}",
                at=call,
                goals=[first(partial(_state_the_shape, program, call), by_the_model)],
            )
            return
    if feed:
        yield scene.finding(
            "unknown-static-size",
            "The dataset's elements have no known rank",
            f"`{feed.method}` needs it to build its graph: {scene.failure.message}",
            at=_losing_call(feed),
            goals=[by_the_model],
        )


def _state_the_shape(program: Program, call: ast.Call) -> Fix | None:
    patch = Patch(program)
    if symbols.called(program, call, "tf.io.decode_image"):
        replace_call.set_argument(patch, call, "expand_animations", "False")
        return patch.fix("Decode still images", "Of an animated GIF, only the first frame is kept.")
    if not symbols.called(program, call, *_CALL_PYTHON):
        return None
    result_shapes.ensure(patch, call)
    return patch.fix(
        "State the shape with `tf.ensure_shape`",
        "The shape is read from the Python function's code. "
        "If its result has another, the call raises.",
    )


def _feed_without_a_rank(failure: int, probe: Probe) -> Feed | None:
    """Returns what a Keras method was given, if it failed on a dataset that has lost a rank."""
    feed = next((clash.feed for clash in probe.data.clashes() if clash.failure == failure), None)
    is_lost = feed and feed.stages and any(part.shape is None for part in (*feed.x, *feed.y))
    return feed if is_lost else None


def _losing_call(feed: Feed) -> ast.Call | None:
    """Returns the call that made the first stage whose elements have no known rank."""
    lost = [stage for stage in feed.stages if None in stage.shapes]
    return declared.call_of(lost[-1].declared) if lost else None


def _state_the_batches(program: Program, feed: Feed | None) -> Fix | None:
    """No element is read, since that would run the user's Python once more."""
    if feed is None or (call := fed.call_of(feed)) is None:
        return None
    if (
        len(feed.inputs) != 1
        or len(feed.x) != 1
        or feed.y[1:]
        or feed.outputs[1:]
        or feed.parts > 2
    ):
        raise Refusal("the model does not declare one input and one output to take the shapes from")
    patch = Patch(program)
    tf, sizes = patch.tf(call), [None, *(feed.inputs[0].result.shape or ())[1:]]
    x = f"{tf}.ensure_shape(x, {sizes})" if feed.x[0].shape is None else "x"
    y = "y"
    if feed.y and feed.y[0].shape is None:
        wanted = list(feed.outputs[0].shape or ())[1:]
        wanted = wanted[:-1] if losses.compiled_choice(program, "sparse", feed) else wanted
        y = f"{tf}.ensure_shape(y, {[None, *wanted]})"
        if wanted in ([], [1]):
            y = f"{tf}.reshape(y, {[-1, *wanted]})"
    fed.add_stage(patch, feed, f"map(lambda x, y: ({x}, {y}))" if feed.y else f"map(lambda x: {x})")
    effect = "They are those of the model's input and output. A batch that has others raises."
    return patch.fix("State the batches' shapes", effect)
