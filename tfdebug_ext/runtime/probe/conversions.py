"""Finds the ops that the TFLite converter refused in the graphs and layers that they came from."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import keras
import tensorflow as tf

from tfdebug_ext.model.data import Declaration
from tfdebug_ext.model.export import Conversion, ModelInput, RefusedOp
from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.runtime.graphs.graphs import Graphs
from tfdebug_ext.runtime.graphs.shapes import plain_shape
from tfdebug_ext.runtime.objects import keras_types
from tfdebug_ext.runtime.objects.values import FUNCTION, own_attributes
from tfdebug_ext.runtime.probe import declared
from tfdebug_ext.runtime.probe.origins import Origins
from tfdebug_ext.runtime.record import exports
from tfdebug_ext.runtime.record.python_records import ConversionRecord
from tfdebug_ext.runtime.record.recording import Recording

Need = Literal["select", "custom", "list"]
_NEEDS: dict[str, Need] = {"ERROR_NEEDS_FLEX_OPS": "select", "ERROR_NEEDS_CUSTOM_OPS": "custom"}
MAX_OPS = 50


def _complaints(error: BaseException) -> Iterator[tuple[str, Need, str, str]]:
    """Yields each op's type, its need, its name, and the name of its function if that is told."""
    for entry in getattr(error, "errors", ()):
        need = _NEEDS.get(type(entry).ErrorCode.Name(entry.error_code))
        if need is None and re.search("TensorList|tf_type.variant", entry.error_message):
            need = "list"
        if need and entry.operator.name.startswith("tf."):
            name, _, function = next((c.name for c in entry.location.call), "").partition("@")
            yield entry.operator.name.removeprefix("tf."), need, name, function


class Conversions:
    def __init__(
        self, record: ConversionRecord, recording: Recording, graphs: Graphs, held: Iterable[Any]
    ) -> None:
        """`held` are the notebook's objects, among which may be what an earlier cell saved."""
        self._record, self._recording, self._graphs = record, recording, graphs
        self._origins = Origins(recording, graphs)
        own = own_attributes(record.converter)
        self._model, held = own.get("_keras_model"), list(held)
        self._converted = [*(f.graph for f in own.get("_funcs") or ()), *reversed(record.traced)]
        functions = [value for value in held if issubclass(type(value), FUNCTION)]
        functions += [bound for f in functions for bound in list(f._descriptor_cache.values())]
        self._others = [
            *(root.graph for root in reversed(recording.roots.values())),
            *(concrete.graph for function in functions for concrete in exports.traces(function)),
        ]
        models = [self._model] if self._model else filter(keras_types.is_layer, held)
        self._layers = [layer for model in models for layer in keras_types.sublayers(model)]

    def describe(self) -> Conversion:
        complaints = list(dict.fromkeys(_complaints(self._record.error)))[:MAX_OPS]
        refused = tuple(self._refused(*complaint) for complaint in complaints)
        found = [self._graphs.live[op.graph] for op in refused if op.graph]
        is_keras_3 = issubclass(type(self._model), keras.Model)
        return Conversion(
            refused,
            None if self._model is None else "keras" if is_keras_3 else "tf_keras",
            (_inputs(found[0]) if found else ()) or self._declared_inputs(refused),
        )

    def _declared_inputs(self, refused: tuple[RefusedOp, ...]) -> tuple[ModelInput, ...]:
        """Returns those of the largest model around a refused layer."""
        names = {op.layer.name for op in refused if op.layer}
        models = [
            layer
            for layer in self._layers
            if keras_types.is_a(layer, "Functional", "Sequential")
            and names & {part.name for part in keras_types.sublayers(layer)}
        ]
        model = max(models, key=lambda each: len(keras_types.sublayers(each)), default=None)
        if isinstance(getattr(model, "input", None), dict):
            return ()
        return tuple(
            ModelInput(given.name, tf.as_dtype(given.dtype).name, tuple(given.shape))
            for given in getattr(model, "inputs", None) or ()
        )

    def _refused(self, kind: str, need: Need, name: str, function: str) -> RefusedOp:
        graph, node = self._find(kind, name, function)
        if node is None:
            layer = self._layer_in_scope(name) or (self._recurrent() if need == "list" else None)
            return RefusedOp(kind, need, layer=layer)
        op = self._graphs.op(node)
        dtypes = tuple(dict.fromkeys(tensor.dtype.name for tensor in op.inputs))
        layer = self._layer_around(op, name)
        stack = self._recording.user_stack(op.traceback)
        if layer is None and need == "list" and not any(f.function == "call" for f in stack):
            layer = self._recurrent()
        return RefusedOp(kind, need, dtypes, graph, node, layer)

    def _recurrent(self) -> Declaration | None:
        """`tf_keras` runs a recurrent layer in a function that does not bear the layer's name."""
        layers = (declared.describe(each, self._recording.locate) for each in self._layers)
        return next((each for each in layers if each.is_recurrent and self._model), None)

    def _find(self, kind: str, name: str, function: str) -> tuple[int | None, NodeRef | None]:
        """An op of a function that was inlined has its caller's name in front of its own."""
        found = []
        for graph in {id(graph): graph for graph in (*self._converted, *self._others)}.values():
            plain = self._graphs.plain(self._graphs.add(graph))
            is_converted = any(graph is each for each in self._converted)
            for ref, node in plain.walk():
                if node.op == kind:
                    is_named = name == node.name or name.endswith(f"/{node.name}")
                    is_inside = plain.parts[ref.graph].name in function
                    if is_converted or (is_named and is_inside):
                        found.append(
                            (
                                (is_named, is_inside, is_named * len(node.name), -plain.size),
                                plain.key,
                                ref,
                            )
                        )
        if not found:
            return None, None
        _, key, ref = max(found, key=lambda each: each[0])
        return key, ref

    def _layer_around(self, op: Any, name: str) -> Declaration | None:
        depth, calls = len(self._recording.user_stack(op.traceback)), self._origins.layer_calls(op)
        for call in calls:
            if (
                declared.is_stock_layer(call.layer)
                and len(self._recording.user_stack(call.stack)) >= depth
            ):
                return declared.describe(call.layer, self._recording.locate)
        return None if calls else self._layer_in_scope(name)

    def _layer_in_scope(self, name: str) -> Declaration | None:
        """Keras puts a layer's ops under its name, to which some versions add a number."""
        by_name = {layer.name: layer for layer in self._layers if declared.is_stock_layer(layer)}
        for scope in name.split("/")[:-1]:
            layer = by_name.get(scope) or by_name.get(scope.removesuffix("_1"))
            if layer is not None:
                return declared.describe(layer, self._recording.locate)
        return None


def _inputs(graph: Any) -> tuple[ModelInput, ...]:
    given, keywords = graph.structured_input_signature or ([], {})
    specs = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given[:1]
    if keywords or len(given) > 1 or not all(type(spec) is tf.TensorSpec for spec in specs):
        return ()
    return tuple(ModelInput(spec.name, spec.dtype.name, plain_shape(spec.shape)) for spec in specs)
