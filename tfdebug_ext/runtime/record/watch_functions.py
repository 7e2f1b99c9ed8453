"""Watches `tf.function`s being traced and called."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import ops
from tensorflow.python.ops import control_flow_ops

from tfdebug_ext.model.source import Locate
from tfdebug_ext.model.trace import Phase
from tfdebug_ext.runtime.graphs import errors, stacks
from tfdebug_ext.runtime.graphs.graphs import is_compiled
from tfdebug_ext.runtime.objects import values
from tfdebug_ext.runtime.record import exports, watch_draws
from tfdebug_ext.runtime.record.history import NotFiniteError
from tfdebug_ext.runtime.record.hooks import Hooks, Observer, Veto, Watching
from tfdebug_ext.runtime.record.hot_calls import HotCalls
from tfdebug_ext.runtime.record.python_records import ConversionRecord
from tfdebug_ext.runtime.record.recorded_calls import (
    FIRST_CALLS,
    RecordedCall,
    function_name,
    shapes_of,
)
from tfdebug_ext.runtime.record.recording import (
    KERAS_STEP,
    FailureRecord,
    Recording,
    Root,
    definition,
)
from tfdebug_ext.runtime.record.watch_python import PythonWatcher

PACKAGE = "tensorflow.python.eager.polymorphic_function"
CALL = f"{PACKAGE}.concrete_function:ConcreteFunction._call_flat"
"""Every call of a traced function passes through here."""


class FunctionWatcher:
    def __init__(
        self,
        recording: Recording,
        predicts: Callable[[Root, Locate], bool],
        before_compiling: Callable[[Root], None],
    ) -> None:
        """`predicts` picks the functions to trace as for XLA. `before_compiling` may veto."""
        self._recording = recording
        self._predicts = predicts
        self._before_compiling = before_compiling
        self._options: Any = None
        self._arguments: tuple[Any, Any] = ((), {})
        self._dispatches: list[tuple[Any, Any, Any]] = []
        self._saves_gradients = False
        self._python = PythonWatcher(recording)
        self._hot = HotCalls(recording, self._python.compare)
        self._converted: set[tuple[Any, str]] = set()

    def install(self, hooks: Hooks) -> None:
        self._python.install(hooks)
        observers: dict[str, Observer] = {
            "tracing_compilation:_create_concrete_function": self._trace,
            "tracing_compilation:_maybe_define_function": self._look_up,
        }
        check = "tf.function traces and calls"
        for target, observer in observers.items():
            hooks.observe(f"{PACKAGE}.{target}", observer, check)
        dispatch = f"{PACKAGE}.polymorphic_function:Function.__call__"
        hooks.observe(dispatch, self._dispatch, check, routine=self._enter)
        hooks.observe(CALL, self._call, check, routine=self._hot.begin)
        hooks.on_removal(self._hot.settle)
        padded = "tfdebug_ext.ops.buckets:Bucketed.__call__"
        hooks.observe(padded, self._padded_call, "the calls of `bucketed` functions")
        watch_draws.install(self._recording.calls, hooks)
        self._recording.history.install(hooks)
        hooks.observe(
            "tensorflow.python.framework.func_graph:FuncGraph._validate_in_scope",
            self._cross_graphs,
            "tensors that leave a loop or branch",
        )
        hooks.observe(
            "tensorflow.python.autograph.pyct.transpiler:PyToPy.transform_function",
            self._convert,
            "the lines of a function that was defined twice",
        )
        hooks.observe(
            "tensorflow.python.saved_model.save:save_and_return_nodes", self._save, "saving"
        )
        hooks.observe(
            "tensorflow.python.saved_model.save:_trace_gradient_functions",
            self._save_gradients,
            "saving",
        )
        hooks.observe("keras:Model.export", self._export, "saving")
        converter = "tensorflow.lite.python.lite:TFLiteConverterBase"
        hooks.observe(
            f"{converter}._convert_and_export_metrics", self._convert_to_lite, "TFLite conversion"
        )

    def _fail(self, error: BaseException | None, phase: Phase, root: Root | None) -> None:
        # Running out of data is how an epoch ends.
        if isinstance(error, Exception) and not isinstance(error, tf.errors.OutOfRangeError):
            known = self._recording.failures
            if not (known and errors.leads_to(known[-1].error, error)):
                ours = phase != "tracing" or errors.raised_by_tensorflow(error)
                self._recording.fail(FailureRecord(error, phase, root, stacks.here(), ours))

    def _trace(self, signature: Any, types: Any, graph: Any, options: Any) -> Watching:
        recording = self._recording
        compiled = bool((options.attributes or {}).get("_XlaMustCompile"))
        if outer := recording.current():
            outer.nested.append(graph)
            outer.nested_options[id(graph)] = options
            outer.compiled_inside |= compiled
            outer.user_compiled_inside |= compiled and bool(definition(options, recording.locate))
            arguments = self._arguments
            with _as_for_xla(graph, not compiled and self._predicts_part(outer, graph, options)):
                outer.nested_functions.append((yield).result)
            self._python.traced_inside(graph, options, *arguments)
            return
        if ops.inside_function() or self._saves_gradients:
            return  # One of Keras's scratch graphs, or a gradient for a file. Neither runs.
        root = Root(graph, stacks.here(), options, traced_here=True, compiled=compiled)
        root.predicted = not compiled and self._predicts(root, recording.locate)
        recording.tracing[root.key] = recording.add(root)
        recording.frames.begin_trace()
        with (
            _as_for_xla(graph, root.predicted),
            self._python.tracing(root, *self._arguments, self._dispatching),
        ):
            root.concrete, error = yield
        recording.tracing.pop(root.key, None)  # A thread's trace can outlast the check.
        vectorizing = bool(root.vectorizations and root.vectorizations[-1].error)
        self._fail(error, "vectorizing" if vectorizing else "tracing", root)

    def _predicts_part(self, outer: Root, graph: Any, options: Any) -> bool:
        """Would XLA get this step of Keras's, which its loop is tracing?"""
        step = Root(graph, outer.stack, options)
        is_step = outer.is_keras_loop and options.name == KERAS_STEP
        if is_predicted := is_step and self._predicts(step, self._recording.locate):
            outer.predicted_parts.append(step.key)
        return is_predicted

    def _convert(self, transpiler: Any, function: Any, *args: Any) -> None:
        """Make AutoGraph convert a function anew if it has only converted an older cell's twin.

        Its cache compares code without the file name, so ops would carry that cell's lines.
        """
        code, cache = function.__code__, transpiler._cache._cache
        if (code, code.co_filename) not in self._converted:
            self._converted.add((code, code.co_filename))
            if any(
                known == code and known.co_filename != code.co_filename for known in list(cache)
            ):
                del cache[code]

    def _look_up(self, args: Any, kwargs: Any, options: Any) -> None:
        self._options, self._arguments = options, (args, kwargs)

    def _enter(self, function: Any, /, *args: Any, **kwargs: Any) -> Callable[[Any], None] | None:
        if function._run_functions_eagerly:
            return None
        self._dispatches.append((function, args, kwargs))
        return self._leave

    def _leave(self, result: Any) -> None:
        self._dispatches.pop()

    @property
    def _dispatching(self) -> Any:
        """The innermost `tf.function` that is being called, with its arguments."""
        return next(reversed(self._dispatches), None)

    def _dispatch(self, function: Any, /, *args: Any, **kwargs: Any) -> Watching:
        """Catches what fails between tracing and running, such as a signature that does not fit.

        Unless functions run eagerly, it hears only of a call that has raised since `_enter`.
        """
        if not (self._dispatching and self._dispatching[0] is function):
            if function._jit_compile and function._name not in self._recording.unused_xla:
                reason = "`tf.config.run_functions_eagerly` is on"
                self._recording.unused_xla[function._name] = (reason, stacks.here())
            return
        self._leave(None)
        error = (yield).error
        self._hot.settle()
        if error and type(function).__name__ == "RestoredFunction":
            given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
            self._recording.outcomes.restored_call = {
                k: values.describe(v) for k, v in given.items()
            }
        if error and not ops.inside_function() and not isinstance(error, NotFiniteError):
            self._fail(error, "tracing", None)
            if isinstance(error, Exception) and context.executing_eagerly():
                self._recording.calls.trace_raised(function, args, kwargs)

    def _padded_call(self, *args: Any, **kwargs: Any) -> Watching:
        self._hot.settle()
        return self._recording.calls.padded_call(*args, **kwargs)

    def _call(self, concrete: Any, tensor_inputs: Any, captured_inputs: Any) -> Watching:
        if not context.executing_eagerly():
            if self._dispatching and (outer := self._recording.current()):
                self._python.calling_inside(outer, concrete, *self._dispatching)
            return
        self._hot.settle()
        root = self._recording.roots.get(id(concrete.graph)) or self._adopt(concrete)
        root.calls += 1
        if self._dispatching and root.options is not None:
            self._python.calling(root, *self._dispatching)
        compiles = root.compiled or root.compiled_inside
        if compiles and not root.ran:
            root.kept.insert(0, RecordedCall(list(tensor_inputs)))
            try:
                self._before_compiling(root)
            except Veto as refusal:
                self._fail(refusal.args[0], "compiling", root)
                raise
            del root.kept[0]
        recorder, history = self._recording.calls, self._recording.history
        if root.in_history is None:
            title = root.title(self._recording.locate)
            root.in_history = history.add_trace(title, concrete, root.options, root.stack)
            if root.python.function is not None:
                root.in_history.function = weakref.ref(root.python.function)
        recent = history.begin(root.in_history, tensor_inputs, captured_inputs)
        call, (result, error), seconds = yield from recorder.record(
            concrete, tensor_inputs, captured_inputs, root.calls, compiles
        )
        self._hot.settle()  # Python that the graph ran may have called other functions.
        if error:
            if recent:
                history.fail(recent, error)
            root.kept.insert(0, call or RecordedCall(list(tensor_inputs)))
            del root.kept[FIRST_CALLS:]
            self._fail(error, "compiling" if errors.from_xla(error) else "running", root)
            return
        root.ran, root.log = True, recorder.log(function_name(root.graph))
        if call and root.calls <= FIRST_CALLS:
            root.kept.append(call)
        if compiles:
            root.first_calls.setdefault(shapes_of(tensor_inputs), seconds)
        if recent:
            history.end(recent, result)
            if history.after_call:
                history.after_call(recent)

    def _adopt(self, concrete: Any) -> Root:
        """Start a record for a function that was traced before the check began."""
        cache = getattr(self._options, "function_cache", None)
        options = self._options if cache is not None and concrete in cache.values() else None
        return self._recording.add(
            Root(concrete.graph, stacks.here(), options, concrete, compiled=is_compiled(concrete))
        )

    def _cross_graphs(self, graph: Any, tensor: Any) -> Watching:
        if (yield).error and (root := self._recording.current()):
            root.out_of_scope.append((tensor, stacks.here()))

    def _graphs_since(self, older: set[int]) -> list[Any]:
        return [root.graph for key, root in self._recording.roots.items() if key not in older]

    def _save(self, *args: Any, **kwargs: Any) -> Watching:
        older = set(self._recording.roots)
        error = (yield).error
        self._recording.saves.append(
            save := exports.record(error, self._graphs_since(older), *args, **kwargs)
        )
        for _, function in () if error else save.functions:
            for concrete in exports.traces(function):
                self._options = function._variable_creation_config
                root = self._recording.roots.get(id(concrete.graph)) or self._adopt(concrete)
                if root.options is not None:
                    self._python.calling(root, function, (), {})
        if not isinstance(error, OSError | tf.errors.OpError):
            self._fail(error, "saving", None)

    def _save_gradients(self, *args: Any, **kwargs: Any) -> Watching:
        """A custom gradient is traced on its own, and may use its forward graph's tensors."""
        self._saves_gradients = True
        yield
        self._saves_gradients = False

    def _export(self, *args: Any, **kwargs: Any) -> Watching:
        if isinstance(error := (yield).error, ValueError):
            self._fail(error, "saving", None)

    def _convert_to_lite(self, converter: Any, /, *args: Any, **kwargs: Any) -> Watching:
        recording = self._recording
        older, failures = set(recording.roots), list(recording.failures)
        error = (yield).error
        # The converter tries one way after another, and only the last one's failure counts.
        recording.failures[:] = [
            f for f in recording.failures if f in failures or errors.leads_to(f.error, error)
        ]
        if isinstance(error, Exception) and not isinstance(error, OSError):
            traced = self._graphs_since(older)
            recording.outcomes.conversion = ConversionRecord(error, converter, traced)
            if not any(errors.leads_to(failure.error, error) for failure in recording.failures):
                is_ours = errors.raised_by_tensorflow(error)
                recording.fail(FailureRecord(error, "saving", None, stacks.here(), is_ours))


@contextlib.contextmanager
def _as_for_xla(graph: Any, is_wanted: bool) -> Iterator[None]:
    """Loops get their bounds only in this context. The graph still runs without XLA."""
    if not is_wanted:
        yield
        return
    with graph.as_default():
        xla = control_flow_ops.XLAControlFlowContext()
        xla.Enter()
    yield
    with graph.as_default():
        xla.Exit()


def retrace_everything(hooks: Hooks) -> None:
    """Make each `tf.function` forget its traces when it is next called, so that a fix is seen."""
    seen: dict[int, Any] = {}

    def forget(function: Any, /, *args: Any, **kwargs: Any) -> None:
        if id(function) not in seen and len(seen) < 10_000:
            seen[id(function)] = function
            function._function_cache.clear()
            # As on a first call, it may create the variables that a failed trace never reached.
            function._created_variables = None
            function._variable_creation_config = function._no_variable_creation_config = None

    for method in ("__call__", "get_concrete_function"):
        hooks.observe(f"{PACKAGE}.polymorphic_function:Function.{method}", forget, "stale traces")
