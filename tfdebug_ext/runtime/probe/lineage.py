"""Follows a size or a dtype back, through a graph's ops or a model's layers, to what decided it.

There is no table of ops. A size comes from the input that has the same size in the likeliest place,
and where no input has it, the step itself decided it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.ops import SymbolicTensor
from tensorflow.python.ops.lookup_ops import LookupInterface

from tfdebug_ext.model.data import Declaration, Maker
from tfdebug_ext.model.source import Locate
from tfdebug_ext.runtime.graphs.graphs import Graphs, attribute
from tfdebug_ext.runtime.objects import keras_types
from tfdebug_ext.runtime.objects.values import own_attributes
from tfdebug_ext.runtime.probe import declared
from tfdebug_ext.runtime.probe.origins import Origins
from tfdebug_ext.runtime.probe.tensor_facts import TensorFacts, dtype_of

MAX_STEPS = 20_000
_SIZES = ("units", "filters", "output_dim", "input_dim")
_READS_SHAPE = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
_SOURCES = ("Placeholder", "IteratorGetNext", "IteratorGetNextAsOptional", "OptionalGetValue")
_ON_SHAPES = ("Pack", "ConcatV2", "StridedSlice", "Cast", "Identity")
Place = tuple[Any, int]
"""A tensor and one of its axes."""


class Lineage:
    def __init__(
        self,
        facts: TensorFacts,
        graphs: Graphs,
        origins: Origins,
        locate: Locate,
        objects: Callable[[], Iterable[Any]],
    ) -> None:
        """`objects` gives all that the notebook holds."""
        self._facts, self._graphs, self._origins = facts, graphs, origins
        self._locate, self._objects = locate, objects
        self._carriers: dict[int, set[int]] = {}

    # One step

    def _outer(self, tensor: Any) -> Any:
        """Returns what a graph's input stands for, or what a call's result does, or None."""
        if type(tensor) is not SymbolicTensor:
            return None
        op, graph = tensor.op, tensor.graph
        if op.type.endswith("PartitionedCall"):
            key = self._graphs.add(graph)
            bodies = self._graphs.plain(key).by_name[op.name].bodies
            return self._graphs.live[bodies[0].graph.key].outputs[tensor.value_index]
        for outer, inner in getattr(graph, "captures", ()):
            if inner is tensor:
                return outer
        caller = self._graphs.callers.get(id(graph))
        position = next((n for n, t in enumerate(graph.inputs) if t is tensor), None)
        if caller is None or position is None:
            return None
        return caller.inputs[position + caller.type.endswith(("If", "Case"))]

    def _parents(self, tensor: Any) -> list[Any]:
        if (outer := self._outer(tensor)) is not None:
            return [outer]
        if type(tensor) is SymbolicTensor:
            return list(tensor.op.inputs)
        node = _keras_node(tensor)
        if node is None or keras_types.is_a(_keras_layer(tensor), "InputLayer"):
            return []
        given = tf.nest.flatten(node.input_tensors)
        return [each for each in given if keras_types.is_a(each, "KerasTensor")]

    def carries_data(self, tensor: Any) -> bool:
        """Do its elements depend on a call's arguments or batches?"""
        if type(tensor) is not SymbolicTensor:
            return keras_types.is_a(tensor, "KerasTensor")
        graph = tensor.graph
        if (found := self._carriers.get(id(graph))) is None:
            found = self._carriers[id(graph)] = set()
            for op in graph.get_operations():
                if op.type == "Placeholder":
                    outer = self._outer(op.outputs[0])
                    is_data = op.outputs[0].dtype != tf.resource
                    is_data = is_data and (outer is None or self.carries_data(outer))
                else:
                    is_data = op.type in _SOURCES or any(id(t.op) in found for t in op.inputs)
                if is_data and op.type not in _READS_SHAPE:
                    found.add(id(op))
        return id(tensor.op) in found

    def has_weights(self, tensor: Any) -> bool:
        """Is it computed from a variable?"""
        pending, seen = [tensor], {id(tensor)}
        for each in pending:
            if id(each) in self._owners:
                return True
            if type(each) is not SymbolicTensor or each.op.type not in (
                *_READS_SHAPE,
                *_SOURCES[1:],
            ):
                pending += (p for p in self._parents(each) if id(p) not in seen)
                seen.update(map(id, self._parents(each)))
        return False

    @functools.cached_property
    def _owners(self) -> dict[int, tuple[Any, Any]]:
        """By the id of a handle, the variable and the layer that made it, if any."""
        found: dict[int, tuple[Any, Any]] = {}
        for value in self._objects():
            if keras_types.is_layer(value):
                for layer in keras_types.sublayers(value):
                    owner = layer if not keras_types.is_a(layer, "Model") else None
                    for weight in keras_types.own_weights(layer):
                        found |= dict.fromkeys(keras_types.handles(weight), (weight, owner))
                for layer in keras_types.sublayers(value):
                    for weight in keras_types.own_weights(cell) if (cell := _cell(layer)) else ():
                        found |= dict.fromkeys(keras_types.handles(weight), (weight, layer))
            elif keras_types.is_variable(value):
                for handle in keras_types.handles(value):
                    found.setdefault(handle, (value, None))
        return found

    def _layer(self, tensor: Any) -> Any:
        """Returns the outermost of Keras's own layers that made a tensor, or None."""
        if type(tensor) is not SymbolicTensor:
            return _keras_layer(tensor)
        for call in self._origins.layer_calls(tensor.op):
            if declared.is_stock_layer(call.layer):
                return call.layer
        for given in tensor.op.inputs if self.carries_data(tensor) else ():
            while not self.carries_data(given) and (parents := self._parents(given)):
                given = parents[0]
            if (owned := self._owners.get(id(given))) and owned[1] is not None:
                return owned[1]
        return None

    def maker(self, tensor: Any, axis: int | None = None, consumer: Any = None) -> Maker:
        """`consumer` is the layer that the tensor was on its way to."""
        made = Maker("argument", self._facts.describe(tensor), axis)
        layer = self._layer(tensor)
        if keras_types.is_variable(tensor):
            tensor = getattr(tensor, "handle", tensor)
        if owned := self._owners.get(id(tensor)):
            variable, layer = owned
            made = Maker("variable", self._facts.describe(variable), axis)
            if layer is None:
                return replace(made, declared=declared.describe(variable, self._locate))
        if type(tensor) is SymbolicTensor and tensor.op.type not in _SOURCES:
            origin = self._origins.of(tensor.op)
            made = replace(made, stack=origin.stack, api=origin.api, op=tensor.op.type)
            made = replace(made, kind="constant" if tensor.op.type == "Const" else "op")
        elif type(tensor) is not SymbolicTensor and layer is None and not owned:
            return replace(made, kind="constant")
        if keras_types.is_a(layer, "InputLayer"):
            return replace(made, kind="input", declared=self._input(layer, consumer))
        if layer is None:
            return made
        about = declared.describe(layer, self._locate)
        setting = _setting(about, made, is_weight=bool(owned))
        return replace(made, kind="layer", declared=about, setting=setting, needs_rank=rank(layer))

    def _input(self, layer: Any, consumer: Any) -> Declaration:
        """In a `Sequential`, the first layer's `input_shape` may stand for an `Input`."""
        about = declared.describe(layer, self._locate)
        for first in (*(_node_layer(node) for node in layer._outbound_nodes[:1]), consumer):
            own = own_attributes(first)
            if own.get("_input_shape_arg") or own.get("_batch_input_shape"):
                named = declared.describe(first, self._locate)
                if not keras_types.is_a(first, "Embedding", "Model") or own.get("input_length"):
                    return replace(about, kind=named.kind, sites=named.sites)
        return about

    # Sizes

    def size_maker(self, tensor: Any, axis: int) -> Maker:
        return self.maker(*self.size_place(tensor, axis))

    def size_place(self, tensor: Any, axis: int) -> Place:
        place = tensor, axis % len(self._facts.shape(tensor) or [0])
        for _ in range(MAX_STEPS):
            if (earlier := self._size_before(*place)) is None:
                break
            place = earlier
        return place

    def _size_before(self, tensor: Any, axis: int) -> Place | None:
        if (outer := self._outer(tensor)) is not None:
            return outer, axis
        if not (shape := self._facts.shape(tensor)):
            return None
        if type(tensor) is not SymbolicTensor:
            layer = _keras_layer(tensor)
            if layer is None or self._decides(layer, shape, axis):
                return None
            if keras_types.is_a(layer, "Model") and len(outputs := model_outputs(layer)) == 1:
                inner = self.size_place(outputs[0], axis)
                if not keras_types.is_a(_keras_layer(inner[0]), "InputLayer"):
                    return inner
            return self._likeliest(self._parents(tensor), shape, axis)
        op, given = tensor.op, list(tensor.op.inputs)
        if op.type in _SOURCES:
            return None
        if op.type.startswith(("MatMul", "BatchMatMul")) and axis >= len(shape) - 2:
            side = axis - (len(shape) - 2)
            flags = (("transpose_a", "adj_x"), ("transpose_b", "adj_y"))[side]
            is_turned = any(attribute(op, flag) for flag in flags)
            return given[side], len(self._facts.shape(given[side]) or shape) - 2 + (
                side ^ is_turned
            )
        if op.type.startswith("Conv") and axis == len(shape) - 1 and "Backprop" not in op.type:
            return given[1], len(self._facts.shape(given[1]) or shape) - 1
        if op.type == "Transpose" and (order := self._facts.array(given[1])) is not None:
            return given[0], int(order[axis])
        for vector in given if op.type != "Const" else ():
            if self._is_shape(vector, shape, op) and (read := self._read_size(vector, axis)):
                return read
        found = self._likeliest(given, shape, axis)
        return None if found and op.type == "ConcatV2" and shape[axis] is None else found

    def _decides(self, layer: Any, shape: tuple[int | None, ...], axis: int) -> bool:
        about = declared.describe(layer, self._locate)
        return axis == len(shape) - 1 and shape[axis] in map(about.setting, _SIZES[:3])

    def _is_shape(self, vector: Any, shape: tuple[int | None, ...], op: Any) -> bool:
        is_vector = vector.dtype.is_integer and self._facts.shape(vector) == (len(shape),)
        return is_vector and (len(op.inputs) == 1 or op.type in ("Reshape", "Fill", "BroadcastTo"))

    def _read_size(self, vector: Any, index: int) -> Place | None:
        """Returns the axis whose size an entry of a shape was read from, if it was read."""
        while vector.op.type in _ON_SHAPES:
            op = vector.op
            if op.type == "Pack":
                vector, index = op.inputs[index], 0
            elif op.type == "ConcatV2":
                for vector in op.inputs[:-1]:
                    if index < (length := vector.shape.num_elements() or 1):
                        break
                    index -= length
            else:
                start = self._facts.array(op.inputs[1]) if op.type == "StridedSlice" else [0]
                vector, index = op.inputs[0], index + (0 if start is None else int(start[0]))
        if vector.op.type == "Shape":
            source = vector.op.inputs[0]
            return source, index % len(self._facts.shape(source) or [0])
        return None

    def _likeliest(
        self, parents: list[Any], shape: tuple[int | None, ...], axis: int
    ) -> Place | None:
        """The batch's axis stays first, and the others keep their place from the end."""
        sized = [(p, own) for p in parents if (own := self._facts.shape(p))]
        sized.sort(key=lambda pair: (not self.carries_data(pair[0]), -len(pair[1])))
        ends = (0, axis - len(shape)) if axis == 0 else (axis - len(shape), axis)
        for position in ends:
            for parent, own in sized:
                is_alike = -len(own) <= position < len(own) and own[position] == shape[axis]
                if is_alike and (axis == 0 or position % len(own) or not self.carries_data(parent)):
                    return parent, position % len(own)
        for parent, own in sized if shape[axis] not in (None, 1) else ():
            if shape[axis] in own[1:]:
                return parent, own.index(shape[axis], 1)
        return None

    # Dtypes and layers

    def dtype_maker(self, tensor: Any) -> Maker:
        dtype = dtype_of(tensor)
        for _ in range(MAX_STEPS):
            is_symbolic = type(tensor) is SymbolicTensor
            if is_symbolic and tensor.op.type in ("Cast", *_READS_SHAPE[:4], *_SOURCES[1:]):
                break
            alike = [
                p for p in self._parents(tensor) if id(p) in self._owners or dtype_of(p) == dtype
            ]
            # A Python number takes the dtype of what it meets.
            alike.sort(key=lambda p: (not self.carries_data(p), self._facts.shape(p) == ()))
            if not alike:
                break
            tensor = alike[0]
        return self.maker(tensor)

    def path_back(self, tensor: Any) -> Iterator[Any]:
        """Yields a tensor, and at each step the input that carries most of the data."""
        for _ in range(MAX_STEPS):
            yield tensor
            if type(tensor) is SymbolicTensor and tensor.op.type in _SOURCES[1:]:
                return
            if not (carriers := list(filter(self.carries_data, self._parents(tensor)))):
                return
            tensor = max(carriers, key=lambda each: len(self._facts.shape(each) or ()))

    def layers_before(self, tensor: Any, consumer: Any = None) -> Iterator[Maker]:
        last = None
        for each in self.path_back(tensor):
            layer = self._layer(each)
            if not (layer is None or layer is last or keras_types.is_a(layer, "InputLayer")):
                yield self.maker(each)
                last = layer
        yield self.maker(each, consumer=consumer if last is None else last)

    def table_before(self, tensor: Any) -> Declaration | None:
        """Returns the lookup table that a tensor's elements were read from."""
        path = (t for t in self.path_back(tensor) if type(t) is SymbolicTensor)
        lookup = next((t.op for t in path if t.op.type == "LookupTableFindV2"), None)
        handle = lookup and lookup.inputs[0]
        while (outer := self._outer(handle)) is not None:
            handle = outer
        for value in self._objects() if lookup else ():
            if issubclass(type(value), LookupInterface) and value.resource_handle is handle:
                return declared.describe(value, self._locate)
        return None

    def layers_after(self, tensor: Any) -> Iterator[Maker]:
        layer = _keras_layer(tensor)
        while layer is not None and len({id(_node_layer(n)) for n in layer._outbound_nodes}) == 1:
            node = layer._outbound_nodes[-1]
            layer = _node_layer(node)
            yield self.maker(tf.nest.flatten(node.outputs)[0])


