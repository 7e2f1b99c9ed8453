"""Calls that pfor runs in a loop, each with another call that it can vectorize."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfdebug_ext.analysis import symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import TensorType
from tfdebug_ext.model.source import Frame
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

MAX_RESIZED = 128
"""Past this many pixels to a side, a matrix product costs more than the loop that it saves."""


class SwapContext(NamedTuple):
    """A call's arguments by parameter, and the types of the op that pfor runs in a loop."""

    given: dict[str, ast.expr]
    inputs: Sequence[TensorType]
    result: TensorType


class PforSwap(NamedTuple):
    ops: str
    """The starts of the names of the ops, which also cover their gradients."""
    api: str
    parameters: str
    """Those that it must be given. After a `|` come those that it may be given."""
    template: str
    """For `replace_call.fill`, or else the name of a drop-in that takes the same arguments."""
    title: str
    effect: str
    exact: bool = False
    obstacle: Callable[[SwapContext], str | None] = lambda site: None


def _uneven_bins(site: SwapContext) -> str | None:
    high = site.given.get("maxlength")
    if len(site.inputs[0].shape or ()) != 1 or (
        high and not syntax.same(high, site.given["minlength"])
    ):
        return "the counts are of several axes, or their number varies"
    return None


def _several_axes(index: int) -> Callable[[SwapContext], str | None]:
    words = "the indices span several axes"
    return lambda site: words if (site.inputs[index].shape or ())[1:] != (1,) else None


def _large(site: SwapContext) -> str | None:
    shapes = (site.inputs[0].shape, site.result.shape)
    small = all(s and all(n and n <= MAX_RESIZED for n in s[1:3]) for s in shapes)
    fits = small and "float" in site.result.dtype
    return None if fits else "the images are large, of unknown size, or of whole numbers"


_ONE_HOT, _SQUARES = "Count with `tf.one_hot`", "Sum the squares with `tf.reduce_sum`"
_BY_SEGMENT = (
    "Sum by segment",
    "The same sums for indices within bounds. One outside them no longer raises.",
)
_NORM = (
    "{tf}.sqrt({tf}.add_n([{tf}.reduce_sum({tf}.square(t)) for t in {t_list} if t is not None]))"
)
_SAME_NORM = "The same norm, except that an embedding's repeated rows are now added up first."
_MEAN = "{tf}.reduce_mean({images}, [-3, -2], keepdims=True)"

