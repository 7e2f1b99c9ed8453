"""The goals that make a model's labels, its loss and its last layers agree."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tfdebug_ext.model.data import Maker, Tensor
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import fed, layer_edits, losses
from tfdebug_ext.rules.support.layer_edits import NEW_WEIGHTS
from tfdebug_ext.rules.support.operands import Case, Sizes, fit


@dataclass(frozen=True)
class Pair:
    """The labels and the predictions that a loss or a metric refused."""

    case: Case
    labels: Tensor
    """With the range of all of them, where that is known."""
    predictions: Tensor
    wanted: Sizes
    """One example's labels, less any last axis of 1."""
    given: Sizes
    """One example's predictions."""
    kind: losses.Kind | None

    @property
    def head(self) -> Maker:
        return self.case.data.size_maker(self.predictions, -1)

    @property
    def choice(self) -> losses.Choice | None:
        clash = self.case.clash
        return self.kind and losses.choice(self.case.program, self.kind, clash.feed, clash.declared)

    @property
    def classes(self) -> int | None:
        """How many the labels name, if they are class numbers."""
        labels = self.labels
        is_ids = labels.is_whole and labels.is_complete and (labels.low or 0) >= 0
        return int(labels.high or 0) + 1 if is_ids else None


def encode(pair: Pair, as_rows: bool) -> Fix | None:
    patch, feed, width = Patch(pair.case.program), pair.case.clash.feed, pair.given[-1]
    at, is_column = pair.case.written.node, (pair.labels.shape or ())[1:][-1:] == (1,)
    is_sized = (pair.classes or 0) <= (width or 0) if as_rows else fit(pair.wanted, pair.given)
    if not (feed and at and is_sized) or (pair.kind == "binary" and not feed.has_trained):
        return None
    tf = patch.tf(at)

    def change(text: str, is_tensor: bool) -> str:
        if not as_rows:
            return f"{tf}.argmax({text}, axis=-1)"
        text = f"{text}[..., 0]" if is_column else text
        text = text if "int" in pair.labels.dtype else f"{tf}.cast({text}, {tf}.int32)"
        return f"{tf}.one_hot({text}, {width})"

    fed.rewrite(patch, feed, "y", change)
    title = "Make the labels one-hot" if as_rows else "Turn the labels into class numbers"
    return patch.fix(title, "The loss and the model stay as they are.")


def swap(pair: Pair, kind: losses.Kind) -> Fix:
    assert pair.kind
    patch, head, effect = Patch(pair.case.program), pair.head, ""
    if pair.labels.dtype == "string":
        raise Refusal("the labels are strings, which no loss takes")
    losses.swap(patch, pair.choice, pair.kind, kind, pair.case.clash.feed)
    needed = pair.wanted[-1] if kind == "categorical" else pair.classes
    if needed and (
        needed > (pair.given[-1] or 0) or (kind == "categorical" and needed != pair.given[-1])
    ):
        layer_edits.set_size(patch, head, needed)
        effect = f" The last layer gets {needed} units, one for each class. {NEW_WEIGHTS}"
    if pair.kind == "binary" and head.declared and head.declared.setting("activation") == "sigmoid":
        layer_edits.set_option(patch, head.declared, "activation", '"softmax"')
        effect += " A softmax takes the sigmoid's place, so the classes exclude each other."
    what = "class numbers" if kind == "sparse" else "one-hot rows"
    return patch.fix(f"Use the loss for {what}", f"The labels stay as they are.{effect}")


def one_unit(pair: Pair) -> Fix:
    patch, made = Patch(pair.case.program), pair.head.declared
    if pair.kind == "categorical":
        raise Refusal("the labels are not whole numbers, so they name no class")
    layer_edits.set_size(patch, pair.head, 1)
    if made and made.setting("activation") == "softmax":
        layer_edits.set_option(patch, made, "activation", '"sigmoid"' if pair.kind else "None")
    meaning = "It is the probability of class 1. " if pair.kind else ""
    return patch.fix("Predict one number", meaning + NEW_WEIGHTS)


def set_width(pair: Pair) -> Fix | None:
    patch, width, feed = Patch(pair.case.program), pair.wanted[-1], pair.case.clash.feed
    if width is None:
        return None
    if feed and feed.has_trained:
        raise Refusal(
            "the model has trained on labels of its own width",
            "Encode these labels with as many classes as those that it trained on.",
        )
    layer_edits.set_size(patch, pair.head, width)
    return patch.fix(f"Set the layer's `{pair.head.setting}` to {width}", NEW_WEIGHTS)


def merge_axes(pair: Pair, first: Maker | None, pools: bool) -> Fix | None:
    between, program = pair.given[:-1], pair.case.program
    if (pools and len(between) > 3) or (not pools and None in between):
        return None
    if not first:
        raise Refusal("the model does not end in a `Dense` layer")
    layer = f"GlobalAveragePooling{len(between)}D()" if pools else "Flatten()"
    patch = Patch(program)
    layer_edits.insert_before(patch, first.declared, layer)
    size = math.prod(size or 1 for size in between)
    effect = (
        "It averages over those axes." if pools else f"The next layer sees {size} times as much."
    )
    return patch.fix(f"Put `{layer}` before the head", f"{effect} {NEW_WEIGHTS}")


def return_sequences(pair: Pair, layer: Maker, value: bool) -> Fix:
    patch = Patch(pair.case.program)
    layer_edits.set_option(patch, layer.declared, "return_sequences", str(value))
    title = "Predict at every step" if value else "Predict from the last step"
    return patch.fix(title, NEW_WEIGHTS)


def crop(pair: Pair, maker: Maker) -> Fix | None:
    """Pooling rounds an odd size up, so that scaling up again gives a little too much."""
    kind, head = maker.declared.kind if maker.declared else "", pair.head.declared
    sizes = zip(pair.given[:-1], (pair.labels.shape or ())[1:], strict=False)
    spare = [(0, given - wanted) if given and wanted else (0, 0) for given, wanted in sizes]
    is_little = all(
        0 <= extra < (size or 1) / 4 for (_, extra), size in zip(spare, pair.given, strict=False)
    )
    if not (
        kind.startswith("UpSampling") and is_little and head and head.kind == f"Conv{len(spare)}D"
    ):
        return None
    patch = Patch(pair.case.program)
    layer_edits.insert_before(
        patch, head, f"Cropping{len(spare)}D({tuple(spare) if spare[1:] else spare[0]})"
    )
    return patch.fix("Cut off the extra places", "They lie at the end, where the pooling padded.")
