"""A function is saved without a signature that covers its later use.

A SavedModel holds graphs, not Python. A `tf.function` without an `input_signature` is saved with
just the traces that it has: none if it was never called, and otherwise only for the exact shapes
that it has seen.

## Broken

```python
import tempfile
import tensorflow as tf

class Doubler(tf.Module):
    @tf.function  # any batch
    def __call__(self, x):
        return 2.0 * x

doubler, folder = Doubler(), tempfile.mkdtemp()
doubler(tf.ones((4, 3)))
tf.saved_model.save(doubler, folder)
result = tf.saved_model.load(folder)(tf.ones((1, 3)))
```

## Fixed

```python
import tempfile
import tensorflow as tf

class Doubler(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([None, 3], tf.float32)])  # any batch
    def __call__(self, x):
        return 2.0 * x

doubler, folder = Doubler(), tempfile.mkdtemp()
doubler(tf.ones((4, 3)))
tf.saved_model.save(doubler, folder)
result = tf.saved_model.load(folder)(tf.ones((1, 3)))
```

## Fix safety

`review`: the signature is taken from the calls that were seen, with the first size left open. The
function then refuses other types and shapes.

## By hand

Give the `tf.function` an `input_signature`, with `None` for each size that varies.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import arguments, syntax
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import TensorType
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import Exported
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import tracing
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import switches
from tfdebug_ext.rules.support.common import keys, point, severity_of
from tfdebug_ext.rules.support.goals import offer, program_of


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    failure = next(
        (
            f
            for f in trace.failures
            if re.search("matching concrete function|zero restored", f.message)
        ),
        None,
    )
    called = probe.python.restored_call()
    for save in (s for s in probe.python.saves() if not s.failed):
        loose = [function for function in save.functions if not function.declared]
        line = (
            "".join(frame.source.line(frame.line) for frame in failure.stack[-1:])
            if failure
            else ""
        )
        named = [f for f in loose if f".{f.name}(" in line] or [
            f for f in loose if f.name == "__call__"
        ]
        refused = named if failure else []
        # Helpers that the exported functions never call are left out on purpose.
        unusable = not save.has_signatures and not any(
            f.signatures or f.declared for f in save.functions
        )
        for function in refused[:1] or (loose[:1] if unusable else ()):
            given = (
                [TensorType(v.dtype or "", v.shape) for v in called] if refused and called else []
            )
            wrapper = switches.wrapper_at(
                program_of(trace, probe), function.definition, compiled=False
            )
            finding = Finding(
                rule="missing-signature",
                family="trace",
                severity=severity_of(failure) if refused else "warning",
                message=f"`{function.name}` is saved "
                + (
                    "only for the shapes that it has seen"
                    if function.signatures
                    else "with no graph"
                ),
                explanation="A SavedModel holds the traces that a function has, and cannot trace "
                "again. An `input_signature` says which arguments the saved graph must take.",
                location=point(function.definition, wrapper.node if wrapper else None),
                story=tuple(Step("saved here", frame.location()) for frame in save.stack[-1:]),
                explains=keys(failure) if refused else (),
            )
            yield offer(finding, partial(_declare, function, given, trace, probe))


def _declare(function: Exported, given: list[TensorType], trace: Trace, probe: Probe) -> Fix:
    patch, defined = Patch(program_of(trace, probe)), syntax.function_at(function.definition)
    wrapper = tracing.find_wrapper(patch, defined)
    seen = [
        [TensorType(v.dtype or "", v.shape) for _, v in signature]
        for signature in function.signatures
    ]
    if given:
        seen.append(given)
    if not seen or not defined:
        raise Refusal(f"`{function.name}` has not been called, so its shapes are not known")
    taken = arguments.signature_of(defined).parameters.values()
    wanted, tf = (
        sum(parameter.default is parameter.empty for parameter in taken),
        patch.tf(wrapper.node),
    )
    specs = []
    for index in range(wanted):
        kinds = [call[index] for call in seen if index < len(call)]
        shapes = [kind.shape or () for kind in kinds]
        if (
            len({kind.dtype for kind in kinds}) != 1
            or not kinds[0].dtype
            or len(set(map(len, shapes))) != 1
        ):
            raise Refusal("its calls differ in dtype or rank, or do not pass plain tensors")
        sizes = [
            None if not axis or len(set(found)) > 1 else found[0]
            for axis, found in enumerate(zip(*shapes, strict=True))
        ]
        specs.append(f"{tf}.TensorSpec({sizes}, {tf}.{kinds[0].dtype})")
    tracing.set_option(patch, wrapper, "input_signature", f"[{', '.join(specs)}]")
    effect = "One graph is saved, for any batch size. Other types and shapes are refused."
    return patch.fix("Give it an `input_signature`", effect)
