"""Runs a gated cell over time, in the kind of loop that suits the call."""

from collections.abc import Callable

import tensorflow as tf

from tfdebug_ext.layers import _blocks
from tfdebug_ext.layers._autodiff import Tensor, Tensors
from tfdebug_ext.layers._cells import Cell
from tfdebug_ext.layers._operands import Inputs
from tfdebug_ext.layers._scan import Step, is_compiled
from tfdebug_ext.layers._stepwise import Stepwise

Loop = Callable[[Step, Tensors, Tensors, Tensors], tuple[Tensors, Tensors]]


def recur(
    cell: Cell, inputs: Inputs, all_outputs: bool, loop: Loop | None
) -> tuple[Tensors, Tensor | None]:
    """Returns the final states and, if `all_outputs`, the first state after each step.

    A `loop` replaces the dense one, and is left to TensorFlow's own differentiation.
    """
    (steps,) = inputs.steps
    if loop is not None or steps.shape[1]:
        final, outputs = _run(cell, inputs, all_outputs, loop)
    else:
        # The batch may be empty, as a replica's share of the last one can be. Scatter refuses that.
        by_row = ("states", "steps", "masks", "input_dropouts", "dropouts")
        padded = {name: list(map(_at_least_one_row, getattr(inputs, name))) for name in by_row}
        final, outputs = (
            [_first_rows(each, like=steps) for each in results]
            for results in _run(cell, inputs._replace(**padded), all_outputs, None)
        )
    return final, outputs[0] if all_outputs else None


def _run(
    cell: Cell, inputs: Inputs, all_outputs: bool, loop: Loop | None
) -> tuple[Tensors, Tensors]:
    # Under pfor, blocks carry a whole kernel for each row. That is far more than one example needs.
    is_one_example = inputs.steps[0].shape[1] == 1
    if loop is None and not is_compiled() and not is_one_example:
        return _blocks.run(cell, inputs, all_outputs)
    operands = inputs.projected(cell)
    stepwise = Stepwise(cell, tuple(map(len, operands)), all_outputs, is_compiled())
    if loop is None:
        return stepwise.run(operands)
    return loop(stepwise.step, operands.states, operands.sequences, operands.constants)


def _at_least_one_row(tensor: Tensor) -> Tensor:
    *leading, rows, width = tensor.shape
    if rows:
        return tensor
    missing = 1 - tf.minimum(tf.shape(tensor)[-2], 1)
    padded = tf.pad(tensor, [*[[0, 0]] * len(leading), [0, missing], [0, 0]])
    padded.set_shape([*leading, None, width])
    return padded


def _first_rows(tensor: Tensor, like: Tensor) -> Tensor:
    *leading, _, width = tensor.shape
    # Under XLA the gradient of tf.slice is an op that pfor cannot convert.
    cut = tensor[..., : tf.shape(like)[-2], :]
    cut.set_shape([*leading, like.shape[-2], width])
    return cut
