"""A compiled function writes past the size of a `TensorArray`.

XLA cannot grow an array, and does not say so: `dynamic_size=True` is ignored, and the array keeps
its first size. With `size=0` it comes back empty.

The recorded calls are replayed without XLA to see which places they write. Where that cannot tell,
as for an index that is drawn at random, the finding is a warning.

## Broken

```python
import tensorflow as tf

@tf.function(jit_compile=True)
def running_sum(rows):
    sums = tf.TensorArray(tf.float32, size=0, dynamic_size=True)  # one for each row
    total = 0.0
    for i in tf.range(tf.shape(rows)[0]):
        total += rows[i]
        sums = sums.write(i, total)
    return sums.stack()

result = running_sum(tf.constant([1.0, 2.0, 3.0]))
```

## Fixed

```python
import tensorflow as tf

@tf.function(jit_compile=True)
def running_sum(rows):
    sums = tf.TensorArray(tf.float32, size=tf.shape(rows)[0])  # one for each row
    total = 0.0
    for i in tf.range(tf.shape(rows)[0]):
        total += rows[i]
        sums = sums.write(i, total)
    return sums.stack()

result = running_sum(tf.constant([1.0, 2.0, 3.0]))
```

## Fix safety

`safe` where the loop writes once on each of a known number of passes: the results are those of
TensorFlow without XLA. `review` where the loop can skip a write or stop early. The array then gets
room for every pass and is trimmed to what was written, and XLA reads the wrong end of a tensor so
trimmed if you index it from the back.

## By hand

Give the array a `size` that no run exceeds, count the writes, and return the count with it.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import call_named, innermost, keys, point
from tfdebug_ext.rules.support.compilations import compilations
from tfdebug_ext.rules.support.goals import offer
from tfdebug_ext.rules.support.tensor_lists import growing_arrays, sized


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        function = compilation.function
        for array in growing_arrays(function, compilation.graph, probe):
            made = innermost(probe.origin(array.made).stack, trace, function)
            write_stack = probe.origin(array.write).stack
            write = innermost(write_stack, trace, function)
            location = point(made, call_named(made, probe, "TensorArray"))
            if array.size == 0:
                outcome = "it comes back empty"
            else:
                outcome = (
                    f"its size stays {array.size}, and later writes overwrite its last element"
                )
            doubt = "" if array.certain else " This run cannot tell whether a write goes that far."
            kinds = {blocker.kind for blocker in compilation.blockers}
            # A list that is too short can also surface as an error about shapes, or a resize.
            ours = bool(kinds & {"other", "growing", "abort"}) or "TensorListResize" in str(
                compilation.failure
            )
            finding = Finding(
                rule="growing-tensorarray",
                family="loop",
                severity=compilation.severity if array.certain else "warning",
                message="XLA cannot grow this `TensorArray`",
                explanation=f"{compilation.why}, and XLA ignores `dynamic_size=True`: "
                f"{outcome}, with no error to say why.{doubt}"
                + (
                    " Here XLA crashes on it, which would end the kernel."
                    if "abort" in kinds
                    else ""
                ),
                location=location,
                story=(Step("written here", point(write, call_named(write, probe, "write"))),),
                predicted=function.predicted,
                function=function.key,
                marks=(
                    Mark("fault", array.made, f"size {array.size}: {location.brief}"),
                    Mark("fault", array.write, "writes past the end"),
                ),
                explains=keys(compilation.failure) if ours else (),
            )
            yield offer(finding, partial(sized, made, write_stack, array.element, trace, probe))
