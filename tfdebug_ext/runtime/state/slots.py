"""The pieces of a kernel's state. Each can be read, and most can be written back."""

from __future__ import annotations

import itertools
import operator
import os
import random
import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.debug.lib import check_numerics_callback
from tensorflow.python.eager import context, execute
from tensorflow.python.framework.ops import EagerTensor

from tfdebug_ext.runtime.graphs.graphs import read_variable, read_variables, share_a_buffer
from tfdebug_ext.runtime.objects import heap, user_owned

ABSENT: Any = object()
"""The value of a name or an attribute that does not exist."""
STREAMS = (random.Random, np.random.RandomState, np.random.BitGenerator)
_LARGE_BYTES = 2**19
"""From this size, TensorFlow's quicker checksum makes up for the cost of running an op."""
MAX_ITEMS = 5_000
"""Objects in one container that are followed one by one. More get one checksum between them."""
_TUPLE_START = slice(64)
_MINUS_ONE = hash((-1,))
"""Python gives -1 the hash of -2."""


def token(value: Any, depth: int = 3) -> int:
    """Returns a number that stands for an object, and does not keep it alive.

    A new object often takes the address of one that has gone. A tensor, a NumPy number and a tuple
    have no slot that would show this, so down to `depth` their tokens cover more than the address.
    """
    if (kind := type(value)) in heap.SCALARS:
        return _MINUS_ONE if (found := hash(value)) == -2 and value == -1 else found
    if not depth or not issubclass(kind, (EagerTensor, np.generic, tuple)):
        return id(value)
    if issubclass(kind, tuple):
        items = tuple.__getitem__(value, _TUPLE_START)
        return hash((id(value), *[token(item, depth - 1) for item in items]))
    return hash((id(value), value._id if kind is EagerTensor else np.generic.tobytes(value)))


def _addresses(values: Iterable[Any]) -> Iterator[int]:
    return map(token, values, itertools.repeat(0))


def checksum(array: Any) -> int:
    if not array.dtype.hasobject:
        return zlib.crc32(array.ravel("K").view(np.uint8))
    if array.dtype.names:
        return hash(tuple(checksum(array[name]) for name in array.dtype.names))
    return hash(tuple(_addresses(array.flat)))


def _row_checksums(tensor: Any) -> Any:
    """`tf.fingerprint`, unseen by any tape and by `enable_check_numerics`."""
    with tf.init_scope(), tf.device("/CPU:0"):
        inputs, attributes = [tensor, tf.constant("farmhash64")], ("T", tensor._datatype_enum())
        return execute.quick_execute(b"Fingerprint", 1, inputs, attributes, context.context())[0]


def loosely(value: Any) -> Callable[[], Any]:
    """Returns a weak reference, or a strong one to an object that allows no other."""
    return weakref.ref(value) if type(value).__weakrefoffset__ else lambda: value


class Slot(ABC):
    size = 0
    """The bytes that one reading holds."""

    def __init__(self, owner: Any) -> None:
        self.key: Any = (type(self), id(owner))
        self._owner = loosely(owner)

    @property
    def owner(self) -> Any:
        return self._owner()

    @property
    def is_gone(self) -> bool:
        return self._owner() is None

    @abstractmethod
    def read(self) -> Any: ...

    def write(self, value: Any) -> None:
        """A slot that `changes` splits into smaller ones is never written as a whole."""
        raise TypeError(f"{type(self).__name__} cannot be written")

    def mark(self, value: Any) -> Hashable:
        """Returns what tells this reading from another, without holding any object."""
        return token(value)

    def changes(self, before: Any, now: Any) -> Iterator[tuple[Slot, Any]]:
        """Yields the smallest slots that differ between two readings, with their old values."""
        if self.mark(before) != self.mark(now):
            yield self, before


class Variable(Slot):
    """On a CPU a reading shares the variable's buffer, until the variable is next written."""

    def __init__(self, variable: Any) -> None:
        super().__init__(variable)
        self.size = (variable.shape.num_elements() or 0) * (variable.dtype.size or 8)

    def read(self) -> Any:
        """None for a variable that a failed trace made, and never gave a value."""
        variable = self._owner()
        return read_variable(variable.handle, variable.dtype)

    def write(self, value: Any) -> None:
        variable = self._owner()
        if value is not None:
            tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)

    def mark(self, value: Any) -> Hashable:
        if value is None:
            return None
        if self.size >= _LARGE_BYTES and value._rank() > 1:
            value = _row_checksums(value)
        return checksum(np.asarray(value._numpy()))

    def changes(self, before: Any, now: Any) -> Iterator[tuple[Slot, Any]]:
        if before is None or now is None or share_a_buffer(before, now):
            return
        old, new = (checksum(np.asarray(value._numpy()).flat[:8]) for value in (before, now))
        if old != new or self.mark(before) != self.mark(now):
            yield self, before


