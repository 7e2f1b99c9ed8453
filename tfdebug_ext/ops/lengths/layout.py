"""Rules for the ops that measure, create and rearrange tensors."""

from functools import reduce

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
    product,
)


def measured(entries: tuple[Entry, ...], dims: Dims) -> Value:
    return Value(dims, entries, any(isinstance(entry, Length | Index) for entry in entries))


@rule("Shape", "ShapeN")
def _shape(site: Site) -> list[Value]:
    return [measured(dims, (len(dims),)) for dims in map(site.dims, range(len(site.inputs)))]


@rule("Size")
def _size(site: Site) -> Value:
    return measured((product(site.dims(0)),), ())


@rule("Rank")
def _rank(site: Site) -> Value:
    return measured((len(site.dims(0)),), ())


@rule("Fill", sizes=(0,))
def _fill(site: Site) -> Dims:
    return site.sizes(0)


@rule("Range", sizes=(0, 1, 2))
def _range(site: Site) -> Dims:
    (start,), (limit,), (step,) = site.ints(0), site.sizes(1), site.ints(2)
    if step != 1:
        raise UnsafeOpError("does not count up to the length in steps of one")
    return (as_dim(add(limit, -start)),)


@rule("BroadcastTo", sizes=(1,))
def _broadcast_to(site: Site) -> Dims:
    return site.context.broadcast(site.dims(0), site.sizes(1))


@rule("Tile", sizes=(1,))
def _tile(site: Site) -> Dims:
    result = []
    for dim, times in zip(site.dims(0), site.sizes(1), strict=True):
        if dim != 1 and times != 1:
            require_unpadded((dim, times), "repeats along")
        result.append(as_dim(product((dim, times))))
    return tuple(result)


@rule("OneHot", sizes=(1,))
def _one_hot(site: Site) -> Dims:
    require_unpadded(site.sizes(1), "has its classes along")
    axis = site.attr("axis").i if "axis" in site.node.attr else -1
    return _insert(site.dims(0), axis, site.sizes(1)[0])


@rule("ExpandDims", sizes=(1,))
def _expand_dims(site: Site) -> Dims:
    return _insert(site.dims(0), site.ints(1)[0], 1)


@rule("Squeeze")
def _squeeze(site: Site) -> Dims:
    dims = site.dims(0)
    axes = [axis % len(dims) for axis in site.attr("squeeze_dims").list.i]
    if not axes:
        raise UnsafeOpError("without an axis would drop the padded axis when its length is 1")
    require_unpadded((dims[axis] for axis in axes), "drops")
    return tuple(dim for axis, dim in enumerate(dims) if axis not in axes)


@rule("Transpose", sizes=(1,))
def _transpose(site: Site) -> Dims:
    dims = site.dims(0)
    return tuple(dims[axis] for axis in site.axes(1, len(dims)))


@rule("ReverseV2", sizes=(1,))
def _reverse(site: Site) -> Dims:
    dims = site.dims(0)
    require_unpadded((dims[axis] for axis in site.axes(1, len(dims))), "reverses")
    return dims


@rule("MatrixBandPart")
def _band(site: Site) -> Dims:
    if site.inputs[1].derived or site.inputs[2].derived:
        raise UnsafeOpError("has a band that depends on the padded arguments")
    return site.dims(0)


@rule("Pack")
def _stack(site: Site) -> Dims:
    parts = map(site.dims, range(len(site.inputs)))
    dims = tuple(reduce(site.context.same, sizes) for sizes in zip(*parts, strict=True))
    return _insert(dims, site.attr("axis").i, len(site.inputs))


@rule("Unpack")
def _unstack(site: Site) -> list[Dims]:
    dims = list(site.dims(0))
    require_unpadded([dims.pop(site.attr("axis").i)], "splits")
    return [tuple(dims)] * int(site.attr("num").i)


@rule("Split", sizes=(0,))
def _split(site: Site) -> list[Dims]:
    dims, count = list(site.dims(1)), int(site.attr("num_split").i)
    (axis,) = site.axes(0, len(dims))
    size = dims[axis]
    require_unpadded([size], "splits")
    dims[axis] = size // count if isinstance(size, int) else None
    return [tuple(dims)] * count


@rule("SplitV", sizes=(1, 2))
def _split_unevenly(site: Site) -> list[Dims]:
    dims = site.dims(0)
    (axis,) = site.axes(2, len(dims))
    require_unpadded([dims[axis]], "splits")
    return [(*dims[:axis], None if size < 0 else size, *dims[axis + 1 :]) for size in site.ints(1)]


