"""Reads what refused its operands from the frames of an error, or from the op that it blames."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal

import tensorflow as tf
from tensorflow.python.framework.ops import SymbolicTensor

from tfdebug_ext.model.graph import Shape
from tfdebug_ext.model.source import Locate
from tfdebug_ext.model.values import KERAS_STEPS
from tfdebug_ext.runtime.graphs import stacks
from tfdebug_ext.runtime.graphs.shapes import plain_shape
from tfdebug_ext.runtime.objects import keras_types
from tfdebug_ext.runtime.probe import lineage
from tfdebug_ext.runtime.probe.declared import LIBRARIES
from tfdebug_ext.runtime.probe.lineage import Lineage
from tfdebug_ext.runtime.probe.tensor_facts import is_array, is_tensor

_LABELS_AND_PREDICTIONS = (("y_true", "y_pred"), ("target", "output"), ("labels", "logits"))
_LOSS = re.compile(r"\w*cross_?entropy\w*|mean_\w+_error|\w*accuracy|huber|\w*hinge|log_cosh")
MAX_OPERANDS = 64
_MAPS = ("map", "filter", "flat_map", "interleave")


@dataclass(eq=False)
class Refused:
    kind: Literal["op", "layer", "loss", "data"]
    name: str
    operands: list[Any] = field(default_factory=list)
    parameters: tuple[str, ...] = ()
    api: str | None = None
    owner: Any = None
    """The layer or the loss."""
    wanted: tuple[Shape, ...] = ()
    takes_more_axes: bool = False
    op: Any = None


def in_frames(frames: Sequence[FrameType], locate: Locate) -> Refused | None:
    """`frames` are those that were running when the error was raised, outermost first."""
    own = (n for n, frame in enumerate(frames) if _is_users(frame, locate))
    below = [f for f in frames[max(own, default=-1) + 1 :] if stacks.package_of(f) in LIBRARIES]
    below = stacks.without_wrappers(below)
    calls = [call for frame in frames if (call := _layer_call(frame))]
    misfit = next(filter(None, (_misfit(*call) for call in calls)), None)
    if loss := _loss(below):
        return loss
    if misfit:
        return misfit
    if any("adapter" in frame.f_code.co_filename for frame in below):
        return Refused("data", below[0].f_code.co_name)
    if inner := [call for frame in below if (call := _layer_call(frame))]:
        layer, given = next((c for c in inner if not keras_types.is_a(c[0], "Model")), inner[-1])
        return Refused("layer", type(layer).__name__, given, owner=layer)
    return _function(below)


def mapping(frames: Sequence[FrameType]) -> Refused | None:
    """Returns the refusal of the nearest method of a dataset that is given a function."""
    for frame in reversed(frames):
        owner: Any = frame.f_locals.get("self") if frame.f_code.co_name in _MAPS else None
        if issubclass(type(owner), tf.data.Dataset):
            spec = owner.element_spec
            parts = spec if type(spec) is tuple else [spec]
            shapes = (plain_shape(p.shape) if isinstance(p, tf.TensorSpec) else None for p in parts)
            return Refused("data", frame.f_code.co_name, wanted=tuple(shapes))
    return None


def _is_users(frame: FrameType, locate: Locate) -> bool:
    name = frame.f_code.co_filename
    if stacks.GENERATED in name:  # AutoGraph converts `tf_keras`'s own steps too.
        return stacks.package_of(frame) not in LIBRARIES
    return locate(name, frame.f_lineno or 0, "") is not None


def _tensors(value: Any) -> list[Any]:
    if type(value) is dict:
        value = [value[key] for key in sorted(value, key=str)]
    if type(value) not in (list, tuple):
        return [value] if is_array(value) else []
    parts = list(map(_tensors, value)) if len(value) <= MAX_OPERANDS else []
    return [tensor for part in parts for tensor in part] if all(parts) else []


def _layer_call(frame: FrameType) -> tuple[Any, list[Any]] | None:
    if frame.f_code.co_name != "__call__" or stacks.package_of(frame) not in LIBRARIES:
        return None
    own = frame.f_locals
    if not keras_types.is_layer(layer := own.get("self")):
        return None
    given = _tensors(own["inputs"] if "inputs" in own else next(iter(own.get("args", ())), None))
    return (layer, given) if given else None


def _fits(wanted: Shape, given: Shape) -> bool:
    if wanted is None or given is None:
        return True
    sizes = zip(wanted, given, strict=False)
    return len(wanted) == len(given) and all(a == b or None in (a, b) for a, b in sizes)


def _misfit(layer: Any, given: list[Any]) -> Refused | None:
    """Returns the refusal of a model or a layer that says it takes other shapes than these."""
    found = Refused("layer", type(layer).__name__, given, owner=layer)
    shapes = [plain_shape(tensor.shape) for tensor in given]
    if declared := lineage.model_inputs(layer) if keras_types.is_a(layer, "Model") else []:
        found.wanted = tuple(plain_shape(tensor.shape) for tensor in declared)
        if len(declared) != len(given):
            return found
        # Keras adds or drops a last axis of 1.
        for wanted, shape in zip(found.wanted, shapes, strict=True):
            is_near = (
                wanted and shape and (_fits(wanted, (*shape, 1)) or _fits((*wanted, 1), shape))
            )
            if not (is_near or _fits(wanted, shape)):
                return found
        return None
    if keras_types.is_a(layer, "Model") or shapes[0] is None:
        return None
    spec = next(iter(tf.nest.flatten(getattr(layer, "input_spec", None))), None)
    if (rank := lineage.rank(layer)) is None:
        return None
    found.takes_more_axes = bool(spec and not spec.ndim) and not keras_types.is_a(
        layer, "RNN", "BaseConv"
    )
    sizes: list[int | None] = [None] * (
        max(rank, len(shapes[0])) if found.takes_more_axes else rank
    )
    for axis, size in (spec.axes or {} if spec else {}).items():
        sizes[int(axis)] = size
    found.wanted = (tuple(sizes),)
    return None if _fits(found.wanted[0], shapes[0]) else found


def _loss(below: list[FrameType]) -> Refused | None:
    pairs = [
        (frame, pair)
        for frame in below
        for names in _LABELS_AND_PREDICTIONS
        if all(map(is_tensor, pair := [frame.f_locals.get(name) for name in names]))
    ]
    owners = [frame.f_locals.get("self") for frame, _ in pairs]
    owner = next((o for o in reversed(owners) if keras_types.is_a(o, "Loss", "Metric")), None)
    name = _loss_name([frame.f_code.co_name for frame in below])
    if not pairs or (name is None and owner is None):
        return None
    # The first frame may have the labels as an array, and the last may have reshaped them.
    operands = next((p for _, p in pairs if all(map(tf.is_tensor, p))), pairs[0][1])
    name = name or type(owner).__name__
    return Refused("loss", name, operands, api=below[0].f_code.co_name, owner=owner)


def _loss_name(functions: Sequence[str]) -> str | None:
    return next((name for name in functions if _LOSS.fullmatch(name)), None)


def loss_around(op: Any, locate: Locate) -> str | None:
    return _loss_name([frame.name for frame in stacks.library_tail(op.traceback or (), locate)])


def _function(below: list[FrameType]) -> Refused | None:
    """The operands are the tensors among the arguments of what the user's line called."""
    if below and below[0].f_code.co_name in KERAS_STEPS:  # Its arguments meet in no op.
        return Refused("data", below[0].f_code.co_name)
    kinds = (frame.f_locals.get("op_type_name") for frame in below)
    kind = next((kind for kind in kinds if type(kind) is str), None)
    for frame in below[:3]:
        named = inspect.getargvalues(frame)
        given = [(name, each) for name in named.args for each in _tensors(named.locals.get(name))]
        if frame.f_code.co_name.startswith("r_binary"):
            given.reverse()
        if given:
            api = below[0].f_code.co_name
            names, operands = zip(*given, strict=True)
            return Refused("op", kind or api, list(operands), names, api)
    return None


