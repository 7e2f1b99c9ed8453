"""Ops, dtypes and arguments that XLA cannot compile."""
