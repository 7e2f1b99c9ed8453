"""Turns a recording into the trace that rules read."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator
from dataclasses import replace

import tensorflow as tf
from tensorflow.python.framework import config

from tfdebug_ext.model.timing import Repeat
from tfdebug_ext.model.trace import (
    Argument,
    DynamicRnn,
    Failure,
    FirstCall,
    Function,
    MaskUse,
    Trace,
    UnusedXla,
)
from tfdebug_ext.runtime.graphs import errors, machine, op_names, signatures, stacks
from tfdebug_ext.runtime.objects import keras_types
from tfdebug_ext.runtime.objects.layer_facts import describe
from tfdebug_ext.runtime.probe import declared
from tfdebug_ext.runtime.probe.layer_calls import LayerCalls
from tfdebug_ext.runtime.probe.probe import LiveProbe
from tfdebug_ext.runtime.record.history import NotFiniteError
from tfdebug_ext.runtime.record.recording import (
    KERAS_LOOPS,
    KERAS_STEP,
    MAX_TRACES,
    FailureRecord,
    MaskRecord,
    Recording,
    Root,
)

_LEGACY_STEPS = ("train_function", "test_function", "predict_function")


class Summary:
    def __init__(self, recording: Recording, probe: LiveProbe, error: BaseException | None) -> None:
        self._recording, self._stack = recording, recording.user_stack
        self._probe = probe
        self._error = error
        self._graphs = probe.graphs

    def fill(self, trace: Trace) -> Trace:
        recording = self._recording
        functions = [f for root in recording.roots.values() if (f := self._function(root))]
        trace = replace(trace, functions=tuple(functions), failures=tuple(self._failures()))
        roots = [recording.roots[function.key] for function in trace.samples]
        for root in roots:
            self._graphs.plain(root.key)  # This also finds the caller of each body.
        foreign = list(self._probe.tensors.foreign_uses())
        fatal = next((failure for failure in trace.failures if failure.fatal), None)
        if fatal and fatal.function is None and self._error:
            foreign += filter(None, [self._probe.tensors.eager_use(self._error)])
        masks = [
            *(m for root in roots for m in root.masks.values()),
            *recording.eager_masks.values(),
        ]
        return replace(
            trace,
            layer_calls=tuple(
                call
                for root in roots
                for call in LayerCalls(root, recording, self._graphs, self._probe.origins).notable()
            ),
            mask_uses=tuple(map(self._mask_use, masks)),
            foreign_uses=tuple(foreign),
            vectorizations=self._probe.pfor.summarize(roots),
            unused_xla=tuple(
                UnusedXla(name, reason, self._stack(raw))
                for name, (reason, raw) in recording.unused_xla.items()
            ),
            dynamic_rnns=tuple(
                DynamicRnn(self._stack(raw), *shape) for raw, shape in recording.dynamic_rnns
            ),
            repeats=tuple(self._repeats()),
            seconds=recording.seconds,
            updates_weights=bool(recording.eagerly_updated)
            or any(root.updated for root in recording.roots.values()),
            # Asking would have CUDA look for GPUs, which a later cell may yet want to hide.
            soft_placement=not machine.has_started() or tf.config.get_soft_device_placement(),
            deterministic=config.is_op_determinism_enabled(),
            notes=(*trace.notes, *self._notes(trace)),
        )

    def _repeats(self) -> Iterator[Repeat]:
        for each in self._recording.repeats.tallies.values():
            if each.count > 1 and (sites := declared.sites(each.calls, self._recording.locate)):
                facts = each.is_alike, each.rows, each.is_fresh, each.has_plain_rate
                yield Repeat(each.kind, sites, each.count, each.seconds, *facts)

    def _is_host_code(self, root: Root) -> bool:
        """A plain function around a compiled one is how to keep ops away from XLA."""
        return root.predicted and root.user_compiled_inside and not self._probe.target.ahead_of_time

    def _function(self, root: Root) -> Function | None:
        """None for the small functions that TensorFlow makes for itself."""
        locate = self._recording.locate
        defined = root.definition(locate)
        tail = stacks.library_tail(root.stack, locate)
        name = root.graph.name
        ours = any(frame.filename.startswith(stacks.PACKAGE) for frame in tail)
        if defined is None and not root.called_directly(locate):
            failed = any(failure.root is root for failure in self._recording.failures)
            by_keras = name.startswith((KERAS_STEP, *KERAS_LOOPS, *_LEGACY_STEPS))
            bucketed = ours and "bucket" in os.path.basename(tail[0].filename)
            if not (by_keras or bucketed or failed or root.vectorizations or root.masks):
                return None
            name = name if bucketed else tail[0].name
        return Function(
            key=root.key,
            wrapper=id(root.options.function_cache if root.options else root.graph),
            name=name,
            definition=defined,
            called_from=self._stack(root.stack),
            arguments=tuple(_arguments(root)),
            compiled=root.compiled,
            predicted=bool(root.predicted_parts)
            or (root.predicted and not self._is_host_code(root)),
            predicted_parts=tuple(root.predicted_parts),
            bucketed=ours,
            traced_here=root.traced_here,
            complete=root.concrete is not None,
            calls=root.calls,
            ran=root.ran,
            first_calls=tuple(FirstCall(*call) for call in root.first_calls.items()),
            shapes_seen=tuple(
                {tuple(tuple(t.shape) for t in call.inputs): 0 for call in root.kept}
            ),
            passes_masks=root.passes_masks,
            validates=name == "fit" and any(frame.name == "evaluate" for frame in tail),
            signature=tuple(signatures.of(root.concrete)),
        )

    def _failures(self) -> Iterator[Failure]:
        records, error = list(self._recording.failures), self._error
        recorded = any(errors.leads_to(record.error, error) for record in records)
        inferring = self._recording.inferring
        if not recorded and inferring and errors.leads_to(inferring.error, error):
            records.append(inferring)
        elif (
            error
            and not recorded
            and (errors.about_a_graph(error) or isinstance(error, NotFiniteError))
        ):
            records.append(FailureRecord(error, "running", None, ()))
        elif error and not recorded and errors.about_tensorflow(error):
            records.append(FailureRecord(error, "running", None, (), from_tensorflow=False))
        if error and len(records) > len(self._recording.failures):
            self._recording.frames.add_traceback(error)
        self._probe.python.failures = records
        for key, record in enumerate(records):
            root = record.root if record.root and record.root.key in self._recording.roots else None
            node = None
            if root and record.phase in ("compiling", "running"):
                node = op_names.blamed(str(record.error), root.key, self._graphs)
            around = self._stack(record.stack)
            inside = errors.stack_of(record.error, self._recording.locate)
            failure = Failure(
                key=key,
                kind=type(record.error).__name__,
                message=errors.gist(record.error),
                phase=record.phase,
                stack=(*around, *(frame for frame in inside if frame not in around)),
                function=root.key if root else None,
                node=node,
                fatal=errors.leads_to(record.error, error),
                from_tensorflow=record.from_tensorflow,
            )
            self._probe.data.failures.append((failure, record.error))
            yield failure

    def _mask_use(self, record: MaskRecord) -> MaskUse:
        held = tf.nest.flatten(vars(record.cell).get(record.attribute))
        kernel = vars(record.cell).get("kernel")
        symbolic = tf.is_symbolic_tensor(record.mask)
        return MaskUse(
            key=id(record),
            cell=describe(record.cell),
            attribute=record.attribute,
            function=record.root.key if record.root else None,
            stack=self._stack(record.stack),
            tensor=self._probe.tensors.key(record.mask),
            found="nothing" if not record.stale else "graph" if symbolic else "eager",
            was_reset=record.was_reset,
            still_held=any(mask is record.mask for mask in held),
            in_graph_loop=record.in_graph_loop,
            input_width=kernel.shape[0] if isinstance(kernel, keras_types.KerasVariable) else None,
        )

    def _notes(self, trace: Trace) -> Iterator[str]:
        if earlier := dict.fromkeys(f"`{f.name}`" for f in trace.functions if not f.traced_here):
            yield (
                f"Traced before this check began: {', '.join(earlier)}. The graph was read, but "
                "Keras layers, dropout, vectorization and `--target` need the trace itself. "
                "To check those, define the function again first."
            )
        split = filter(self._is_host_code, self._recording.roots.values())
        for name in dict.fromkeys(root.graph.name for root in split):
            yield f"`{name}` calls a compiled function, so the rest of it is taken as host code."
        if self._recording.dropped:
            yield (
                f"Only {MAX_TRACES} traces were checked, and {self._recording.dropped} more "
                "were passed over."
            )


def _arguments(root: Root) -> Iterator[Argument]:
    if root.concrete is None or root.concrete.function_type is None:
        return
    placeholders = iter(root.graph.inputs)
    for parameter in root.concrete.function_type.parameters.values():
        plain = isinstance(parameter.type_constraint, tf.TensorSpec)
        plain = plain and parameter.kind is inspect.Parameter.POSITIONAL_OR_KEYWORD
        labels = signatures.labels(parameter.name, parameter.type_constraint)
        for label, tensor in zip(labels, placeholders, strict=False):
            yield Argument(tensor.op.name, parameter.name if plain else None, label)
