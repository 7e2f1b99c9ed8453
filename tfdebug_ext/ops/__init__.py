"""Drop-in ops that fixed code imports. They need TensorFlow and NumPy, and not the debugger."""

from tfdebug_ext.ops.spanning_tree import max_spanning_tree

__all__ = ["max_spanning_tree"]
