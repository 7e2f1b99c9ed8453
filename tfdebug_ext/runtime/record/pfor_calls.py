"""Watches jacobians, their tapes and `vectorized_map` as the user calls them."""

from __future__ import annotations

import functools
import inspect
import time
import traceback
import weakref
from collections import Counter
from typing import Any, Literal

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.eager import record as tape_record

from tfdebug_ext.model.graph import Shape
from tfdebug_ext.model.vectorization import Api
from tfdebug_ext.runtime.graphs import errors, stacks
from tfdebug_ext.runtime.graphs.shapes import plain_shape
from tfdebug_ext.runtime.graphs.stacks import GENERATED
from tfdebug_ext.runtime.objects.keras_types import is_variable
from tfdebug_ext.runtime.record import pfor_scopes
from tfdebug_ext.runtime.record.hooks import Hooks, Observer, Watching
from tfdebug_ext.runtime.record.recording import (
    CallRecord,
    CallSite,
    FailureRecord,
    OpRange,
    Recording,
    TapeRecord,
)

KEPT_SHAPES = 3
MAX_CALLS = 500
MAX_EAGER_OPS = 20_000
_TAPE = "tensorflow.python.eager.backprop:GradientTape"


def _shape(value: Any) -> Shape:
    shape = getattr(value, "shape", None) if tf.is_tensor(value) or is_variable(value) else None
    return plain_shape(tf.TensorShape(shape))


def _is_unconverted(error: BaseException | None) -> bool:
    """Did only the user's plain Python lie between `vectorized_map` and the error?"""
    for link in reversed(list(errors.chain(error))):
        frames = traceback.extract_tb(link.__traceback__)
        starts = [i for i, frame in enumerate(frames) if frame.name == "loop_fn"]
        if starts:
            between = (frame.filename for frame in frames[starts[-1] + 1 :])
            return not any(GENERATED in name or "keras" in name for name in between)
    return False


def _unrecorded(tape: Any, target: Any, source: Any) -> Literal["source", "target"] | None:
    if not all(isinstance(each, tf.Tensor) for each in (target, source)):
        return None
    with tape._ensure_recording():
        if not tape_record.should_record_backprop([source]):
            return "source"
        return None if tape_record.should_record_backprop([target]) else "target"


