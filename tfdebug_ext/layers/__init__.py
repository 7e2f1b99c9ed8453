"""Drop-ins for Keras layers that vectorize and compile where the stock ones do not."""

from tfdebug_ext.layers._masked import MaskedGRU, MaskedLSTM

__all__ = ["MaskedGRU", "MaskedLSTM"]
