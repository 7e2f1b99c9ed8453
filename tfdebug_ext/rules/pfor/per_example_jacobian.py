"""Per-example gradients are taken as a jacobian of the losses, which is quadratic in the batch.

For each loss, the jacobian runs the backward pass of the whole batch. Where the examples are
independent, one example at a time under `vectorized_map` gives the same numbers for a fraction of
the work. The rule replays the forward pass with the examples shuffled, to see that they are. It
speaks from 16 examples on, and warns only from 32 examples and a million stacked elements on.

## Broken

```python
import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(64, "tanh"), keras.layers.Dense(1)])

@tf.function
def gradients(x, y):
    with tf.GradientTape() as tape:
        losses = (model(x)[:, 0] - y) ** 2  # one for each example
    return tape.jacobian(losses, model.trainable_variables)

result = gradients(tf.random.normal((128, 2)), tf.zeros(128))
```

## Fixed

```python
import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(64, "tanh"), keras.layers.Dense(1)])

@tf.function
def gradients(x, y):
    def example_gradient(example):
        x, y = (part[None] for part in example)
        with tf.GradientTape() as tape:
            losses = (model(x)[:, 0] - y) ** 2  # one for each example
        return tape.gradient(losses, model.trainable_variables)

    return tf.vectorized_map(example_gradient, (x, y))

result = gradients(tf.random.normal((128, 2)), tf.zeros(128))
```

## Fix safety

`review`: the same gradients, provided that the forward pass also works on a batch of one. `LSTM`
and `GRU` become `MaskedLSTM` and `MaskedGRU`, with the same weights.

## By hand

Write a function that takes one example's gradient, and map it over the batch with
`tf.vectorized_map`.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Sequence
from functools import partial

from tfdebug_ext.analysis import flow, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.model.vectorization import Call
from tfdebug_ext.refactor import extract, jacobians
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import pfor_calls, recurrent
from tfdebug_ext.rules.support.goals import offer, program_of

MIN_EXAMPLES = 16
MIN_SLOW_EXAMPLES = 32
MIN_SLOW_ELEMENTS = 1_000_000
_NO_GAIN = ("Conv", "Depthwise", "Cudnn", "Assign", "ResourceApply", "PyFunc", "EagerPyFunc")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for call in probe.pfor.calls():
        function, losses = trace.by_key.get(call.function or 0), call.shapes[:1]
        if call.api != "jacobian" or call.eager or call.switched_off or not call.in_variables:
            continue
        if not function or not function.ran or (rows := call.rows or 0) < MIN_EXAMPLES:
            continue
        graph = probe.graph(function.key)
        if losses != ((call.rows,),) or any(n.op.startswith(_NO_GAIN) for _, n in graph.walk()):
            continue
        if not (batch := probe.pfor.batch_arguments(call.key)):
            continue
        stacked = _stacked_elements(graph, rows)
        slow = rows >= MIN_SLOW_EXAMPLES and stacked >= MIN_SLOW_ELEMENTS
        finding = Finding(
            rule="per-example-jacobian",
            family="pfor",
            severity="warning" if slow else "info",
            message="These per-example gradients are quadratic in the batch, and need not be",
            explanation=f"For each of the {rows:,} losses, the jacobian runs the backward pass of "
            f"all {rows:,} examples. No loss depends on another example, so its own is enough.",
            location=pfor_calls.locate(call, trace, probe),
            function=function.key,
        )
        yield offer(finding, partial(_one_at_a_time, call, function, batch, trace, probe))


def _stacked_elements(graph: Graph, rows: int) -> int:
    """What the forward pass's largest value becomes, with a copy for each loss."""
    forward = (n for _, n in graph.walk() if "pfor" not in n.name and "gradient" not in n.name)
    shapes = [out.shape for node in forward for out in node.outputs if out.shape]
    batched = (shape for shape in shapes if rows in shape[:2])
    return rows * max((math.prod(size or 1 for size in shape) for shape in batched), default=0)


def _one_at_a_time(
    call: Call, function: Function, batch: Sequence[str], trace: Trace, probe: Probe
) -> Fix:
    patch = Patch(program := program_of(trace, probe))
    node = pfor_calls.in_source(program, call)
    owner, last = syntax.function_of(node), syntax.statement_of(node)
    by_placeholder = {argument.placeholder: argument.parameter for argument in function.arguments}
    parts = [by_placeholder.get(placeholder) or "" for placeholder in batch]
    if not owner or owner is not syntax.function_at(function.definition) or not all(parts):
        raise Refusal("the jacobian is not in the traced function that is given the batch")
    body = syntax.body_of(owner)
    if last not in body[1:] or flow.is_conditional(node):
        raise Refusal("the jacobian is in a block or a condition")
    forward = body[: body.index(last)]
    _refuse_other_meanings(program, forward, function, probe)
    jacobians.call_instead(patch, node, "gradient")
    mapped = extract.extract_mapped(patch, forward, parts, patch.quote(node), "example_gradient")
    for name in scopes.free_reads(last):
        if name.id in scopes.bound_names(forward) and not syntax.contains(node, name):
            raise Refusal(f"line {name.lineno} needs `{name.id}` for the whole batch")
    patch.replace(node, mapped)
    changes = recurrent.mask(patch, recurrent.vectorized_loops(function.key, trace), trace, probe)
    return patch.fix(
        "Take one example's gradient under `vectorized_map`",
        "The same gradients, with work that is linear in the batch. The forward pass now sees a "
        "batch of one."
        + (" Recurrent layers become masked ones, with the same weights." if changes else ""),
        layer_changes=changes,
    )


def _refuse_other_meanings(
    program: Program, forward: Sequence[ast.stmt], function: Function, probe: Probe
) -> None:
    for call in syntax.find(forward, ast.Call):
        if symbols.called(program, call, "len") or symbols.is_method_call(call, "gradient"):
            raise Refusal(f"{syntax.brief(call)} may mean something else for a batch of one")
    for ref, node in probe.graph(function.key).walk():
        if "pfor" in ref.name or "gradient" in ref.name or ref.graph != function.key:
            continue
        # With a batch of one, a squeeze with no axes drops the batch's axis too.
        squeezes = node.op == "Squeeze" and not probe.attribute(ref, "squeeze_dims")
        flows = any(body.role != "call" for body in node.bodies)
        if (squeezes or flows) and not probe.origin(ref).layer:
            raise Refusal("the forward pass has a loop or a branch, or needs its batch size")
