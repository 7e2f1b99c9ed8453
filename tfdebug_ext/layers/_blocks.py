"""A loop over blocks of a few unrolled steps, which is the quicker one without XLA.

TensorFlow's executor pays for each loop variable on each trip, and a block shares that out. The
forward loop saves only the states at which blocks begin. The backward loop runs each block again,
and adds its share to the weights' gradients, so no gate's gradient outlives its block.
"""

from dataclasses import dataclass

import tensorflow as tf

from tfdebug_ext.layers._autodiff import Tensor, Tensors, copies, or_zeros, product, pull, regroup
from tfdebug_ext.layers._cells import Cell
from tfdebug_ext.layers._operands import Inputs, Operands, evaluate, rows
from tfdebug_ext.layers._scan import dense_loop, dimensions, scan, with_history

_SIZES = (5, 4, 3)
"""The steps in a block: the first that divides the length, or else the first with padding."""
_INNER = 4
"""The trips of each inner loop. An unknown length pays for whole ones, so they are kept short."""


def run(cell: Cell, inputs: Inputs, all_outputs: bool) -> tuple[Tensors, Tensors]:
    """Returns the final states, and a list with the outputs if all are wanted."""
    (steps,) = inputs.steps
    length, batch, features = dimensions(steps)
    size = next((n for n in _SIZES if isinstance(length, int) and length % n == 0), None)
    masks = [tf.broadcast_to(mask, [length, batch, 1]) for mask in inputs.masks]
    is_padded = size is None
    if size is None:
        size = _SIZES[0]
        padding = [[0, -length % size], [0, 0], [0, 0]]
        steps = tf.pad(steps, padding)
        masks = [tf.pad(mask, padding) for mask in masks or [tf.ones([length, batch, 1], tf.bool)]]
    count = (length + size - 1) // size
    inputs = inputs._replace(
        steps=[tf.reshape(steps, [count, size, batch, features])],
        masks=[tf.reshape(mask, [count, size, batch]) for mask in masks],
    )
    final, outputs = _Blocks(cell, tuple(map(len, inputs)), all_outputs).run(inputs)
    outputs = [tf.reshape(each, [count * size, batch, each.shape[-1]]) for each in outputs]
    return final, [each[:length] for each in outputs] if is_padded else outputs


@dataclass(frozen=True)
class _Blocks:
    """Holds no tensor: its steps and gradients are traced into other graphs than the layer's."""

    cell: Cell
    counts: tuple[int, ...]  # the length of each field of Inputs
    all_outputs: bool

    def run(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        def saving(states: Tensors, slices: Tensors, constants: Tensors) -> tuple[Tensors, Tensors]:
            following, outputs = self.step(states, slices, constants)
            return following, [*states, *outputs]

        scanned = inputs.states, inputs.sequences, inputs.constants
        final, saved = dense_loop(saving, *scanned, inner=_INNER)
        history, outputs = regroup(saved, final)
        return with_history([*final, *outputs], history, self.pullback, self.step, *scanned)

    def unflatten(self, flat: Tensors) -> tuple[Inputs, Tensors]:
        *fields, rest = regroup(flat, *map(range, self.counts))
        return Inputs(*fields), rest

    def step(self, states: Tensors, slices: Tensors, constants: Tensors) -> tuple[Tensors, Tensors]:
        block, _ = self.unflatten([*states, *slices, *constants])
        following, outputs, _ = self.unroll(block.projected(self.cell))
        return following, outputs

    def unroll(self, block: Operands) -> tuple[Tensors, Tensors, list[Tensors]]:
        """Returns a block's last states, its outputs, and each step's factors."""
        states, outputs, factors = block.states, [], []
        for slices in zip(*map(tf.unstack, block.sequences), strict=True):
            drives, extras, masks = regroup(slices, block.drives, block.extras)
            now = Operands(states, drives, extras, masks, block.kernels, block.dropouts)
            following, factor, _ = evaluate(self.cell, now)
            states = [_by_row(masks, new, old) for new, old in zip(following, states, strict=True)]
            outputs.append(states[0])
            factors.append(factor)
        stacked = [tf.stack(outputs)] if self.all_outputs else []
        return states, stacked, factors

    def pullback(self, flat: Tensors, cotangents: Tensors) -> Tensors:
        inputs, history = self.unflatten(flat)
        d_final, d_outputs = regroup(cotangents, inputs.states)
        totals, d_steps = scan(
            self.step_back,
            [*d_final, *map(tf.zeros_like, [*inputs.weights, *inputs.kernels])],
            [*history, *inputs.sequences, *d_outputs],
            inputs.constants,
            reverse=True,
            inner=_INNER,
        )
        d_states, d_weights = regroup(totals, inputs.states)
        gradients = [*d_states, *d_steps, *[None] * len(inputs.masks), *d_weights]
        return gradients + [None] * (len(flat) - len(gradients))

    def step_back(
        self, totals: Tensors, slices: Tensors, constants: Tensors
    ) -> tuple[Tensors, Tensors]:
        """Returns the gradients in the states and, so far, in the weights; and in the steps."""
        slices, d_outputs = regroup(copies(slices), range(sum(self.counts[:3])))
        block, _ = self.unflatten([*slices, *copies(constants)])
        d_following, d_weights = regroup(totals, block.states)
        operands = block.projected(self.cell)
        following, outputs, factors = self.unroll(operands)
        sources = [*block.states, *block.steps, *block.weights, *operands.drives]
        gradients = pull([*following, *outputs], sources, [*d_following, *d_outputs])
        d_states, d_steps, shares, d_drives = regroup(
            list(map(or_zeros, gradients, sources)), block.states, block.steps, block.weights
        )
        for stage, d_sums in zip(zip(*factors, strict=True), d_drives, strict=True):
            shares.append(product(tf.concat(stage, axis=0), rows(d_sums), transposed=True))
        return [*d_states, *map(tf.add, d_weights, shares)], d_steps


def _by_row(masks: Tensors, present: Tensor, absent: Tensor) -> Tensor:
    """The older `where` picks whole rows, which is far quicker than broadcasting a mask."""
    return tf.compat.v1.where(masks[0], present, absent) if masks else present
