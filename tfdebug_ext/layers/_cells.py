"""The LSTM and GRU equations.

A cell meets its recurrent weights only in stages of the form `drive[t] + factor @ kernel`. Each
gate has its own mask under recurrent dropout, and so its own stage. Otherwise the gates that share
a factor share a stage.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from tfdebug_ext.layers._autodiff import Tensor, Tensors, product
from tfdebug_ext.layers._scan import dimensions

Activation = Callable[[Tensor], Tensor]
# (index of the stage, factor) -> the stage's sum
Stage = Callable[[int, Tensor], Tensor]


@dataclass(frozen=True)
class Cell(ABC):
    activation: Activation
    gate: Activation
    has_stage_per_gate: bool

    @property
    @abstractmethod
    def stages(self) -> list[int]:
        """How many gates each stage has."""

    @abstractmethod
    def advance(self, states: Tensors, extras: Tensors, dropouts: Tensors, stage: Stage) -> Tensors:
        """Returns the next states, the output first. It calls each stage once and in order."""

    def project(
        self, steps: Tensor, weights: Tensors, dropouts: Tensors
    ) -> tuple[Tensors, Tensors]:
        """Returns each stage's drive, and the sequences that the cell reads outside any stage.

        The weights are the input's kernel, and then the bias if there is one.
        """
        return columns(_input_share(steps, weights, dropouts), self.stages), []


@dataclass(frozen=True)
class LSTMEquations(Cell):
    """Gates in Keras's order: input, forget, candidate, output."""

    @property
    def stages(self) -> list[int]:
        return [1, 1, 1, 1] if self.has_stage_per_gate else [4]

    def advance(self, states: Tensors, extras: Tensors, dropouts: Tensors, stage: Stage) -> Tensors:
        hidden, dropouts = _dropped_for_all(states[0], dropouts)
        memory = states[1]
        admit, keep, candidate, emit = _gate_sums(4, hidden, dropouts, stage)
        memory = self.gate(keep) * memory + self.gate(admit) * self.activation(candidate)
        return [self.gate(emit) * self.activation(memory), memory]


@dataclass(frozen=True)
class GRUEquations(Cell):
    """Gates in Keras's order: update, reset, candidate.

    With `reset_after`, the candidate's input escapes the reset gate, and so is an extra sequence.
    """

    reset_after: bool

    @property
    def stages(self) -> list[int]:
        if self.has_stage_per_gate:
            return [1, 1, 1]
        return [3] if self.reset_after else [2, 1]

    def advance(self, states: Tensors, extras: Tensors, dropouts: Tensors, stage: Stage) -> Tensors:
        hidden, dropouts = _dropped_for_all(states[0], dropouts)
        if self.reset_after:
            update, reset, recalled = _gate_sums(3, hidden, dropouts, stage)
            candidate = extras[0] + self.gate(reset) * recalled
        else:
            update, reset = _gate_sums(2, hidden, dropouts, stage)
            last, kept = (2, hidden * dropouts[2]) if dropouts else (1, hidden)
            candidate = stage(last, self.gate(reset) * kept)
        update = self.gate(update)
        return [update * hidden + (1 - update) * self.activation(candidate)]

    def project(
        self, steps: Tensor, weights: Tensors, dropouts: Tensors
    ) -> tuple[Tensors, Tensors]:
        if not self.reset_after:
            return super().project(steps, weights, dropouts)
        kernel, *bias = weights
        biases = tf.unstack(bias[0]) if bias else []  # The input's, then the recurrent one.
        gates, candidate = columns(_input_share(steps, [kernel, *biases[:1]], dropouts), [2, 1])
        drive = tf.concat([gates, tf.zeros_like(candidate)], axis=-1)
        if biases:
            drive += biases[1]
        return columns(drive, self.stages), [candidate]


def columns(tensor: Tensor, shares: list[int]) -> Tensors:
    """Splits the last axis in the given proportions."""
    if len(shares) == 1:
        return [tensor]
    width = tensor.shape[-1] // sum(shares)
    sizes = [share * width for share in shares]
    return list(tf.split(tensor, sizes, axis=tensor.shape.rank - 1))


def _input_share(steps: Tensor, weights: Tensors, dropouts: Tensors) -> Tensor:
    """Returns the input's share of every gate, for all steps at once."""
    length, batch, features = dimensions(steps)
    kernel, *bias = weights
    inputs = [steps * dropout for dropout in dropouts] or [steps]
    products = [
        product(tf.reshape(each, [length * batch, features]), part)
        for each, part in zip(inputs, columns(kernel, [1] * len(inputs)), strict=True)
    ]
    projected = tf.concat(products, axis=1)
    if bias:
        projected += bias[0]
    return tf.reshape(projected, [length, batch, kernel.shape[1]])


def _dropped_for_all(hidden: Tensor, dropouts: Tensors) -> tuple[Tensor, Tensors]:
    """Returns the state and the masks still to apply. Keras 3.5 has one, for the state itself."""
    return (hidden * dropouts[0], []) if len(dropouts) == 1 else (hidden, dropouts)


def _gate_sums(gates: int, hidden: Tensor, dropouts: Tensors, stage: Stage) -> Tensors:
    if dropouts:
        return [stage(gate, hidden * dropouts[gate]) for gate in range(gates)]
    return list(tf.split(stage(0, hidden), gates, axis=1))
