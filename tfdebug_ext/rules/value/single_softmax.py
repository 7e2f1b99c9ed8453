"""A softmax runs over a layer's single unit, so it always gives 1.

A size of 1 that comes from the data, such as attention to one key, is no alarm.

## Broken

```python
import keras
import numpy as np

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, activation="softmax")])
model.compile("sgd", "binary_crossentropy")
model.fit(np.ones((4, 2)), np.arange(4) % 2, verbose=0)
```

## Fixed

```python
import keras
import numpy as np

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, activation="sigmoid")])
model.compile("sgd", "binary_crossentropy")
model.fit(np.ones((4, 2)), np.arange(4) % 2, verbose=0)
```

## Fix safety

It is `review`. One score for each example gets a sigmoid, and the loss for two classes. One score
for each step gets its softmax over the steps.

## By hand

Use a sigmoid for two classes, one unit for each class for more, and no activation for a quantity.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfdebug_ext.analysis import arguments, syntax
from tfdebug_ext.model.data import Maker, Tensor
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import declared, layer_edits, losses, operands
from tfdebug_ext.rules.support.operands import Case

_OPS = ("Softmax", "LogSoftmax", "SoftmaxCrossEntropyWithLogits")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    told = set()
    for function in trace.samples:
        graph = probe.graph(function.key)
        for ref, node in graph.walk() if function.ran else ():
            if node.op not in _OPS or "gradient" in node.name:
                continue
            port, is_loss = node.inputs[0], "Entropy" in node.op
            if not is_loss and (graph.input_type(ref, 0).shape or (0,))[-1] != 1:
                continue
            case = Case(probe.data.clash_at(function.key, ref), trace, probe)
            scores = probe.data.tensor(NodeRef(ref.graph, port.node), port.slot)
            scores = case.clash.operands[1] if case.clash.kind == "loss" else scores
            if (scores.shape or (0,))[-1] != 1:
                continue
            maker = probe.data.size_maker(scores, -1)
            place = operands.place_of(maker, probe) or maker.declared
            if (maker.setting or maker.kind == "variable") and place not in told:
                told.add(place)
                yield _finding(case, scores, maker)


def _finding(case: Case, scores: Tensor, maker: Maker) -> Finding:
    is_own = maker.declared and maker.declared.setting("activation") == "softmax"
    written = None if is_own or case.clash.kind == "loss" else _softmax_call(case)
    subject = operands.subject(maker, case.probe)
    has_steps = len(scores.shape or ()) == 3
    goal = (
        partial(_over_steps, case, written)
        if has_steps
        else partial(_sigmoid, case, maker, written)
    )
    finding = case.finding(
        "single-softmax",
        f"a softmax over the single unit of {subject} is always 1",
        "A softmax makes the numbers along its axis add up to 1. With one number there, its result "
        "does not depend on the weights or on the data.",
        at=written or operands.place_of(maker, case.probe),
        shapes=[operands.row("the scores", scores, -1)],
        goals=[goal],
    )
    return replace(finding, severity="warning")


def _softmax_call(case: Case) -> ast.Call | None:
    node = case.clash.node
    stock = case.probe.origin(node).stock_call if node else None
    if stock:
        return declared.own_call(case.program, case.data.layer_of(stock[0]))
    call = case.written.node
    return call if isinstance(call, ast.Call) and syntax.last_name(call.func) == "softmax" else None


def _over_steps(case: Case, call: ast.Call | None) -> Fix:
    if call is None or (syntax.last_name(call.func) or "").lower() != "softmax":
        raise Refusal(
            "this softmax has no `axis`", "Follow the layer with `Softmax(axis=1)` instead."
        )
    patch = Patch(case.program)
    replace_call.set_argument(patch, call, "axis", "1")
    return patch.fix("Take the softmax over the steps", "The steps' weights add up to 1.")


def _sigmoid(case: Case, maker: Maker, call: ast.Call | None) -> Fix:
    patch, program, feed = Patch(case.program), case.program, case.clash.feed
    labels = case.data.in_all_data(feed.y[0], feed, True) if feed and len(feed.y) == 1 else None
    if labels is None or labels.low is None or labels.low < 0 or (labels.high or 0) > 1:
        raise Refusal("the labels are not known to be zeros and ones")
    if call and syntax.last_name(call.func) == "Activation" and call.args:
        patch.replace(call.args[0], '"sigmoid"')
    elif call:
        raise Refusal("the softmax is not a layer's `activation`")
    elif maker.declared and maker.declared.setting("activation") == "softmax":
        made = layer_edits.own_call(program, maker.declared)
        old = arguments.argument(program, made, "activation")
        quote = syntax.text(old)[0] if isinstance(old, ast.Constant) else '"'
        replace_call.set_argument(patch, made, "activation", f"{quote}sigmoid{quote}")
    effect = "The output is the probability of class 1."
    if chosen := losses.compiled_choice(program, "categorical", feed):
        losses.swap(patch, chosen, "categorical", "binary", feed)
        effect += " The loss becomes the one for two classes."
    return patch.fix("Use a sigmoid for two classes", effect)
