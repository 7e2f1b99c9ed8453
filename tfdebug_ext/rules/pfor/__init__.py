"""Vectorization: jacobians and `vectorized_map`."""
