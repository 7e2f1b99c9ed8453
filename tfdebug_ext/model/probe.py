"""The costly questions that rules may ask while a run lasts, and their answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from tfdebug_ext.model.data import DataProbe
from tfdebug_ext.model.graph import Graph, NodeRef, Port, Shape
from tfdebug_ext.model.observed import Observed
from tfdebug_ext.model.placement import AgainstCpu
from tfdebug_ext.model.provenance import PassageReader, Provenance
from tfdebug_ext.model.python import PythonProbe, Value
from tfdebug_ext.model.source import Frame, Stack
from tfdebug_ext.model.trace import Argument, KernelKind, Origin
from tfdebug_ext.model.values import Difference, NotFinite
from tfdebug_ext.model.vectorization import Branch, Call, Coupling, Fallback

BlockerKind = Literal[
    "kernel", "unbounded", "growing", "constant", "boundary", "device", "abort", "other"
]


@dataclass(frozen=True)
class MissingKernel:
    node: NodeRef
    dtype: str | None
    """Set where the op has a kernel for other types."""


@dataclass(frozen=True)
class Blocker:
    kind: BlockerKind
    node: NodeRef | None
    message: str


@dataclass(frozen=True)
class Lowering:
    blockers: tuple[Blocker, ...]
    complete: bool
    """XLA saw the whole graph, so what it did not object to is fine."""
    problem: str | None = None
    """Why XLA could not be asked."""


@dataclass(frozen=True)
class Spelling:
    """An expression for an object. One that starts with `self` holds in methods of `classes`."""

    text: str
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Holder:
    """Who keeps an object alive: `path` is for reading, `owner` spells the last holder in code."""

    path: str
    attribute: str | None
    owner: tuple[Spelling, ...]
    owner_classes: tuple[str, ...]
    name: str = ""
    """The attribute, or else the global or closure variable, that the path ends in."""
    memoised: bool = False
    """`name` is a function under `lru_cache`."""
    in_closure: bool = False


@dataclass(frozen=True)
class TensorUse:
    function: int | None
    node: NodeRef
    stack: Stack


@dataclass(frozen=True)
class TensorStory:
    symbolic: bool
    made: Stack
    made_in: str | None
    """The name of the graph."""
    node: NodeRef | None
    random: bool
    holder: Holder | None
    own_uses: tuple[Stack, ...]
    captures: tuple[TensorUse, ...]
    holders: tuple[Holder, ...] = ()
    still_held: bool = False
    """The notebook can reach it now. `holders` also has those from when its trace ended."""
    value: Value | None = None
    port: Port | None = None
    function: int | None = None
    """The trace that it was made in. None for a graph that this run did not record."""
    depends_on: frozenset[Literal["input", "variable", "random"]] = frozenset()
    blocks: tuple[tuple[str, Stack], ...] = ()
    """The role and the lines of each finished loop, branch or call around it, innermost first."""


@dataclass(frozen=True)
class Divergence:
    node: NodeRef
    words: str
    raises: bool
    """Plain TensorFlow raises, and `words` is its message. Otherwise the values differ."""


@dataclass(frozen=True)
class Replay:
    divergences: tuple[Divergence, ...] = ()
    problem: str | None = None
    """Why it could not be replayed, or not all of it."""


@dataclass(frozen=True)
class VariableUse:
    node: NodeRef
    """An op that uses it."""
    dtype: str
    device: str | None
    fits_gpu: bool
    holder: Holder | None
    in_layer: bool = False
    """The name that its path starts with means a Keras layer or model."""


@dataclass(frozen=True)
class ArgumentValues:
    """Of the recorded calls."""

    calls: int
    distinct: int
    seconds: float
    """Spent in the calls after the first that brought a new value."""


class Probe(Protocol):
    """Answers in plain data. None of them runs the user's Python or changes the user's state."""

    @property
    def observed(self) -> Observed: ...

    @property
    def python(self) -> PythonProbe: ...

    @property
    def pfor(self) -> PforProbe: ...

    @property
    def data(self) -> DataProbe: ...

    def graph(self, key: int) -> Graph: ...

    def provenance(self, graph: Graph, reader: PassageReader, raised: Stack = ()) -> Provenance:
        """The statement or layer of each op. `raised` are the lines at which the trace failed."""

    def origin(self, node: NodeRef) -> Origin: ...

    def device(self, node: NodeRef) -> str:
        """What a `tf.device` around the op asked for."""

    def attribute(self, node: NodeRef, name: str) -> object:
        """An op's attribute, or None."""

    def values(self, function: int, node: NodeRef, slot: int = 0) -> list[object]:
        """One of the node's outputs on each recorded call, as nested lists, where it is known."""

    def index_reaches(self, function: int, node: NodeRef, slot: int, limit: int) -> bool | None:
        """Is this input of the op ever `limit` or more, in any pass of a recorded call?

        The calls are replayed without XLA. None where that cannot tell.
        """

    def missing_kernels(self, graph: int, kind: KernelKind = "xla") -> tuple[MissingKernel, ...]:
        """What the kernel registry says is lacking. These ops may still be pruned or folded."""

    def lower(self, graph: int) -> Lowering:
        """Have XLA lower the graph in a worker process, going on past each missing kernel."""

    def stack(self, node: NodeRef) -> Stack:
        """The lines that were running when the op was made. See also `origin`."""

    def definition(self, graph: int) -> Frame | None:
        """Where the user defined the function that was traced into this graph."""

    def local_tensors(self, graph: int) -> Mapping[str, tuple[Port, ...]] | None:
        """The function's names that held only tensors when its trace ended. None if not seen."""

    def plain_errors(self, function: int, nodes: Sequence[NodeRef]) -> Replay:
        """Replay just what these ops need, and tell which of them plain TensorFlow stops at."""

    def compare(self, function: int, graph: int, nodes: Sequence[NodeRef] | None) -> Replay:
        """Which of these ops, or of all the graph's, give other values under XLA?"""

    def against_cpu(self, function: int) -> AgainstCpu:
        """Replays the function's first calls on the CPU, and compares what they gave."""

    def first_nan(self) -> NotFinite | None:
        """Replays the calls in which a value was not finite, up to the first that it harms."""

    def eager_differences(self) -> tuple[Difference, ...]:
        """What `--eager` found while the cell ran: at most one for each function."""

    def argument_values(self, function: int, index: int) -> ArgumentValues: ...

    def compiles_per_value(self, function: int, index: int) -> bool: ...

    def compiled_shapes(self, function: int, parts: list[int]) -> list[tuple[Shape, ...]]:
        """What these nested graphs were given in each recorded call with new shapes, if known."""

    def variables(self, function: int, graph: int) -> tuple[VariableUse, ...]: ...

    def blocker_in(self, message: str, node: NodeRef | None) -> Blocker:
        """Read one of XLA's error messages."""

    def padding_reader(self, function: int, axes: Mapping[Argument, int]) -> str | None:
        """The reason for which `bucketed` would refuse the function, if any."""

    def refers_to(self, call: int, dotted: str) -> bool:
        """Did this name mean the layer or cell of a `LayerCall` or `MaskUse`, when it ran?"""

    def spellings(self, call: int) -> tuple[Spelling, ...]:
        """Expressions for the layer or cell of a `LayerCall` or `MaskUse`, best first."""

    def held_tensors(self) -> tuple[int, ...]:
        """Tensors that the namespace holds and that belong to, or are captured by, a graph."""

    def story(self, tensor: int) -> TensorStory: ...


