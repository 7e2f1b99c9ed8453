"""What was recorded while a cell ran."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tfdebug_ext.model.graph import NodeRef, Shape, TensorType
from tfdebug_ext.model.placement import Placement
from tfdebug_ext.model.source import Frame, Source, Stack
from tfdebug_ext.model.timing import Repeat
from tfdebug_ext.model.vectorization import Vectorization

TargetName = Literal["xla", "gpu", "aot"]
KernelKind = Literal["xla", "xla_gpu", "gpu"]
Phase = Literal["tracing", "vectorizing", "compiling", "running", "saving"]


@dataclass(frozen=True)
class TargetFacts:
    """What rules need to know of the place where the code is meant to run."""

    has_gpu: bool = False
    keras_compiles: bool = False
    """Keras turns XLA on by itself there, which is the only reason for a `predicted` function."""
    ahead_of_time: bool = False
    """Whole functions are compiled from their arguments' shapes, with no part left outside."""
    xla_kernels: KernelKind = "xla"


@dataclass(frozen=True)
class Failure:
    """An error that left a `tf.function`, or a TensorFlow error that ended the cell."""

    key: int
    kind: str
    message: str
    phase: Phase
    stack: Stack
    function: int | None
    node: NodeRef | None
    fatal: bool
    """False if the cell caught it."""
    from_tensorflow: bool


@dataclass(frozen=True)
class FirstCall:
    """The first call of a compiled function with these argument shapes."""

    shapes: tuple[Shape, ...]
    seconds: float


@dataclass(frozen=True)
class Argument:
    placeholder: str
    parameter: str | None
    """None for a tensor that is only part of an argument."""
    label: str = ""
    """As the user would spell it, such as `batch['ids']`."""


@dataclass(frozen=True)
class Function:
    """One trace of a `tf.function` that was used from eager code. `key` is also its graph's."""

    key: int
    wrapper: int
    """The key of the `tf.function` object, which all its traces share."""
    name: str
    definition: Frame | None
    """None where a library wrote the function."""
    called_from: Stack
    arguments: tuple[Argument, ...]
    compiled: bool
    predicted: bool
    """Traced as XLA would have it, for the target, and run without XLA."""
    bucketed: bool
    traced_here: bool
    complete: bool
    calls: int
    ran: bool
    first_calls: tuple[FirstCall, ...]
    shapes_seen: tuple[tuple[Shape, ...], ...]
    """The arguments' shapes in the recorded calls."""
    passes_masks: bool
    """Keras masks travel on its tensors, and would not survive a function boundary."""
    validates: bool = False
    """It is the step with which `fit` goes through its validation data."""
    signature: tuple[tuple[str, TensorType | str], ...] = ()
    """What it was traced for: each argument's name, and its type or else its value in words."""
    predicted_parts: tuple[int, ...] = ()
    """Where XLA would get only a step that it calls, as from Keras's loop: that step's graphs."""


@dataclass(frozen=True)
class Layer:
    key: int
    name: str
    kind: str
    stock_rnn: str | None
    """The class name of one of Keras's own recurrent layers."""
    settings: tuple[tuple[str, bool | int | float | str], ...]
    has_dropout: bool
    normalizes: bool
    """It is batch normalization."""
    trainable: bool
    fits_cudnn: bool
    training_defaults_to_false: bool
    drops_training: bool = False
    """Its `call` has no `training`, and this version of Keras then does not hand the mode on."""
    drops_use_cudnn: bool = False
    """It is a `Bidirectional` that builds its layers again without that argument."""

    def setting(self, name: str) -> bool | int | float | str | None:
        return dict(self.settings).get(name)


