"""The LSTM and GRU equations, in the stages that `_recurrence` asks for.

Each gate has its own mask under recurrent dropout, and so its own stage. Otherwise the gates
that share a factor share a stage.
"""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from tfdebug_ext.layers._autodiff import Tensor, Tensors
from tfdebug_ext.layers._recurrence import Stage

Activation = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class LSTMEquations:
    """Gates in Keras's order: input, forget, candidate, output."""

    activation: Activation
    gate: Activation

    def __call__(self, states: Tensors, _: Tensors, dropouts: Tensors, stage: Stage) -> Tensors:
        hidden, memory = states
        admit, keep, candidate, emit = _gate_sums(4, hidden, dropouts, stage)
        memory = self.gate(keep) * memory + self.gate(admit) * self.activation(candidate)
        return [self.gate(emit) * self.activation(memory), memory]


@dataclass(frozen=True)
class GRUEquations:
    """Gates in Keras's order: update, reset, candidate.

    With `reset_after`, the candidate's input escapes the reset gate, and so is an extra sequence.
    """

    activation: Activation
    gate: Activation
    reset_after: bool

    def __call__(
        self, states: Tensors, extras: Tensors, dropouts: Tensors, stage: Stage
    ) -> Tensors:
        (hidden,) = states
        if self.reset_after:
            update, reset, recalled = _gate_sums(3, hidden, dropouts, stage)
            candidate = extras[0] + self.gate(reset) * recalled
        else:
            update, reset = _gate_sums(2, hidden, dropouts, stage)
            last, kept = (2, hidden * dropouts[2]) if dropouts else (1, hidden)
            candidate = stage(last, self.gate(reset) * kept)
        update = self.gate(update)
        return [update * hidden + (1 - update) * self.activation(candidate)]


def _gate_sums(gates: int, hidden: Tensor, dropouts: Tensors, stage: Stage) -> Tensors:
    if dropouts:
        return [stage(gate, hidden * dropouts[gate]) for gate in range(gates)]
    return list(tf.split(stage(0, hidden), gates, axis=1))