def read_all(slots: Sequence[Slot]) -> list[Any]:
    """Returns a reading of each. One op reads all the variables."""
    variables = [slot.owner for slot in slots if type(slot) is Variable]
    values = iter(read_variables([(variable.handle, variable.dtype) for variable in variables]))
    return [next(values) if type(slot) is Variable else slot.read() for slot in slots]


class Array(Slot):
    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.size = array.nbytes

    def read(self) -> Any:
        return np.array(self._owner(), order="C")

    def write(self, value: Any) -> None:
        if (array := self._owner()).shape != value.shape:
            array.shape = value.shape
        np.copyto(array, value)

    def mark(self, value: Any) -> Hashable:
        return value.shape, checksum(value)


class Items(Slot):
    """What a list, dict, set or deque holds."""

    def __init__(self, container: Any) -> None:
        super().__init__(container)
        self.size = 8 * user_owned.length(container)

    def read(self) -> Any:
        return user_owned.contents(self._owner())

    def write(self, value: Any) -> None:
        user_owned.refill(self._owner(), value)

    def mark(self, value: Any) -> Hashable:
        items = [*value, *value.values()] if isinstance(value, dict) else value
        is_set = issubclass(type(self._owner()), set)
        tokens = map(token, items) if len(value) <= MAX_ITEMS else _addresses(items)
        return hash((frozenset if is_set else tuple)(tokens))

    def changes(self, before: Any, now: Any) -> Iterator[tuple[Slot, Any]]:
        if not _holds_the_same(before, now):
            yield from super().changes(before, now)


class Containers(Slot):
    """Many short containers, by their id. A model has thousands, and few of them change."""

    def read(self) -> Any:
        return list(map(user_owned.contents, self._owner().values()))

    def changes(self, before: Any, now: Any) -> Iterator[tuple[Slot, Any]]:
        for container, old, new in zip(self._owner().values(), before, now, strict=True):
            if (old or new) and not _holds_the_same(old, new):
                yield from Items(container).changes(old, new)


def _holds_the_same(old: Any, new: Any) -> bool:
    """Are the items of two lists or dicts the very same objects, in the same order?"""
    if len(old) != len(new) or not all(map(operator.is_, old, new)):
        return False
    return not isinstance(old, dict) or all(map(operator.is_, old.values(), new.values()))


class Attribute(Slot):
    """One entry of an object's `__dict__`. No code of the object's runs."""

    def __init__(self, owner: Any, name: str) -> None:
        super().__init__(owner)
        self.key, self.name = (self.key, name), name

    def read(self) -> Any:
        return _table(self._owner()).get(self.name, ABSENT)

    def write(self, value: Any) -> None:
        owner = self._owner()
        if issubclass(type(owner), type) and value is ABSENT:
            type.__delattr__(owner, self.name)
        elif issubclass(type(owner), type):
            type.__setattr__(owner, self.name, value)
        elif value is ABSENT:
            _table(owner).pop(self.name, None)
        else:
            _table(owner)[self.name] = value


class Attributes(Slot):
    """All of an object's, a class's or a module's."""

    def read(self) -> Any:
        return dict(_table(self._owner()))

    def mark(self, value: Any) -> Hashable:
        return hash(frozenset((name, token(item)) for name, item in value.items()))

    def changes(self, before: Any, now: Any) -> Iterator[tuple[Slot, Any]]:
        if _holds_the_same(before, now):
            return
        for name in [*before, *(name for name in now if name not in before)]:
            if (old := before.get(name, ABSENT)) is not now.get(name, ABSENT):
                yield Attribute(self._owner(), name), old


def _table(owner: Any) -> Any:
    return vars(owner) if issubclass(type(owner), type) else user_owned.attributes(owner)


class Field(Slot):
    """What lies outside a `__dict__`: a `__slots__` entry, a closure's cell, a function's code."""

    def __init__(self, owner: Any, name: str) -> None:
        super().__init__(owner)
        self.key, self.name = (self.key, name), name

    def read(self) -> Any:
        try:
            return object.__getattribute__(self._owner(), self.name)
        except (AttributeError, ValueError):
            return ABSENT

    def write(self, value: Any) -> None:
        if value is ABSENT:
            object.__delattr__(self._owner(), self.name)
        else:
            object.__setattr__(self._owner(), self.name, value)


