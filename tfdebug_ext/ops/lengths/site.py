"""What a rule sees of one op, and the table of rules."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

from tfdebug_ext.ops.lengths.values import (
    Dim,
    Dims,
    Entry,
    Index,
    Length,
    Needs,
    UnsafeOpError,
    Value,
    lowest,
)


@dataclass
class Context:
    """What one analysis has learned so far."""

    needs: Needs = field(default_factory=Needs)
    # A trace made for one length has that number folded into its constants and shapes. They get
    # the benefit of the doubt, since the trace that is really padded is checked again.
    traced_lengths: dict[str, int] = field(default_factory=dict)
    traced_shapes: dict[tuple[int | None, ...], Dims] = field(default_factory=dict)
    stored_integer: bool = False  # A variable may now hold something derived from a length.

    def traced(self, dim: Dim) -> int | None:
        """The size that `dim` had in a trace for one length."""
        if not isinstance(dim, Length):
            return dim
        if dim.name not in self.traced_lengths or dim.factor is None:
            return None
        return dim.factor * (self.traced_lengths[dim.name] + dim.offset)

    def same(self, a: Dim, b: Dim) -> Dim:
        """The one size of two axes that an op requires to match."""
        if isinstance(b, Length) and not isinstance(a, Length):
            a, b = b, a
        if not isinstance(a, Length):
            return b if a is None else a
        if isinstance(b, Length):
            if a.offset == b.offset and (a.factor == b.factor or None in (a.factor, b.factor)):
                if a.name != b.name:
                    self.needs.equal.add((a.name, b.name))
                return a
        elif b is not None and b == self.traced(a):
            return a
        raise UnsafeOpError("matches the padded axis with an axis of another size")

    def broadcast(self, *shapes: Sequence[Dim]) -> Dims:
        result: list[Dim] = []
        for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
            size, *others = [each for each in sizes if each != 1] or [1]
            for other in others:
                size = self.same(size, other)
            result.append(size)
        return tuple(reversed(result))

    def require_within(self, index: Entry, size: Dim) -> None:
        """Refuse an index into a padded axis unless it is shown to lie in the true length."""
        if not isinstance(size, Length):
            return
        if size.factor == 1:
            if isinstance(index, int) and index >= 0:
                if index > 0 and index + 1 == self.traced(size):
                    raise UnsafeOpError("has the length of one call built into its index")
                self.needs.at_least(size.name, index + 1 - size.offset)
                return
            if isinstance(index, Length) and index.factor == 1 and index.offset < size.offset:
                self.needs.at_least(index.name, -index.offset)
                self.same(replace(index, offset=size.offset), size)
                return
            if isinstance(index, Index) and index.low is not None and index.low >= 0:
                below = index.below
                if isinstance(below, Length) and below.offset <= size.offset:
                    self.same(replace(below, offset=size.offset), size)
                    return
        if isinstance(index, int):
            raise UnsafeOpError("counts from the end of the padded axis; use tf.shape(x)[axis] - 1")
        raise UnsafeOpError("has an index that may lie outside the true length")

    def join(self, a: Value, b: Value) -> Value:
        """A value that covers both: two branches, or two iterations of a loop."""
        if a.absent or b.absent:
            return b if a.absent else a
        dims: Dims | None = None
        if a.dims is not None and b.dims is not None and len(a.dims) == len(b.dims):
            dims = tuple(
                self.same(x, y) if Length in (type(x), type(y)) or x == y else None
                for x, y in zip(a.dims, b.dims, strict=True)
            )
        elif any(isinstance(dim, Length) for dim in (*(a.dims or ()), *(b.dims or ()))):
            raise UnsafeOpError("carries a tensor that is padded on only some of its paths")
        entries = None
        if a.entries is not None and b.entries is not None and a.dims == b.dims:
            entries = tuple(map(_join_entries, a.entries, b.entries))
        item = self.join(a.item, b.item) if a.item and b.item else a.item or b.item
        derived, integer = a.derived or b.derived, a.integer and b.integer
        return Value(dims, entries, derived, integer, a.is_list or b.is_list, item)


def _join_entries(old: Entry, new: Entry) -> Entry:
    if old == new:
        return old
    low, other = lowest(old), lowest(new)
    # A bound that falls is dropped at once, so that loops reach a fixed point.
    return Index(low if low is not None and other is not None and other >= low else None)


@dataclass(frozen=True)
class Site:
    """One op in the graph, with what is known of its inputs."""

    node: Any
    inputs: Sequence[Value]
    context: Context

    def attr(self, name: str) -> Any:
        """An attribute. Those at their default are left out of a graph, and read as empty."""
        attrs = self.node.attr
        return attrs[name] if name in attrs else attrs.GetEntryClass()().value

    def recorded(self) -> list[Dims | None]:
        """The output shapes that TensorFlow inferred."""
        return [recorded_dims(shape) for shape in self.attr("_output_shapes").list.shape]

    def dims(self, position: int) -> Dims:
        dims = self.inputs[position].dims
        if dims is None or self.inputs[position].is_list:
            raise UnsafeOpError("has an input of unknown rank")
        return dims

    def entries(self, position: int) -> list[Entry]:
        array = self.inputs[position].array()
        if array is None:
            raise UnsafeOpError("has a size or index that cannot be worked out from the graph")
        return list(array.flat)

    def ints(self, position: int) -> list[int]:
        entries = self.entries(position)
        ints = [entry for entry in entries if isinstance(entry, int)]
        if len(ints) < len(entries):
            raise UnsafeOpError("has an axis or size that is not a constant")
        return ints

    def axes(self, position: int, rank: int) -> list[int]:
        return [axis % max(rank, 1) for axis in self.ints(position)]

    def sizes(self, position: int) -> Dims:
        """An input that gives the shape of a result."""
        return tuple(as_dim(entry) for entry in self.entries(position))


def as_dim(entry: Entry) -> Dim:
    if isinstance(entry, Index):
        raise UnsafeOpError("takes a size computed from the length in a way that XLA may not bound")
    return entry


def recorded_dims(shape: Any) -> Dims | None:
    return None if shape.unknown_rank else tuple(d.size if d.size >= 0 else None for d in shape.dim)


def require_unpadded(dims: Iterable[Dim], action: str) -> None:
    if any(isinstance(dim, Length) for dim in dims):
        raise UnsafeOpError(f"{action} the padded axis")


# A rule returns the shape of the output, a whole value, or a list of them for several outputs.
Result = Dims | Value | list[Dims] | list[Value]
Rule = Callable[[Site], Result]

# By op: its rule, and the inputs whose values XLA needs at compile time.
RULES: dict[str, tuple[Rule, tuple[int, ...]]] = {}


def rule(*ops: str, sizes: tuple[int, ...] = ()) -> Callable[[Rule], Rule]:
    """Register the rule for `ops`. It raises `UnsafeOpError` for the uses it does not admit."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, (function, sizes)))
        return function

    return register
