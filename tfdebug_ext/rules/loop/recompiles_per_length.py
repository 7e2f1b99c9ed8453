"""XLA compiles a function again for each new input length.

XLA specializes on exact shapes, even under an `input_signature` with `None` in it, and the tracing
count does not show it. Five different lengths make a finding, or twelve where they look chosen:
all multiples of 8, or used twenty times each.

## Broken

```python
import tensorflow as tf

@tf.function(jit_compile=True, input_signature=[tf.TensorSpec((2, None))])
def smooth(series):
    level = tf.zeros(2)
    for t in tf.range(tf.shape(series)[1]):
        level = 0.5 * level + series[:, t]  # newest counts most
    return level

result = [smooth(tf.ones((2, length))) for length in range(3, 9)]
```

## Fixed

```python
import tensorflow as tf
from tfdebug_ext.ops import bucketed

@bucketed(axis=1)
@tf.function(jit_compile=True, input_signature=[tf.TensorSpec((2, None))])
def smooth(series):
    level = tf.zeros(2)
    for t in tf.range(tf.shape(series)[1]):
        level = 0.5 * level + series[:, t]  # newest counts most
    return level

result = [smooth(tf.ones((2, length))) for length in range(3, 9)]
```

## Fix safety

`safe`: `bucketed` pads on the host and tells XLA the true length. It is not offered for a function
with an op that would read the padding, such as `series[:, -1]`; the finding names that op.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import partial

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import DEFINITIONS
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Argument, FirstCall, Function, Trace
from tfdebug_ext.rules.support.common import innermost, listing, offer
from tfdebug_ext.rules.support.compilations import shapes_reach_xla
from tfdebug_ext.rules.xla.switches import flag_location, wrapping_call

MIN_LENGTHS = 5
MIN_CHOSEN_LENGTHS = 12
CALLS_PER_SHAPE = 20


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for family in trace.families:
        last = family[-1]
        same = [function for function in family if function.arguments == last.arguments]
        calls = list({call.shapes: call for f in same for call in f.first_calls}.values())
        if last.bucketed or len(calls) < MIN_LENGTHS or not shapes_reach_xla(same, probe):
            continue
        varying = _varying(last, calls)
        lengths = max(varying.values(), key=len, default=[])
        is_round = all(length % 8 == 0 for length in lengths)
        well_used = sum(function.calls for function in same) >= CALLS_PER_SHAPE * len(calls)
        if len(lengths) < (MIN_CHOSEN_LENGTHS if is_round or well_used else MIN_LENGTHS):
            continue
        # An axis with a couple of sizes, like a short last batch, is not worth padding.
        axes = [axis for axis, sizes in varying.items() if len(sizes) > 2]
        where = listing(f"axis {axis} of `{a.parameter or a.placeholder}`" for a, axis in axes)
        explanation = (
            f"XLA compiles for exact shapes, and {where} took {len(lengths)} different sizes, "
            f"from {lengths[0]} to {lengths[-1]}. The {len(calls) - 1} first calls on a new shape "
            f"took {sum(call.seconds for call in calls[1:]):.1f} s, nearly all of it compiling."
        )
        fixes: tuple[Fix, ...] = ()
        if last.compiled and last.definition and _can_pad(axes):
            if refusal := _refusal(same, dict(axes), probe):
                explanation += f" `bucketed` would refuse this function: {refusal}."
            else:
                fixes = offer(partial(_bucket, last, axes, trace, probe))
        if not fixes:
            explanation += " Pad the inputs to a few fixed lengths, and mask the padding."
        yield Finding(
            rule="recompiles-per-length",
            family="loop",
            severity="warning",
            message=f"XLA compiles `{last.name}` again for each new length",
            explanation=explanation,
            location=flag_location(last.definition, trace) or innermost((), trace, last).location(),
            fixes=fixes,
            function=last.key,
        )


def _varying(
    function: Function, calls: Sequence[FirstCall]
) -> dict[tuple[Argument, int], list[int]]:
    sizes: dict[tuple[Argument, int], set[int]] = {}
    for call in calls:
        for argument, shape in zip(function.arguments, call.shapes, strict=False):
            for axis, size in enumerate(shape or ()):
                sizes.setdefault((argument, axis), set()).add(size or 0)
    return {axis: sorted(found) for axis, found in sizes.items() if len(found) > 1}


def _refusal(traces: Sequence[Function], axes: dict[Argument, int], probe: Probe) -> str | None:
    first, last = (
        [node.op for _, node in probe.graph(f.key).walk()] for f in (traces[0], traces[-1])
    )
    if first != last:
        return "its Python code depends on the length, as a `for` over `range(x.shape[1])` does"
    return probe.padding_reader(traces[-1].key, axes)


def _can_pad(axes: Sequence[tuple[Argument, int]]) -> bool:
    """`bucketed` pads one axis of each argument, and only arguments that are plain tensors."""
    parameters = [argument.parameter for argument, _ in axes]
    return None not in parameters and len(set(parameters)) == len(parameters)


def _bucket(
    function: Function, axes: Sequence[tuple[Argument, int]], trace: Trace, probe: Probe
) -> Fix | None:
    if (found := wrapping_call(function.definition, trace)) is None:
        return None
    syntax, call = found
    if [argument for argument, _ in axes] == list(function.arguments[:1]):
        setting = f"axis={axes[0][1]}"
    else:
        setting = "axis={" + ", ".join(f'"{a.parameter}": {axis}' for a, axis in axes) + "}"
    name, edits = names.ours(syntax, probe, "tfdebug_ext.ops", "bucketed")
    parent = syntax.parent(call)
    if isinstance(parent, DEFINITIONS):
        edits.append(rewrite.add_decorator(syntax, parent, f"{name}({setting})", above=call))
    elif isinstance(parent, ast.Call) and parent.func is call:
        return None  # Made anew for each call, so no bucket would be used twice.
    else:
        edits += rewrite.wrap(syntax, call, f"{name}(", f", {setting})")
    return Fix(
        "Compile once for each bucket of lengths",
        "safe",
        "The same results. Inputs are padded to a few sizes, and XLA is told their true length.",
        tuple(edits),
    )
