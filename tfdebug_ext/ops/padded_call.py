"""The compiled function behind `bucketed`."""

import functools
import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tfdebug_ext.ops import loop_bounds, refusals
from tfdebug_ext.ops.lengths.values import Needs, UnsafeOpError
from tfdebug_ext.ops.padding import analyse

_ABOUT_NONE = re.compile(r"NoneType|None values|value \(None\)|type: None|Cannot infer argument")


class RunUnpaddedError(Exception):
    """This call must go to the wrapped function as it is. Nothing has run yet."""


@dataclass(frozen=True, eq=False)
class Typed:
    """A tensor that `tf.function` traces under a wider spec than its own."""

    tensor: tf.Tensor
    spec: tf.TensorSpec

    def __tf_tracing_type__(self, context: object) -> tf.TensorSpec:
        return self.spec

    def __tf_tensor__(self, dtype: object = None, name: object = None) -> tf.Tensor:
        return self.tensor


class PaddedCall:
    """Calls a `tf.function` on padded tensors whose true lengths XLA knows."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._signature = inspect.signature(function.python_function)
        # Shared by all traces: running unpadded is always right, so too strict is harmless.
        self._needs = Needs()
        self._lengths: Mapping[str, int] = {}

        # TensorFlow counts retracing per code object, and a partial has none to share.
        padded: Any = functools.partial(self._trace)
        padded.__name__ = f"bucketed_{getattr(function, '__name__', 'function')}"
        self._compiled = tf.function(padded, jit_compile=True, autograph=False)

    def __call__(
        self, bound: inspect.BoundArguments, axes: Mapping[str, int], lengths: Mapping[str, int]
    ) -> Any:
        if not self._needs.met_by(lengths):
            raise RunUnpaddedError
        self._lengths = lengths
        sizes = tf.constant(np.array([lengths[name] for name in sorted(axes)], np.int32))
        outputs, shapes = self._compiled(dict(bound.arguments), dict(axes), sizes)
        if not shapes:
            return outputs
        flat = tf.nest.flatten(outputs, expand_composites=True)
        for position, shape in shapes.items():
            flat[position] = tf.slice(flat[position], np.zeros(len(shape), np.int32), shape)
        return tf.nest.pack_sequence_as(outputs, flat, expand_composites=True)

    def _trace(self, arguments: dict[str, Any], axes: dict[str, int], lengths: tf.Tensor) -> Any:
        if self._function.input_signature is None:
            ranks = {name: (axis, arguments[name].shape.rank) for name, axis in axes.items()}
            refusals.check_static_reads(self._function, ranks)
        arguments, inputs = dict(arguments), {}

        def with_true_lengths() -> Any:
            for position, (name, axis) in enumerate(sorted(axes.items())):
                dynamic = xla.set_dynamic_dimension_size(arguments[name], axis, lengths[position])
                dynamic.set_shape(arguments[name].shape)
                arguments[name], inputs[dynamic.op.name] = dynamic, (name, axis)
            bound = inspect.BoundArguments(self._signature, arguments)
            return self._function(*bound.args, **bound.kwargs)

        try:
            call = tf.function(with_true_lengths, autograph=False).get_concrete_function()
        except (TypeError, ValueError) as error:
            if self._function.input_signature is None and _ABOUT_NONE.search(str(error)):
                raise refusals.untraceable(self._function) from error
            raise
        graph_def = call.graph.as_graph_def(add_shapes=True)
        rewritten = loop_bounds.simplified(graph_def)
        traced = tf.nest.flatten(call.structured_outputs, expand_composites=True)
        names = {at: each.name for at, each in enumerate(traced) if isinstance(each, tf.Tensor)}
        try:
            needs, padded_axes = analyse(rewritten or graph_def, inputs, list(names.values()))
        except UnsafeOpError as unsafe:
            raise refusals.unsafe_op(self._function, call.graph, unsafe) from None
        self._needs.include(needs)
        if not needs.met_by(self._lengths):
            raise RunUnpaddedError
        outputs = call() if rewritten is None else loop_bounds.call_rewritten(call, rewritten)
        return _with_padding(outputs, dict(zip(names, padded_axes, strict=True)))


def _with_padding(outputs: Any, padded_axes: Mapping[int, list[int]]) -> tuple[Any, Any]:
    """The outputs at their bucket's size, and by flat position the shapes to cut them back to.

    XLA could return them unpadded itself, but garbles the shape when two outputs are equal.
    """
    flat, shapes = tf.nest.flatten(outputs, expand_composites=True), {}
    for position, axes in padded_axes.items():
        if axes:
            shapes[position] = tf.shape(flat[position])
        for axis in axes:
            flat[position] = xla.remove_dynamic_dimension_size(flat[position], axis)
        flat[position] = _leave_tapes_to_the_original(flat[position])
    return tf.nest.pack_sequence_as(outputs, flat, expand_composites=True), shapes


def _leave_tapes_to_the_original(output: tf.Tensor) -> tf.Tensor:
    """Make an outer `GradientTape` abandon the padded call.

    A recording tape builds the backward function before the forward one runs. That function
    would be compiled apart, on tensors whose true lengths XLA no longer knows.
    """
    if not (output.dtype.is_floating or output.dtype.is_complex):
        return output

    def backward(upstream: tf.Tensor) -> tf.Tensor:
        raise RunUnpaddedError

    return tf.custom_gradient(lambda tensor: (tf.identity(tensor), backward))(output)
