"""Runs a gated cell over time, with a first derivative that keeps the weights out of the loop.

A cell meets its recurrent weights only in stages of the form `drive[t] + operand @ kernel`.
The forward loop saves each stage's sum. The backward loop finds the gradient of that sum, which
is also the drive's, and one product after the loop gives the kernel's. Adding up the kernel's
gradient step by step would, under pfor, carry a whole kernel per row through the loop.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from tfdebug_ext.layers._autodiff import (
    Tensor,
    Tensors,
    copies,
    or_zeros,
    pull,
    regroup,
    with_gradient,
)
from tfdebug_ext.layers._scan import Step, dense_loop, scan, scan_pullback

# (index of the stage, operand) -> the stage's sum
Stage = Callable[[int, Tensor], Tensor]
# (states, one slice of each extra sequence, dropout masks, stage) -> next states.
# It calls each stage once and in order. The first state is the cell's output.
Cell = Callable[[Tensors, Tensors, Tensors, Stage], Tensors]
Loop = Callable[[Step, Tensors, Tensors, Tensors], tuple[Tensors, Tensors]]


class Operands(NamedTuple):
    """Every tensor that a recurrence reads. Sequences have time as their first axis."""

    states: Tensors
    drives: Tensors  # a sequence per stage
    extras: Tensors  # sequences that the cell reads outside any stage
    masks: Tensors  # none, or one of shape (time, batch, 1)
    kernels: Tensors  # a matrix per stage
    dropouts: Tensors

    @property
    def sequences(self) -> Tensors:
        return [*self.drives, *self.extras, *self.masks]

    @property
    def constants(self) -> Tensors:
        return [*self.kernels, *self.dropouts]

    @property
    def flat(self) -> Tensors:
        return [*self.states, *self.sequences, *self.constants]


def recur(
    cell: Cell, operands: Operands, all_outputs: bool, loop: Loop | None = None
) -> tuple[Tensors, Tensor | None]:
    """The final states and, if `all_outputs`, the first state after each step.

    A `loop` replaces the dense one, and is left to TensorFlow's own differentiation.
    """
    recurrence = _Recurrence(cell, tuple(map(len, operands)), all_outputs)
    if loop is None:
        final, before = recurrence.run(operands)
    else:
        final, before = loop(
            recurrence.step, operands.states, operands.sequences, operands.constants
        )
    if not all_outputs:
        return final, None
    return final, tf.concat([before[0][1:], tf.expand_dims(final[0], 0)], axis=0)


@dataclass(frozen=True)
class _Recurrence:
    """Holds no tensor: its steps and gradients are traced into other graphs than the layer's."""

    cell: Cell
    counts: tuple[int, ...]  # the length of each field of Operands
    all_outputs: bool

    def run(self, operands: Operands) -> tuple[Tensors, Tensors]:
        inputs = operands.flat
        states, sequences, constants = operands.states, operands.sequences, operands.constants
        final, saved = dense_loop(self.saving_step, states, sequences, constants)
        # What is saved depends on the inputs, and a second derivative has to know how. With a
        # gradient apart from the outputs', it costs a first derivative nothing.
        tracked = with_gradient(saved, inputs, self.saved_pullback)
        values = [*final, saved[0]] if self.all_outputs else final
        final, before = regroup(with_gradient(values, [*inputs, *tracked], self.pullback), final)
        return final, before

    def unflatten(self, flat: Tensors) -> tuple[Operands, Tensors]:
        *fields, rest = regroup(flat, *map(range, self.counts))
        return Operands(*fields), rest

    def step(self, states: Tensors, slices: Tensors, constants: Tensors) -> tuple[Tensors, Tensors]:
        following, saved = self.saving_step(states, slices, constants)
        return following, saved[:1] if self.all_outputs else []

    def saving_step(
        self, states: Tensors, slices: Tensors, constants: Tensors
    ) -> tuple[Tensors, Tensors]:
        """The next states; then the states before the step, and the sum of each stage."""
        now, _ = self.unflatten([*states, *slices, *constants])
        sums = []

        def stage(index: int, operand: Tensor) -> Tensor:
            sums.append(now.drives[index] + tf.matmul(operand, now.kernels[index]))
            return sums[-1]

        following = self.cell(states, now.extras, now.dropouts, stage)
        return _select(now.masks, following, states), [*states, *sums]

    def saved_pullback(self, inputs: Tensors, d_saved: Tensors) -> Tensors:
        operands, _ = self.unflatten(inputs)
        sizes = len(operands.states), len(operands.sequences)
        d_final = [tf.zeros_like(state) for state in operands.states]
        return scan_pullback(self.saving_step, *sizes, False, inputs, [*d_final, *d_saved])

    def pullback(self, inputs: Tensors, cotangents: Tensors) -> Tensors:
        operands, saved = self.unflatten(inputs)
        d_final, d_before = regroup(cotangents, operands.states)
        d_states, outputs = scan(
            self.step_back,
            d_final,
            [*saved, *operands.extras, *operands.masks, *d_before],
            operands.constants,
            reverse=True,
        )
        d_drives, d_extras, derived = regroup(outputs, operands.drives, operands.extras)
        # Unless dropout intervenes, the first stage's operand is the first state.
        factors = derived if len(derived) == len(d_drives) else [saved[0], *derived]
        d_kernels = [
            tf.matmul(_rows(factor), _rows(d_drive), transpose_a=True)
            for factor, d_drive in zip(factors, d_drives, strict=True)
        ]
        gradients = [*d_states, *d_drives, *d_extras, *[None] * len(operands.masks), *d_kernels]
        return gradients + [None] * (len(inputs) - len(gradients))

    def step_back(
        self, d_following: Tensors, slices: Tensors, constants: Tensors
    ) -> tuple[Tensors, Tensors]:
        """The states' gradient; then the sums' and extras', and the operands not yet saved."""
        now, d_before = self._unflatten_saved(copies(slices), constants)
        states, sums = now.states, now.drives
        sources = [*states, *sums, *now.extras]
        factors = []

        def stage(index: int, operand: Tensor) -> Tensor:
            factors.append(operand)
            return sums[index]

        following = self.cell(states, now.extras, now.dropouts, stage)
        live = _select(now.masks, d_following, [tf.zeros([], sums[0].dtype)] * len(states))
        totals = pull(following, sources, live)
        for index in reversed(range(len(sums))):
            d_sum = or_zeros(totals[len(states) + index], sums[index])
            d_factor = tf.matmul(d_sum, now.kernels[index], transpose_b=True)
            totals = list(map(_add, totals, pull([factors[index]], sources, [d_factor])))

        d_states, d_slices = regroup(list(map(or_zeros, totals, sources)), states)
        d_states = _select(now.masks, d_states, d_following)
        if d_before:
            d_states[0] += d_before[0]
        derived = factors[1:] if factors[0] is states[0] else factors
        return d_states, [*d_slices, *derived]

    def _unflatten_saved(self, slices: Tensors, constants: Tensors) -> tuple[Operands, Tensors]:
        """One step's operands, with the sums in place of the drives."""
        size = sum(self.counts[:4])
        return self.unflatten([*slices[:size], *constants, *slices[size:]])


def _select(masks: Tensors, present: Tensors, absent: Tensors) -> Tensors:
    return list(map(partial(tf.where, masks[0]), present, absent)) if masks else list(present)


def _add(left: Tensor | None, right: Tensor | None) -> Tensor | None:
    if left is None or right is None:
        return right if left is None else left
    return tf.add(left, right)


def _rows(sequence: Tensor) -> Tensor:
    return tf.reshape(sequence, [-1, sequence.shape[-1]])
