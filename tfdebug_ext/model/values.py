"""The values inside one call, and what went wrong with them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from tfdebug_ext.model.graph import NodeRef, Shape
from tfdebug_ext.model.serial import SPARSE
from tfdebug_ext.model.source import Frame, Location, Source, Stack

RETURN = "return"
"""The name of what a line returns."""
KERAS_STEPS = ("fit", "evaluate", "predict")
"""The names of the functions that Keras traces for these methods."""


class NoValues(LookupError):
    """Its text says what cannot be shown, and what can."""


class Statement(NamedTuple):
    frame: Frame
    """Its first line."""
    names: tuple[str, ...]
    """What it assigns to, as written, or `RETURN`."""


class Reader(Protocol):
    """Reads the user's source for the runtime. `analysis.bindings` is one."""

    def describe(self, frame: Frame) -> Statement: ...

    def source_of_name(self, frame: Frame, name: str) -> Statement | None: ...


@dataclass(frozen=True)
class LineValue:
    """One tensor. `min`, `max` and `mean` are of its finite elements."""

    function: str
    call: int
    name: str
    location: Location
    dtype: str
    shape: Shape
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    nan: int | None = None
    """None if the elements are not known."""
    inf: int | None = None
    gradient: float | None = field(default=None, metadata=SPARSE)
    """The norm of its gradient's finite elements."""
    gradient_not_finite: int = field(default=0, metadata=SPARSE)
    iteration: int = field(default=0, metadata=SPARSE)
    """From 1, where the line ran more than once."""
    caveat: str = field(default="", metadata=SPARSE)
    """Why these are not the real call's elements."""


@dataclass(frozen=True)
class CallValues:
    function: str
    call: int
    rows: tuple[LineValue, ...]
    """In the order in which they were computed."""
    notes: tuple[str, ...] = ()
    sources: tuple[Source, ...] = ()


@dataclass(frozen=True)
class Operand:
    dtype: str
    shape: tuple[int, ...]
    min: float | None
    max: float | None
    element: float | None
    """The one that gave the first bad result, where the op works element by element."""


Harm = Literal["variables", "gradient", "scalar", "result"]
Cause = Literal["op", "constant", "argument", "variable", "unknown"]


@dataclass(frozen=True)
class BadOp:
    """An op that made a NaN or an infinity."""

    node: NodeRef
    """The forward op, also where its gradient is at fault."""
    op: str
    is_gradient: bool
    is_nan: bool
    operands: tuple[Operand, ...]
    row: int | None = None
    iteration: int | None = None
    is_dropped: bool = False
    """A `where` takes the other arm for the bad elements, so only their gradient matters."""
    constant: NodeRef | None = None
    """Where it made a NaN out of an infinity that was written into the code."""
    mapped: str | None = None
    """The function that a dataset maps, if the op is in one."""
    raises: str | None = None
    """What plain TensorFlow says, where XLA gave a NaN instead."""


@dataclass(frozen=True)
class BadData:
    """An array of the notebook's that holds the NaN or the infinity."""

    name: str
    count: int
    row: int
    column: int | None = None
    """One that is bad in every row."""


@dataclass(frozen=True)
class FailedMask:
    """Missing data is masked, but only after it has gone into arithmetic."""

    node: NodeRef
    first: BadOp
    """The first op that computes with it."""
    position: int


@dataclass(frozen=True)
class NotFinite:
    """The first harmful NaN or infinity of a run."""

    function: int | None
    name: str
    step: int
    called_from: Stack
    cause: Cause
    is_nan: bool
    harms: Harm
    element: int = 0
    """Of the dataset that the call loops over, from 1."""
    learns: bool = False
    """The call takes a gradient."""
    op: BadOp | None = None
    holder: str | None = None
    """The parameter or the variable that brought it into the call."""
    row: int | None = None
    is_data_nan: bool = True
    data: BadData | None = None
    mask: FailedMask | None = None
    first_variable: str | None = None
    variables: tuple[int, int] = (0, 0)
    """How many are no longer finite when the run ends, and how many the function has."""
    good_step: int | None = None
    """The variables from before this step can be restored."""
    caveat: str = ""
    stopped: bool = False


@dataclass(frozen=True)
class Difference:
    """The first line whose value differs between the graph and plain Python."""

    function: int
    name: str
    call: int
    frame: Frame
    variable: str | None
    words: str
