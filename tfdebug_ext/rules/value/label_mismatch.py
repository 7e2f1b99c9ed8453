"""A loss or a metric gets labels and predictions whose shapes do not go together.

The labels' form is held against the loss: class numbers, one-hot rows, or zeros and ones. If those
agree, the size or the axis that differs is followed back to the layer that decided it.

## Broken

```python
import keras
import numpy as np

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, activation="softmax")])
model.compile("sgd", "categorical_crossentropy")
model.fit(np.ones((6, 2)), np.arange(6) % 3, verbose=0)
```

## Fixed

```python
import keras
import numpy as np

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, activation="softmax")])
model.compile("sgd", "sparse_categorical_crossentropy")
model.fit(np.ones((6, 2)), np.arange(6) % 3, verbose=0)
```

## Fix safety

Each is `review`. It changes the loss, or the last layer's size, or the layer that keeps an axis too
many. Where two are fair, both are offered.

## By hand

Print `model.summary()`, and hold the last layer's shape against that of one batch of labels.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tfdebug_ext.model.data import Maker
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Location
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support import declared, fed, label_goals, layer_edits, losses, operands
from tfdebug_ext.rules.support.goals import Goal
from tfdebug_ext.rules.support.label_goals import Pair
from tfdebug_ext.rules.support.operands import Case, fit, spelled


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for case in operands.cases(trace, probe, "loss"):
        if (pair := _pair(case)) and (finding := _explain(pair)):
            yield finding


def _pair(case: Case) -> Pair | None:
    labels, predictions = case.clash.operands
    feed = case.clash.feed
    # Keras may have reshaped either on the way to the op that failed.
    if feed and len(feed.y) == 1 and feed.y[0].shape and not case.written.operands[0]:
        labels = case.data.in_all_data(feed.y[0], feed, is_label=True)
        predictions = feed.outputs[0] if len(feed.outputs) == 1 else predictions
    if not labels.shape or not predictions.shape:
        return None
    wanted = labels.shape[1:-1] if labels.shape[1:] and labels.shape[-1] == 1 else labels.shape[1:]
    kind = losses.kind_of(case.clash.name)
    return Pair(case, labels, predictions, wanted, predictions.shape[1:], kind)


def _explain(pair: Pair) -> Finding | None:
    wanted, given, kind = pair.wanted, pair.given, pair.kind
    feed = pair.case.clash.feed
    if not given or (feed and feed.stages and not fed.batch_stages(feed.stages)):
        return None
    if pair.case.clash.declared and pair.case.clash.declared.role == "metric":
        return _metric(pair)
    shapes = [operand.shape for operand in pair.case.clash.operands]
    if pair.case.written.operands[0] and 0 in operands.differing(*shapes)[0]:
        return None  # The numbers of rows differ, which `shape-mismatch` explains.
    is_numbers = fit(wanted, given[:-1]) and given[-1] != 1
    names_classes = kind == "categorical" or (kind == "binary" and (pair.classes or 0) > 2)
    if is_numbers and names_classes and pair.labels.is_whole is not False:
        return _numbers_for_rows(pair)
    if is_numbers and kind != "sparse":
        return _one_for_many(pair)
    if kind == "sparse" and len(wanted) == len(given) and _is_one_hot(pair):
        return _rows_for_numbers(pair)
    rank = len(wanted) + (kind == "sparse" or not wanted or (given[-1] == 1 and len(given) > 1))
    is_flat = len(pair.labels.shape or ()) == 2 and kind != "sparse"
    if len(given) > rank or (len(given) == rank > 1 and is_flat):
        return _axis_too_many(pair)
    if len(given) < rank:
        return _axis_too_few(pair)
    if kind != "sparse" and wanted and fit(wanted[:-1], given[:-1]) and not fit(wanted, given):
        return _other_width(pair)
    return _other_size(pair)


def _is_one_hot(pair: Pair) -> bool:
    labels = pair.labels
    if labels.high is None:
        return fit(pair.wanted, pair.given)
    return labels.low == 0 and labels.high <= 1 and fit(pair.wanted[:-1], pair.given[:-1])


def _finding(
    pair: Pair, message: str, words: str, at: Location | None, *goals: Goal, by_hand: str = ""
) -> Finding:
    case, head = pair.case, pair.head
    own, theirs = operands.differing(pair.labels.shape, pair.predictions.shape)
    own, theirs = ([axis for axis in axes if axis] for axes in (own, theirs))
    rows = [
        operands.row(case.name(0, "the labels"), pair.labels, *own),
        operands.row(case.name(1, "the predictions"), pair.predictions, *theirs),
    ]
    story = [
        operands.step("The loss is chosen here", pair.choice),
        operands.size_step("the predictions", pair.predictions, (theirs or [-1])[-1], case.probe),
        layer_edits.size_step(case.program, head),
    ]
    return case.finding("label-mismatch", message, words, at, rows, story, goals, by_hand)


def _at_loss(pair: Pair) -> Location | None:
    return operands.place(pair.choice)


def _at_head(pair: Pair) -> Location | None:
    return operands.place_of(pair.head, pair.case.probe)


def _metric(pair: Pair) -> Finding:
    """The loss has taken both, so neither the labels nor the model are at fault."""
    clash, made = pair.case.clash, pair.case.clash.declared
    assert made
    at = losses.metric_choice(pair.case.program, clash.feed, made)
    return _finding(
        pair,
        f"the metric `{made.kind}` cannot compare these labels with these predictions",
        "The loss takes them, and this metric wants its labels in another form.",
        operands.place(at),
        by_hand="Choose the metric for your labels' form, such as `SparseCategoricalAccuracy`. "
        "`Precision`, `Recall` and `AUC` take zeros and ones in the predictions' shape.",
    )


# The labels' form is not the loss's


def _numbers_for_rows(pair: Pair) -> Finding:
    words = (
        f"`{pair.case.clash.name}` wants a row of {pair.given[-1]} for each example, as the "
        "predictions have. Each label here is one number."
    )
    message = "the labels are class numbers, and the loss takes one-hot rows"
    return _other_form(pair, message, words, "sparse")


def _rows_for_numbers(pair: Pair) -> Finding:
    words = (
        f"`{pair.case.clash.name}` wants one number for each example. Each label here is a row of "
        f"{pair.wanted[-1]}."
    )
    message = "the labels are one-hot rows, and the loss takes class numbers"
    return _other_form(pair, message, words, "categorical")


def _other_form(pair: Pair, message: str, words: str, kind: losses.Kind) -> Finding:
    """A loss that has served for training stays, and these labels are the odd ones."""
    feed, encode = pair.case.clash.feed, partial(label_goals.encode, pair, kind == "sparse")
    if feed and (feed.has_trained or feed.is_validation):
        words += " The labels that the model has trained on are in the other form."
        return _finding(pair, message, words, _at_labels(pair), encode)
    return _finding(
        pair, message, words, _at_loss(pair), partial(label_goals.swap, pair, kind), encode
    )


# The model's output is not the labels' shape


def _one_for_many(pair: Pair) -> Finding:
    subject = operands.subject(pair.head, pair.case.probe)
    words = f"`{pair.case.clash.name}` compares them place by place, so their shapes must be equal."
    goals: list[Goal] = [partial(label_goals.one_unit, pair)]
    if pair.kind == "binary":
        goals.append(partial(label_goals.swap, pair, "sparse"))
    message = f"each example has one label, and {subject} gives {pair.given[-1]} numbers"
    return _finding(pair, message, words, _at_head(pair), *goals)


def _other_width(pair: Pair) -> Finding:
    subject = operands.subject(pair.head, pair.case.probe)
    message = f"each label has {pair.wanted[-1]} numbers, and {subject} gives {pair.given[-1]}"
    words = f"`{pair.case.clash.name}` compares them place by place, so their shapes must be equal."
    return _finding(pair, message, words, _at_head(pair), partial(label_goals.set_width, pair))


def _last_recurrent(pair: Pair) -> Maker | None:
    layers = pair.case.data.layers_before(pair.predictions)
    rank = len(pair.given) + 1
    for layer in layers:
        if len(layer.result.shape or ()) != rank:
            break
        if layer.declared and layer.declared.is_recurrent:
            return layer
    return None


def _axis_too_many(pair: Pair) -> Finding:
    probe = pair.case.probe
    words = (
        f"The model gives {spelled(pair.given)} for each example, and its label is "
        f"{spelled(pair.wanted) if pair.wanted else 'one number'}."
    )
    if recurrent := _last_recurrent(pair):
        message = f"{operands.subject(recurrent, probe)} gives every step, and the labels have none"
        goal = partial(label_goals.return_sequences, pair, recurrent, False)
        return _finding(pair, message, words, operands.place_of(recurrent, probe), goal)
    layers = pair.case.data.layers_before(pair.predictions)
    run = [m for m in layers if m.declared and m.declared.role == "layer"]
    dense = [m for m in run if m.declared and m.declared.kind == "Dense"]
    others = (m for m in run if (m.needs_rank and m.needs_rank > 2) or m.setting == "output_dim")
    stop = next((run.index(m) for m in others), len(run))
    first = _first_of_head(pair, [m for m in dense if run.index(m) < stop])
    message = f"the model ends with {len(pair.given) + 1} axes, since no layer merges them"
    words += " A `Dense` layer changes only the last axis, and keeps the others."
    goals = [partial(label_goals.merge_axes, pair, first, pools) for pools in (False, True)]
    at = operands.place_of(first, probe) if first else _at_head(pair)
    return _finding(pair, message, words, at, *goals)


def _first_of_head(pair: Pair, dense: list[Maker]) -> Maker | None:
    """Returns the head's first `Dense`, past one that declares the input."""
    calls = [(m, declared.own_call(pair.case.program, m.declared)) for m in dense]
    free = [
        m for m, call in calls if call and not any("input" in (k.arg or "") for k in call.keywords)
    ]
    return (free or dense)[-1] if dense else None


