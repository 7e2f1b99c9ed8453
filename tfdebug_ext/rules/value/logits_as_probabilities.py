"""A cross-entropy takes probabilities, and the model ends in a `Dense` with no activation.

Keras clips its outputs to between 0 and 1, so most of them get no gradient, and nothing raises.

## Broken

```python
import keras
import numpy as np

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
model.compile("sgd", "sparse_categorical_crossentropy")
model.fit(np.ones((6, 2)), np.arange(6) % 3, verbose=0)
```

## Fixed

```python
import keras
import numpy as np

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(np.ones((6, 2)), np.arange(6) % 3, verbose=0)
```

## Fix safety

Both are `review`. One tells the loss that it gets logits, and the other gives the layer its
activation, so that the model predicts probabilities.

## By hand

Pass `from_logits=True` to the loss, or end the model in a softmax or a sigmoid.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.data import Maker
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import layer_edits, losses, operands
from tfdebug_ext.rules.support.operands import Case


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for function in trace.samples:
        for part in probe.graph(function.key).parts.values():
            # Only a loss that takes probabilities clips them.
            clips = (n for n in part.nodes if n.op == "Minimum" and "gradient" not in n.name)
            for ref in (NodeRef(part.key, n.name) for n in clips if "clip_by_value" in n.name):
                if kind := losses.kind_of(probe.data.loss_around(ref) or ""):
                    case = Case(probe.data.clash_at(function.key, ref), trace, probe)
                    if case.clash.kind == "loss" and (head := _bare_head(case)):
                        yield _finding(case, head, kind)


def _bare_head(case: Case) -> Maker | None:
    """Returns the `Dense` layer whose own output the loss gets, if that has no activation."""
    given = case.clash.operands[1]
    head = case.data.layers_before(given)[0]
    made = head.declared
    is_bare = made and made.kind == "Dense" and made.setting("activation") == "linear"
    return head if is_bare and head.result.key == given.key else None


def _finding(case: Case, head: Maker, kind: losses.Kind) -> Finding:
    chosen = losses.choice(case.program, kind, case.clash.feed)
    finding = case.finding(
        "logits-as-probabilities",
        "the loss takes probabilities, and the last layer has no activation",
        "The loss clips its outputs to between 0 and 1. Those outside get no gradient, so the "
        "model learns little or nothing.",
        at=chosen or operands.place_of(head, case.probe),
        story=[operands.step("The last layer is made here", operands.place_of(head, case.probe))],
        goals=[partial(_tell_the_loss, case, chosen, kind), partial(_activate, case, head, kind)],
    )
    return replace(finding, severity="warning")


def _tell_the_loss(case: Case, chosen: losses.Choice | None, kind: losses.Kind) -> Fix:
    if chosen is None:
        raise Refusal("the place that chooses this loss is not in sight")
    patch = Patch(case.program)
    if call := syntax.call_of(chosen):
        replace_call.set_argument(patch, call, "from_logits", "True")
    else:
        name = {"sparse": "SparseCategorical"}.get(kind, kind.title()) + "Crossentropy"
        patch.replace(chosen, f"{losses.keras_of(patch, chosen)}.losses.{name}(from_logits=True)")
    effect = "The model stays as it is, and predicts logits."
    if kind == "binary":
        effect += " A metric's threshold then belongs at 0, and not at 0.5."
    return patch.fix("Tell the loss that it gets logits", effect)


def _activate(case: Case, head: Maker, kind: losses.Kind) -> Fix:
    patch, name = Patch(case.program), "sigmoid" if kind == "binary" else "softmax"
    layer_edits.set_option(patch, head.declared, "activation", f'"{name}"')
    return patch.fix(f"End the model in a {name}", "It then predicts probabilities.")
