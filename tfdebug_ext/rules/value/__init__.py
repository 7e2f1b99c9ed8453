"""Shapes, dtypes, labels and data that do not fit, whether that raises or not."""
