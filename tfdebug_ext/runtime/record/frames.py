"""Records what the names in the user's frames meant on each line, and what each line called.

Objects are described at once and held only weakly, since TensorFlow acts on whether a variable or
a tape is still alive.
"""

from __future__ import annotations

import inspect
import sys
import traceback
import types
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from tensorflow.python.framework.func_graph import func_graph_from_py_func
from tensorflow.python.framework.ops import SymbolicTensor

from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.observed import Symbol
from tfdebug_ext.model.python import Value
from tfdebug_ext.model.source import Locate
from tfdebug_ext.runtime.graphs import errors
from tfdebug_ext.runtime.graphs.stacks import OUTERMOST
from tfdebug_ext.runtime.objects import names, symbols
from tfdebug_ext.runtime.objects.callables import unwrap
from tfdebug_ext.runtime.objects.values import MISSING, describe
from tfdebug_ext.runtime.record import tensor_notes
from tfdebug_ext.runtime.record.user_code import UserCode, UserCodes

MAX_VISITS = 4
"""How many runs of one line are recorded in each trace."""
MAX_VALUES = 8
"""How many different values are kept for one name on one line."""
_LOCALS_ARE_CACHED = sys.version_info < (3, 13)
_BEGINS_TRACE = inspect.unwrap(func_graph_from_py_func).__code__


class Snapshot(NamedTuple):
    """An object as it was at one moment."""

    value: Value
    symbol: Symbol | None
    live: Callable[[], Any] | None
    """A weak reference, for attributes that the function does not spell."""


@dataclass(eq=False)
class LineRecord:
    globals: Mapping[str, Any]
    converted: bool = False
    names: dict[str, list[Snapshot]] = field(default_factory=dict)
    """By dotted name, the newest last. The list is empty for a name that was not bound."""
    callees: dict[types.CodeType, None] = field(default_factory=dict)


class _Running(NamedTuple):
    frame: types.FrameType
    code: UserCode
    line: int


