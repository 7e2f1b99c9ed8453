"""Rules for tensor lists: the `TensorArray`s of loops, and what loops save for their gradients."""

from dataclasses import replace

from tfdebug_ext.ops.lengths.layout import measured
from tfdebug_ext.ops.lengths.site import Site, require_unpadded, rule
from tfdebug_ext.ops.lengths.values import Dim, Index, Length, UnsafeOpError, Value


def _count(site: Site) -> Dim:
    dims = site.inputs[0].dims
    return dims[0] if site.inputs[0].is_list and dims else None


def _new_list(count: Dim, item: Value | None = None) -> Value:
    derived = isinstance(count, Length) or (item is not None and item.derived)
    return Value((count,), derived=derived, is_list=True, item=item)


def _with_item(site: Site, item: Value) -> Value:
    old = site.inputs[0].item
    return _new_list(_count(site), site.context.join(old, item) if old else item)


def _item(site: Site) -> Value:
    derived = any(value.derived for value in site.inputs)
    item = site.inputs[0].item
    if item is None:
        return Value(derived=derived)
    return item if item.entries is not None else replace(item, derived=derived)


def _check_index(site: Site) -> None:
    (index,), count = site.entries(1), _count(site)
    if isinstance(index, Index) and index.below is not None:
        # Keras bounds the loop of an RNN by a Python number whenever it knows the length.
        traced = index.below == site.context.traced(count)
        index = Index(index.low, count) if traced else index
    site.context.require_within(index, count)


@rule("TensorListReserve", sizes=(0, 1))
def _reserve(site: Site) -> Value:
    if site.inputs[0].derived:
        require_unpadded(site.sizes(0), "declares elements with")
    (count,) = site.sizes(1)
    for name, length in site.context.traced_lengths.items():
        # An RNN that returns only its last output keeps it in a list of one.
        if count == length and length > 1:
            return _new_list(Length(name))
    return _new_list(count)


@rule("EmptyTensorList", sizes=(0, 1))
def _accumulator(site: Site) -> Value:
    if site.inputs[1].derived and not isinstance(site.entries(1)[0], Length):
        raise UnsafeOpError(
            "cannot be sized for the gradient of this loop; count in steps of one up to "
            "tf.shape(x)[axis], or give that as maximum_iterations"
        )
    # No count: its size is a bound, so it must never be stacked.
    return Value(derived=site.inputs[1].derived, is_list=True)


@rule("TensorListFromTensor", sizes=(1,))
def _unstack(site: Site) -> Value:
    tensor, (count, *dims) = site.inputs[0], site.dims(0)
    return _new_list(count, Value(tuple(dims), None, tensor.derived, tensor.integer))


@rule("TensorListGetItem", sizes=(2,))
def _read(site: Site) -> Value:
    _check_index(site)
    return _item(site)


@rule("TensorListSetItem")
def _write(site: Site) -> Value:
    if site.attr("resize_if_index_out_of_bounds").b:
        raise UnsafeOpError("grows a TensorArray, which XLA cannot do")
    _check_index(site)
    require_unpadded(site.inputs[2].dims or (), "writes to a TensorArray an element with")
    item = replace(site.inputs[2], entries=None, derived=any(v.derived for v in site.inputs))
    return _with_item(site, item)


@rule("TensorListPushBack")
def _push(site: Site) -> Value:
    return replace(_with_item(site, site.inputs[1]), dims=None)


@rule("TensorListPopBack", sizes=(1,))
def _pop(site: Site) -> list[Value]:
    return [site.inputs[0], _item(site)]


@rule("TensorListStack", sizes=(1,))
def _stack(site: Site) -> Value:
    item, (recorded,) = _item(site), site.recorded()
    dims = item.dims if item.dims is not None else recorded and recorded[1:]
    if site.inputs[0].dims is None or dims is None:
        raise UnsafeOpError("stacks a list of unknown size")
    require_unpadded(dims, "stacks elements that have")
    return Value((_count(site), *dims), None, item.derived, item.integer)


@rule("TensorListLength")
def _length(site: Site) -> Value:
    if site.inputs[0].dims is None:
        return Value((), derived=site.inputs[0].derived)
    return measured((_count(site),), ())


@rule("TensorListElementShape")
def _element_shape(site: Site) -> Value:
    dims = _item(site).dims
    require_unpadded(dims or (), "measures elements that have")
    return Value() if dims is None else measured(dims, (len(dims),))
