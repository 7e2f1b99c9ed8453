"""A Keras model is given data of another shape than its input declares.

That may be one example without the batch's axis, an input that was declared with that axis, other
sizes, or another number of inputs.

## Broken

```python
import keras
import numpy as np

x, y = np.ones((8, 3)), np.ones(8)
model = keras.Sequential([keras.Input(x.shape), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(x, y, verbose=0)
```

## Fixed

```python
import keras
import numpy as np

x, y = np.ones((8, 3)), np.ones(8)
model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(x, y, verbose=0)
```

## Fix safety

Each is `review`. Where both are fair, one fix changes the input and another the data. A model that
has trained is never declared anew.

## By hand

Keras adds the batch's axis itself. Declare the shape of one example, and pass a batch of them.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.model.data import Maker
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.words import count
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import fed, layer_edits, operands
from tfdebug_ext.rules.support.goals import Goal
from tfdebug_ext.rules.support.layer_edits import NEW_WEIGHTS
from tfdebug_ext.rules.support.operands import Case, Sizes, fit, spelled

RULE = "input-mismatch"


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for case in operands.cases(trace, probe, "layer"):
        clash = case.clash
        if clash.is_model and clash.wanted and all(t.shape is not None for t in clash.operands):
            yield _shapes(case) if len(clash.wanted) == len(clash.operands) else _input_count(case)


def _size(sizes: Sizes) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def _input_count(case: Case) -> Finding:
    clash = case.clash
    takes, gets = count(len(clash.wanted), "input"), count(len(clash.operands), "array")
    rows = [operands.row(f"input {n}", m.result) for n, m in enumerate(clash.inputs, 1)]
    rows += [operands.row(f"array {n}", each) for n, each in enumerate(clash.operands[:4], 1)]
    node, feed = fed.data_node(case), clash.feed
    by_hand = "Pass one array for each input, in a list. A dataset's element is `((x1, x2), y)`."
    is_rows = len(clash.wanted) == 1 and all(
        fit(each.shape, (clash.wanted[0] or ())[1:])
        or (feed and feed.is_arrays and fit(feed.x[0].shape, (clash.wanted[0] or ())[1:]))
        for each in clash.operands
    )
    return case.finding(
        RULE,
        f"the model takes {takes}, and is given {gets}",
        "Keras takes each item of a list or a tuple for another input.",
        at=node,
        shapes=rows,
        goals=[partial(_stack, case, node) if is_rows and node else None],
        by_hand=by_hand,
    )


def _stack(case: Case, node: ast.expr) -> Fix:
    patch = Patch(case.program)
    patch.wrap(node, f"{patch.module('numpy', node, 'np')}.stack(", ")")
    return patch.fix("Stack the examples into one array", "They become the rows of one input.")


def _shapes(case: Case) -> Finding:
    clash, feed = case.clash, case.clash.feed
    pairs = enumerate(zip(clash.operands, clash.wanted, strict=True))
    index = next((n for n, (given, wanted) in pairs if not fit(given.shape, wanted)), 0)
    given, model_input = clash.operands[index], clash.inputs[index]
    name = case.name(index, "the data")
    if feed and _is_fed(case, index):
        given, name = feed.x[index], fed.name(case.program, feed, "x")
    at_input, at_data = layer_edits.input_place(case.program, model_input), fed.data_place(case)
    message, is_input, goals = _choices(case, given.shape or (), model_input, bool(at_input))
    if "single example" in message:
        at_data = operands.place(fed.data_node(case))
    return case.finding(
        RULE,
        message,
        "The first axis counts the examples. The others must be those of the model's input.",
        at=at_input if is_input else at_data,
        shapes=operands.against(name, given, "the model takes", model_input.result.shape),
        story=[
            operands.step("The input is declared here", at_input),
            operands.step("The data is made here", at_data),
        ],
        goals=goals,
        by_hand="" if is_input else "Prepare this data just as that on which the model was built.",
    )


def _is_fed(case: Case, index: int) -> bool:
    """Is the operand a batch of what `fit` was given, with no layer in between?"""
    feed, given = case.clash.feed, case.clash.operands
    if not feed or case.written.operands[index] or len(feed.x) != len(given):
        return False
    return bool(feed.x[index].shape) and len(case.data.layers_before(given[index])) == 1


def _choices(
    case: Case, shape: Sizes, model_input: Maker, is_in_sight: bool
) -> tuple[str, bool, list[Goal | None]]:
    """Returns the headline, whether it blames the input rather than the data, and the goals."""
    feed, one, own = case.clash.feed, (model_input.result.shape or ())[1:], shape[1:]
    is_new = bool(feed and feed.method == "fit" and not (feed.has_trained or feed.is_validation))
    if not is_new and (fit(shape, one) or _size(shape) == _size(one) is not None):
        single = partial(_rewrite, case, "Pass a batch of one example", *_as_batch(shape, one))
        return "the model takes a batch, and is given a single example", False, [single]
    is_free = is_in_sight and (is_new or case.clash.operands[0].is_declared)
    declare = partial(_declare, case, model_input, own) if is_free else None
    adapt = partial(_adapt, case, own, one)
    if (
        is_free
        and len(one) == len(shape)
        and fit(one[1:], own)
        and _may_declare(case, model_input, own)
    ):
        message = "the input's shape includes the batch's axis, which Keras adds itself"
        return message, True, [declare, adapt]
    message = f"the model takes examples of shape {spelled(one)}, and these are {spelled(own)}"
    if len(one) != len(own):
        add_axis = partial(_add_axis, case, model_input, own) if is_free else None
        return message, is_free, [adapt, declare, add_axis]
    # The weights of a library's model, such as `ResNet50`, are for its own number of channels.
    is_ready_made = not layer_edits.is_own_input(case.program, model_input)
    is_fixed = _is_turned(own, one) or (is_ready_made and own[-1:] != one[-1:])
    return message, is_free, [adapt] if is_fixed else [declare, adapt]


def _may_declare(case: Case, model_input: Maker, sizes: Sizes) -> bool:
    """Would the layers take an input of this rank, and give what they give now?"""
    old = len(model_input.result.shape or ())
    if len(sizes) + 1 == old:
        return True
    rank = len(sizes) + 1
    for layer in case.data.layers_after(model_input):
        made = layer.declared
        if (
            not made
            or not made.is_stock
            or ((layer.needs_rank or 0) > 2 and layer.needs_rank != rank)
        ):
            return False
        if made.kind == "Flatten" or layer.needs_rank == rank > 2:
            return True
        rank += len(layer.result.shape or ()) - old
        old = len(layer.result.shape or ())
    feed = case.clash.feed
    return bool(feed and feed.y and rank <= max(len(feed.y[0].shape or ()), 2))


def _declare(case: Case, model_input: Maker, sizes: Sizes) -> Fix:
    patch = Patch(case.program)
    if not sizes:
        sizes = (1,)
    if not _may_declare(case, model_input, sizes):
        raise Refusal("the layers after the input need another rank than the data has")
    layer_edits.set_input(patch, model_input, sizes)
    return patch.fix(f"Declare the input as {spelled(sizes)}", f"It is the data's. {NEW_WEIGHTS}")


def _add_axis(case: Case, model_input: Maker, sizes: Sizes) -> Fix | None:
    """Keras gives the data a last axis of 1 by itself, where the input has one."""
    if not sizes or len(sizes) + 2 != len(model_input.result.shape or ()):
        return None
    patch = Patch(case.program)
    layer_edits.set_input(patch, model_input, (*sizes, 1))
    effect = f"Each number of an example becomes a step or a pixel with one channel. {NEW_WEIGHTS}"
    return patch.fix(f"Declare the input as {spelled((*sizes, 1))}", effect)


def _as_batch(shape: Sizes, one: Sizes) -> tuple[str, str, str]:
    sizes = ", ".join(map(str, (1, *one)))
    if fit(shape, one):
        return "The result has one row.", "{}[None]", "{}[None]"
    return "The result has one row.", f"{{}}.reshape({sizes})", f"{{tf}}.reshape({{}}, ({sizes}))"


def _is_turned(own: Sizes, one: Sizes) -> bool:
    """Is it an image with its channels first?"""
    return len(own) == 3 and own[0] == 3 and fit((*own[1:], own[0]), one)


def _adapt(case: Case, own: Sizes, one: Sizes) -> Fix | None:
    """Brings each example to the model's shape, where there is a plain way to."""
    title = f"Bring each example to {spelled(one)}"
    before, after = ([size for size in sizes if size != 1] for sizes in (own, one))
    if _is_turned(own, one):
        forms = "{}.transpose(0, 2, 3, 1)", "{tf}.transpose({}, (0, 2, 3, 1))"
        return _rewrite(case, title, "The channels move to the last axis.", *forms)
    if _size(own) == _size(one) is not None:
        if before != after and before[1:] and after[1:]:
            raise Refusal("reshaping would mix up the axes, which seem to be in another order")
        sizes = ", ".join(map(str, (-1, *one)))
        forms = f"{{}}.reshape({sizes})", f"{{tf}}.reshape({{}}, ({sizes}))"
        return _rewrite(case, title, "Its numbers keep their order.", *forms)
    if len(one) == 3 and one[-1] == 3 and own[2:] in ((), (1,)) and fit(own[:2], one[:2]):
        grey = "{}" if own[2:] else "{}[..., None]"
        forms = f"{grey}.repeat(3, axis=-1)", f"{{tf}}.repeat({grey}, 3, axis=-1)"
        return _rewrite(case, title, "The one grey channel stands for all three.", *forms)
    if len(one) == len(own) == 3 and one[-1] == own[-1] in (1, 3) and None not in one:
        resized = f"{{tf}}.image.resize({{}}, {one[:2]})"
        return _rewrite(case, title, "Each image is resized, as float32.", resized, resized)
    return None


def _rewrite(case: Case, title: str, effect: str, for_array: str, for_tensor: str) -> Fix | None:
    patch, feed, node = Patch(case.program), case.clash.feed, case.written.operands[0]
    at = node or case.written.node
    if at is None or case.clash.operands[1:]:
        return None

    def change(text: str, is_tensor: bool) -> str:
        form = for_tensor if is_tensor else for_array
        return form.format(text, tf=patch.tf(at) if "{tf}" in form else "")

    if node and not case.clash.operands[0].is_declared:
        patch.replace(node, change(patch.operand(node), True))
    elif feed and _is_fed(case, 0):
        fed.rewrite(patch, feed, "x", change)
    else:
        return None
    return patch.fix(title, effect)
