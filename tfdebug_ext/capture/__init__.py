"""Watches TensorFlow and Keras while a cell runs. The only home of their private APIs."""
