"""Follows each NaN and infinity of a replay from the op that made it to where it ends.

The first op with a non-finite output is often innocent, as an attention mask is. So every
non-finite element carries its origin, and only one that reaches a variable or a result counts.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import ops

from tfdebug_ext.model.values import Cause
from tfdebug_ext.runtime.graphs.finite import count_bad
from tfdebug_ext.runtime.graphs.graphs import Graphs
from tfdebug_ext.runtime.replay.interpreter import Values
from tfdebug_ext.runtime.replay.line_values import as_real
from tfdebug_ext.runtime.replay.lines import GRADIENT_SCOPE
from tfdebug_ext.runtime.replay.rerun import Rerun, Tags

MAX_ORIGINS = 200
ELEMENTWISE = re.compile(
    r"Add(V2|N)?|Sub|Mul(NoNan)?|(Real)?Div(NoNan)?|Pow|Neg|Abs|Square(dDifference)?|R?[Ss]qrt"
    r"|Exp(m1)?|Log(1p)?|Reciprocal|M(ax|in)imum|Cast|Select(V2)?|A?(sin|cos|tan)h?|Sin|Cos|Tanh?"
    r"|Sigmoid|Softplus|Relu6?|Elu|Selu|LeakyRelu|StopGradient|Lgamma|Xlogy|Xdivy|Floor(Mod|Div)"
    r"|(Sqrt|Rsqrt|Tanh|Sigmoid|Relu|Reciprocal|Softplus)Grad"
)
_MIXES = re.compile(r"Sum|Mean|\w*MatMul|Einsum|Conv|Depthwise|FusedBatchNorm|\w*Softmax")
_ARITHMETIC = ("Sub", "AddV2", "Mul", "RealDiv", "SquaredDifference")
_MASKS = ("Mul", "Select", "SelectV2")
_TESTS = ("IsFinite", "IsNan", "IsInf")
_FINE = -1


@dataclass(eq=False)
class Origin:
    cause: Cause
    is_nan: bool
    op: Any = None
    given: Values = field(default_factory=list)
    bad: Any = None
    """Which elements of its value are not finite."""
    value: Any = None
    position: int | None = None
    """Among the call's inputs."""
    source: Origin | None = None
    """Of the infinity that this NaN was made from."""
    loops: tuple[int, ...] = ()
    batch: int = 0
    element: int = 0
    is_tested: bool = False
    """The call itself asks whether something that follows from it is finite."""
    reaches_gradient: bool = False
    first_use: tuple[Any, int] | None = None
    """For data: the first op that computes with it, and as which operand."""
    mask: Any = None
    """For data: the op that was meant to take it out."""
    is_mixed: bool = False
    """It has gone into a sum or a product of matrices, and spoilt other elements there."""

    @property
    def culprit(self) -> Origin:
        """An infinity that was written into the code is not to blame for what is done with it."""
        return self.source if self.source and self.source.cause != "constant" else self


Label = Any
"""The index of an origin, or an array of them with one for each element."""


def _is_container(value: Any) -> bool:
    return type(value) is ops.EagerTensor and value.dtype in (tf.variant, tf.resource)