def in_metric(op: Any, model: Any) -> Refused | None:
    """Returns the refusal of the model's metric that made an op, if only one may have."""
    updating = [frame for frame in op.traceback or () if frame.name == "update_state"]
    metrics = list(model.metrics) if updating else []
    for metric in metrics:
        metrics += getattr(metric, "metrics", ())
    codes = [inspect.unwrap(type(metric).update_state).__code__ for metric in metrics]
    own = [
        metric
        for metric, code in zip(metrics, codes, strict=True)
        if code.co_filename == updating[-1].filename
        and any(line == updating[-1].lineno for *_, line in code.co_lines())
    ]
    if len(own) != 1 or len(op.inputs) != 2:
        return None
    return Refused("loss", type(own[0]).__name__, list(op.inputs), owner=own[0], op=op)


def at_op(op: Any, steps: Lineage, locate: Locate) -> Refused:
    """In one of a library's losses, the operands are those that the loss was given."""
    tail = stacks.library_tail(op.traceback or (), locate)
    api = tail[0].name if tail else None
    if name := loss_around(op, locate):
        entering: dict[int, Any] = {}
        later = itertools.dropwhile(lambda each: each is not op, op.graph.get_operations())
        own = itertools.takewhile(lambda each: loss_around(each, locate) == name, later)
        pending = [tensor for each in own for tensor in each.inputs]
        for tensor in pending:
            inside = type(tensor) is SymbolicTensor and loss_around(tensor.op, locate) == name
            if inside and tensor.op.inputs:
                pending += (t for t in tensor.op.inputs if not any(t is p for p in pending))
            elif steps.carries_data(tensor):
                entering[id(tensor)] = tensor
        labels = [t for t in entering.values() if not steps.has_weights(t)]
        predictions = [t for t in entering.values() if steps.has_weights(t)]
        if labels and predictions:
            return Refused("loss", name, [labels[0], predictions[0]], api=api, op=op)
    parameters = tuple(argument.name for argument in op.op_def.input_arg)
    is_plain = len(parameters) == len(op.inputs)
    return Refused("op", op.type, list(op.inputs), parameters if is_plain else (), api, op=op)
