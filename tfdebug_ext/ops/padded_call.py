"""The compiled function behind `bucketed`, and the errors that explain its refusals."""

import inspect
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tfdebug_ext.ops.padding import analyse
from tfdebug_ext.ops.lengths.values import Needs, UnsafeOpError


class PaddingError(ValueError):
    """Padding could change the function's results, so `bucketed` does not run it."""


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

        def padded(arguments: Any, axes: Any, lengths: tf.Tensor) -> Any:
            return self._trace(dict(arguments), dict(axes), lengths)

        padded.__name__ = f"bucketed_{getattr(function, '__name__', 'function')}"
        self._compiled = tf.function(padded, jit_compile=True, autograph=False)

    def __call__(
        self, bound: inspect.BoundArguments, axes: Mapping[str, int], lengths: Mapping[str, int]
    ) -> Any:
        if not self._needs.met_by(lengths):
            raise RunUnpaddedError
        self._lengths = lengths
        sizes = tf.constant(np.array(list(lengths.values()), np.int32))
        return self._compiled(dict(bound.arguments), tuple(axes.items()), sizes)

    def _trace(self, arguments: dict[str, Any], axes: dict[str, int], lengths: tf.Tensor) -> Any:
        parameters = {}
        for position, (name, axis) in enumerate(axes.items()):
            dynamic = xla.set_dynamic_dimension_size(arguments[name], axis, lengths[position])
            dynamic.set_shape(arguments[name].shape)
            arguments[name], parameters[dynamic.op.name] = dynamic, name
        bound = inspect.BoundArguments(self._signature, arguments)  # type: ignore[arg-type]
        outputs = self._function(*bound.args, **bound.kwargs)

        graph = lengths.graph
        try:
            needs = analyse(
                graph.as_graph_def(add_shapes=True),
                {node: (name, axes[name]) for node, name in parameters.items()},
            )
        except UnsafeOpError as unsafe:
            raise self._refusal(str(unsafe), _frames(graph, unsafe.path)) from None
        self._needs.include(needs)
        if not needs.met_by(self._lengths):
            raise RunUnpaddedError
        return tf.nest.map_structure(_leave_tapes_to_the_original, outputs, expand_composites=True)

    def _refusal(self, reason: str, frames: Iterable[Any]) -> PaddingError:
        name = getattr(self._function, "__name__", "the function")
        return PaddingError(f"bucketed cannot pad the arguments of {name}: {reason}")


def _frames(graph, path):
    return []


def _leave_tapes_to_the_original(output: Any) -> Any:
    """Make an outer `GradientTape` abandon the padded call.

    A recording tape builds the backward function before the forward one runs. That function
    would be compiled apart, on tensors whose true lengths XLA no longer knows.
    """
    if not isinstance(output, tf.Tensor) or not (
        output.dtype.is_floating or output.dtype.is_complex
    ):
        return output

    def backward(upstream: tf.Tensor) -> tf.Tensor:
        raise RunUnpaddedError

    return tf.custom_gradient(lambda tensor: (tf.identity(tensor), backward))(output)
