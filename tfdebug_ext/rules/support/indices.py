"""Explains an index or a label that is out of range, whether that raised or XLA hid it."""

from __future__ import annotations

from functools import partial

from tfdebug_ext.model.data import Maker, Tensor
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.words import count, number
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import declared, fed, layer_edits, operands
from tfdebug_ext.rules.support.operands import Case

MAX_SPARE = 20
"""A layer is not widened to more than so many times its size: such numbers are no classes."""


def explain(case: Case, rule: str, prefix: str = "") -> Finding | None:
    clash, is_label = case.clash, case.clash.kind == "loss" or "Entropy" in case.clash.name
    limit = clash.limit
    if limit is None or limit.axis is None or len(clash.operands) < 2:
        return None
    position = 0 if clash.kind == "loss" else 1
    batch, size = clash.operands[position], (limit.result.shape or ())[limit.axis]
    if size is None or batch.low is None or batch.high is None:
        return None
    if batch.low >= 0 and batch.high < size:
        return None
    seen = case.data.in_all_data(batch, clash.feed, is_label)
    low, high = seen.low or 0, seen.high or 0
    name = (
        "the labels" if is_label else "the ids" if limit.setting == "input_dim" else "the indices"
    )
    is_declared = limit.kind in ("layer", "variable")
    holder = operands.subject(limit, case.probe) if is_declared else f"`{case.name(1 - position)}`"
    places = count(size, "unit" if limit.setting == "units" else "column" if is_label else "row")
    message = f"{name} reach {number(high if high >= size else low)}, and {holder} has {places}"
    part = "" if seen.is_complete else "in the part that was read "
    words = (
        f"{prefix}{name.capitalize()} must be whole numbers from 0 to {size - 1}, and {part}they "
        f"run from {number(low)} to {number(high)}."
    )
    by_hand = ""
    if not seen.is_whole:
        message = f"{holder} looks up whole numbers, and is given measurements"
        by_hand = (
            "Feed measurements to a layer such as `Dense`, or put them in numbered bins first."
        )
        if is_label:
            message = "the loss takes class numbers, and the labels are not whole numbers"
            by_hand = "For a quantity, use a loss such as `mse` with one unit and no softmax."
    elif low < 0:
        by_hand = (
            "Number them from 0. If a negative one marks padding, mask it or `ignore_class` it."
        )
    own = fed.name(case.program, clash.feed, "y" if is_label else "x") if clash.feed else name
    at = operands.place_of(limit, case.probe) if is_declared else None
    table = case.data.table_before(batch)
    if table and table.setting("default_value") == low < 0:
        at = operands.place(declared.call_of(table))
        message = f"the table gives {number(low)} for a key that it lacks, which is no index"
        by_hand = "Keep a row for unknown keys, and make its number the table's `default_value`."
    return case.finding(
        rule,
        message,
        words,
        at=at,
        shapes=[
            operands.row(own if clash.feed else case.name(position, name), seen),
            operands.row(holder.replace("`", ""), limit.result, limit.axis),
        ],
        story=[layer_edits.size_step(case.program, limit) if is_declared else _step(limit, case)],
        goals=[
            partial(_widen, case, limit, seen, size, is_label),
            partial(_shift, case, seen, size) if is_label else None,
        ],
        by_hand=by_hand,
    )


def _step(limit: Maker, case: Case) -> Step | None:
    subject = operands.subject(limit, case.probe)
    return operands.step(f"Its size comes from {subject}", operands.place_of(limit, case.probe))


def _widen(case: Case, limit: Maker, seen: Tensor, size: int, is_label: bool) -> Fix | None:
    needed = int(seen.high or 0) + 1
    if not seen.is_whole or (seen.low or 0) < 0 or limit.setting is None:
        return None
    if not seen.is_complete and needed != size + 1:
        raise Refusal(
            "only a part of the data was seen, so the size that all of it needs is unknown"
        )
    if is_label and needed > MAX_SPARE * size and needed > 200:
        raise Refusal(f"labels up to {needed - 1} do not look like the numbers of classes")
    patch = Patch(case.program)
    layer_edits.set_size(patch, limit, needed)
    effect = f"There is a place for each number from 0 to {needed - 1}. {layer_edits.NEW_WEIGHTS}"
    if is_label and limit.declared and limit.declared.setting("activation") == "sigmoid":
        layer_edits.set_option(patch, limit.declared, "activation", '"softmax"')
    return patch.fix(f"Set the layer's `{limit.setting}` to {needed}", effect)


def _shift(case: Case, seen: Tensor, size: int) -> Fix | None:
    low, high, feed = int(seen.low or 0), int(seen.high or 0), case.clash.feed
    if not (feed and seen.is_whole and seen.is_complete and low > 0 and high - low + 1 == size):
        return None
    patch = Patch(case.program)
    fed.rewrite(patch, feed, "y", lambda text, is_tensor: f"{text} - {low}")
    effect = (
        f"Class {low} becomes class 0, so add {low} to a prediction to get the old number back."
    )
    return patch.fix("Number the labels from 0", effect)
