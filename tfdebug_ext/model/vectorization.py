"""What was recorded of pfor, and the questions that rules may ask about it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tfdebug_ext.model.graph import NodeRef, Shape
from tfdebug_ext.model.source import Stack

Api = Literal["jacobian", "batch_jacobian", "vectorized_map"]


@dataclass(frozen=True)
class Repeats:
    """The eager calls from one line that met shapes which it had vectorized before."""

    count: int
    seconds: float
    tensors: frozenset[str]
    """The names around the call that held tensors or arrays."""
    changing: frozenset[str]
    """The names, there or in the functions called there, whose values changed between calls."""


@dataclass(frozen=True)
class Call:
    """A jacobian or `vectorized_map` as it was asked for."""

    key: int
    api: Api
    stack: Stack
    function: int | None
    """For an eager call, the function that TensorFlow made for it, if it got that far."""
    eager: bool
    shapes: tuple[Shape, ...]
    """Of the target and the sources, or of the elements."""
    rows: int | None
    switched_off: bool
    chunk: int | None
    tape: Stack
    persistent: bool
    spent_at: Stack | None
    """Where the tape had been used up."""
    failed: bool
    unconverted: bool
    """It failed in the user's own code, which AutoGraph had not converted."""
    unrecorded: Literal["source", "target"] | None
    """What the tape knew nothing of, where nobody asked for zeros in that case."""
    in_variables: bool
    single_source: bool
    repeats: Repeats | None


@dataclass(frozen=True)
class Fallback:
    """A loop that pfor built for an op that it cannot vectorize."""

    loop: NodeRef
    source: NodeRef
    op: str
    reason: str


@dataclass(frozen=True)
class Vectorization:
    """One run of pfor, or of the loop that stands in for it."""

    key: int
    function: int
    stack: Stack
    iterations: int | None
    plain_loop: NodeRef | None
    """The loop that stands in for pfor where it is switched off."""
    stacks: tuple[NodeRef, ...]
    fallbacks: tuple[Fallback, ...]
    failed_at: NodeRef | None
    failed_on_variant: bool
    error: str | None
    call: Call | None = None


@dataclass(frozen=True)
class Branch:
    """A traced `if`, `tf.cond` or `tf.switch_case`."""

    key: int
    node: NodeRef
    stack: Stack
    has_variants: bool
    selectable: bool
    """Running every arm has no effect and cannot raise, and their results have one shape."""


@dataclass(frozen=True)
class Coupling:
    """Whether one example's outputs depend on another example's inputs."""

    coupled: bool
    node: NodeRef | None = None
    """The first gradient op that reaches another example."""
