"""The Keras side of the drop-ins: arguments, weights, states, masks and dropout."""

from collections.abc import Callable
from typing import Any, TypeVar

import keras
import tensorflow as tf

from tfdebug_ext.layers._autodiff import Tensor, Tensors
from tfdebug_ext.layers._cells import Activation, Cell, GRUEquations, LSTMEquations, columns
from tfdebug_ext.layers._operands import Inputs
from tfdebug_ext.layers._recurrence import Loop, recur
from tfdebug_ext.layers._scan import dimensions, list_scan, unrolled_scan

if keras.backend.backend() != "tensorflow":
    raise ImportError(
        f"tfdebug_ext.layers runs on TensorFlow only, and Keras runs on {keras.backend.backend()}. "
        "Set KERAS_BACKEND=tensorflow before Keras or TensorFlow is imported."
    )

_Class = TypeVar("_Class", bound=type)


class _MaskedRNN(keras.layers.RNN):
    """Replaces the stock layer's `call`. Its cell still owns the weights, but is never run."""

    # Constant, because the stock constructor assigns both, and `Bidirectional` goes to cuDNN
    # without calling its layers unless their `use_cudnn` is false.
    use_cudnn = property(lambda self: False, lambda self, value: None)
    supports_jit = property(lambda self: True, lambda self, value: None)

    def _equations(self, has_stage_per_gate: bool) -> Cell:
        raise NotImplementedError

    def call(
        self, sequences: Tensor, initial_state: Any = None, mask: Any = None, training: bool = False
    ) -> Any:
        if self.unroll and sequences.shape[1] is None:
            raise ValueError(
                "Cannot unroll a RNN if the time dimension is undefined. "
                "Give the input a fixed length, or pass `unroll=False`."
            )
        steps = tf.transpose(self._tensor(sequences), [1, 0, 2])
        _, batch, features = dimensions(steps)
        states = self._starting_states(initial_state, batch)
        input_dropouts = self._draw(self.cell.dropout, [batch, features], training)
        dropouts = self._draw(self.cell.recurrent_dropout, dimensions(states[0]), training)

        masks = [] if mask is None else _time_major_masks(mask)
        if masks:
            # Discarding a masked step's result is not enough: 0 * NaN would reach the gradients.
            steps = _zero_unless(masks[0], steps)
        if self.go_backwards:
            steps, *masks = (tf.reverse(each, [0]) for each in (steps, *masks))

        cell = self._equations(len(dropouts) > 1)
        weights = [self._tensor(self.cell.kernel)]
        if self.cell.use_bias:
            weights.append(self._tensor(self.cell.bias))
        kernels = columns(self._tensor(self.cell.recurrent_kernel), cell.stages)
        inputs = Inputs(states, [steps], masks, weights, kernels, input_dropouts, dropouts)
        states, outputs = recur(cell, inputs, self.return_sequences, self._other_loop())
        output = states[0] if outputs is None else outputs
        if masks:
            output = _zero_unless(self._shown(masks[0]), output)
        if self.return_sequences:
            output = tf.transpose(output, [1, 0, 2])

        output, *states = (tf.cast(each, self.compute_dtype) for each in (output, *states))
        if self.stateful:
            for variable, state in zip(self.states, states, strict=True):
                variable.assign(state)
        return (output, *states) if self.return_state else output

    def _tensor(self, value: Any) -> Tensor:
        dtype = self.cell.compute_dtype
        return tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype)

    def _starting_states(self, given: Any, batch: Tensor) -> Tensors:
        if self.stateful:
            expected = self.states[0].shape[0]
            if isinstance(batch, int) and batch != expected:
                raise ValueError(
                    "If an RNN is stateful, the batch size of the input sequences must be that "
                    f"of its state. Expected batch size: {expected}. Received: {batch}."
                )
        if given is None:
            given = self.states if self.stateful else self.get_initial_state(batch)
        return [self._tensor(state) for state in keras.tree.flatten(given)]

    def _draw(self, rate: float, shape: Tensors, training: bool) -> Tensors:
        """Dropout masks for one call: none, one for all gates, or one for each."""
        if not 0 < rate < 1:
            return []
        ones = tf.ones(shape, self.cell.compute_dtype)
        count = getattr(self.cell, "dropout_mask_count", None) or 1
        # The stock layers advance the seed in inference too, which decides all later draws.
        drawn = [
            keras.random.dropout(ones, rate, seed=self.cell.seed_generator) for _ in range(count)
        ]
        return drawn if training else []

    def _other_loop(self) -> Loop | None:
        if self.unroll or tf.executing_eagerly():
            return unrolled_scan
        activations = self.cell.activation, self.cell.recurrent_activation
        sample = tf.TensorSpec([None, self.cell.units], self.cell.compute_dtype)
        return None if all(_is_pure(each, sample) for each in activations) else list_scan

    def _shown(self, mask: Tensor) -> Tensor:
        """Where the output is the state. Elsewhere it is zero."""
        if not self.return_sequences:
            return mask[-1] if self.zero_output_for_mask else tf.reduce_any(mask, axis=0)
        started = tf.cumsum(tf.cast(mask, tf.float32), axis=0) > 0
        if not self.zero_output_for_mask:
            return started
        if self.unroll and self.go_backwards:
            # Keras's unrolled loop zeroes reversed outputs by the unreversed mask. Models have
            # been trained on that, and must give the same numbers here.
            return started & tf.reverse(mask, [0])
        return mask