class PforProbe(Protocol):
    def calls(self) -> tuple[Call, ...]:
        """Of the eager calls from one line, only those with the first few shapes, and failures."""

    def origin(self, node: NodeRef) -> Origin:
        """As `Probe.origin`, and it also finds the line of a forward pass that ran eagerly."""

    def would_vectorize(self, call: int) -> bool:
        """Would pfor convert the body of this switched-off jacobian, with no fallback loop?"""

    def map_signature(self, call: int, tf: str, ragged: bool) -> str | None:
        """Source for `map_fn`'s `fn_output_signature`: empty if needless, None if none will do."""

    def shared_draws(self, vectorization: int) -> tuple[NodeRef, ...]:
        """Random ops that would draw anew in a loop, and under pfor draw once for all rows."""

    def is_elementwise(self, layer_call: int) -> bool:
        """Does this `Dropout` draw a mask of its input's whole shape?"""

    def updates(self, vectorization: int) -> tuple[NodeRef, ...]:
        """Writes to variables whose outcome depends on their running once for each row."""

    def takes_negative(self, fallback: Fallback) -> bool:
        """Was an integer that differs between the rows negative in the recorded call?"""

    def branches(self, function: int) -> tuple[Branch, ...]: ...

    def guards(self, branch: int, names: Sequence[str]) -> tuple[str, ...] | None:
        """Which of these names to shield from an untaken arm's NaN. None if they are not enough."""

    def coupling(self, call: int) -> Coupling | None:
        """Replays a jacobian's backward pass for single examples. None if that shows nothing."""

    def batch_arguments(self, call: int) -> tuple[str, ...]:
        """The placeholders from whose row `i` alone the target's row `i` follows, by a replay."""

    def miscomputed(self, function: int) -> tuple[NodeRef, ...]:
        """Matrix products that this TensorFlow's oneDNN kernel gets wrong."""
