"""Loops over the first axis of some tensors. `scan` is differentiable to any order."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from tfdebug_ext.layers._autodiff import (
    Pullback,
    Tensor,
    Tensors,
    copies,
    off_tape,
    or_zeros,
    pull,
    regroup,
    with_gradient,
)

# (carry, one slice of each sequence, constants) -> (next carry, one slice of each output)
Step = Callable[[Tensors, Tensors, Tensors], tuple[Tensors, Tensors]]

_LONGEST = 10  # the most trips that one of the nested loops makes, where the length is known
_INNER = 8  # the trips of each of two inner loops, where it is not


def unrolled_scan(
    step: Step, carry: Tensors, sequences: Tensors, constants: Tensors
) -> tuple[Tensors, Tensors]:
    """A Python loop, left to TensorFlow's own differentiation."""
    outputs = []
    for slices in zip(*map(tf.unstack, sequences), strict=True):
        carry, output = step(carry, list(slices), constants)
        outputs.append(output)
    return carry, [tf.stack(column) for column in zip(*outputs, strict=True)]


def list_scan(
    step: Step, carry: Tensors, sequences: Tensors, constants: Tensors
) -> tuple[Tensors, Tensors]:
    """A loop on TensorLists, whose gradient also reaches whatever `step` closes over."""

    def advance(previous: tuple[Tensors, Tensors], slices: Tensors) -> tuple[Tensors, Tensors]:
        return step(previous[0], slices, constants)

    _, outputs = step(carry, [sequence[0] for sequence in sequences], constants)
    carries, outputs = tf.scan(advance, sequences, (carry, outputs))
    return [history[-1] for history in carries], outputs


