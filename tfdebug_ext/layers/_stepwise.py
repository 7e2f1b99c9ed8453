"""A loop of single steps, with a first derivative that keeps the weights out of the loop.

The forward loop saves only the states. The backward loop finds the gradient of each stage's sum,
which is also the drive's, and one product after the loop gives the kernel's. Adding up the
kernel's gradient step by step would, under pfor, carry a whole kernel per row through the loop.
"""

from dataclasses import dataclass
from functools import partial

import tensorflow as tf

from tfdebug_ext.layers._autodiff import Tensor, Tensors, copies, or_zeros, product, pull, regroup
from tfdebug_ext.layers._cells import Cell
from tfdebug_ext.layers._operands import Operands, evaluate, rows
from tfdebug_ext.layers._scan import dense_loop, dimensions, remembering, scan, with_history


@dataclass(frozen=True)
class Stepwise:
    """Holds no tensor: its steps and gradients are traced into other graphs than the layer's."""

    cell: Cell
    counts: tuple[int, ...]  # the length of each field of Operands
    all_outputs: bool
    compiled: bool  # the gradient of a compiled call is traced outside of XLA's context

    def run(self, operands: Operands) -> tuple[Tensors, Tensors]:
        scanned = operands.states, operands.sequences, operands.constants
        final, history = dense_loop(remembering(self.step), *scanned)
        values = list(final)
        if self.all_outputs:
            values.append(tf.concat([history[0][1:], tf.expand_dims(final[0], 0)], axis=0))
        return with_history(values, history, self.pullback, self.step, *scanned)

    def unflatten(self, flat: Tensors) -> tuple[Operands, Tensors]:
        *fields, rest = regroup(flat, *map(range, self.counts))
        return Operands(*fields), rest

    def step(self, states: Tensors, slices: Tensors, constants: Tensors) -> tuple[Tensors, Tensors]:
        now, _ = self.unflatten([*states, *slices, *constants])
        following = _select(now.masks, evaluate(self.cell, now)[0], states)
        return following, following[:1] if self.all_outputs else []

    def pullback(self, inputs: Tensors, cotangents: Tensors) -> Tensors:
        operands, history = self.unflatten(inputs)
        d_final, d_outputs = regroup(cotangents, operands.states)
        factors, sums = self.replay(operands, history)
        d_states, d_sequences = scan(
            self.step_back,
            d_final,
            [*history, *sums, *operands.extras, *operands.masks, *d_outputs],
            operands.constants,
            reverse=True,
            compiled=self.compiled,
        )
        d_kernels = [
            product(factor, rows(d_sequences[index]), transposed=True)
            for index, factor in enumerate(factors)
        ]
        gradients = [*d_states, *d_sequences, *[None] * len(operands.masks), *d_kernels]
        return gradients + [None] * (len(inputs) - len(gradients))

    def replay(self, operands: Operands, history: Tensors) -> tuple[Tensors, Tensors]:
        """Each stage's factors, as rows, and its sums: all steps at once, as one large batch."""
        length, batch, _ = dimensions(history[0])
        _, factors, sums = evaluate(
            self.cell,
            Operands(
                states=list(map(rows, history)),
                drives=list(map(rows, operands.drives)),
                extras=list(map(rows, operands.extras)),
                masks=[],
                kernels=operands.kernels,
                dropouts=[tf.tile(dropout, [length, 1]) for dropout in operands.dropouts],
            ),
        )
        return factors, [tf.reshape(each, [length, batch, each.shape[1]]) for each in sums]

    def step_back(
        self, d_following: Tensors, slices: Tensors, constants: Tensors
    ) -> tuple[Tensors, Tensors]:
        """The gradient in the states; and in the sums and extras."""
        slices, d_output = regroup(copies(slices), range(sum(self.counts[:4])))
        now, _ = self.unflatten([*slices, *constants])
        states, sums = now.states, now.drives
        sources = [*states, *sums, *now.extras]
        factors = []

        def stage(index: int, factor: Tensor) -> Tensor:
            factors.append(factor)
            return sums[index]

        following = self.cell.advance(states, now.extras, now.dropouts, stage)
        if d_output:
            d_following = [d_following[0] + d_output[0], *d_following[1:]]
        live = _select(now.masks, d_following, [tf.zeros([], sums[0].dtype)] * len(states))
        totals = pull(following, sources, live)
        for index in reversed(range(len(sums))):
            d_sum = or_zeros(totals[len(states) + index], sums[index])
            d_factor = tf.matmul(d_sum, now.kernels[index], transpose_b=True)
            totals = list(map(_add, totals, pull([factors[index]], sources, [d_factor])))

        d_states, d_slices = regroup(list(map(or_zeros, totals, sources)), states)
        return _select(now.masks, d_states, d_following), d_slices


def _select(masks: Tensors, present: Tensors, absent: Tensors) -> Tensors:
    return list(map(partial(tf.where, masks[0]), present, absent)) if masks else list(present)


def _add(left: Tensor | None, right: Tensor | None) -> Tensor | None:
    if left is None or right is None:
        return right if left is None else left
    return tf.add(left, right)
