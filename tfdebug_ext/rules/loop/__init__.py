"""Loops, TensorArrays and changing shapes under XLA."""
