"""A dataset's `batch` meets elements of different shapes.

The finding names the stage that batches, and the earlier stage that left the size open.

## Broken

```python
import tensorflow as tf

rows = tf.data.Dataset.range(1, 4).map(lambda n: tf.ones([n]))
result = list(rows.batch(3))
```

## Fixed

```python
import tensorflow as tf

rows = tf.data.Dataset.range(1, 4).map(lambda n: tf.ones([n]))
result = list(rows.padded_batch(3))
```

## Fix safety

It is `review`: the padding is zeros, which later code must allow for. Images for a model with a
fixed input are resized instead.

## By hand

Resize or pad each element before `batch`, or use `ragged_batch`.
"""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.data import Stage, Tensor
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import declared, fed, operands
from tfdebug_ext.rules.support.operands import Case, Sizes

_UNEVEN = re.compile(
    r"Cannot (?:batch tensors with different shapes in component (\d+)|add tensor to the batch)"
    r".*?\[([\d,]*)\].*?\[([\d,]*)\]"
)


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for case in operands.cases(trace, probe, "data", "op"):
        if said := _UNEVEN.search(case.clash.message):
            stages = case.data.stages()
            batches = [n for n, stage in enumerate(stages[:-1]) if stage.declared.kind == "batch"]
            if batches:
                shapes = [operands.read_sizes(said[n]) for n in (2, 3)]
                after = stages[batches[-1] - 1] if batches[-1] else None
                yield _finding(case, stages[batches[-1] :], after, int(said[1] or 0), shapes)


def _finding(
    case: Case,
    stages: tuple[Stage, ...],
    after: Stage | None,
    part: int,
    shapes: list[Sizes],
) -> Finding:
    call, elements = fed.stage_call(stages[0]), stages[1]

    def is_open(stage: Stage) -> bool:
        return any(shape is None or None in shape for shape in stage.shapes)

    source = next((a for a, b in itertools.pairwise(stages[1:]) if not is_open(b)), stages[-1])
    made = declared.call_of(source.declared)
    axes = operands.differing(*shapes)
    return case.finding(
        "uneven-elements",
        "the dataset's elements differ in shape, so `batch` cannot stack them",
        "A batch is one tensor, in which every example has the same shape.",
        at=fed.method_place(call) if call else None,
        shapes=[
            operands.row(name, Tensor(0, "", shape), *own)
            for name, shape, own in zip(("one element", "another"), shapes, axes, strict=True)
        ],
        story=[operands.step("They get their shapes here", made and fed.method_place(made))],
        goals=[
            partial(_map_first, case, call, after),
            partial(_even_out, case, call, elements, part, shapes),
        ],
    )


def _map_first(case: Case, call: ast.Call | None, after: Stage | None) -> Fix | None:
    """For a `map` just after the batching, which gives every example the same shape."""
    mapping = fed.stage_call(after) if after and after.declared.kind == "map" else None
    if not (call and after and mapping) or syntax.method_call(call) != ("map", mapping):
        return None
    if not isinstance(call.func, ast.Attribute) or any(
        s is None or None in s[1:] for s in after.shapes
    ):
        return None
    patch = Patch(case.program)
    mapped = f"{patch.operand(call.func.value)}.map({', '.join(patch.arguments(mapping))})"
    patch.replace(mapping, f"{mapped}.batch({', '.join(patch.arguments(call))})")
    return patch.fix("Map before batching", "The mapped function gets one example at a time.")


def _even_out(
    case: Case,
    call: ast.Call | None,
    elements: Stage,
    part: int,
    shapes: list[Sizes],
) -> Fix:
    if call is None or not isinstance(call.func, ast.Attribute):
        raise Refusal("the batching is not a line of yours")
    if None in elements.shapes or len(shapes[0]) != len(shapes[1]):
        raise Refusal("the elements' rank is not known, or not always the same")
    patch, feed, before = Patch(case.program), case.clash.feed, call.func.value
    inputs = feed.inputs if feed and part < len(feed.x) else ()
    wanted = (inputs[part].result.shape or ())[1:] if part < len(inputs) else (None,)
    if None not in wanted:
        if len(wanted) != 3 or shapes[0][-1] != shapes[1][-1] or len(elements.shapes) > 2 or part:
            raise Refusal(f"the model takes only examples of shape {operands.spelled(wanted)}")
        resized = f"{patch.tf(call)}.image.resize(x, {wanted[:2]})"
        mapped = f"x, y: ({resized}, y)" if elements.shapes[1:] else f"x: {resized}"
        patch.replace(before, f"{patch.operand(before)}.map(lambda {mapped})")
        return patch.fix("Resize the images", "Each is stretched to the model's input, as float32.")
    replace_call.remove_arguments(patch, call, "num_parallel_calls", "deterministic")
    dropped = call.args[1:2]
    for each in dropped:
        patch.replace(each, f"drop_remainder={patch.quote(each)}")
    patch.replace(call.func, f"{patch.operand(before)}.padded_batch")
    return patch.fix("Pad each batch", "Shorter elements get zeros, up to the batch's longest.")
