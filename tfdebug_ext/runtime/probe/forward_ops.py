"""From an op of a backward pass to its forward op, and to what that was given."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfdebug_ext.model.reachable import reachable
from tfdebug_ext.runtime.graphs.finite import count_bad
from tfdebug_ext.runtime.graphs.graphs import Graphs, ancestors
from tfdebug_ext.runtime.probe.origins import Origins
from tfdebug_ext.runtime.replay.blame import ELEMENTWISE
from tfdebug_ext.runtime.replay.interpreter import Values
from tfdebug_ext.runtime.replay.line_values import as_real
from tfdebug_ext.runtime.replay.lines import GRADIENT_SCOPE
from tfdebug_ext.runtime.replay.rerun import Rerun


def _is_forward(op: Any) -> bool:
    return not GRADIENT_SCOPE.search(op.name)


def forward_op(op: Any, origins: Origins) -> Any:
    """Returns the op whose gradient this one is part of, or None."""
    if (forward := origins.forward_op(op)) is not None:
        return forward
    # The trace was not watched. The gradient function's name tells the kind of the forward op, and
    # the forward tensors that it reads tell which one.
    functions = [frame.name for frame in op.traceback or () if "Grad" in frame.name]
    kinds = {name.strip("_").partition("Grad")[0] for name in functions}
    outside = {id(inner): outer for outer, inner in op.graph.captures}
    for near in ancestors([op], _is_forward):
        for tensor in (outside.get(id(t), t) for t in near.inputs):
            if tf.is_symbolic_tensor(tensor):
                for each in (tensor.op, *tensor.consumers()):
                    if each.type in kinds and _is_forward(each):
                        return each
    return None


def select_after(op: Any) -> tuple[Any, bool] | None:
    """Returns the `where` that an op's result goes into, and whether as its first arm."""

    def readers(each: Any) -> list[Any]:
        if each.type.startswith("Select"):
            return []
        found = filter(_is_forward, each.outputs[0].consumers())
        return [reader for reader in found if ELEMENTWISE.fullmatch(reader.type)]

    between = reachable([op], readers)
    for each in between:
        if each.type.startswith("Select"):
            return each, any(each.inputs[1].op is earlier for earlier in between)
    return None


def distance_to_edge(op: Any, floats: Values) -> Any:
    """Returns how far each element is inside where the op and its gradient are finite."""
    array = as_real(floats[-1 if "Div" in op.type else 0])
    if op.type in ("Acos", "Asin", "Atanh"):
        return 1 - np.abs(array)
    if op.type == "Exp":
        return np.log(np.finfo(array.dtype).max) - array
    return array if op.type in ("Sqrt", "Rsqrt", "Log") else np.abs(array)


class ForwardRun(Rerun):
    """Keeps the run of one op that came nearest to the edge."""

    def __init__(self, op: Any, graphs: Graphs, deadline: float, seed: int) -> None:
        super().__init__(graphs, deadline, seed)
        self.given: Values = []
        self.bad = 0, 0
        """How many of its results are NaN, and how many not finite."""
        self.is_dropped = False
        self._op, self._select = op, select_after(op)
        self._least = np.inf
        self._bad: Any = None

    def observe(self, op: Any, given: Values, results: Values) -> None:
        if any(value is None for value in (*given, *results)):
            return
        if op is self._op and (floats := [value for value in given if value.dtype.is_floating]):
            edge = np.nan_to_num(distance_to_edge(op, floats), nan=np.inf)
            if (least := edge.min(initial=np.inf)) < self._least or not self.given:
                self.given, self._least, self._bad = given, least, edge <= max(least, 0)
                self.bad = count_bad(results[0])
        elif self._select and op is self._select[0] and self._bad is not None:
            taken, bad, self._bad = given[0].numpy() == self._select[1], self._bad, None
            self.is_dropped = np.ndim(bad) <= np.ndim(taken) and not np.any(taken & bad)
