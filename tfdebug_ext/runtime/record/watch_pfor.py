"""Watches pfor, the vectorizer behind jacobians and `vectorized_map`."""

from __future__ import annotations

import functools
import traceback
from collections import ChainMap
from typing import Any

import tensorflow as tf

from tfdebug_ext.model.graph import LOOP_OPS
from tfdebug_ext.runtime.graphs import errors, stacks
from tfdebug_ext.runtime.record import pfor_onednn, pfor_scopes
from tfdebug_ext.runtime.record.hooks import Hooks, Observer, Watching
from tfdebug_ext.runtime.record.pfor_calls import CallWatcher
from tfdebug_ext.runtime.record.recording import (
    BranchRecord,
    OpRange,
    Recording,
    VectorizationRecord,
)

PACKAGE = "tensorflow.python.ops.parallel_for"
MAX_BRANCHES = 2_000


def last_loop(made: OpRange) -> Any:
    added = made.graph.get_operations()[made.start : made.end]
    return next((op for op in reversed(added) if op.type in LOOP_OPS), None)


class PforWatcher:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def install(self, hooks: Hooks) -> None:
        observers: dict[str, Observer] = {
            "control_flow_ops:_pfor_impl": self._pfor,
            "control_flow_ops:for_loop": self._plain_loop,
            "pfor:PFor.__init__": self._converter,
            "pfor:PFor._convert_helper": self._convert,
            "pfor:_stack_tensor_list": self._stack,
            "pfor:_tile_variant_with_length": self._tile,
            "pfor:_fallback_converter": self._fall_back,
        }
        for target, observer in observers.items():
            hooks.observe(f"{PACKAGE}.{target}", observer, "vectorization")
        for name in ("cond_v2", "indexed_case"):
            hooks.observe(f"tensorflow.python.ops.cond_v2:{name}", self._branch, "vectorization")
        CallWatcher(self._recording).install(hooks)
        pfor_onednn.install(self._recording, hooks)

    @property
    def _open(self) -> VectorizationRecord | None:
        root = self._recording.current()
        return root.open_vectorizations[-1] if root and root.open_vectorizations else None

    def _pfor(self, loop_fn: Any, iters: Any, *args: Any, **kwargs: Any) -> Watching:
        return self._run(iters, switched_off=False)

    def _plain_loop(self, loop_fn: Any, dtypes: Any, iters: Any, **kw: Any) -> Watching | None:
        # pfor itself runs this loop over its chunks.
        return None if self._open else self._run(iters, switched_off=True)

    def _run(self, iters: Any, switched_off: bool) -> Watching:
        if root := self._recording.current():
            count = tf.get_static_value(iters)
            record = VectorizationRecord(
                stacks.here(), None if count is None else int(count), switched_off, OpRange.open()
            )
            if calls := self._recording.pfor.open:
                record.call, calls[-1].root = calls[-1], root
            root.open_vectorizations.append(record)
            failed = (yield).error
            record.ops.close()
            root.open_vectorizations.remove(record)
            if not failed:
                record.failed_at = record.error = None
            inner_failed = bool(failed and root.vectorizations and root.vectorizations[-1].error)
            if not inner_failed:
                root.vectorizations.append(record)

    def _converter(self, converter: Any, *args: Any, **kwargs: Any) -> None:
        if record := self._open:
            if not record.converters and record.call and record.call.results is None:
                frames = (frame for frame, _ in traceback.walk_stack(None))
                caller = next(f for f in frames if f.f_code.co_name == "_pfor_impl")
                record.call.results = caller.f_locals.get("loop_fn_outputs")
            record.converters.append(converter)

    def _branch(self, test: Any = None, /, *args: Any, **kwargs: Any) -> Watching:
        root = self._recording.current()
        if root and (frame := pfor_scopes.user_frame(self._recording.locate)):
            own, shared = frame.f_locals, frame.f_globals
            scope = ChainMap({} if own is shared else dict(own), shared)
            record = BranchRecord(OpRange.open(), root, test, scope)
            if not (yield).error and len(self._recording.pfor.branches) < MAX_BRANCHES:
                record.ops.close()
                self._recording.pfor.branches.append(record)

    def _convert(self, *args: Any) -> Watching:
        if (error := (yield).error) and (record := self._open) and record.failed_at is None:
            frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
            helper = next(f for f in frames if f.f_code.co_name == "_convert_helper")
            record.failed_at, record.error = helper.f_locals.get("y_op"), errors.gist(error)

    def _stack(self, *args: Any, **kwargs: Any) -> Watching:
        return self._note_loop(lambda record, loop: record.stacks.append(loop))

    def _tile(self, variant: Any, length: Any) -> None:
        """A list that pfor rebuilds with all rows in each element passes through here."""
        if record := self._open:
            record.stacks.append(variant.op)

    def _fall_back(self, converted: Any, root_cause: str = "", warn: bool = False) -> Watching:
        return self._note_loop(functools.partial(_add_fallback, converted, root_cause))

    def _note_loop(self, note: Any) -> Watching:
        if record := self._open:
            made = OpRange.open()
            if not (yield).error:
                made.close()
                if (loop := last_loop(made)) is not None:
                    note(record, loop)


def _add_fallback(converted: Any, reason: str, record: VectorizationRecord, loop: Any) -> None:
    record.fallbacks.append((loop, converted, reason))
