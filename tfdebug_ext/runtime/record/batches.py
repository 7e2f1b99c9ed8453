"""Keeps the batches that Keras draws inside a graph, and notes which datasets a run reads.

Such a step has only an iterator for its argument. So Keras's own, short-lived view of the dataset
gets a last stage, which hands each batch on as it is and keeps a reference to it.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections import deque
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.data.ops import options as data_options
from tensorflow.python.data.util import structure
from tensorflow.python.eager import context

from tfdebug_ext.runtime.objects.user_owned import codes
from tfdebug_ext.runtime.record.hooks import Hooks, Watching

MAX_DATASETS = 4
_CHECK = "the batches of `fit`"
_NO_SHAPE = -1


class Tap:
    def __init__(self, dataset: Any) -> None:
        self._spec = dataset.element_spec
        with tf.device("/CPU:0"):
            self._empty = _empty_list()
            self._kept = tf.raw_ops.VarHandleOp(
                dtype=tf.variant, shape=[], shared_name=context.anonymous_name()
            )
        tf.raw_ops.AssignVariableOp(resource=self._kept, value=self._empty)
        # TensorFlow would add its prefetching after the last stage, which would then run ahead.
        options = data_options.Options()
        options.experimental_optimization.inject_prefetch = False
        allowed = dataset.options().experimental_optimization.inject_prefetch is not False
        if allowed and "Prefetch" not in type(dataset).__name__:
            dataset = dataset.prefetch(tf.data.AUTOTUNE)
        self.dataset = dataset.map(self._keep).with_options(options)

    @tf.autograph.experimental.do_not_convert
    def _keep(self, *parts: Any) -> Any:
        batch = parts if type(self._spec) is tuple else parts[0]
        packed = tf.raw_ops.OptionalFromValue(
            components=structure.to_tensor_list(self._spec, batch)
        )
        kept = tf.raw_ops.ReadVariableOp(resource=self._kept, dtype=tf.variant)
        kept = tf.raw_ops.TensorListPushBack(input_handle=kept, tensor=packed)
        tf.raw_ops.AssignVariableOp(resource=self._kept, value=kept)
        return batch

    def take(self) -> Batches:
        """Returns the batches that have been drawn since this was last called."""
        kept = tf.raw_ops.ReadVariableOp(resource=self._kept, dtype=tf.variant)
        tf.raw_ops.AssignVariableOp(resource=self._kept, value=self._empty)
        return Batches(kept, self._spec)


def _empty_list() -> Any:
    return tf.raw_ops.EmptyTensorList(
        element_shape=_NO_SHAPE, max_num_elements=-1, element_dtype=tf.variant
    )


class Batches:
    def __init__(self, kept: Any, spec: Any) -> None:
        self._kept, self.spec = kept, spec
        self.count = int(tf.raw_ops.TensorListLength(input_handle=kept))

    def tensors(self, index: int) -> list[Any]:
        with tf.device("/CPU:0"):
            packed = tf.raw_ops.TensorListGetItem(
                input_handle=self._kept,
                index=index,
                element_shape=_NO_SHAPE,
                element_dtype=tf.variant,
            )
            found: list[Any] = tf.raw_ops.OptionalGetValue(
                optional=packed,
                output_types=structure.get_flat_tensor_types(self.spec),
                output_shapes=structure.get_flat_tensor_shapes(self.spec),
            )
        return found


@functools.cache
def _always_draws_in_graph() -> bool:
    """Some versions of Keras do so even with one step to a call."""
    made = keras.Model._make_function.__code__
    return any("get_next" in code.co_names for code in codes(made))


class DataWatcher:
    def __init__(self) -> None:
        self.datasets: deque[Any] = deque(maxlen=MAX_DATASETS)
        """Those that were iterated last, oldest first."""
        self._taps: weakref.WeakKeyDictionary[Any, Tap] = weakref.WeakKeyDictionary()
        """By the Keras object that iterates."""
        self._iterators: dict[int, tuple[Any, weakref.ref[Tap]]] = {}

    def install(self, hooks: Hooks) -> None:
        hooks.observe(
            "tensorflow.python.data.ops.iterator_ops:OwnedIterator._create_iterator",
            self._iterate,
            _CHECK,
        )
        hooks.observe(
            "keras.src.backend.tensorflow.trainer:TFEpochIterator.__init__", self._keras, _CHECK
        )
        if "tf_keras.src.engine.data_adapter" in sys.modules:
            handler = "tf_keras.src.engine.data_adapter:DataHandler.__init__"
            hooks.observe(handler, self._legacy, _CHECK)

    def _keras(self, epochs: Any, /, *args: Any, **kwargs: Any) -> Watching:
        caller = _keras_caller()
        if not (yield).error and (epochs.steps_per_execution > 1 or _always_draws_in_graph()):
            self._tap(epochs, "_distributed_dataset", caller, ("fit", "evaluate"))

    def _legacy(self, handler: Any, /, *args: Any, **kwargs: Any) -> Watching:
        caller = _keras_caller()
        if not (yield).error:
            self._tap(handler, "_dataset", caller, ("fit", "evaluate", "predict"))

    def _tap(self, owner: Any, attribute: str, caller: Any, methods: tuple[str, ...]) -> None:
        dataset = vars(owner).get(attribute)
        if caller is None or caller[0] not in methods or caller[1].run_eagerly:
            return
        if isinstance(dataset, tf.data.Dataset) and not tf.config.functions_run_eagerly():
            tap = self._taps[owner] = Tap(dataset)
            vars(tap.dataset)["_tfcheck_source"] = dataset
            setattr(owner, attribute, tap.dataset)

    def _iterate(self, iterator: Any, dataset: Any) -> Watching:
        if (yield).error or not context.executing_eagerly():
            return
        source = vars(dataset).get("_tfcheck_source", dataset)
        if not any(source is known for known in self.datasets):
            self.datasets.append(source)
        for tap in self._taps.values():
            if tap.dataset is dataset:
                self._iterators = {k: v for k, v in self._iterators.items() if v[0]() is not None}
                handle = iterator._iterator_resource
                self._iterators[id(handle)] = weakref.ref(handle), weakref.ref(tap)

    def tap_of(self, handle: Any) -> Tap | None:
        """Returns the tap on the iterator that has this handle."""
        known = self._iterators.get(id(handle))
        return known[1]() if known and known[0]() is handle else None


def _keras_caller() -> tuple[str, Any] | None:
    """Returns the nearest of a model's methods that is running, and the model."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        name = frame.f_code.co_name
        if name in ("fit", "evaluate", "predict") and "keras" in frame.f_code.co_filename:
            return name, frame.f_locals["self"]
        frame = frame.f_back
    return None
