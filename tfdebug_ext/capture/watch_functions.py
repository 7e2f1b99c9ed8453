"""Watches `tf.function`s being traced and called."""

from __future__ import annotations

import functools
import inspect
import time
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import ops
from tensorflow.python.ops import control_flow_ops
from tensorflow.python.util import tf_decorator

from tfdebug_ext.capture import errors, stacks
from tfdebug_ext.capture.hooks import Hooks, Observer, Watching
from tfdebug_ext.capture.recording import FailureRecord, Recording, Root
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Phase

PACKAGE = "tensorflow.python.eager.polymorphic_function"
KERAS_STEP = "one_step_on_data"
KEPT_CALLS = 16
KEPT_ELEMENTS = 32_000_000


def definition(options: Any, locate: stacks.Locate) -> Frame | None:
    """The first line of the user's Python function, which is its first decorator's."""
    if options is None:
        return None
    function = tf_decorator.unwrap(options.python_function)[1]
    while isinstance(function, functools.partial):
        function = function.func
    if not inspect.isroutine(function):
        function = inspect.getattr_static(function, "call", None) or type(function).__call__
    code = getattr(inspect.unwrap(getattr(function, "__func__", function)), "__code__", None)
    return locate(code.co_filename, code.co_firstlineno, code.co_name) if code else None


def called_directly(root: Root, locate: stacks.Locate) -> bool:
    """Did the user's own line call this function, as opposed to a library on their behalf?"""
    tail = stacks.library_tail(root.stack, locate)
    return all(
        "polymorphic_function" in frame.filename and "uninitialized_variables" not in frame.name
        for frame in tail
    )


class FunctionWatcher:
    def __init__(self, recording: Recording, predict_xla: bool) -> None:
        self._recording = recording
        self._predict_xla = predict_xla
        self._options: Any = None
        self._kept = 0
        self._converted: set[tuple[Any, str]] = set()

    def install(self, hooks: Hooks) -> None:
        observers: dict[str, Observer] = {
            "tracing_compilation:_create_concrete_function": self._trace,
            "tracing_compilation:_maybe_define_function": self._look_up,
            "concrete_function:ConcreteFunction._call_flat": self._call,
            "polymorphic_function:Function._call": self._dispatch,
        }
        for target, observer in observers.items():
            hooks.observe(f"{PACKAGE}.{target}", observer, "tf.function traces and calls")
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
            outer.user_compiled_inside |= compiled and bool(definition(options, recording.locate))
            outer.nested_functions.append((yield).result)
            return
        if ops.inside_function():
            return  # One of Keras's scratch graphs, which never run.
        root = Root(graph, stacks.here(), options, traced_here=True, compiled=compiled)
        root.predicted = self._predict_xla and not compiled and self._could_be_compiled(root)
        recording.tracing[root.key] = recording.add(root)
        if root.predicted:
            # Loops get their bounds only in this context. The graph still runs without XLA.
            with graph.as_default():
                xla = control_flow_ops.XLAControlFlowContext()
                xla.Enter()
        root.concrete, error = yield
        del recording.tracing[root.key]
        if root.predicted:
            with graph.as_default():
                xla.Exit()
        vectorizing = bool(root.vectorizations and root.vectorizations[-1].error)
        self._fail(error, "vectorizing" if vectorizing else "tracing", root)

    def _could_be_compiled(self, root: Root) -> bool:
        return root.options.name == KERAS_STEP or called_directly(root, self._recording.locate)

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
        self._options = options

    def _dispatch(self, function: Any, /, *args: Any, **kwargs: Any) -> Watching:
        """Catches what fails between tracing and running, such as a signature that does not fit."""
        if (error := (yield).error) and not ops.inside_function():
            self._fail(error, "tracing", None)

    def _call(self, concrete: Any, tensor_inputs: Any, captured_inputs: Any) -> Watching:
        if not context.executing_eagerly():
            return
        root = self._recording.roots.get(id(concrete.graph)) or self._adopt(concrete)
        root.calls += 1
        if root.calls <= KEPT_CALLS:
            self._keep(root, tensor_inputs)
        shapes = (
            tuple(t._shape_tuple() for t in tensor_inputs if _eager(t)) if root.compiled else ()
        )
        began = time.perf_counter()
        if error := (yield).error:
            root.inputs.insert(0, list(tensor_inputs))
            del root.inputs[KEPT_CALLS:]
            self._fail(error, "compiling" if errors.from_xla(error) else "running", root)
        else:
            root.ran = True
            if root.compiled and shapes not in root.first_calls:
                root.first_calls[shapes] = time.perf_counter() - began

    def _adopt(self, concrete: Any) -> Root:
        """Start a record for a function that was traced before the check began."""
        cache = getattr(self._options, "function_cache", None)
        options = self._options if cache is not None and concrete in cache.values() else None
        flag = concrete._attrs.get("_XlaMustCompile")
        return self._recording.add(
            Root(concrete.graph, stacks.here(), options, concrete, compiled=bool(flag and flag.b))
        )

    def _keep(self, root: Root, inputs: Any) -> None:
        size = sum(tensor._num_elements() for tensor in inputs if _eager(tensor))
        if self._kept + size <= KEPT_ELEMENTS:
            self._kept += size
            root.inputs.append(list(inputs))

    def _cross_graphs(self, graph: Any, tensor: Any) -> Watching:
        if (yield).error and (root := self._recording.current()):
            root.out_of_scope.append((tensor, stacks.here()))

    def _save(self, *args: Any, **kwargs: Any) -> Watching:
        error = (yield).error
        if not isinstance(error, OSError | tf.errors.OpError):
            self._fail(error, "saving", None)


def _eager(tensor: Any) -> bool:
    return type(tensor) is ops.EagerTensor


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
