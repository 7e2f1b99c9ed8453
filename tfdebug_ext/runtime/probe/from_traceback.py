"""Rebuilds the record of a failure that nothing watched, from the frames that its error holds."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from tensorflow.python.framework.ops import SymbolicTensor

from tfdebug_ext.model.source import Locate
from tfdebug_ext.model.trace import Phase
from tfdebug_ext.runtime.graphs import errors, stacks
from tfdebug_ext.runtime.graphs.graphs import is_compiled
from tfdebug_ext.runtime.objects import heap
from tfdebug_ext.runtime.probe.watch import Watch
from tfdebug_ext.runtime.probe.watch_values import Wishes
from tfdebug_ext.runtime.record.python_records import ConversionRecord
from tfdebug_ext.runtime.record.recorded_calls import RecordedCall
from tfdebug_ext.runtime.record.recording import FailureRecord, Root

SEARCHED = 200
_PHASES: dict[str, Phase] = {"_pfor_impl": "vectorizing", "save_and_return_nodes": "saving"}


class Aftermath(Watch):
    """TensorFlow filters its frames out of a traceback, but each frame still knows its caller."""

    def __init__(self, locate: Locate, wishes: Wishes, error: BaseException) -> None:
        super().__init__(locate, wishes)
        links = [link for link in errors.chain(error) if errors.leads_to(link, error)]
        passed = [pair for link in links for pair in traceback.walk_tb(link.__traceback__)]
        self._lines = dict(reversed(passed))
        self._frames = max((stacks.callers(frame) for frame, _ in passed), key=len, default=[])
        if frame := next(self._named("_convert_and_export_metrics"), None):
            self._recording.outcomes.conversion = ConversionRecord(
                error, frame.f_locals["self"], []
            )
            self._fail(error, "saving", None, frame)
        elif traces := list(self._named("_create_concrete_function")):
            self._traced(error, traces)
        elif call := next(self._named("_call_flat"), None):
            self._called(error, call)
        elif frame := next(self._named("save_and_return_nodes", "call_function", "_call"), None):
            phase = _PHASES.get(frame.f_code.co_name, "tracing")
            if not isinstance(error, OSError):
                self._fail(error, phase, None, frame)

    def _named(self, *names: str) -> Iterator[FrameType]:
        """TensorFlow's frames, outermost first."""
        for frame in self._frames:
            module = str(frame.f_globals.get("__name__"))
            if frame.f_code.co_name in names and module.startswith("tensorflow."):
                yield frame

    def _stack(self, innermost: FrameType) -> list[traceback.FrameSummary]:
        return [
            traceback.FrameSummary(
                frame.f_code.co_filename,
                self._lines.get(frame, frame.f_lineno),
                frame.f_code.co_name,
                lookup_line=False,
            )
            for frame in stacks.callers(innermost)
        ]

    def _fail(self, error: BaseException, phase: Phase, root: Root | None, at: FrameType) -> None:
        ours = phase != "tracing" or errors.raised_by_tensorflow(error)
        self._recording.fail(FailureRecord(error, phase, root, self._stack(at), ours))

    def _traced(self, error: BaseException, traces: list[FrameType]) -> None:
        (graph, options), *inner = (
            (frame.f_locals["func_graph"], frame.f_locals["tracing_options"]) for frame in traces
        )
        root = Root(graph, self._stack(traces[0]), options, traced_here=True)
        root.compiled = bool((options.attributes or {}).get("_XlaMustCompile"))
        root.nested = [graph for graph, _ in inner]
        root.nested_options = {id(graph): options for graph, options in inner}
        for frame in self._named("_validate_in_scope"):
            root.out_of_scope.append((frame.f_locals["tensor"], self._stack(frame)))
        if not root.out_of_scope and "is out of scope" in str(error):
            root.out_of_scope += self._named_tensor(errors.wrappings(error)[-1])
        phase: Phase = "vectorizing" if any(self._named("_convert_helper")) else "tracing"
        self._fail(error, phase, self._recording.add(root), traces[0])

    def _named_tensor(self, error: BaseException) -> list[tuple[Any, Any]]:
        """The frame that refused it is gone, but a local list of the user's still holds it."""
        for frame in reversed(self._frames):
            for reached in itertools.islice(heap.walk(frame.f_locals), SEARCHED):
                tensor = reached.value
                if type(tensor) is SymbolicTensor and f"'{tensor.name}'" in str(error):
                    converted = getattr(error, "ag_error_metadata", None)
                    inner = [
                        traceback.FrameSummary(f.filename, f.lineno, f.function_name or "")
                        for f in getattr(converted, "translated_stack", ())[::-1]
                    ]
                    return [(tensor, [*self._stack(frame), *inner])]
        return []

    def _called(self, error: BaseException, call: FrameType) -> None:
        concrete = call.f_locals["self"]
        root = Root(concrete.graph, self._stack(call), self._options_of(concrete), concrete)
        root.compiled, root.calls = is_compiled(concrete), 1
        root.kept.append(RecordedCall(list(call.f_locals["tensor_inputs"])))
        phase: Phase = "compiling" if errors.from_xla(error) else "running"
        self._fail(error, phase, self._recording.add(root), call)

    def _options_of(self, concrete: Any) -> Any:
        for frame in self._named("_call"):
            options = getattr(frame.f_locals.get("self"), "_variable_creation_config", None)
            if options is not None and concrete in options.function_cache.values():
                return options
        return None