@rule("ConcatV2", sizes=(-1,))
def _concat(site: Site) -> Dims:
    parts = [site.dims(position) for position in range(len(site.inputs) - 1)]
    (along,) = site.axes(-1, len(parts[0]))
    return tuple(
        _total(sizes) if axis == along else reduce(site.context.same, sizes)
        for axis, sizes in enumerate(zip(*parts, strict=True))
    )


@rule("Pad", "PadV2", sizes=(1,))
def _pad(site: Site) -> Dims:
    margins = site.ints(1)
    return tuple(map(_total, zip(site.dims(0), margins[::2], margins[1::2], strict=True)))


@rule("Reshape", sizes=(1,))
def _reshape(site: Site) -> Dims:
    source, target = site.dims(0), list(site.sizes(1))
    old, new = _lengths(source), _lengths(target)
    if old and not new:
        _restore_traced_length(site, source, target)
    if -1 in target:
        target[target.index(-1)] = _inferred(source, [dim for dim in target if dim != -1])
    new = _lengths(target)

    traced = [product(map(site.context.traced, dims)) for dims in (source, target)]
    if traced[0] is not None and traced[0] == traced[1] and len(old) != len(new):
        return tuple(target)  # In a trace for one length, a constant hides a padded axis.
    if len(old) == len(new) == 1:
        site.context.same(as_dim(product(source)), as_dim(product(target)))
    elif old or new:
        before, after = ([dim for dim in dims if dim != 1] for dims in (source, target))
        if len(before) != len(after):
            raise UnsafeOpError("merges, splits or fixes the size of padded axes")
        for pair in zip(before, after, strict=True):
            site.context.same(*pair)
    return tuple(target)


def _inferred(source: Dims, given: list[Dim]) -> Dim:
    """The size that -1 stands for."""
    old, new = _lengths(source), _lengths(given)
    have, taken = (
        product(dim.factor if isinstance(dim, Length) else dim for dim in dims)
        for dims in (source, given)
    )
    known = isinstance(have, int) and isinstance(taken, int) and taken > 0
    quotient, remainder = divmod(have, taken) if known else (None, 0)  # type: ignore[operator]
    if len(old) == len(new):
        return quotient
    if len(old) != 1 or new or remainder:
        raise UnsafeOpError("merges, splits or fixes the size of padded axes")
    if quotient is None:
        # With a batch of unknown size, whole steps stay whole only if the known sizes divide.
        fixed, wanted = (product(d for d in dims if isinstance(d, int)) for dims in (source, given))
        if (
            not isinstance(fixed, int)
            or not isinstance(wanted, int)
            or not wanted
            or fixed % wanted
        ):
            raise UnsafeOpError("may split the padded axis")
    return Length(old[0].name, quotient, old[0].offset)


def _restore_traced_length(site: Site, source: Dims, target: list[Dim]) -> None:
    """In a trace for one length, find the axes of a constant shape that hold the padded ones."""
    total, given = product(map(site.context.traced, source)), product(target)
    if -1 in target and isinstance(total, int) and isinstance(given, int) and given:
        target[target.index(-1)] = total // -given
    for axis, dim in enumerate(source):
        if not isinstance(dim, Length):
            continue
        size = site.context.traced(dim)
        steps = site.context.traced(Length(dim.name, 1, dim.offset))
        before = product(map(site.context.traced, source[:axis]))
        if not steps or not isinstance(before, int):
            return
        for position, extent in enumerate(target):
            upto = product(map(site.context.traced, target[: position + 1]))
            if not isinstance(extent, int) or not isinstance(upto, int) or extent % steps:
                continue
            if upto > before or (upto == before and size == 1):
                target[position] = Length(dim.name, extent // steps, dim.offset)
                break


def _lengths(dims: Dims | list[Dim]) -> list[Length]:
    return [dim for dim in dims if isinstance(dim, Length)]


def _total(sizes: Dims) -> Dim:
    total: Entry = 0
    for size in sizes:
        total = add(total, size)
    if isinstance(total, Index):
        raise UnsafeOpError("joins the padded axis to another of unknown size")
    return total


def _insert(dims: Dims, axis: int, size: Dim) -> Dims:
    axis %= len(dims) + 1
    return (*dims[:axis], size, *dims[axis:])