class FrameLog:
    def __init__(self, locate: Locate) -> None:
        self.lines: dict[tuple[str, int], LineRecord] = {}
        """By file name and line."""
        self._locate = locate
        self._codes = UserCodes(locate)
        self._visits: Counter[tuple[UserCode, int]] = Counter()
        self._positions: dict[UserCode, tuple[int, int, Hashable]] = {}
        """Where each code was last seen: its line, its instruction, and the calling lines."""
        self._last_place: list[Any] | None = None
        """Where the last op was made, if nothing has been recorded since."""
        self._tensors: dict[Hashable, Snapshot] = {}
        self._symbols: dict[tuple[int, bool], tuple[Callable[[], Any], Symbol | None]] = {}

    def begin_trace(self) -> None:
        self._visits.clear()
        self._positions.clear()
        self._last_place = None

    def add_stack(self, frame: types.FrameType | None) -> None:
        """Record the user's lines from this frame up to the cell."""
        self._add(self._user_frames(frame, {}))

    def add_op(self, frame: types.FrameType, graph: Any, op: Any) -> None:
        """Record the stack, and whether it is that of the graph's previous op."""
        place = self._place(frame, graph)
        if place != self._last_place:  # Most ops come from the same call as the one before.
            self._add(stack := self._user_frames(frame, {}))
            self._last_place = place
            tensor_notes.add_op(graph, op, tuple([(s.code.file, s.line) for s in stack]))

    def _place(self, frame: types.FrameType | None, graph: Any) -> list[Any]:
        """Returns the code and instruction of each frame in the trace that may be the user's.

        The frames around a trace stand still while it runs.
        """
        place, libraries = [id(graph)], self._codes.libraries
        while frame is not None:
            if (code := frame.f_code) is _BEGINS_TRACE:
                return [*place, id(frame)]
            if code.co_filename not in libraries:
                place += id(code), frame.f_lasti
                if code.co_name.startswith(OUTERMOST) and self._codes.of(code):
                    break
            frame = frame.f_back
        return place

    def add_load(self, frame: types.FrameType) -> None:
        """Record the stack if converted code, by loading a name, has just begun a line."""
        if frame.f_code.co_filename in self._codes.libraries:
            return
        code = self._codes.of(frame.f_code)
        if code is None or (line := code.line(frame.f_lineno)) is None:
            return
        last_line, instruction, _ = self._positions.get(code, (0, 0, None))
        if line == last_line and frame.f_lasti > instruction:
            return
        # A lambda has no other hook to tell who called it.
        if self._visits[code, line] < MAX_VISITS or frame.f_code.co_name == "<lambda>":
            self._positions.pop(code, None)
            self.add_stack(frame)

    def add_traceback(self, error: BaseException) -> None:
        """Record the user's lines that an error passed through, and those that led to them."""
        passed = [list(traceback.walk_tb(link.__traceback__)) for link in errors.wrappings(error)]
        lines = {frame: line for steps in passed for frame, line in steps}
        stacks = (self._user_frames(steps[-1][0], lines) for steps in passed if steps)
        try:
            self._add(max(stacks, key=len, default=[]), always=True)
        except Exception as fault:
            own_fault(fault)  # The failure is still reported, with less known about its lines.

    def _user_frames(
        self, frame: types.FrameType | None, lines: Mapping[types.FrameType, int]
    ) -> list[_Running]:
        """Return them outermost first. `lines` corrects the frames that have moved on."""
        found, libraries = [], self._codes.libraries
        while frame is not None:
            if frame.f_code.co_filename not in libraries and (code := self._codes.of(frame.f_code)):
                if line := code.line(lines.get(frame) or frame.f_lineno):
                    found.append(_Running(frame, code, line))
                if frame.f_code.co_name.startswith(OUTERMOST):
                    break
            frame = frame.f_back
        return found[::-1]

    def _add(self, stack: list[_Running], always: bool = False) -> None:
        caller: LineRecord | None = None
        path: Hashable = None
        self._last_place = None
        for depth, (frame, code, line) in enumerate(stack):
            if (record := self.lines.get((code.file, line))) is None:
                record = self.lines[code.file, line] = LineRecord(frame.f_globals)
            if caller and code.function:
                caller.callees[code.function] = None
            last_line, instruction, last_path = self._positions.get(code, (0, 0, None))
            begun = line != last_line or frame.f_lasti < instruction or path != last_path
            self._positions[code] = line, frame.f_lasti, path
            if always or (begun and self._visits[code, line] < MAX_VISITS):
                self._visits[code, line] += 1
                record.converted = code.lines is not None
                found = _variables(stack[: depth + 1])
                self._add_names(record, code, found)
                owner = next((s.code.function for s in stack[depth::-1] if s.code.function), None)
                at = code.file, line, owner.co_name if owner else ""
                for name, value in found.items():
                    tensor_notes.add_name(name, value, at)
            caller, path = record, (path, code, line)

    def _add_names(self, record: LineRecord, code: UserCode, found: dict[str, Any]) -> None:
        for dotted in code.dotted:
            owner, _, name = dotted.rpartition(".")
            if not owner:
                if name not in found and name in record.globals:
                    found[name] = record.globals[name]
            elif owner in found and not names.is_library(found[owner]):
                found[dotted] = names.attribute(found[owner], name)
        for dotted, value in found.items():
            known = record.names.setdefault(dotted, [])
            snapshot = self._snapshot(value)
            if snapshot and not (known and known[-1] is snapshot):
                others = [other for other in known if other.value != snapshot.value]
                known[:] = [*others[: MAX_VALUES - 1], snapshot]

    def _snapshot(self, value: Any) -> Snapshot | None:
        if value is MISSING:
            return None
        if type(value) is SymbolicTensor:
            sizes, unknown_rank = value._shape
            key = (value.dtype._type_enum, unknown_rank, *sizes)
            if key not in self._tensors:
                self._tensors[key] = Snapshot(describe(value), self._symbol(value), None)
            return self._tensors[key]
        try:
            return Snapshot(describe(value), self._symbol(value), _weak(value))
        except AttributeError:
            return None  # A variable in the middle of its `__init__` has no shape yet.

    def _symbol(self, value: Any) -> Symbol | None:
        """Return the symbol, made once for each callable, and for each class of other objects."""
        kind = type(value)
        subject = value.__func__ if kind is types.MethodType else value
        is_named = issubclass(kind, type | types.ModuleType) or symbols.is_routine(subject)
        if not is_named and unwrap(value).function is value:
            subject = kind
        key = (id(subject), subject is value)
        if key in self._symbols and self._symbols[key][0]() is subject:
            return self._symbols[key][1]
        symbol = symbols.symbol(value, self._locate)
        if reference := _weak(subject):
            self._symbols[key] = reference, symbol
        return symbol


def _weak(value: Any) -> Callable[[], Any] | None:
    """NumPy refuses to resize an array to which there is even a weak reference."""
    can_refer = type(value).__weakrefoffset__ and not issubclass(type(value), np.ndarray)
    return weakref.ref(value) if can_refer else None


def _variables(stack: list[_Running]) -> dict[str, Any]:
    """Return the last frame's variables, with those of the function that it is a block of."""
    found: dict[str, Any] = {}
    for frame, code, _ in reversed(stack):
        if code.file != stack[-1].code.file:
            break
        held = _read_locals(frame, code) if code.variables else {}
        for name in code.variables:
            if found.get(name, MISSING) is MISSING:
                value = held.get(name, MISSING)
                found[name] = MISSING if type(value).__name__ == "Undefined" else value
        if code.function:
            break
    return found


def _read_locals(frame: types.FrameType, code: UserCode) -> dict[str, Any]:
    """Copy `f_locals`, and leave no trace of that.

    Before Python 3.13, reading it refills the dict that `locals()` returns, which the user may be
    working on, and which would keep deleted variables alive until the frame ends.
    """
    if not (_LOCALS_ARE_CACHED and frame.f_code.co_flags & inspect.CO_OPTIMIZED):
        return dict(frame.f_locals)
    if "locals" in code.dotted:
        return {}
    cached = frame.f_locals
    found = dict(cached)
    if sys.getrefcount(cached) == 3:  # The frame, this name and the call: no debugger has it.
        for name in code.variables:
            cached.pop(name, None)
    return found