def is_compiled() -> bool:
    """Is this being traced for XLA? A wrong answer costs only speed."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def dense_loop(
    step: Step,
    carry: Tensors,
    sequences: Tensors,
    constants: Tensors,
    reverse: bool = False,
    compiled: bool = False,
    inner: int = _INNER,
) -> tuple[Tensors, Tensors]:
    """A graph loop that carries only dense tensors, and that no tape sees.

    Scatter is the only write that pfor converts. XLA does it in place, but the CPU kernel copies
    the whole buffer. So without XLA the outputs pass through a queue of loop variables, which
    copies nothing, and are stacked at the end. Nested loops keep each queue short.
    """
    carry, sequences, constants = regroup(
        off_tape([*carry, *sequences, *constants]), carry, sequences
    )
    length = dimensions(sequences[0])[0]
    queued = not (compiled or is_compiled())
    counts = _nesting(length, inner) if queued or not isinstance(length, int) else [length]
    # A queue that is not filled has its gap at the end where the loop began.
    gap = math.prod(counts) - length if queued and not reverse else 0

    def step_at(time: Tensor, carry: Tensors) -> tuple[Tensors, Tensors]:
        return step(carry, [tf.gather(sequence, time) for sequence in sequences], constants)

    # A trial step gives the shapes. It also shows pfor which tensors will come to vary by row,
    # which it would otherwise learn by converting each loop three times. Behind a constant
    # condition, it need not run.
    following, samples = step_at(0, carry)
    varying = {
        old.ref(): tf.where(False, new, old) for new, old in zip(following, carry, strict=True)
    }
    carry = [varying[each.ref()] for each in carry]
    samples = [
        varying[each.ref()]
        if each.ref() in varying
        else tf.where(False, each, tf.zeros(dimensions(each), each.dtype))
        for each in samples
    ]

    def blank(level: int) -> list[Any]:
        in_queue = queued and isinstance(counts[level], int)
        shape = counts[level + in_queue :]
        held = [_scatterable(each) if queued and not in_queue else each for each in samples]
        parts = [tf.broadcast_to(each, [*shape, *dimensions(each)]) for each in held]
        return [[part] * counts[level] for part in parts] if in_queue else parts

    def write(block: Any, part: Tensor, output: Tensor) -> Any:
        if not isinstance(block, list):
            return tf.tensor_scatter_nd_update(
                block, tf.reshape(part, [1, 1]), tf.expand_dims(tf.cast(output, block.dtype), 0)
            )
        output.set_shape(block[0].shape)
        return [output, *block[:-1]] if reverse else [*block[1:], output]

    blanks = list(map(blank, range(len(counts))))

    def run_block(level: int, start: Tensor, carry: Tensors) -> tuple[Tensors, Tensors]:
        if level == len(counts):
            return step_at(start, carry)
        span = math.prod(counts[level + 1 :])
        first = tf.maximum(0, -start // span) if queued and not reverse else 0
        parts = tf.minimum(counts[level], (length - start + span - 1) // span)

        def body(done: Tensor, carry: Tensors, blocks: Tensors) -> tuple[Tensor, Tensors, Tensors]:
            part = parts - 1 - done if reverse else done
            following, outputs = run_block(level + 1, start + part * span, carry)
            for new, old in zip(following, carry, strict=True):
                new.set_shape(old.shape)
            pairs = zip(blocks, outputs, strict=True)
            return done + 1, following, [write(block, part, output) for block, output in pairs]

        _, carry, blocks = tf.while_loop(
            lambda done, *_: done < parts,
            body,
            (first, carry, blanks[level]),
            maximum_iterations=counts[level],
        )
        return carry, [tf.stack(block) if isinstance(block, list) else block for block in blocks]

    carry, blocks = run_block(0, -gap, carry)
    blocks = [tf.cast(block, sample.dtype) for block, sample in zip(blocks, samples, strict=True)]
    return carry, [
        tf.reshape(block, [math.prod(counts), *dimensions(sample)])[gap : gap + length]
        for block, sample in zip(blocks, samples, strict=True)
    ]


def _scatterable(tensor: Tensor) -> Tensor:
    """A GPU has no scatter kernel for 16-bit floats. float32 holds them exactly."""
    return tf.cast(tensor, tf.float32) if tensor.dtype in (tf.float16, tf.bfloat16) else tensor


def _nesting(length: Tensor, inner: int) -> Tensors:
    """The trip counts of nested loops that cover `length` steps, outermost first."""
    if not isinstance(length, int):
        return [(length + inner**2 - 1) // inner**2, inner, inner]
    if length <= _LONGEST:
        return [length]
    depth = 2
    while _LONGEST**depth < length:
        depth += 1
    even = math.ceil(length ** (1 / depth))
    # A count that divides the length leaves no steps to cut off, which would copy the outputs.
    near = range(math.ceil(length / _LONGEST ** (depth - 1)), _LONGEST + 1)
    last = min((n for n in near if length % n == 0), key=lambda n: abs(n - even + 1), default=even)
    return [*_nesting(math.ceil(length / last), inner), last]


def scan(
    step: Step,
    carry: Tensors,
    sequences: Tensors,
    constants: Tensors,
    reverse: bool = False,
    compiled: bool = False,
    inner: int = _INNER,
) -> tuple[Tensors, Tensors]:
    """`dense_loop` with a gradient, which is made of scans and so has one too."""
    final, outputs = dense_loop(step, carry, sequences, constants, reverse, compiled, inner)
    pullback = partial(scan_pullback, step, len(carry), len(sequences), reverse)
    attached = with_gradient([*final, *outputs], [*carry, *sequences, *constants], pullback)
    if attached is None:
        return forward_mode_scan(step, carry, sequences, constants, reverse)
    final, outputs = regroup(attached, final)
    return final, outputs


def remembering(step: Step) -> Step:
    """Returns the step with the carry that it was given as its output."""
    return lambda carry, slices, constants: (step(carry, slices, constants)[0], carry)


def with_history(
    values: Tensors,
    history: Tensors,
    pullback: Pullback,
    step: Step,
    carry: Tensors,
    sequences: Tensors,
    constants: Tensors,
) -> tuple[Tensors, Tensors]:
    """Returns a loop's final carry and outputs, given as `values`, with `pullback` as their
    gradient. That gets each step's carry after the inputs.

    That history depends on the inputs, and a second derivative has to know how. With a gradient
    apart from the results', that costs a first derivative nothing.
    """
    carried, scanned = len(carry), len(sequences)

    def history_pullback(inputs: Tensors, d_history: Tensors) -> Tensors:
        cotangents = [*map(tf.zeros_like, inputs[:carried]), *d_history]
        return scan_pullback(remembering(step), carried, scanned, False, inputs, cotangents)

    inputs = [*carry, *sequences, *constants]
    tracked = with_gradient(history, inputs, history_pullback)
    attached = tracked and with_gradient(values, [*inputs, *tracked], pullback)
    if attached is None:
        return forward_mode_scan(step, carry, sequences, constants)
    final, outputs = regroup(attached, carry)
    return final, outputs


def forward_mode_scan(
    step: Step, carry: Tensors, sequences: Tensors, constants: Tensors, reverse: bool = False
) -> tuple[Tensors, Tensors]:
    """A scan that a ForwardAccumulator in the same graph can follow, which rules out a loop."""
    if any(sequence.shape[0] is None for sequence in sequences):
        raise NotImplementedError(
            "A ForwardAccumulator inside a tf.function needs sequences of a known length. "
            "Fix the length, or open the accumulator outside the function."
        )
    axes = [0] if reverse else []
    carry, outputs = unrolled_scan(
        step, carry, [tf.reverse(each, axes) for each in sequences], constants
    )
    return carry, [tf.reverse(each, axes) for each in outputs]


def scan_pullback(
    step: Step, carried: int, scanned: int, reverse: bool, inputs: Tensors, cotangents: Tensors
) -> Tensors:
    """The gradient of a scan in its carry, sequences and constants, from those alone."""
    carry, sequences, constants = regroup(inputs, range(carried), range(scanned))
    d_final, d_outputs = regroup(cotangents, carry)

    def step_back(totals: Tensors, saved: Tensors, constants: Tensors) -> tuple[Tensors, Tensors]:
        d_carry, d_constants = regroup(totals, range(carried))
        carry, slices, d_output = regroup(copies(saved), range(carried), range(scanned))
        constants = copies(constants)
        sources = [*carry, *constants, *(each for each in slices if each.dtype.is_floating)]
        following, output = step(carry, slices, constants)
        gradients = pull([*following, *output], sources, [*d_carry, *d_output])
        d_carry, shares, d_slices = regroup(
            list(map(or_zeros, gradients, sources)), carry, constants
        )
        return [*d_carry, *map(tf.add, d_constants, shares)], d_slices

    _, history = scan(remembering(step), carry, sequences, constants, reverse)
    totals, d_floats = scan(
        step_back,
        [*d_final, *map(tf.zeros_like, constants)],
        [*history, *sequences, *d_outputs],
        constants,
        not reverse,
    )
    d_carry, d_constants = regroup(totals, carry)
    remaining = iter(d_floats)
    d_sequences = [next(remaining) if each.dtype.is_floating else None for each in sequences]
    return [*d_carry, *d_sequences, *d_constants]


def dimensions(tensor: Tensor) -> Tensors:
    """The size of each axis: an int where it is known, a scalar tensor elsewhere."""
    return [
        tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)
    ]