@dataclass(frozen=True)
class LayerCall:
    """A traced call of a recurrent or dropout layer, or of a layer around one."""

    key: int
    layer: Layer
    function: int
    parent: LayerCall | None
    stack: Stack
    training: bool | None
    """True in training mode or for a tensor; False only where its caller passed that."""
    steps: int | None
    mask: tuple[NodeRef, int] | None
    """The node and output that give the mask."""
    node: NodeRef | None
    """The op that stands for the call in a picture."""
    vectorized: bool
    """pfor works on this call, or on a gradient through it."""
    differentiated_twice: bool
    learns: bool
    """A gradient through this call updates the weights of the model that it belongs to."""
    also_trains: bool
    """The same step calls this layer in training mode too."""

    @property
    def chain(self) -> tuple[LayerCall, ...]:
        """From the outermost call down to this one."""
        return (*self.parent.chain, self) if self.parent else (self,)


@dataclass(frozen=True)
class MaskUse:
    """The first time that one trace, or eager code, asked a Keras cell for a dropout mask."""

    key: int
    cell: Layer
    attribute: str
    function: int | None
    stack: Stack
    tensor: int
    found: Literal["nothing", "eager", "graph"]
    """What the cell held from before."""
    was_reset: bool
    still_held: bool
    in_graph_loop: bool
    input_width: int | None


@dataclass(frozen=True)
class ForeignUse:
    """A graph tensor was used outside the graph that made it."""

    tensor: int
    function: int | None
    stack: Stack


@dataclass(frozen=True)
class UnusedXla:
    name: str
    reason: str
    stack: Stack


@dataclass(frozen=True)
class DynamicRnn:
    """A call of TensorFlow 1's `dynamic_rnn`."""

    stack: Stack
    steps: int | None
    batch: int | None


@dataclass(frozen=True, eq=False)
class Trace:
    cell: Source
    sources: tuple[Source, ...]
    """Every cell whose code may be live, oldest first."""
    target: TargetName | None
    """Its name, for the report. Rules ask `target_facts`."""
    device: str | None = None
    compare: bool = False
    target_facts: TargetFacts = TargetFacts()
    functions: tuple[Function, ...] = ()
    failures: tuple[Failure, ...] = ()
    layer_calls: tuple[LayerCall, ...] = ()
    mask_uses: tuple[MaskUse, ...] = ()
    foreign_uses: tuple[ForeignUse, ...] = ()
    vectorizations: tuple[Vectorization, ...] = ()
    unused_xla: tuple[UnusedXla, ...] = ()
    dynamic_rnns: tuple[DynamicRnn, ...] = ()
    repeats: tuple[Repeat, ...] = ()
    seconds: float = 0.0
    """How long the cell ran."""
    updates_weights: bool = False
    """An optimizer took a step, or was traced taking one."""
    placements: tuple[Placement, ...] = ()
    """Under `--device`, one for each of the `samples` that finished a call."""
    soft_placement: bool = True
    deterministic: bool = False
    notes: tuple[str, ...] = ()

    @cached_property
    def by_key(self) -> dict[int, Function]:
        return {function.key: function for function in self.functions}

    @cached_property
    def by_wrapper(self) -> list[list[Function]]:
        grouped = defaultdict(list)
        for function in self.functions:
            grouped[function.wrapper].append(function)
        return list(grouped.values())

    @cached_property
    def samples(self) -> list[Function]:
        """The traces whose graphs are worth reading: a few of each function, and failed ones."""
        failed = {failure.function for failure in self.failures[-8:]}
        return [
            function
            for traces in self.by_wrapper
            for index, function in enumerate(traces)
            if index < 2 or index == len(traces) - 1 or function.key in failed
        ]

    def failure_of(self, function: int | None) -> Failure | None:
        return next((f for f in reversed(self.failures) if f.function == function), None)


@dataclass(frozen=True)
class Origin:
    """Where an op came from. For a gradient or vectorized op, where its forward op did."""

    stack: Stack
    api: str | None
    """The library function that the user's innermost line called."""
    op: str
    gradient: bool
    vectorized: bool
    layer: str | None
    layer_call: int | None
    """The recurrent or dropout layer's call that made the op."""
    stock_call: tuple[int, Layer] | None = None
    """The call of one of Keras's own layers, if no line of the user's is nearer to the op."""
    ours: bool = False
    """One of our drop-ins made it."""
