"""One of Keras's layers is given an input of another rank or size than it takes.

The rank or the size is followed back to the layer, the input or the data that decided it.

## Broken

```python
import keras

model = keras.Sequential([
    keras.Input((5, 2)),
    keras.layers.GRU(4),
    keras.layers.GRU(3),
])
```

## Fixed

```python
import keras

model = keras.Sequential([
    keras.Input((5, 2)),
    keras.layers.GRU(4, return_sequences=True),
    keras.layers.GRU(3),
])
```

## Fix safety

Each is `review`. It changes the earlier layer, the declared input, or this layer's padding.

## By hand

Print each layer's output shape. Keras adds the batch's axis to the shape that an input declares.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import arguments, syntax, types
from tfdebug_ext.model.data import Maker
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import declared, fed, layer_edits, operands
from tfdebug_ext.rules.support.goals import Goal
from tfdebug_ext.rules.support.operands import Case, Sizes, spelled

RULE = "layer-mismatch"
_TOO_SMALL = re.compile("negative|zero or|<= 0", re.I)


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for case in operands.cases(trace, probe, "layer"):
        clash = case.clash
        is_known = all(each.shape is not None for each in clash.operands)
        if is_known and clash.declared and clash.declared.is_stock and not clash.is_model:
            yield from filter(None, [_layer(case) if clash.wanted else _any_layer(case)])


def _layer(case: Case) -> Finding | None:
    clash, probe = case.clash, case.probe
    given, wanted = clash.operands[0], clash.wanted[0] or ()
    shape, path = given.shape or (), case.data.layers_before(given)
    taker = f"the `{clash.name}` layer"
    rows = operands.against(case.name(0, "its input"), given, f"{clash.name} takes", wanted)
    own = declared.call_of(clash.declared)
    story = [operands.step(f"The `{clash.name}` layer is made here", own)]
    if len(shape) == len(wanted):
        axis = operands.differing(shape, wanted)[0][0]
        maker = case.data.size_maker(given, axis)
        return case.finding(
            RULE,
            f"{taker} was built for size {wanted[axis]}, and is now given {shape[axis]}",
            "A layer makes its weights for the first input that it sees, and keeps to that size.",
            at=operands.place_of(maker, probe) or fed.data_place(case),
            shapes=rows,
            story=[*story, operands.size_step("its input", given, axis, probe)],
            by_hand="Give each use a layer of its own, or prepare all the data in the same way.",
        )
    ranks = [len(each.result.shape or ()) for each in path]
    cause = next(
        (m for m, rank in zip(path, ranks[1:], strict=False) if rank != len(shape)), path[-1]
    )
    least = "at least " if clash.takes_more_axes else ""
    giver = operands.subject(cause, probe)
    message = f"{taker} takes {least}{len(wanted)} axes, and {giver} gives {len(shape)}"
    words = "The batch's axis counts as one of them."
    goals: list[Goal | None] = []
    at = operands.place_of(cause, probe)
    if cause.declared and cause.declared.is_recurrent and len(shape) == len(wanted) - 1:
        words = "A recurrent layer gives only its last step, unless it has `return_sequences=True`."
        goals = [partial(_every_step, case, cause)]
    elif cause.kind == "input" and (at := layer_edits.input_place(case.program, cause)):
        words += " Keras adds that one to the shape that is declared."
        goals = [partial(_other_rank, case, cause, len(wanted) - 1)]
    elif cause.kind in ("argument", "input", "constant"):
        at = fed.data_place(case)
        goals = [partial(_last_axis, case) if len(shape) == len(wanted) - 1 else None]
    return case.finding(RULE, message, words, at or own, rows, story, goals)


def _every_step(case: Case, layer: Maker) -> Fix:
    patch = Patch(case.program)
    layer_edits.set_option(patch, layer.declared, "return_sequences", "True")
    return patch.fix("Pass on every step", "The next layer gets the whole sequence.")


def _later_data(case: Case) -> Sizes | None:
    """Returns one example's shape, by the array that a `fit` further down is to be given."""
    for call in syntax.find(syntax.tree_of(case.trace.cell), ast.Call):
        if syntax.last_name(call.func) == "fit":
            value = types.value_of(case.program, arguments.argument(case.program, call, "x", 0))
            if value and value.kind in ("array", "eager") and value.shape:
                return value.shape[1:]
    return None