SWAPS = (
    PforSwap(
        "DenseBincount Bincount",
        "tf.math.bincount",
        "arr minlength | maxlength",
        "{tf}.reduce_sum({tf}.one_hot({arr}, {minlength}, dtype={tf}.int32), axis=0)",
        _ONE_HOT,
        "The same counts. A value outside of the bins is dropped.",
        obstacle=_uneven_bins,
    ),
    PforSwap(
        "HistogramFixedWidth",
        "tf.histogram_fixed_width",
        "values value_range nbins",
        "{tf}.reduce_sum({tf}.one_hot({tf}.histogram_fixed_width_bins("
        "{tf}.reshape({values}, [-1]), {value_range}, {nbins}), "
        "{nbins}, dtype={tf}.int32), axis=0)",
        _ONE_HOT,
        "The same counts, except that a value on the edge of a bin may round to its other side.",
    ),
    PforSwap(
        "ScatterNd",
        "tf.scatter_nd",
        "indices updates shape",
        "{tf}.math.unsorted_segment_sum({updates}, {tf}.reshape({indices}, [-1]), {shape}[0])",
        *_BY_SEGMENT,
        obstacle=_several_axes(0),
    ),
    PforSwap(
        "TensorScatterAdd",
        "tf.tensor_scatter_nd_add",
        "tensor indices updates",
        "{tf}.add({tensor}, {tf}.math.unsorted_segment_sum({updates}, "
        "{tf}.reshape({indices}, [-1]), {tf}.shape({tensor})[0]))",
        *_BY_SEGMENT,
        obstacle=_several_axes(1),
    ),
    PforSwap(
        "SegmentSum",
        "tf.math.segment_sum",
        "data segment_ids",
        "{tf}.math.unsorted_segment_sum({data}, {segment_ids}, {tf}.reduce_max({segment_ids}) + 1)",
        "Sum with `unsorted_segment_sum`",
        "The same sums.",
        exact=True,
    ),
    PforSwap(
        "L2Loss",
        "tf.nn.l2_loss",
        "t",
        "{tf}.reduce_sum({tf}.square({t}) / 2)",
        _SQUARES,
        "The same sum.",
        exact=True,
    ),
    PforSwap("L2Loss", "tf.linalg.global_norm", "t_list", _NORM, _SQUARES, _SAME_NORM),
    PforSwap(
        "L2Loss",
        "tf.clip_by_global_norm",
        "t_list clip_norm",
        "{tf}.clip_by_global_norm({t_list}, {clip_norm}, use_norm=" + _NORM + ")",
        _SQUARES,
        _SAME_NORM,
    ),
    PforSwap(
        "MatrixDeterminant",
        "tf.linalg.det",
        "input",
        "{tf}.multiply({tf}.linalg.slogdet({input})[0], {tf}.exp({tf}.linalg.slogdet({input})[1]))",
        "Take the determinant from `slogdet`",
        "The same determinant, up to rounding.",
        exact=True,
        obstacle=lambda site: (
            "a complex sign has a gradient" if "complex" in site.result.dtype else ""
        ),
    ),
    PforSwap(
        "RandomShuffle",
        "tf.random.shuffle",
        "value",
        "{tf}.gather({value}, {tf}.argsort({tf}.random.uniform({tf}.shape({value})[:1])))",
        "Shuffle by sorting random keys",
        "Each row is still shuffled on its own, by other random numbers.",
    ),
    PforSwap(
        "AdjustContrast",
        "tf.image.adjust_contrast",
        "images contrast_factor",
        "{tf}.add(" + _MEAN + ", {contrast_factor} * ({images} - " + _MEAN + "))",
        "Scale about the mean",
        "The same pixels, up to rounding, for float32 images.",
        obstacle=lambda site: (
            "the image is not float32" if site.inputs[0].dtype != "float32" else ""
        ),
    ),
    PforSwap(
        "MirrorPad",
        "tf.pad",
        "tensor paddings mode",
        "pad_by_gather",
        "Pad with `tf.gather`",
        "The same values.",
        exact=True,
    ),
    PforSwap(
        "Resize ScaleAndTranslate",
        "tf.image.resize",
        "images size | method antialias",
        "resize_by_matmul",
        "Resize with two matrix products",
        "The same pixels up to rounding. A NaN or an infinity now spreads over its whole image.",
        obstacle=_large,
    ),
)


def swapped(
    program: Program, frame: Frame, op: str, inputs: Sequence[TensorType], result: TensorType
) -> Fix | None:
    """Returns the fix for the calls on a line that made an op, if the table has one."""
    patch, used = Patch(program), []
    for call in reversed(syntax.calls_at(frame)):
        for swap in SWAPS:
            if op.startswith(tuple(swap.ops.split())) and symbols.called(program, call, swap.api):
                required, _, optional = swap.parameters.partition("|")
                given = replace_call.bind(program, call, required, optional)
                if obstacle := swap.obstacle(SwapContext(given, inputs, result)):
                    raise Refusal(obstacle)
                if swap.template.isidentifier():
                    patch.replace(
                        call.func, patch.drop_in(f"tfdebug_ext.ops.{swap.template}", call)
                    )
                else:
                    replace_call.substitute(patch, call, swap.template, **given)
                used.append(swap)
    exact = all(swap.exact for swap in used)
    return patch.fix(used[0].title, used[0].effect, exact) if used else None
