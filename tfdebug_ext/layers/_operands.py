"""The tensors that a recurrence reads, and one step on them. Time is a sequence's first axis."""

from typing import NamedTuple

import tensorflow as tf

from tfdebug_ext.layers._autodiff import Tensor, Tensors
from tfdebug_ext.layers._cells import Cell


class Inputs(NamedTuple):
    """What a layer gives."""

    states: Tensors
    steps: Tensors  # one, of shape (time, batch, features)
    masks: Tensors  # none, or one of shape (time, batch, 1)
    weights: Tensors  # the input's kernel, and the bias if there is one
    kernels: Tensors  # a matrix per stage
    input_dropouts: Tensors
    dropouts: Tensors

    @property
    def sequences(self) -> Tensors:
        return [*self.steps, *self.masks]

    @property
    def constants(self) -> Tensors:
        return [*self.weights, *self.kernels, *self.input_dropouts, *self.dropouts]

    def projected(self, cell: Cell) -> "Operands":
        drives, extras = cell.project(self.steps[0], self.weights, self.input_dropouts)
        return Operands(self.states, drives, extras, self.masks, self.kernels, self.dropouts)


class Operands(NamedTuple):
    """What the cell reads, once the steps have met the input's weights."""

    states: Tensors
    drives: Tensors  # a sequence per stage
    extras: Tensors  # sequences that the cell reads outside any stage
    masks: Tensors
    kernels: Tensors
    dropouts: Tensors

    @property
    def sequences(self) -> Tensors:
        return [*self.drives, *self.extras, *self.masks]

    @property
    def constants(self) -> Tensors:
        return [*self.kernels, *self.dropouts]


def evaluate(cell: Cell, now: Operands) -> tuple[Tensors, Tensors, Tensors]:
    """Returns one step's next states, masked or not, and the factor and the sum of each stage."""
    factors, sums = [], []

    def stage(index: int, factor: Tensor) -> Tensor:
        factors.append(factor)
        sums.append(now.drives[index] + tf.matmul(factor, now.kernels[index]))
        return sums[-1]

    return cell.advance(now.states, now.extras, now.dropouts, stage), factors, sums


def rows(sequence: Tensor) -> Tensor:
    return tf.reshape(sequence, [-1, sequence.shape[-1]])