def _axis_too_few(pair: Pair) -> Finding:
    words = (
        f"The model gives {spelled(pair.given)} for each example, and its label is "
        f"{spelled(pair.wanted)}."
    )
    recurrent = _last_recurrent(pair)
    steps = pair.case.data.layers_before(recurrent.result)[1].result.shape if recurrent else None
    if recurrent and steps and fit(steps[1:2], pair.wanted[:1]):
        subject = operands.subject(recurrent, pair.case.probe)
        message = f"{subject} gives only its last step, and there is a label for each step"
        goal = partial(label_goals.return_sequences, pair, recurrent, True)
        return _finding(pair, message, words, operands.place_of(recurrent, pair.case.probe), goal)
    by_hand = (
        "See whether the labels were made one-hot twice, or whether a layer flattens too much."
    )
    message = "the labels have more axes than the model's predictions"
    return _finding(pair, message, words, _at_labels(pair) or _at_head(pair), by_hand=by_hand)


def _at_labels(pair: Pair) -> Location | None:
    feed, program = pair.case.clash.feed, pair.case.program
    node = feed and fed.argument(program, feed, "y")
    return declared.last_set(program, node) if node else None


def _other_size(pair: Pair) -> Finding | None:
    case, labels = pair.case, pair.labels.shape or ()
    sizes = (pair.predictions.shape or ())[: len(labels)]
    axes = [axis for axis in operands.differing(labels, sizes)[0] if axis]
    if not axes or (pair.kind == "sparse" and axes == [len(labels) - 1] and labels[-1] == 1):
        return None
    maker = case.data.size_maker(pair.predictions, axis := axes[0])
    message = (
        f"the predictions have size {sizes[axis]} on axis {axis}, and the labels {labels[axis]}"
    )
    words = f"That size comes from {operands.subject(maker, case.probe)}."
    by_hand = "Follow that axis through `model.summary()`. Strides and pooling shrink it."
    at = operands.place_of(maker, case.probe)
    return _finding(
        pair, message, words, at, partial(label_goals.crop, pair, maker), by_hand=by_hand
    )
