"""The live objects that the pfor hooks collect."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tfdebug_ext.model.graph import Shape
from tfdebug_ext.model.vectorization import Api

if TYPE_CHECKING:
    from tfdebug_ext.runtime.record.recording import OpRange, Root


@dataclass(eq=False)
class TapeRecord:
    stack: Any
    persistent: bool
    spent_at: Any = None


@dataclass(eq=False)
class CallSite:
    """All the eager calls from one line."""

    values: dict[str, Any]
    """What the names around the first call held, as `pfor_scopes.snapshot` gives it."""
    changing: set[str] = field(default_factory=set)
    shapes: set[Any] = field(default_factory=set)
    repeats: int = 0
    seconds: float = 0.0


@dataclass(eq=False)
class CallRecord:
    api: Api
    stack: Any
    eager: bool
    root: Root | None
    shapes: tuple[Shape, ...]
    """Of the target and the sources, or of the elements."""
    rows: int | None
    switched_off: bool = False
    chunk: int | None = None
    tape: TapeRecord | None = None
    spent_at: Any = None
    site: CallSite | None = None
    failed: bool = False
    unconverted: bool = False
    unrecorded: Literal["source", "target"] | None = None
    in_variables: bool = False
    single_source: bool = False
    target: Any = None
    seed: Any = None
    """In the traced backward pass: the gradient that enters at the target."""
    gradient: Any = None
    """And the one that reaches the first source."""
    retry: Any = None
    """The same eager call, with pfor on."""
    elements: Any = None
    """The specs of what is mapped. `results` are the tensors that one row gives."""
    results: Any = None


@dataclass(eq=False)
class VectorizationRecord:
    stack: Any
    iterations: int | None
    switched_off: bool
    ops: OpRange
    call: CallRecord | None = None
    converters: list[Any] = field(default_factory=list)
    """pfor's own state: for the body, then for each function, branch and loop in it."""
    stacks: list[Any] = field(default_factory=list)
    fallbacks: list[tuple[Any, Any, str]] = field(default_factory=list)
    """The loop, pfor's input for the op, and the reason."""
    failed_at: Any = None
    error: str | None = None


@dataclass(eq=False)
class BranchRecord:
    ops: OpRange
    root: Root
    test: Any
    scope: Mapping[str, Any]


@dataclass(eq=False)
class PforRecording:
    calls: list[CallRecord] = field(default_factory=list)
    sites: dict[Any, CallSite] = field(default_factory=dict)
    branches: list[BranchRecord] = field(default_factory=list)
    eager_ops: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    """The attributes and the stack of ops that ran under an eager tape, by the former's id."""
    eager_gradients: list[tuple[OpRange, str, Any]] = field(default_factory=list)
    """Traced gradients of eager ops, with the forward op's type and stack."""
    _thread: threading.local = field(default_factory=threading.local)

    @property
    def open(self) -> list[CallRecord]:
        """The calls under way on this thread. Each replica traces on its own."""
        calls: list[CallRecord] = vars(self._thread).setdefault("calls", [])
        return calls
