"""Works out the outputs of one op that is not control flow."""

import re
from dataclasses import replace
from itertools import zip_longest

import tensorflow as tf

from tfdebug_ext.ops.lengths import arithmetic, layout, lists, slicing  # noqa: F401  (their rules)
from tfdebug_ext.ops.lengths.folding import fold
from tfdebug_ext.ops.lengths.site import RULES, Result, Site, recorded_dims
from tfdebug_ext.ops.lengths.values import MAX_ENTRIES, Dims, Length, UnsafeOpError, Value

_PASS_THROUGH = {"Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot"}
# XLA needs none of their inputs at compile time, so they may take the length as a plain number.
_TAKE_ANY_NUMBER = {
    *("AssignAddVariableOp", "AssignSubVariableOp", "AssignVariableOp", "GatherNd", "Select"),
    *("TensorScatterAdd", "TensorScatterUpdate", "ClipByValue", "EnsureShape"),
}
_FLOATS_TO_INTEGERS = {
    *("ArgMax", "ArgMin", "Bucketize", "LowerBound", "Multinomial", "Shape", "Size", "TopKV2"),
    *("StatelessMultinomial", "Unique", "UniqueV2", "UpperBound", "Where"),
}
_TYPE_ATTRS = ("DstT", "type", "out_type", "dtype", "element_dtype", "Tparams", "T", "Tidx")
_FOLDED_SHAPE = re.compile(r"(.*/)?Shape(_\d+)?")


def step(site: Site) -> list[Value]:
    """The op's outputs. Raises `UnsafeOpError` unless it is known to ignore the padding."""
    op, inputs = site.node.op, site.inputs
    if op == "Const":
        return [_constant(site)]
    if op == "FakeParam":
        return [Value(absent=True)]
    if op == "Assert":  # XLA drops it.
        return []
    if op in _PASS_THROUGH:
        return _refined(site, list(inputs))
    if op in ("AddN", "ZerosLike") and inputs[0].is_list:
        total = inputs[0]
        for other in inputs[1:]:
            total = site.context.join(total, other)
        return [total]

    padded = any(value.padded for value in inputs)
    if not padded and _is_integer(site) and (folded := fold(site)) is not None:
        return folded
    counts = [value.derived and value.integer for value in inputs]
    if op.startswith(("Assign", "Resource")) and op != "ResourceGather" and counts[-1]:
        site.context.stored_integer = True
    if op not in RULES:
        if padded or (any(counts) and op not in _TAKE_ANY_NUMBER):
            raise _unknown(op)
        return _refined(site, [])

    apply, sizes = RULES[op]
    try:
        return _refined(site, _values(site, apply(site)))
    except (UnsafeOpError, ValueError, IndexError, KeyError) as error:
        # Away from the padding a rule only sharpens shapes, and has no say.
        lists_length = op.startswith("TensorList") and any(value.derived for value in inputs)
        if not (padded or lists_length or any(inputs[position].derived for position in sizes)):
            return _refined(site, [])
        if isinstance(error, UnsafeOpError):
            raise
        raise UnsafeOpError("has inputs whose shapes do not fit together") from error


def _unknown(op: str) -> UnsafeOpError:
    if "Random" in op:
        return UnsafeOpError("would draw other numbers for the padded shape")
    return UnsafeOpError()


def _values(site: Site, result: Result) -> list[Value]:
    results = result if isinstance(result, list) else [result]
    return [each if isinstance(each, Value) else _plain(site, each) for each in results]


def _plain(site: Site, dims: Dims | None) -> Value:
    integer, op = _is_integer(site), site.node.op
    reads_stored = op in ("ReadVariableOp", "ResourceGather") and site.context.stored_integer
    derived = any(value.derived for value in site.inputs) or (reads_stored and integer)
    return Value(dims, None, derived, integer)


def _refined(site: Site, values: list[Value]) -> list[Value]:
    """Complete `values` from the shapes that TensorFlow inferred."""
    outputs = []
    for value, recorded in zip_longest(values, site.recorded()):
        if value is None:
            value = _plain(site, recorded)
        elif recorded is not None and not value.is_list and not value.absent:
            value = replace(value, dims=_merged(site, value.dims, recorded))
        if value.padded and not value.is_list:
            _note_padded(site, value.dims or ())
        outputs.append(value)
    return outputs or [_plain(site, None)]


def _merged(site: Site, dims: Dims | None, recorded: Dims) -> Dims:
    if dims is None:
        return recorded
    if len(dims) != len(recorded):
        raise UnsafeOpError("has a rank that depends on the length")
    return tuple(
        ours if theirs is None else site.context.same(theirs, ours)
        for ours, theirs in zip(dims, recorded, strict=True)
    )


def _note_padded(site: Site, dims: Dims) -> None:
    if 0 in dims:
        raise UnsafeOpError("makes an empty tensor, for which XLA loses the length")
    for dim in dims:
        if isinstance(dim, Length):
            # Empty axes are left to the unpadded function: XLA disagrees on their mean.
            site.context.needs.at_least(dim.name, 1 - dim.offset)
    if site.context.traced_lengths:
        site.context.traced_shapes[tuple(map(site.context.traced, dims))] = dims


def _constant(site: Site) -> Value:
    proto = site.attr("value").tensor
    dims, dtype = recorded_dims(proto.tensor_shape), tf.as_dtype(proto.dtype)
    if not dtype.is_integer or tf.TensorShape(dims).num_elements() > MAX_ENTRIES:
        return Value(dims, integer=not dtype.is_floating)
    entries = tuple(tf.make_ndarray(proto).ravel().tolist())
    if _FOLDED_SHAPE.fullmatch(site.node.name) and entries in site.context.traced_shapes:
        return layout.measured(site.context.traced_shapes[entries], (len(entries),))
    return Value(dims, entries)


def _is_integer(site: Site) -> bool:
    """Whether an output could be an integer. Without op definitions, a graph only hints at it."""
    if site.node.op in _FLOATS_TO_INTEGERS:
        return True
    for name in _TYPE_ATTRS:
        if site.attr(name).type:
            return not tf.as_dtype(site.attr(name).type).is_floating
    return True