class Tracker(Rerun):
    def __init__(self, graphs: Graphs, deadline: float, seed: int) -> None:
        super().__init__(graphs, deadline, seed)
        self.origins: list[Origin] = []
        self.has_gradients = False
        self.batch_size: int | None = None
        self._labels: Tags[Label] = Tags()

    def origin_of(self, value: Any) -> Origin | None:
        """Returns the origin of a tensor's NaN, or else of its infinity."""
        index = self._dominant([value])
        return None if index is None else self.origins[index]

    def started(self, inputs: Values) -> None:
        for position, value in enumerate(inputs):
            is_variable = id(value) in self._copies
            held = self._copies[id(value)].read_value() if is_variable else value
            if not is_variable and self.batch_size is None and tf.is_tensor(value):
                self.batch_size = next(iter(value.shape), None)
            if any(bad := count_bad(held)):
                origin = Origin("variable" if is_variable else "argument", bool(bad[0]))
                origin.position = position
                self._labels.set(value, self._add(origin, held))

    def started_batch(self, parts: Values) -> None:
        self.batch_size = next((part.shape[0] for part in parts if part.shape.rank), None)
        for value in parts:
            if any(bad := count_bad(value)):
                self._labels.set(value, self._add(Origin("argument", bool(bad[0])), value))

    def pack(self, parts: Values) -> Any:
        packed = super().pack(parts)
        if (label := self._dominant(parts)) is not None:
            self._labels.set(packed, label)
        return packed

    def copied(self, value: Any, copy: Any) -> None:
        if (label := self._labels.get(value)) is not None:
            self._labels.set(copy, label)

    def _add(self, origin: Origin, value: Any) -> int:
        origin.loops, origin.batch, origin.element = tuple(self.loops), self.batch, self.elements
        if len(self.origins) < MAX_ORIGINS or not any(o.op is origin.op for o in self.origins):
            origin.value = value
            origin.bad = ~np.isfinite(as_real(value)) if origin.bad is None else origin.bad
            self.origins.append(origin)
            return len(self.origins) - 1
        return next(n for n, known in enumerate(self.origins) if known.op is origin.op)

    def observe(self, op: Any, given: Values, results: Values) -> None:
        kind = op.type
        is_known = not any(value is None for value in results)
        if kind == "Identity" or kind.startswith("IteratorGetNext") or not is_known:
            return
        is_gradient = bool(GRADIENT_SCOPE.search(op.name))
        self.has_gradients |= is_gradient
        if kind in _TESTS and (tested := self.origin_of(given[0])):
            # A step that is skipped for its gradient does not excuse a loss that is NaN itself.
            culprit = tested.culprit
            is_backward = culprit.op is not None and GRADIENT_SCOPE.search(culprit.op.name)
            culprit.is_tested |= bool(is_backward) or not culprit.reaches_gradient
        if self._labels and not is_gradient and kind in _ARITHMETIC + _MASKS:
            self._follow_data(op, given, results)
        if not results:
            self._follow_write(op, given)
        for value in results:
            if _is_container(value):
                if (label := self._dominant(given)) is not None and value.dtype == tf.variant:
                    self._labels.set(value, label)
            elif any(count_bad(value)):
                self._labels.set(value, self._label(op, given, value))
                if (is_gradient or _MIXES.match(kind)) and (origin := self.origin_of(value)):
                    origin.culprit.reaches_gradient |= is_gradient
                    origin.culprit.is_mixed = True

    def _follow_data(self, op: Any, given: Values, results: Values) -> None:
        for position, value in enumerate(given):
            if (origin := self.origin_of(value)) is None or origin.cause != "argument":
                continue
            if op.type in _ARITHMETIC:
                origin.first_use = origin.first_use or (op, position)
            if (
                op.type in _MASKS
                and origin.first_use
                and origin.mask is None
                and not origin.is_mixed
            ):
                is_masked = not any(count_bad(results[0]))
                if op.type == "Mul":
                    is_zero = as_real(given[1 - position]) == 0
                    is_masked = bool(np.all(np.isfinite(as_real(value)) | is_zero))
                origin.mask = op if is_masked else None

    def _follow_write(self, op: Any, given: Values) -> None:
        """An op with no output may have written to the variables that it was given."""
        for handle in given:
            if (copy := self._copies.get(id(handle))) is None:
                continue
            if not any(bad := count_bad(value := copy.read_value())):
                self._labels.remove(handle)
                continue
            sources = [v for v in given if v is not handle or op.type != "AssignVariableOp"]
            label = self._dominant(sources)
            if label is None:
                label = self._add(Origin("op", bool(bad[0]), op, given), value)
            self._labels.set(handle, label)

    def _dominant(self, values: Values) -> int | None:
        """Returns the earliest origin of a NaN among some values, or else of an infinity."""
        found: set[int] = set()
        for value in values:
            if (label := self._labels.get(value)) is not None:
                found.update(np.unique(label).tolist())
        found.discard(_FINE)
        # An infinity that an op made is likelier to do harm than one that was meant.
        return min(
            found,
            key=lambda n: (not self.origins[n].is_nan, self.origins[n].cause != "op", n),
            default=None,
        )

    def _label(self, op: Any, given: Values, value: Any) -> Label:
        array = as_real(value)
        nan, bad = np.isnan(array), ~np.isfinite(array)
        inherited = self._by_element(op, given, array.shape)
        if inherited is None:
            whole = self._dominant(given)
            inherited = np.full(array.shape, _FINE if whole is None else whole, np.int16)
        labels = np.where(bad, inherited, _FINE).astype(np.int16)
        # The last entry serves `_FINE`.
        was_nan = np.array([origin.is_nan for origin in self.origins] + [False])[labels]
        cause: Cause = "constant" if op.type == "Const" else "op"
        if (fresh := bad & ~nan & (labels == _FINE)).any():
            labels[fresh] = self._add(Origin(cause, False, op, given, fresh), value)
        if (fresh := nan & ~was_nan).any():
            sources = labels[fresh]
            source = self.origins[sources.max()] if sources.max() != _FINE else None
            labels[fresh] = self._add(Origin(cause, True, op, given, fresh, source=source), value)
        kinds = np.unique(labels[bad])
        return int(kinds[0]) if len(kinds) == 1 else labels

    def _by_element(self, op: Any, given: Values, shape: tuple[int, ...]) -> Any:
        """Returns the origin that each element inherits, where elements do not mix."""
        if not ELEMENTWISE.fullmatch(op.type):
            return None
        parts = [self._elements(value) for value in given]
        if op.type.startswith("Select"):
            if op.type == "Select" and given[0].shape != shape:
                return None
            return np.broadcast_to(np.where(given[0].numpy(), parts[1], parts[2]), shape)
        is_nan = np.array([origin.is_nan for origin in self.origins] + [False])
        found = np.full(shape, _FINE, np.int16)
        for part in parts:
            found = np.where((found == _FINE) | (is_nan[part] & ~is_nan[found]), part, found)
        return found

    def _elements(self, value: Any) -> Any:
        if (label := self._labels.get(value)) is None:
            return np.int16(_FINE)
        return np.where(np.isfinite(as_real(value)), _FINE, label)
