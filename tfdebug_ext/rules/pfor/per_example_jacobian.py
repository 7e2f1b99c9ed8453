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
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Sequence
from functools import partial

from tfdebug_ext.edits import blocks, names, rewrite
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import find, last_name
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.model.vectorization import Call
from tfdebug_ext.rules.support import pfor_calls as calls
from tfdebug_ext.rules.support import recurrent
from tfdebug_ext.rules.support.common import offer

MIN_EXAMPLES = 16
MIN_SLOW_EXAMPLES = 32
MIN_SLOW_ELEMENTS = 1_000_000
_NO_GAIN = ("Conv", "Depthwise", "Cudnn", "Assign", "ResourceApply", "PyFunc", "EagerPyFunc")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for call in probe.pfor.calls():
        function, losses = trace.by_key.get(call.function or 0), call.shapes[:1]
        if call.api != "jacobian" or call.eager or call.switched_off or not call.in_variables:
            continue
        if not function or not function.ran or (call.rows or 0) < MIN_EXAMPLES:
            continue
        graph = probe.graph(function.key)
        if losses != ((call.rows,),) or any(n.op.startswith(_NO_GAIN) for _, n in graph.walk()):
            continue
        if not (batch := probe.pfor.batch_arguments(call.key)):
            continue
        rows = call.rows or 0
        stacked = _stacked_elements(graph, rows)
        slow = rows >= MIN_SLOW_EXAMPLES and stacked >= MIN_SLOW_ELEMENTS
        yield Finding(
            rule="per-example-jacobian",
            family="pfor",
            severity="warning" if slow else "info",
            message="These per-example gradients are quadratic in the batch, and need not be",
            explanation=f"For each of the {rows:,} losses, the jacobian runs the backward pass of "
            f"all {rows:,} examples. No loss depends on another example, so one will do.",
            location=calls.locate(call, trace, probe),
            fixes=offer(partial(_one_at_a_time, call, function, batch, trace, probe)),
            function=function.key,
        )


def _stacked_elements(graph: Graph, rows: int) -> int:
    """What the forward pass's largest value becomes, with a copy for each loss."""
    forward = (n for _, n in graph.walk() if "pfor" not in n.name and "gradient" not in n.name)
    shapes = [out.shape for node in forward for out in node.outputs if out.shape]
    batched = (shape for shape in shapes if rows in shape[:2])
    return rows * max((math.prod(size or 1 for size in shape) for shape in batched), default=0)


def _one_at_a_time(
    call: Call, function: Function, batch: Sequence[str], trace: Trace, probe: Probe
) -> Fix:
    syntax, node = calls.in_source(call, probe)
    owner, last = syntax.function_of(node), syntax.statement_of(node)
    by_placeholder = {argument.placeholder: argument.parameter for argument in function.arguments}
    parts = [by_placeholder.get(placeholder) or "" for placeholder in batch]
    if owner is None or owner.name != function.name or last not in owner.body or not all(parts):
        raise CannotEdit("the jacobian is not in the traced function's own body")
    plain = isinstance(node.func, ast.Attribute) and len(node.args) == 2 and not node.keywords
    first = rewrite.first_statement(owner)
    forward = owner.body[owner.body.index(first) : owner.body.index(last)]
    if not plain or getattr(last, "value", None) is not node or not forward:
        raise CannotEdit("the jacobian has options, or is part of an expression")
    assert isinstance(node.func, ast.Attribute)
    body = blocks.joined(blocks.piece(syntax, statement) for statement in forward)
    later = owner.body[owner.body.index(last) + 1 :]
    rebound = body.writes & {argument.parameter for argument in function.arguments} - set(parts)
    if rebound or any(blocks.reads_of(s) & body.writes - blocks.writes_of(last) for s in later):
        raise CannotEdit("later code needs the forward pass of the whole batch")
    _refuse_other_meanings(forward, function, probe)
    tf, edits = names.tensorflow(syntax, probe)
    helper, example = names.unused(syntax, "example_gradient"), names.unused(syntax, "example")
    indent = rewrite.indentation(syntax, first)
    unit, listed = indent.removeprefix(rewrite.indentation(syntax, owner)), ", ".join(parts)
    unpack = f"(part[None] for part in {example})" if len(parts) > 1 else f"{example}[None]"
    arguments = ", ".join(map(syntax.text, node.args))
    inner = (
        f"{listed} = {unpack}",
        *body.lines,
        f"return {syntax.text(node.func.value)}.gradient({arguments})",
    )
    lines = [f"def {helper}({example}):", *blocks.indented(blocks.Piece(inner), unit).lines, ""]
    mapped = f"{tf}.vectorized_map({helper}, {f'({listed})' if len(parts) > 1 else listed})"
    end = forward[-1].end_lineno or forward[-1].lineno
    edits = [
        *edits,
        rewrite.replace_lines(syntax, blocks.first_line(syntax, first), end, indent, lines),
        rewrite.replace(syntax, node, mapped),
    ]
    looped = [
        layer
        for layer in trace.layer_calls
        if layer.function == function.key and layer.vectorized and not layer.layer.setting("unroll")
        if not layer.layer.kind.startswith("Masked")
    ]
    swap = recurrent.masked(looped, trace, probe) if looped else None
    if looped and swap is None:
        raise CannotEdit("pfor could not differentiate this layer's loop")
    return Fix(
        "Take one example's gradient under `vectorized_map`",
        "review",
        "The same gradients, with work that is linear in the batch. The forward pass now sees a "
        "batch of one." + (f" {swap.title}, with the same weights." if swap else ""),
        (*edits, *(swap.edits if swap else ())),
        swap.layer_changes if swap else (),
    )


def _refuse_other_meanings(forward: Sequence[ast.stmt], function: Function, probe: Probe) -> None:
    used = {last_name(call.func) for statement in forward for call in find(statement, ast.Call)}
    if any(find(statement, ast.Return) for statement in forward) or {"len", "gradient"} & used:
        raise CannotEdit("the forward pass may read the batch size")
    for ref, node in probe.graph(function.key).walk():
        if "pfor" in ref.name or "gradient" in ref.name or ref.graph != function.key:
            continue
        # With a batch of one, a squeeze with no axes drops the batch's axis too.
        squeezes = node.op == "Squeeze" and not probe.attribute(ref, "squeeze_dims")
        flows = any(body.role != "call" for body in node.bodies)
        if (squeezes or flows) and not probe.origin(ref).layer:
            raise CannotEdit("the forward pass has a loop or a branch, or needs its batch size")
