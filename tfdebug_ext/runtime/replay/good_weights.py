"""Finds the values that a run's variables had just before a NaN spoilt them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tfdebug_ext.model.values import KERAS_STEPS
from tfdebug_ext.runtime.graphs.finite import count_bad
from tfdebug_ext.runtime.record.batches import Batches
from tfdebug_ext.runtime.record.windows import Window
from tfdebug_ext.runtime.replay.incidents import Incident


class GoodWeights(NamedTuple):
    step: int
    """They are as this step found them."""
    values: dict[int, Any]
    """By the id of the variable's handle."""
    harmed: list[int]
    """Those that were spoilt, the earliest first."""


def find(incidents: Sequence[Incident], suspects: Sequence[Window]) -> GoodWeights | None:
    """Returns None if no variable was spoilt, or if the copy that was kept is spoilt too.

    An optimizer outside the function spoils the weights only after the call with the bad gradient.
    """
    ruins = [each for each in incidents if each.harms == "variables"]
    outside = (i for i in incidents if i.is_grave and i.call.trace.name not in KERAS_STEPS)
    ruin = ruins[0] if ruins else next(outside, None)
    if ruin is None or ruin.state is None or (window := ruin.call.window()) is None:
        return None
    later = [each for each in suspects if each.number >= window.number]
    harmed = list(dict.fromkeys([*ruin.variables, *(k for w in later for k in sorted(w.harmed))]))
    call, state = ruin.call, ruin.state
    values, batch = dict(state.values), state.batch
    if state.drawn or ruin.origin is None or any(value is None for value in values.values()):
        call = next(each for each in window.calls if each.trace.name == call.trace.name)
        values, batch = window.checkpoint, 0
    if any(any(count_bad(values.get(key))) for key in ruin.variables) or not harmed:
        return None
    for each in later:  # Other functions' variables, such as a target network's.
        values = {k: v for k, v in each.checkpoint.items() if not count_bad(v)[0]} | values
    is_counted = isinstance(window.batches, Batches)
    step = window.steps_before + batch + 1 if is_counted else call.number
    return GoodWeights(step, {k: v for k, v in values.items() if v is not None}, harmed)
