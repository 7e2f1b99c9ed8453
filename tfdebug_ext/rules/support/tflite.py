"""The TFLite converter's failures, the lines that its refused ops come from, and its settings."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfdebug_ext.analysis import symbols, syntax
from tfdebug_ext.model.export import Conversion, RefusedOp
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Location
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import normalize
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import declared
from tfdebug_ext.rules.support.common import written
from tfdebug_ext.rules.support.scenes import Scene, scenes


def conversions(trace: Trace, probe: Probe) -> Iterator[tuple[Scene, Conversion]]:
    for scene in scenes(trace, probe, ""):
        if conversion := probe.python.conversion(scene.failure.key):
            yield scene, conversion


def place_of(refused: RefusedOp, scene: Scene) -> tuple[str, Location | None]:
    """Returns what the user wrote to get the op, and where if that is known."""
    if layer := refused.layer:
        made = declared.call_of(layer)
        return f"the {layer.kind} layer `{layer.name}`", syntax.location(made) if made else None
    origin = scene.probe.origin(refused.node) if refused.node else None
    for frame in origin.stack[-1:] if origin else ():
        is_traced = frame.function or syntax.nodes_at(frame, ast.Lambda)
        if origin and is_traced and frame not in scene.failure.stack:
            what, location = written(origin, frame, scene.probe)
            return f"`{what}`" if what else f"this line's `{refused.op}`", location
    return f"the op `{refused.op}`", None


def last_call(scene: Scene, method: str) -> ast.Call | None:
    """Returns the newest call of a method that stands before the failure in the notebook."""
    trees = scene.program.trees_with(scene.statement)
    found = [c for c in syntax.find(trees, ast.Call) if symbols.is_method_call(c, method)]
    own = syntax.root(scene.statement)
    last = syntax.last_line(scene.statement)
    return next((c for c in reversed(found) if syntax.root(c) is not own or c.lineno <= last), None)


def with_tensorflow_ops(scene: Scene, keeps_lists: bool = False) -> Fix:
    """The goal of a file that calls TensorFlow's own kernels where TFLite has none."""
    patch, program = Patch(scene.program), scene.program
    calls = [call for call in scene.find(ast.Call) if symbols.is_method_call(call, "convert")]
    if len(calls) != 1 or not isinstance(method := calls[0].func, ast.Attribute):
        raise Refusal("a library calls the converter")
    if any(syntax.last_name(call.func) == "Interpreter" for call in program.find(ast.Call)):
        raise Refusal(
            "the notebook goes on to run the file, and an interpreter runs TensorFlow's kernels "
            "only if it is linked with the Flex delegate"
        )
    name = syntax.dotted(method.value) or normalize.name(patch, method.value, "converter")
    ops, sets = f"{name}.target_spec.supported_ops", f"{patch.tf(method)}.lite.OpsSet"
    is_set = any(node.attr == "supported_ops" for node in program.find(ast.Attribute))
    lines = [
        f"{ops} = [{f'*{ops}' if is_set else f'{sets}.TFLITE_BUILTINS'}, {sets}.SELECT_TF_OPS]"
    ]
    if keeps_lists:
        lines.append(f"{name}._experimental_lower_tensor_list_ops = False")
    patch.insert_before(scene.statement, *lines)
    return patch.fix(
        "Let the file use TensorFlow's own kernels",
        "The model converts. The app must then link the Flex delegate (Select TF ops), which adds "
        "megabytes to it. Microcontrollers and a plain `tf.lite.Interpreter` cannot run the file.",
    )