def _other_rank(case: Case, model_input: Maker, rank: int) -> Fix:
    old, data = (model_input.result.shape or ())[1:], _later_data(case)
    written = layer_edits.input_shape(case.program, model_input)
    is_whole_array = written and syntax.last_name(written.node) == "shape"
    if data is not None and len(data) in (rank, rank - 1):
        sizes, why = (*data, 1)[:rank], "That suits the data that `fit` is given."
    elif len(old) == rank - 1:
        sizes, why = (*old, 1), "Each number becomes a step or a pixel with one channel."
    elif len(old) == rank + 1 and old[-1] == 1 and not is_whole_array:
        sizes, why = old[:-1], "The last axis of 1 is left out."
    elif len(old) == rank + 1:
        sizes, why = old[1:], "The first size is taken for the number of examples, and left out."
    else:
        raise Refusal("it is not clear which axes the data has")
    patch = Patch(case.program)
    layer_edits.set_input(patch, model_input, sizes)
    return patch.fix(f"Declare the input as {spelled(sizes)}", why)


def _last_axis(case: Case) -> Fix | None:
    patch, feed = Patch(case.program), case.clash.feed
    if feed is None or feed.method != "fit" or feed.has_trained:
        return None
    fed.rewrite(patch, feed, "x", lambda text, is_tensor: f"{text}[..., None]")
    effect = "Each number of an example becomes a step or a pixel with one channel."
    return patch.fix("Give the data a last axis of 1", effect)


def _any_layer(case: Case) -> Finding | None:
    """The layer does not say what it takes, so Keras's own words stand beside the inputs."""
    clash, shapes = case.clash, [each.shape or () for each in case.clash.operands]
    said = clash.message.split(" Arguments received")[0].rpartition("call(). ")[2]
    if not re.search("shape|size|dimension|rank|axis", said, re.I):
        return None
    is_small, path = _TOO_SMALL.search(said), case.data.layers_before(clash.operands[0])
    if is_small and len(path) == 1 and len(shapes[0]) == 4 and shapes[0][1] in (1, 3):
        inputs = clash.feed.inputs if clash.feed else ()
        return _channels_first(case, inputs[0] if len(inputs) == 1 else path[0])
    axes = [1] if is_small else [len(shapes[0]) - 1]
    if shapes[1:]:
        joined = clash.declared and clash.declared.setting("axis")
        differing = (a for shape in shapes for a in operands.differing(shapes[0], shape)[0])
        axes = [a for a in dict.fromkeys(differing) if a != int(joined or 0) % len(shapes[0])]
    names = [case.name(n, f"input {n + 1}") for n in range(len(shapes))]
    named = list(zip(names, clash.operands, strict=True))
    what = "inputs of these shapes" if shapes[1:] else f"an input of shape {spelled(shapes[0])}"
    return case.finding(
        RULE,
        f"the `{clash.name}` layer cannot take {what}",
        "Its window is larger than what the earlier layers have left." if is_small else said,
        at=declared.call_of(clash.declared),
        shapes=[operands.row(name, each, *axes) for name, each in named],
        story=[operands.size_step(*each, axis, case.probe) for axis in axes[:1] for each in named],
        goals=[partial(_pad, case) if is_small else None],
        by_hand="Change the layer that decides the size, or resize or pad before this one.",
    )


def _channels_first(case: Case, source: Maker) -> Finding:
    given = case.clash.operands[0]
    _, channels, *sides = given.shape or ()

    def reorder() -> Fix:
        patch = Patch(case.program)
        layer_edits.set_input(patch, source, (*sides, channels))
        title = f"Declare the input as {spelled((*sides, channels))}"
        return patch.fix(title, "The data must have its channels last too.")

    return case.finding(
        RULE,
        f"the channels seem to come first, and the `{case.clash.name}` layer takes them last",
        f"It reads this as an image of height {channels}, which is less than its window.",
        at=layer_edits.input_place(case.program, source) or fed.data_place(case),
        shapes=[operands.row(case.name(0, "its input"), given, 1)],
        goals=[reorder],
    )


def _pad(case: Case) -> Fix | None:
    """The later layers have no more room than this one, so they are padded too."""
    patch, own = Patch(case.program), case.clash.declared
    if not own or own.setting("padding") != "valid":
        return None
    layer_edits.set_option(patch, own, "padding", '"same"')
    made = layer_edits.own_call(case.program, own)
    for call in syntax.find(syntax.function_of(made) or syntax.root(made), ast.Call):
        is_later = syntax.span(call)[0] > syntax.span(made)[1]
        is_window = re.fullmatch(r"(Conv|\w+Pool(ing)?)\dD", syntax.last_name(call.func) or "")
        if is_later and is_window and "Global" not in is_window[0]:
            replace_call.set_argument(patch, call, "padding", '"same"')
    return patch.fix("Pad from this layer on", "A window may then reach past its input's edges.")
