"""A loss that takes logits is given probabilities, so a softmax or a sigmoid is applied twice.

The loss then has a floor, and its gradients are weak. Keras notices and makes up for it where the
activation's output reaches the loss untouched, and that is no alarm.

## Broken

```python
import keras
import tensorflow as tf

w = tf.Variable(tf.eye(3))
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

@tf.function
def score(frames, labels):
    return loss(labels, tf.reduce_mean(tf.nn.softmax(frames @ w), axis=1))

result = score(tf.ones((2, 4, 3)), tf.constant([0, 1]))
```

## Fixed

```python
import keras
import tensorflow as tf

w = tf.Variable(tf.eye(3))
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=False)

@tf.function
def score(frames, labels):
    return loss(labels, tf.reduce_mean(tf.nn.softmax(frames @ w), axis=1))

result = score(tf.ones((2, 4, 3)), tf.constant([0, 1]))
```

## Fix safety

It is `review`: the loss and its gradients change. The model's outputs stay probabilities.

## By hand

Leave the activation out and pass the logits, or tell the loss that it gets probabilities.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfdebug_ext.analysis import arguments, syntax
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph, Node, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import losses, operands
from tfdebug_ext.rules.support.op_places import place_of
from tfdebug_ext.rules.support.operands import Case

_KEEP_PROBABILITIES = (
    *("Identity", "Reshape", "Squeeze", "ExpandDims", "Cast", "Transpose", "StridedSlice"),
    *("Mean", "GatherV2", "ConcatV2", "Pack", "EnsureShape"),
)


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for function in trace.samples:
        for part in probe.graph(function.key).parts.values():
            for node in part.nodes:
                if _takes_logits(node) and (squashed := _activation(node, part)):
                    ref = NodeRef(part.key, node.name)
                    case = Case(probe.data.clash_at(function.key, ref), trace, probe)
                    if case.clash.kind == "loss":
                        yield _finding(case, NodeRef(part.key, squashed.name), squashed.op.lower())


def _takes_logits(node: Node) -> bool:
    """A sigmoid's cross-entropy has no op of its own, and begins by comparing its logits with 0."""
    is_logistic = node.op == "GreaterEqual" and "logistic_loss" in node.name
    is_softmax = node.op.endswith("SoftmaxCrossEntropyWithLogits")
    return (is_logistic or is_softmax) and "gradient" not in node.name


def _activation(loss: Node, graph: Graph) -> Node | None:
    """Returns the softmax or the sigmoid that all of the loss's logits come from."""
    pending, found = [graph.by_name[loss.inputs[0].node]], []
    for node in pending:
        if node.op in _KEEP_PROBABILITIES:
            many = node.inputs[: -1 if node.op == "ConcatV2" else None if node.op == "Pack" else 1]
            pending += (graph.by_name[port.node] for port in many)
        else:
            found.append(node)
    return found[0] if all(node.op in ("Softmax", "Sigmoid") for node in found) else None


def _finding(case: Case, activation: NodeRef, name: str) -> Finding:
    clash = case.clash
    kind = losses.kind_of(clash.name)
    is_keras = "with_logits" not in clash.name
    chosen = losses.choice(case.program, kind, clash.feed) if kind and is_keras else None
    flag = losses.logits_flag(case.program, chosen)
    function = case.trace.by_key.get(clash.function or 0)
    squashed = place_of(activation, function, case.trace, case.probe).location
    finding = case.finding(
        "probabilities-as-logits",
        f"the loss takes logits, and is given the probabilities from a {name}",
        f"It applies a {'sigmoid' if kind == 'binary' else 'softmax'} of its own to numbers that "
        "lie between 0 and 1 already. So it cannot fall near 0, and its gradients are weak.",
        at=flag,
        shapes=[operands.row(case.name(1, "the predictions"), clash.operands[1])],
        story=[Step(f"The {name} is applied here", squashed)],
        goals=[partial(_tell_the_loss, case, chosen) if is_keras else partial(_undo, case, kind)],
    )
    return replace(finding, severity="warning")


def _tell_the_loss(case: Case, chosen: losses.Choice | None) -> Fix:
    patch = Patch(case.program)
    losses.take_probabilities(patch, chosen)
    return patch.fix("Tell the loss that it gets probabilities", "The model stays as it is.")


def _undo(case: Case, kind: losses.Kind | None) -> Fix:
    patch, node = Patch(case.program), case.written.operands[1]
    if node is None:
        raise Refusal("the logits have no expression of their own on that line")
    tf = patch.tf(node)
    if isinstance(node, ast.Call) and syntax.last_name(node.func) in ("softmax", "sigmoid"):
        if (logits := arguments.argument(case.program, node, "logits", 0)) is None:
            raise Refusal("the logits have no expression of their own on that line")
        patch.replace(node, patch.quote(logits))
        return patch.fix("Pass the logits", "The loss applies the activation itself.")
    if kind == "binary":
        raise Refusal("the sigmoid is applied elsewhere, and other code may need its result")
    patch.wrap(node, f"{tf}.math.log({tf}.maximum(", ", 1e-7))")
    return patch.fix("Pass their logarithm", "A softmax turns that back into these probabilities.")
