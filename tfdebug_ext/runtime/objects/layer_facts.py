"""What kind of Keras layer this is."""

from __future__ import annotations

import importlib
import inspect
from typing import Any

import keras

from tfdebug_ext.model.trace import Layer
from tfdebug_ext.runtime.objects.keras_types import is_a

_SETTINGS = ("name", "units", "return_sequences", "return_state", "unroll", "use_cudnn", "rate")
_STOCK = (keras.layers.LSTM, keras.layers.GRU, keras.layers.SimpleRNN, keras.layers.RNN)


def describe(layer: Any) -> Layer:
    own = vars(layer)
    known = {**vars(own["cell"]), **own} if is_rnn(layer) else own
    training = inspect.signature(layer.call).parameters.get("training")
    return Layer(
        key=id(layer),
        name=layer.name,
        kind=type(layer).__qualname__.rpartition(".")[2],
        stock_rnn=type(layer).__name__ if type(layer) in _STOCK else None,
        settings=tuple(
            (name, known[name])
            for name in _SETTINGS
            if isinstance(known.get(name), bool | int | float | str)
        ),
        has_dropout=has_dropout(layer),
        normalizes=normalizes(layer),
        trainable=bool(own.get("_trainable", True)),
        fits_cudnn=fits_cudnn(layer),
        training_defaults_to_false=training is not None and training.default is False,
    )


def fits_cudnn(layer: Any) -> bool:
    """Would Keras take cuDNN if it saw a GPU? Its own test of the arguments decides."""
    loop = getattr(type(layer), "inner_loop", None)
    lstm, gru = loop is keras.layers.LSTM.inner_loop, loop is keras.layers.GRU.inner_loop
    if not (lstm or gru) or layer.use_cudnn is False or layer.recurrent_dropout:
        return False
    cell, rnn = layer.cell, importlib.import_module("keras.src.backend.tensorflow.rnn")
    arguments = (cell.activation, cell.recurrent_activation, layer.unroll, cell.use_bias)
    if lstm:
        return bool(rnn._do_lstm_arguments_support_cudnn(*arguments))
    return bool(rnn._do_gru_arguments_support_cudnn(*arguments, cell.reset_after))


def is_rnn(layer: Any) -> bool:
    return is_a(layer, "RNN")


def normalizes(layer: Any) -> bool:
    return is_a(layer, "BatchNormalization", "BatchNormalizationBase")


def has_dropout(layer: Any) -> bool:
    if is_a(layer, "Dropout", "AlphaDropout", "GaussianDropout"):
        rates = [layer.rate]
    else:
        cell = layer.cell if is_rnn(layer) else layer
        if not is_a(cell, "DropoutRNNCell", "DropoutRNNCellMixin"):
            return False
        rates = [vars(cell).get("dropout"), vars(cell).get("recurrent_dropout")]
    return any(isinstance(rate, int | float) and rate > 0 for rate in rates)


def is_of_interest(layer: Any) -> bool:
    return is_rnn(layer) or has_dropout(layer)