def _setting(about: Declaration, made: Maker, is_weight: bool) -> str | None:
    shape = made.result.shape
    if made.axis is None or not shape:
        return None
    is_last = made.axis == len(shape) - 1
    names = _SIZES[:3] if is_last else _SIZES[3:] if is_weight else ()
    return next((name for name in names if about.setting(name) == shape[made.axis]), None)


def rank(layer: Any) -> int | None:
    """Returns the least rank of input that a layer says it takes."""
    spec = next(iter(tf.nest.flatten(getattr(layer, "input_spec", None))), None)
    if keras_types.is_a(layer, "RNN", "Bidirectional") and not keras_types.is_a(layer, "ConvLSTM"):
        return 3
    return None if spec is None else spec.ndim or spec.min_ndim


def model_outputs(model: Any) -> list[Any]:
    """Returns none for a model that does not declare its inputs."""
    return list(getattr(model, "outputs", None) or ())


def model_inputs(model: Any) -> list[Any]:
    return list(getattr(model, "inputs", None) or ())


def _cell(layer: Any) -> Any:
    return own_attributes(layer).get("cell") if keras_types.is_a(layer, "RNN") else None


def _keras_layer(tensor: Any) -> Any:
    history = own_attributes(tensor).get("_keras_history")
    return history[0] if history else None


def _keras_node(tensor: Any) -> Any:
    history = own_attributes(tensor).get("_keras_history")
    return history[0]._inbound_nodes[history[1]] if history else None


def _node_layer(node: Any) -> Any:
    own = own_attributes(node)
    return own["operation"] if "operation" in own else own["layer"]
