"""Reads TensorFlow's graphs, stack traces and errors."""
