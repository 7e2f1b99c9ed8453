"""What the parameters of TensorFlow's ops take, going by their names."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import arguments, syntax
from tfdebug_ext.analysis.program import Program

WHOLE = (
    "shape", "size", "num", "depth", "k", "multiples", "maxlen", "num_samples", "dims", "begin",
    "paddings", "indices", "ids", "index", "branch_index", "shift", "repeats", "lengths",
    "num_rows", "num_columns", "num_segments", "num_classes", "maximum_iterations",
)  # fmt: skip
"""The parameters of ops that take whole numbers."""
STATIC = (
    "axis", "training", "name", "num_or_size_splits", "ksize", "strides", "perm", "seed",
    "keepdims", "dilations", "batch_dims", "ord",
)  # fmt: skip
"""The parameters of ops that take only Python values."""


def takes_tensor(program: Program, call: ast.Call, node: ast.expr) -> bool:
    """Does an op take a tensor for the parameter that gets this argument?"""
    name = arguments.parameter_for(program, call, node)
    called = syntax.last_name(call.func) or ""
    is_static = name in STATIC and not called.startswith("stateless")
    return not is_static and (name != "num" or called == "linspace")
