"""Tells the rules what the user's Python did, in plain data."""

from __future__ import annotations

import functools
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import tensorflow as tf

from tfdebug_ext.model.export import Conversion
from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.python import (
    NUMBERS,
    Access,
    CallPath,
    Change,
    Draw,
    InheritedMode,
    InnerFunction,
    Lack,
    Lines,
    LostGradient,
    Place,
    Save,
    TracedCode,
    Tracing,
    Value,
)
from tfdebug_ext.model.source import Source
from tfdebug_ext.runtime.graphs import errors
from tfdebug_ext.runtime.graphs.graphs import Graphs
from tfdebug_ext.runtime.graphs.stacks import GENERATED
from tfdebug_ext.runtime.objects import heap, keras_types, symbols
from tfdebug_ext.runtime.objects.callables import keras_step, unwrap
from tfdebug_ext.runtime.objects.paths import Path, RawCallPath
from tfdebug_ext.runtime.objects.values import FUNCTION, SAMPLE, describe
from tfdebug_ext.runtime.probe import declared, layer_calls, lost_gradients
from tfdebug_ext.runtime.probe.conversions import Conversions
from tfdebug_ext.runtime.record import exports, tensor_notes
from tfdebug_ext.runtime.record.recording import FailureRecord, Recording, Root