class CallWatcher:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._tapes: weakref.WeakKeyDictionary[Any, TapeRecord] = weakref.WeakKeyDictionary()
        self._uses: Counter[Any] = Counter()
        self._listening: Any = None
        self._python_gradients = False

    def install(self, hooks: Hooks) -> None:
        python = "tensorflow.python"
        observers: dict[str, Observer] = {
            f"{_TAPE}.__enter__": self._enter,
            f"{_TAPE}.__exit__": self._exit,
            f"{_TAPE}.gradient": self._gradient,
            f"{_TAPE}.jacobian": functools.partial(self._jacobian, "jacobian"),
            f"{_TAPE}.batch_jacobian": functools.partial(self._jacobian, "batch_jacobian"),
            f"{python}.ops.parallel_for.control_flow_ops:pfor": self._map,
            f"{python}.eager.execute:record_gradient": self._slow_op,
            f"{python}.ops.custom_gradient:_eager_mode_decorator": self._custom_gradient,
        }
        for target, observer in observers.items():
            hooks.observe(target, observer, "jacobians")
        hooks.observe(
            f"{python}.eager.backprop:_gradient_function",
            self._backward,
            "jacobians",
            register=pywrap_tfe.TFE_Py_RegisterGradientFunction,
        )
        hooks.on_removal(self._stop_listening)

    # Tapes

    def _enter(self, tape: Any) -> None:
        if tape not in self._tapes:
            self._tapes[tape] = TapeRecord(stacks.here(), tape._persistent)
        # An eager op keeps no traceback. The first tape of each line pays for taking them.
        idle = self._listening is None and len(self._recording.pfor.eager_ops) < MAX_EAGER_OPS
        if idle and context.executing_eagerly():
            frame = pfor_scopes.user_frame(self._recording.locate)
            place = frame and (frame.f_code, frame.f_lineno)
            self._uses[place] += 1
            if place and self._uses[place] == 1:
                self._listening = weakref.ref(tape)
                context.context().add_op_callback(self._eager_op)

    def _exit(self, tape: Any, *args: Any) -> None:
        if self._listening is not None and self._listening() is tape:
            self._stop_listening()

    def _stop_listening(self) -> None:
        self._listening = None
        if self._eager_op in context.context().op_callbacks:
            context.context().remove_op_callback(self._eager_op)

    def _eager_op(self, kind: str, inputs: Any, attrs: Any, *args: Any, **kwargs: Any) -> None:
        known = self._recording.pfor.eager_ops
        if len(known) < MAX_EAGER_OPS and attrs and context.executing_eagerly():
            known[id(attrs)] = (attrs, stacks.here())

    def _slow_op(self, kind: str, inputs: Any, attrs: Any, outputs: Any) -> None:
        """An op with a list for an argument leaves the fast path, and its callbacks."""
        if self._listening is not None:
            self._eager_op(kind, inputs, attrs)

    def _custom_gradient(self, *args: Any, **kwargs: Any) -> None:
        self._python_gradients = True

    def _gradient(self, tape: Any, target: Any, sources: Any, *args: Any, **kw: Any) -> Watching:
        record, calls = self._tapes.get(tape), self._recording.pfor.open
        if record is None:
            return
        if calls and (call := calls[-1]).tape is record:
            result = (yield).result
            if call.gradient is None and not context.executing_eagerly():
                call.gradient = tf.nest.flatten(result)[0]
        elif not record.persistent and record.spent_at is None:
            record.spent_at = stacks.here()

    def _backward(self, kind: str, attrs: Any, *rest: Any) -> Watching | None:
        pfor = self._recording.pfor
        if not pfor.open or context.executing_eagerly():
            self._python_gradients |= kind == "EagerPyFunc"
            return None
        return self._traced_backward(pfor.open[-1], kind, pfor.eager_ops.get(id(attrs)))

    def _traced_backward(self, call: CallRecord, kind: str, forward: Any) -> Watching:
        made = OpRange.open()
        result = (yield).result
        made.close()
        if forward:
            self._recording.pfor.eager_gradients.append((made, kind, forward[1]))
        # A jacobian flattens its target and takes one element. This undoes the flattening.
        if kind == "Reshape" and call.seed is None and call.tape and result:
            call.seed = result[0]

    # Calls

    def _jacobian(self, api: Api, tape: Any, *args: Any, **kwargs: Any) -> Watching:
        try:
            bound = inspect.signature(getattr(tf.GradientTape, api)).bind(tape, *args, **kwargs)
        except TypeError:
            return
        bound.apply_defaults()
        _, target, sources, unconnected, chunk, use_pfor = bound.arguments.values()
        flat, shape = tf.nest.flatten(sources), _shape(target)
        sizes = None if shape is None else shape[api == "batch_jacobian" :]
        call = self._new(api, (shape, *map(_shape, flat)), tf.TensorShape(sizes).num_elements())
        call.switched_off, call.chunk = not use_pfor, chunk if isinstance(chunk, int) else None
        call.in_variables, call.single_source = all(map(is_variable, flat)), flat[0] is sources
        call.tape = record = self._tapes.get(tape) or TapeRecord((), tape._persistent)
        call.target = None if call.eager else target
        asks_for_none = unconnected in ("none", tf.UnconnectedGradients.NONE)
        if api == "batch_jacobian" and tape._tape is not None and asks_for_none:
            call.unrecorded = _unrecorded(tape, target, sources)
        elif call.eager and tape._tape is not None and asks_for_none and flat:
            # That it gives None for an unwatched source is plain to see, and may be meant.
            source = flat[0].handle if is_variable(flat[0]) else flat[0]
            call.unrecorded = "target" if _unrecorded(tape, target, source) == "target" else None
        if tape._tape is None:
            call.spent_at = record.spent_at or ()
        elif not record.persistent:
            record.spent_at = call.stack
        elif call.eager and call.switched_off:
            call.retry = functools.partial(
                getattr(type(tape), api), tape, target, sources, unconnected
            )
        yield from self._watch(call)
        # Trying pfor afterwards would run the user's gradient functions again.
        if self._python_gradients or tape._recording:
            call.retry = None

    def _map(self, loop_fn: Any, iters: Any, *args: Any, **kwargs: Any) -> Watching:
        if getattr(loop_fn, "__qualname__", "").startswith("vectorized_map."):
            elements = inspect.getclosurevars(loop_fn).nonlocals["elems"]
            rows = tf.get_static_value(iters)
            shapes = tuple(map(_shape, tf.nest.flatten(elements)))
            call = self._new("vectorized_map", shapes, None if rows is None else int(rows))
            call.elements = tf.nest.map_structure(tf.type_spec_from_value, elements)
            yield from self._watch(call)

    def _new(self, api: Api, shapes: tuple[Shape, ...], rows: int | None) -> CallRecord:
        eager = bool(context.executing_eagerly())
        return CallRecord(api, stacks.here(), eager, self._recording.current(), shapes, rows)

    def _watch(self, call: CallRecord) -> Watching:
        pfor = self._recording.pfor
        fresh = self._count(call) if call.eager else True
        pfor.open.append(call)
        began = time.perf_counter()
        error = (yield).error
        pfor.open.remove(call)
        call.failed = isinstance(error, Exception)
        call.unconverted = call.failed and _is_unconverted(error)
        if call.site and not fresh and not call.failed:
            call.site.repeats += 1
            call.site.seconds += time.perf_counter() - began
        keep = fresh and (call.site is None or len(call.site.shapes) <= KEPT_SHAPES)
        if (keep or call.failed) and len(pfor.calls) < MAX_CALLS:
            pfor.calls.append(call)
        else:
            call.retry = None
        known = self._recording.failures
        if error and call.failed and call.eager:
            told = known and errors.leads_to(known[-1].error, error)
            if not told and errors.raised_by_tensorflow(error):
                self._recording.fail(FailureRecord(error, "vectorizing", None, call.stack))

    def _count(self, call: CallRecord) -> bool:
        """Is this the first eager call with these shapes from its line?"""
        locate, sites = self._recording.locate, self._recording.pfor.sites
        if (frame := pfor_scopes.user_frame(locate)) is None:
            return True
        values, place = pfor_scopes.snapshot(frame, locate), (frame.f_code, frame.f_lasti)
        call.site = site = sites.setdefault(place, CallSite(values))
        site.changing.update(
            name
            for name, value in values.items()
            if pfor_scopes.changed(site.values.get(name, value), value)
        )
        fresh = call.shapes not in site.shapes
        site.shapes.add(call.shapes)
        return fresh