def _standing_in_for(stock: type) -> Callable[[_Class], _Class]:
    """Registers a layer under its own name, then gives it the `__name__` of the stock layer.

    Keras derives from `__name__` both the default layer name and the layer's path in a weights
    file. Under another, checkpoints of the stock model and `get_layer("lstm")` would fail.
    """

    def decorate(layer: _Class) -> _Class:
        keras.saving.register_keras_serializable("tfdebug_ext")(layer)
        layer.__name__ = stock.__name__
        return layer

    return decorate


@_standing_in_for(keras.layers.LSTM)
class MaskedLSTM(_MaskedRNN, keras.layers.LSTM):
    """`keras.layers.LSTM` for any mask, with gradients that vectorize and compile.

    It has the same arguments, weights and results, and never uses cuDNN.
    """

    def _equations(self, has_stage_per_gate: bool) -> Cell:
        cell = self.cell
        return LSTMEquations(cell.activation, cell.recurrent_activation, has_stage_per_gate)


@_standing_in_for(keras.layers.GRU)
class MaskedGRU(_MaskedRNN, keras.layers.GRU):
    """`keras.layers.GRU` for any mask, with gradients that vectorize and compile.

    It has the same arguments, weights and results, and never uses cuDNN.
    """

    def _equations(self, has_stage_per_gate: bool) -> Cell:
        cell = self.cell
        return GRUEquations(
            cell.activation, cell.recurrent_activation, has_stage_per_gate, cell.reset_after
        )


def _time_major_masks(mask: Any) -> Tensors:
    """The mask with shape (time, batch, 1), or nothing. Of several, Keras uses the first."""
    mask = keras.tree.flatten(mask)[0]
    if mask is None:
        return []
    mask = tf.cast(mask, tf.bool)
    if mask.shape.rank != 3:
        mask = tf.expand_dims(mask, -1)
    return [tf.transpose(mask, [1, 0, 2])]


def _zero_unless(condition: Tensor, values: Tensor) -> Tensor:
    return tf.where(condition, values, tf.zeros([], values.dtype))


def _is_pure(activation: Activation, sample: tf.TensorSpec) -> bool:
    """Whether the backward loop may run it again, and owes no gradient to anything inside it."""
    if activation is getattr(keras.activations, getattr(activation, "__name__", ""), None):
        return True
    if isinstance(activation, keras.Layer) and not activation.built:
        with tf.init_scope():
            activation(tf.zeros([1, sample.shape[1]], sample.dtype))
    traced = tf.function(lambda x: activation(x), autograph=False).get_concrete_function(sample)
    stateful = any(op.op_def.is_stateful for op in traced.graph.get_operations())
    return not stateful and not traced.captured_inputs