class LivePython:
    def __init__(
        self,
        recording: Recording,
        graphs: Graphs,
        namespace: Mapping[str, Any],
        reached: Callable[[], dict[int, heap.Reached]],
    ) -> None:
        self.failures: list[FailureRecord] = []
        """By `Failure.key`."""
        self._recording, self._stack = recording, recording.user_stack
        self._graphs = graphs
        self._namespace = namespace
        self._reached = reached
        self._lines: dict[int, Lines] = {}

    # What traces read and wrote

    def _site(self, via: RawCallPath) -> CallPath:
        frames = (self._recording.locate(*line) for line in via.lines)
        return CallPath(tuple(filter(None, frames)), via.called, via.certain)

    def _access(self, path: Path, before: Value | None, after: Value) -> Access:
        name = str(path.steps[-1][1]) if path.steps else path.text
        owner = heap.class_names(path.value(skip=1)) if path.kind == "attribute" else ()
        reads, writes = (tuple(map(self._site, vias[:16])) for vias in (path.reads, path.writes))
        return Access(Place(path.text, name, path.kind, owner), reads, writes, before, after)

    def bodies(self) -> tuple[TracedCode, ...]:
        return self._bodies

    @cached_property
    def _bodies(self) -> tuple[TracedCode, ...]:
        roots = self._recording.roots.values()
        return tuple(
            self._body(root) for root in roots if root.python.reach and root.python.reach.codes
        )

    def _body(self, root: Root) -> TracedCode:
        record, reach = root.python, root.python.reach
        assert reach
        defined = (self._recording.locate(file, line, "") for file, line in reach.codes)
        mapped = unwrap(record.mapped).function
        return TracedCode(
            function=root.key,
            name=getattr(mapped, "__name__", root.graph.name),
            calls=root.calls,
            mapped=record.mapped is not None,
            definitions=frozenset((frame.source, frame.line) for frame in defined if frame),
            written=tuple(
                self._access(reach.paths[key], seen.value, record.after[key].value)
                for key, seen in record.before.items()
                if key in record.after and record.after[key].fingerprint != seen.fingerprint
            ),
            numbers=tuple(
                self._access(path, None, seen.value)
                for path, seen in record.watched
                if path.kind == "global" and seen.value.kind in NUMBERS and not root.traced_here
            ),
            draws=tuple(Draw(self._site(d.via), d.kind, d.name) for d in reach.draws),
            made_tensors=record.made_tensors,
        )

    def changes(self) -> tuple[Change, ...]:
        roots = self._recording.roots.values()
        own = (
            Change(root.key, self._access(path, before, after), self._stack(raw))
            for root in roots
            for path, before, after, raw in root.python.changes
            if not self._is_gan_idiom(root, path, after)
        )
        called = (
            Change(root.key, self._access(path, before, after), self._stack(root.stack), inner)
            for root in roots
            for function, path, before, after in root.python.inner_changes
            if (inner := self._inner(function))
        )
        return (*own, *called)

    def _inner(self, function: Any) -> InnerFunction | None:
        defined = symbols.definition(function, self._recording.locate)
        spelling = self._spelling(function._function_cache)
        return InnerFunction(function._name, defined, spelling) if defined else None

    def inherited_mode(self, layer_call: int) -> InheritedMode | None:
        for root in self._recording.roots.values():
            for call in root.layers:
                if id(call) == layer_call and (found := layer_calls.switched_off_by(call, root)):
                    earlier, following = found
                    return InheritedMode(
                        self._stack(earlier.stack), earlier.layer.name, id(following)
                    )
        return None

    def _is_gan_idiom(self, root: Root, path: Path, after: Value) -> bool:
        """A model is compiled, and then frozen for the sake of a larger one that contains it."""
        if path.steps[-1:] != ((False, "_trainable"),) or after.number:
            return False
        model = (keras_step(root.python.function, root.graph.name) or (None,))[0]
        others = (r.value for r in self._reached().values() if keras_types.is_a(r.value, "Model"))
        return any(layer is model for other in others for layer in keras_types.sublayers(other)[1:])

    def tracings(self) -> tuple[Tracing, ...]:
        return tuple(
            Tracing(
                root.key,
                id(root.options.function_cache),
                root.python.arguments,
                root.python.seconds,
                root.python.calls,
                root.python.revisited,
                frozenset(id(t) for t in root.graph.external_captures if t.dtype == tf.resource),
                tuple((p.text, s.value, hash(s.fingerprint)) for p, s in root.python.watched),
            )
            for root in self._recording.roots.values()
            if root.python.function is not None
        )

    def lost_gradients(self) -> tuple[LostGradient, ...]:
        found = (
            lost_gradients.explain(gradient, root, self._graphs, self._recording.locate)
            for root in self._recording.roots.values()
            for gradient in root.gradients[:8]
            if gradient.lost
        )
        eager = filter(None, [self._recording.outcomes.eager_loss])
        return (
            *filter(None, found),
            *(lost_gradients.explain_eager(lost, self._recording.locate) for lost in eager),
        )

    def lack(self, failure: int) -> Lack | None:
        locate = self._recording.locate
        for error, what, feed in filter(None, [self._recording.outcomes.lack]):
            if errors.leads_to(error, self.failures[failure].error):
                return Lack(
                    what,
                    feed.method,
                    declared.sites(feed.calls, locate),
                    describe(feed.x).kind in ("array", "eager", "list", "dict"),
                    feed.is_validation,
                    declared.compiled(feed.model, locate),
                )
        return None

    def saves(self) -> tuple[Save, ...]:
        return tuple(
            exports.summarize(save, self._reached().values(), self._recording.locate)
            for save in self._recording.saves
        )

    def restored_call(self) -> Mapping[int | str, Value]:
        return self._recording.outcomes.restored_call

    def conversion(self, failure: int) -> Conversion | None:
        record = self._recording.outcomes.conversion
        if record and errors.leads_to(self.failures[failure].error, record.error):
            return self._conversion
        return None

    @cached_property
    def _conversion(self) -> Conversion:
        record, held = self._recording.outcomes.conversion, self._reached().values()
        assert record
        return Conversions(
            record, self._recording, self._graphs, (r.value for r in held)
        ).describe()

    def lines(self, function: int) -> Lines:
        if function not in self._lines:
            found: dict[tuple[Source, int], list[NodeRef]] = defaultdict(list)
            stack_of = functools.cache(self._stack)  # A loop's passes have equal tracebacks.
            for part in self._graphs.plain(function).parts.values():
                # A traceback is slow to read, and most ops are from the lines of the op before.
                turns = tensor_notes.of(self._graphs.live[part.key]).turns
                lists: list[list[NodeRef]] = []
                for ref in part.refs:
                    if not (lists and turns) or ref.name in turns:
                        stack = stack_of(self._graphs.op(ref).traceback)
                        lists = [found[frame.source, frame.line] for frame in stack]
                    for refs in lists:
                        refs.append(ref)
            self._lines[function] = {line: tuple(refs) for line, refs in found.items()}
        return self._lines[function]

    def constant(self, node: NodeRef) -> object:
        op = self._graphs.op(node)
        small = op.type == "Const" and op.outputs[0].shape.num_elements() <= SAMPLE
        value = tf.get_static_value(op.outputs[0]) if small else None
        return getattr(value, "tolist", lambda: None)()

    def function_name(self, function: int) -> str | None:
        root = self._recording.roots[function]
        wanted = (keras_step(root.options.python_function, root.graph.name) or (None,))[0]
        if wanted is not None:
            return self._name_of(wanted)
        return self._spelling(root.options.function_cache)

    def _spelling(self, traces: Any) -> str | None:
        """Returns the notebook's expression for the `tf.function` that has this cache."""
        for reached in self._reached().values():
            if not issubclass(type(reached.value), FUNCTION):
                continue
            if reached.value._function_cache is traces:
                return self._name_of(reached.value)
            for owner, bound in list(reached.value._descriptor_cache.items()):
                if bound._function_cache is traces:
                    return (name := self._name_of(owner)) and name + reached.step
        return None

    def _name_of(self, value: Any) -> str | None:
        reached = self._reached().get(id(value))
        return reached.path if reached and "<" not in reached.path else None

    # Where an error was raised

    def _frames(self, failure: int) -> Iterator[Any]:
        """The user's frames, innermost first."""
        for link in reversed(errors.wrappings(self.failures[failure].error)):
            for frame, line in reversed(list(traceback.walk_tb(link.__traceback__))):
                name = frame.f_code.co_filename
                if GENERATED in name or self._recording.locate(name, line, ""):
                    yield frame

    def under_tape(self, failure: int) -> bool:
        root = self.failures[failure].root
        spans = (span for _, spans in (root.tapes.values() if root else ()) for span in spans)
        return any(span.end in (None, span.graph.version) for span in spans)

    def culprit(self, failure: int) -> Value | None:
        error, tensor = self._recording.refused or (None, None)
        return (
            describe(tensor)
            if error and errors.leads_to(error, self.failures[failure].error)
            else None
        )

    def converted(self, failure: int) -> bool:
        frame = next(self._frames(failure), None)
        return frame is not None and GENERATED in frame.f_code.co_filename

    def unbuilt_optimizer(self, failure: int) -> tuple[str | None, str | None] | None:
        root = self.failures[failure].root
        if root is None or root.building is None:
            return None
        optimizer, variables = root.building
        wanted = {handle for variable in variables for handle in keras_types.handles(variable)}
        for reached in self._reached().values():
            if keras_types.is_layer(reached.value) and "<" not in reached.path:
                layers = (
                    part
                    for part in keras_types.sublayers(reached.value)
                    if vars(part).get("_trainable")
                )
                weights = (
                    w for layer in layers for w in keras_types.own_weights(layer, trainable=True)
                )
                if wanted == {
                    handle for weight in weights for handle in keras_types.handles(weight)
                }:
                    return self._name_of(optimizer), f"{reached.path}.trainable_variables"
        names = [self._name_of(variable) for variable in variables]
        listed = f"[{', '.join(map(str, names))}]" if all(names) and len(names) <= 8 else None
        return self._name_of(optimizer), listed
