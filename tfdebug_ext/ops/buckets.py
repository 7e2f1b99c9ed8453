"""`bucketed`: one XLA compilation for all the sequence lengths in a bucket."""

import functools
import inspect
import weakref
from collections.abc import Callable, Mapping
from typing import Any, overload

import numpy as np
import tensorflow as tf

from tfdebug_ext.ops.padded_call import PaddedCall, RunUnpaddedError, Typed

Axis = int | Mapping[str, int]

_SMALLEST_BUCKET = 16


@overload
def bucketed(function: Callable[..., Any], *, axis: Axis) -> "Bucketed": ...
@overload
def bucketed(*, axis: Axis) -> Callable[[Callable[..., Any]], "Bucketed"]: ...
def bucketed(function: Callable[..., Any] | None = None, *, axis: Axis) -> Any:
    """Wrap a function so that XLA compiles it once per bucket of lengths, not once per length.

    Arguments are padded to the next power of two, at least 16, and XLA is told their true length.
    The results are those of the unpadded call. Where that cannot be shown from the traced graph,
    the call raises `PaddingError` before anything runs.

    Args:
        function: A `tf.function` or a plain function. Leave it out to get a decorator.
        axis: The length axis of the first tensor argument, or of each named parameter.
    """
    if function is None:
        return functools.partial(Bucketed, axis=axis)
    return Bucketed(function, axis)


class Bucketed:
    """What `bucketed` returns. Other attributes are those of the wrapped `tf.function`."""

    def __init__(self, function: Callable[..., Any], axis: Axis) -> None:
        if not callable(function):
            raise TypeError(f"bucketed wraps a function, not {function!r}; write axis=...")
        axes = list(axis.values()) if isinstance(axis, Mapping) else [axis]
        if not axes or not all(isinstance(each, int) for each in axes):
            raise TypeError(f"axis must be an int or map parameter names to ints, not {axis!r}")
        functools.update_wrapper(self, function, updated=())
        traced = isinstance(function, tf.types.experimental.PolymorphicFunction)
        compiled: Any = function if traced else tf.function(function, jit_compile=True)
        self._function = compiled
        self._axis = axis
        self._signature = inspect.signature(compiled.python_function)
        for name in axis if isinstance(axis, Mapping) else ():
            if name not in self._signature.parameters:
                raise ValueError(f"axis names {name!r}, which is not among {self._signature}")
        self._call = PaddedCall(self._function)
        self._methods: weakref.WeakKeyDictionary[Any, Bucketed] = weakref.WeakKeyDictionary()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._function, name)

    def __get__(self, instance: Any, owner: type | None = None) -> "Bucketed":
        if instance is None or not inspect.isfunction(inspect.unwrap(self.python_function)):
            return self
        if instance not in self._methods:
            self._methods[instance] = Bucketed(self._function.__get__(instance, owner), self._axis)
        # The cached wrapper must not keep its instance alive, but `Model().encode(x)` needs a
        # method that does.
        method = object.__new__(Bucketed)
        vars(method).update(vars(self._methods[instance]), __self__=instance)
        return method

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Inside another trace, it is the outer function that decides what gets compiled.
        if tf.executing_eagerly() and not tf.config.functions_run_eagerly():
            bound = self._signature.bind(*args, **kwargs)
            try:
                return self._call(bound, *self._pad(bound.arguments))
            except RunUnpaddedError:
                pass
        return self._function(*args, **kwargs)

    def _pad(self, arguments: dict[str, Any]) -> tuple[dict[str, int], dict[str, int]]:
        """Replace arguments by padded ones; return the axis and the true length of each."""
        specs = dict(zip(self._signature.parameters, self.input_signature or (), strict=False))
        for name, spec in specs.items():
            if isinstance(spec, tf.TensorSpec) and name in arguments:
                arguments[name] = _conform(arguments[name], spec)

        axes, lengths = {}, {}
        for name, axis in self._axes(arguments).items():
            value = arguments[name]
            if not _is_dense(value):
                raise TypeError(
                    f"bucketed pads a tensor or a NumPy array, but {name!r} is a "
                    f"{type(value).__name__}"
                )
            value = tf.convert_to_tensor(value)
            shape = value.shape.as_list()
            if not -len(shape) <= axis < len(shape):
                raise ValueError(f"{name!r} has shape {value.shape}, so it has no axis {axis}")
            axes[name], lengths[name] = axis % len(shape), shape[axis]
            padding = np.zeros((len(shape), 2), np.int32)
            padding[axis, 1] = _bucket(shape[axis]) - shape[axis]
            shape[axis] = None
            if name in specs and specs[name].shape.rank is not None:
                shape = specs[name].shape.as_list()
            if shape[axis] is not None:
                raise RunUnpaddedError  # The signature admits one length only.
            arguments[name] = Typed(tf.pad(value, padding), tf.TensorSpec(shape, value.dtype))

        for name in specs.keys() - axes.keys():
            if isinstance(arguments.get(name), tf.Tensor):
                arguments[name] = Typed(arguments[name], specs[name])
        return axes, lengths

    def _axes(self, arguments: Mapping[str, Any]) -> Mapping[str, int]:
        if isinstance(self._axis, Mapping):
            # An optional argument, such as a mask, may be left out.
            return {
                name: axis for name, axis in self._axis.items() if arguments.get(name) is not None
            }
        for name, value in arguments.items():
            if _is_dense(value) and not isinstance(value, tf.Variable):
                return {name: self._axis}
        raise TypeError("bucketed found no parameter that holds a tensor or a NumPy array")


def _conform(value: Any, spec: tf.TensorSpec) -> tf.Tensor:
    tensor = tf.convert_to_tensor(value, dtype_hint=spec.dtype)
    if not spec.is_compatible_with(tensor):
        raise RunUnpaddedError  # TensorFlow's own error is the one that callers know.
    return tensor


def _is_dense(value: Any) -> bool:
    return isinstance(value, tf.Tensor | tf.Variable | np.ndarray)


def _bucket(length: int) -> int:
    return max(_SMALLEST_BUCKET, 1 << (length - 1).bit_length())