class Stream(Slot):
    """Where one of Python's or NumPy's random generators stands."""

    def read(self) -> Any:
        stream = self._owner()
        if isinstance(stream, random.Random):
            return stream.getstate()
        return (
            stream.get_state(False) if isinstance(stream, np.random.RandomState) else stream.state
        )

    def write(self, value: Any) -> None:
        stream = self._owner()
        if isinstance(stream, random.Random):
            stream.setstate(value)
        elif isinstance(stream, np.random.RandomState):
            stream.set_state(value)
        else:
            stream.state = value

    def mark(self, value: Any) -> Hashable:
        if isinstance(value, dict):
            return tuple(map(self.mark, value.values()))
        return checksum(value) if isinstance(value, np.ndarray) else hash(value)


class Environment(Slot):
    def read(self) -> Any:
        return dict(os.environ)

    def write(self, value: Any) -> None:
        for name in os.environ.keys() - value.keys():
            del os.environ[name]
        os.environ.update(value)

    def mark(self, value: Any) -> Hashable:
        return hash(frozenset(value.items()))


class Cache(Slot):
    """Whether a `functools.cache` is empty. What one run put in it must not serve the next."""

    def read(self) -> Any:
        return self._owner().cache_info().currsize == 0

    def write(self, value: Any) -> None:
        if value:
            self._owner().cache_clear()


class GlobalSeed(Slot):
    """What `tf.random.set_seed` set, and the stream of seeds that eager ops draw from it."""

    def read(self) -> Any:
        eager = self._owner()
        return eager._seed, eager._rng.getstate() if eager._seed is not None else None

    def write(self, value: Any) -> None:
        eager, (seed, state) = self._owner(), value
        eager._set_global_seed(seed)  # It also drops the kernels, which count their draws.
        if state is not None:
            eager._rng.setstate(state)

    def mark(self, value: Any) -> Hashable:
        return repr(value[0]), hash(value[1])


class NumericsCheck(Slot):
    """Whether `tf.debugging.enable_check_numerics` is on, and with what limits."""

    def read(self) -> Any:
        return getattr(check_numerics_callback._state, "check_numerics_callback", None)

    def write(self, value: Any) -> None:
        tf.debugging.disable_check_numerics()
        if value is not None:
            tf.debugging.enable_check_numerics(value._stack_height_limit, value._path_length_limit)

    def mark(self, value: Any) -> Hashable:
        return value is None


def global_streams() -> list[Slot]:
    return [Stream(random._inst), Stream(np.random.mtrand._rand), GlobalSeed(context.context())]


class Unheld:
    """Stands for a name's old value, which the user may have let go to free its memory."""

    def __init__(self, value: Any) -> None:
        self.token = token(value)
        self.get = weakref.ref(value) if type(value).__weakrefoffset__ else lambda: None

    def stands_for(self, value: Any) -> bool:
        # A new object may take the address of one that has gone.
        return self.get() is value if type(value).__weakrefoffset__ else self.token == token(value)


class Name(Slot):
    """One of the notebook's names."""

    def __init__(self, namespace: dict[str, Any], name: str) -> None:
        super().__init__(namespace)
        self.key, self.name = (self.key, name), name

    def read(self) -> Any:
        return self._owner().get(self.name, ABSENT)

    def write(self, value: Any) -> None:
        namespace = self._owner()
        if value is ABSENT:
            namespace.pop(self.name, None)
        elif type(value) is not Unheld:
            namespace[self.name] = value
        elif (alive := value.get()) is not None or self.name not in namespace:
            namespace[self.name] = alive  # The cell does not read it, but may `del` it again.

    def mark(self, value: Any) -> Hashable:
        return value.token if type(value) is Unheld else token(value)


class Setting(Name):
    """An entry in a library's table of global state."""


class Names(Slot):
    def __init__(self, namespace: dict[str, Any], visible: Callable[[], Mapping[str, Any]]) -> None:
        super().__init__(namespace)
        self._visible = visible

    def read(self) -> Any:
        return dict(self._visible())

    def changes(self, before: Any, now: Any) -> Iterator[tuple[Slot, Any]]:
        for name in {**before, **now}:
            old, new = before.get(name, ABSENT), now.get(name, ABSENT)
            if not (old.stands_for(new) if type(old) is Unheld else old is new):
                yield Name(self._owner(), name), old
