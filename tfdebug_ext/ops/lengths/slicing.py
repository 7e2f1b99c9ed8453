"""Rules for the ops that pick elements out of a tensor, and for their gradients."""

from dataclasses import replace

from tfdebug_ext.ops.lengths.site import Site, as_dim, require_unpadded, rule
from tfdebug_ext.ops.lengths.values import (
    Dim,
    Dims,
    Entry,
    Index,
    Length,
    UnsafeOpError,
    Value,
    add,
)

NEW_AXIS = None


def slice_spec(site: Site, rank: int) -> list[slice | Entry]:
    """A `StridedSlice` as Python would subscript it, with the ellipsis written out."""
    spec: list[slice | Entry] = []
    ellipsis = None
    bounds = zip(site.entries(1), site.entries(2), site.ints(3), strict=True)
    for position, (begin, end, stride) in enumerate(bounds):
        flags = {
            name
            for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
            if site.attr(f"{name}_mask").i >> position & 1
        }
        # Python reads None as "left out", so an unknown bound needs another spelling.
        begin, end = (Index() if bound is None else bound for bound in (begin, end))
        if "ellipsis" in flags:
            ellipsis = len(spec)
        elif "new_axis" in flags:
            spec.append(NEW_AXIS)
        elif "shrink_axis" in flags:
            spec.append(begin)
        else:
            start, stop = None if "begin" in flags else begin, None if "end" in flags else end
            spec.append(slice(start, stop, stride))
    at = len(spec) if ellipsis is None else ellipsis
    spec[at:at] = [slice(None, None, 1)] * (rank - sum(part is not NEW_AXIS for part in spec))
    return spec


def _sliced(site: Site, dims: Dims) -> Dims:
    result: list[Dim] = []
    remaining = list(dims)
    spec = slice_spec(site, len(dims))
    for part in spec:
        if part is NEW_AXIS:
            result.append(1)
        elif isinstance(part, slice):
            result.append(_span(part, remaining.pop(0)))
        else:
            site.context.require_within(part, remaining.pop(0))
    return tuple(result)


def _moves(site: Site) -> bool:
    return not all(isinstance(entry, int) for entry in site.entries(1) + site.entries(2))


def _span(part: slice, size: Dim) -> Dim:
    start, stop = part.start or 0, part.stop
    if not isinstance(start, int) or not isinstance(stop, int | None):
        raise UnsafeOpError("has bounds known only at run time; use tf.gather with tf.range")
    if not isinstance(size, Length):
        return None if size is None else len(range(size)[part])
    if part.step != 1:
        raise UnsafeOpError("reverses or strides over the padded axis")
    if start < 0:
        raise UnsafeOpError("counts from the end of the padded axis")
    if stop is not None and stop >= 0:
        raise UnsafeOpError("cuts the padded axis to a fixed size")
    return as_dim(add(size, (stop or 0) - start))


@rule("StridedSlice", sizes=(1, 2, 3))
def _strided_slice(site: Site) -> Dims:
    dims = _sliced(site, site.dims(0))
    if _moves(site):  # XLA can abort the process on this.
        require_unpadded(dims, "(unlike tf.gather) cannot take a run-time index and keep")
    return dims


@rule("StridedSliceGrad", sizes=(0, 1, 2, 3))
def _strided_slice_gradient(site: Site) -> Value:
    dims = site.sizes(0)
    site.context.broadcast(_sliced(site, dims), site.dims(4))
    derived = any(value.derived for value in site.inputs)
    result = Value(dims, None, derived, site.inputs[4].integer)
    return replace(result, unmarked=_moves(site) and result.padded)


@rule("Slice", sizes=(1, 2))
def _slice(site: Site) -> Dims:
    result: list[Dim] = []
    for dim, begin, size in zip(site.dims(0), site.sizes(1), site.sizes(2), strict=True):
        if isinstance(dim, Length):
            if begin != 0:
                raise UnsafeOpError("takes part of the padded axis")
            result.append(dim if size == -1 else site.context.same(dim, size))
        else:
            require_unpadded((begin, size), "has bounds that depend on")
            result.append(None if size == -1 else size)
    return tuple(result)


@rule("GatherV2", sizes=(2,))
def _gather(site: Site) -> Dims:
    table, indices = site.dims(0), site.dims(1)
    (axis,) = site.axes(2, len(table))
    batch = site.attr("batch_dims").i
    batch += len(indices) if batch < 0 else 0
    if isinstance(table[axis], Length):
        for index in site.entries(1):
            site.context.require_within(index, table[axis])
    shared = map(site.context.same, table[:batch], indices[:batch])
    return (*shared, *table[batch:axis], *indices[batch:], *table[axis + 1 :])


@rule("ResourceGather")
def _resource_gather(site: Site) -> Dims:
    indices, (recorded,) = site.dims(1), site.recorded()
    if recorded is None or site.attr("batch_dims").i:
        raise UnsafeOpError
    return indices + recorded[len(indices) :]


@rule("UnsortedSegmentSum", sizes=(2,))
def _segment_sum(site: Site) -> Dims:
    data, segments, count = site.dims(0), site.dims(1), site.sizes(2)
    site.context.broadcast(data[: len(segments)], segments)
    require_unpadded(count + data[len(segments) :], "scatters into")
    return count + data[len(segments) :]


@rule("ResourceScatterAdd", "ResourceScatterSub")
def _scatter_into_variable(site: Site) -> list[Dims]:
    indices, updates = site.dims(1), site.dims(2)
    if len(indices) != 1 or not updates:
        raise UnsafeOpError
    site.context.same(indices[0], updates[0])
    require_unpadded(updates[1:], "scatters into")
    return []
