"""Notes where eager code under a tape cuts the gradient. Eager ops leave no graph to read.

Only the first tape of each line is followed, since a gradient that is missing is so at once.
"""

from __future__ import annotations

import weakref
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.eager import record as tape_record
from tensorflow.python.framework import ops

from tfdebug_ext.runtime.graphs import gradient_flow, stacks
from tfdebug_ext.runtime.record import pfor_scopes
from tfdebug_ext.runtime.record.hooks import Hooks, Watching
from tfdebug_ext.runtime.record.python_records import EagerCut, EagerLoss
from tfdebug_ext.runtime.record.recording import FailureRecord, Recording

MAX_TENSORS = 20_000
_CHECK = "missing gradients in eager code"
_TAPE = "tensorflow.python.eager.backprop:GradientTape"


class EagerTapeWatcher:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._places: set[Any] = set()
        self._tapes: weakref.WeakSet[Any] = weakref.WeakSet()
        """The tape that was last followed, and those that began inside it."""
        self._outermost: int | None = None
        self._cut: dict[int, EagerCut] = {}
        """By `_id`, the tensors that depend on the watched ones only through a cut."""
        self._exits: list[EagerCut] = []
        self._lost: EagerLoss | None = None

    def install(self, hooks: Hooks) -> None:
        hooks.observe(f"{_TAPE}.__enter__", self._enter, _CHECK)
        hooks.observe(f"{_TAPE}.__exit__", self._exit, _CHECK)
        hooks.observe(f"{_TAPE}.gradient", self._gradient, _CHECK)
        hooks.observe("tensorflow.python.eager.execute:record_gradient", self._op, _CHECK)
        hooks.observe("tensorflow.python.framework.ops:_EagerTensorBase.numpy", self._numpy, _CHECK)
        optimizer = "keras.src.optimizers.base_optimizer:BaseOptimizer"
        hooks.observe(f"{optimizer}._filter_empty_gradients", self.applying, _CHECK)
        hooks.on_removal(self._stop_listening)

    @property
    def _is_listening(self) -> bool:
        return self._outermost is not None

    def _enter(self, tape: Any) -> None:
        if not context.executing_eagerly():
            return
        if self._is_listening:
            self._tapes.add(tape)
            return
        frame = pfor_scopes.user_frame(self._recording.locate)
        if frame and (place := (frame.f_code, frame.f_lineno)) not in self._places:
            self._places.add(place)
            self._tapes, self._outermost = weakref.WeakSet([tape]), id(tape)
            self._cut, self._exits, self._lost = {}, [], None
            context.context().add_op_callback(self._op)

    def _exit(self, tape: Any, *args: Any) -> None:
        if id(tape) == self._outermost:
            self._stop_listening()

    def _stop_listening(self) -> None:
        self._outermost = None
        if self._op in context.context().op_callbacks:
            context.context().remove_op_callback(self._op)

    def _carries_gradient(self, tensor: Any) -> bool:
        return tensor._id not in self._cut and bool(tape_record.should_record_backprop([tensor]))

    def _op(self, kind: str, inputs: Any, attrs: Any, outputs: Any, *_: Any, **__: Any) -> None:
        if not self._is_listening or kind in gradient_flow.SHAPE_ONLY:
            return
        given = [tensor for tensor in inputs if type(tensor) is ops.EagerTensor]
        made = [tensor for tensor in outputs or () if type(tensor) is ops.EagerTensor]
        if len(self._cut) > MAX_TENSORS:
            return
        if any(map(self._carries_gradient, given)):
            for tensor in (t for t in made if gradient_flow.cuts(kind, t)):
                self._cut[tensor._id] = EagerCut(kind, tensor.dtype.name, stacks.here())
        elif cut := next((self._cut[t._id] for t in given if t._id in self._cut), None):
            self._cut |= {tensor._id: cut for tensor in made}

    def _numpy(self, tensor: Any) -> None:
        if self._is_listening and len(self._exits) < 8:
            if cut := self._cut.get(tensor._id):
                self._exits.append(cut)
            elif tensor.dtype.is_floating and self._carries_gradient(tensor):
                self._exits.append(EagerCut("numpy", tensor.dtype.name, stacks.here()))

    def _gradient(
        self, tape: Any, target: Any, sources: Any, *args: Any, **kw: Any
    ) -> Watching | None:
        if tape in self._tapes:
            return self._note_loss(target, sources)
        self._lost = None
        return None

    def _note_loss(self, target: Any, sources: Any) -> Watching:
        result, error = yield
        if not error and all(gradient is None for gradient in tf.nest.flatten(result)):
            ids = (getattr(part, "_id", None) for part in tf.nest.flatten(target))
            cuts = [self._cut[key] for key in ids if key in self._cut] or self._exits
            self._lost = EagerLoss(tf.nest.flatten(sources), cuts, stacks.here())
            if all(type(source) is ops.EagerTensor for source in self._lost.sources):
                self._recording.outcomes.eager_loss = self._lost  # No optimizer will complain.

    def applying(self, *args: Any, **kwargs: Any) -> Watching | None:
        """An observer for an optimizer's own test of its gradients."""
        return (
            self._note_refusal(self._lost) if self._lost and context.executing_eagerly() else None
        )

    def _note_refusal(self, lost: EagerLoss) -> Watching:
        if isinstance(error := (yield).error, ValueError):
            self._recording.outcomes.eager_loss = lost
            self._recording.fail(FailureRecord(error, "running", None, stacks.here()))
