"""The table of rewrites. Where several entries are for one function, the first that fits wins."""

from __future__ import annotations

from tfdebug_ext.refactor.tables.xla_entries import (
    DenseLabels,
    Entry,
    Method,
    SpanningTree,
    Swap,
    Widen,
    is_sorted,
    left_at,
    takes_only,
)

_TIES = (
    "A tie may be broken another way. XLA cannot raise, so a graph that has no tree gets a NaN "
    "score and heads of -1."
)
_IDS = (
    "The ids set the number of rows, so XLA compiles again whenever they change; pass "
    "`num_segments=` to compile once."
)
_PADDED = (
    "The longest row sets the width, so XLA compiles again whenever the row lengths change; pass "
    "`shape=` to compile once."
)
_LENGTHS = "The row lengths set the result's size, so XLA compiles again whenever they change."
_BINS = (
    "The largest value sets the number of bins, so XLA compiles again whenever the values change; "
    "pass equal `minlength=` and `maxlength=` to compile once."
)
_STEPS = f"A range of floats is `start + i * delta`, so its last digits can differ. {_LENGTHS}"
_NO_PATH = "Labels too long for their frames get a large finite loss, instead of inf or an error."
_SINGULAR = "XLA cannot raise, so a singular matrix gives inf or NaN."

_SCANNED = dict.fromkeys(("int8", "int16", "uint8", "uint16"), "int32") | {"uint32": "int64"}
# Patches are a convolution, and a GPU's float32 convolution keeps only 11 bits.
_PIXELS = {"int8": "float32", "uint8": "float32", "int16": "float64", "uint16": "float64"}
_RESIZES = (
    "ResizeNearestNeighborGrad ResizeBicubic ResizeBicubicGrad ResizeArea "
    "ScaleAndTranslate ScaleAndTranslateGrad"
)
_BAGS = "SegmentSum SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN"
_PROJECTIVE = "ImageProjectiveTransformV3"
_SPARSE_SEGMENTS = {"sum": "Sum", "mean": "Mean", "sqrt_n": "SqrtN"}

ENTRIES: tuple[Entry, ...] = (
    SpanningTree(
        "tensorflow_text.max_spanning_tree", "MaxSpanningTree", "max_spanning_tree", caveat=_TIES
    ),
    # Segments
    *(
        Swap(
            f"tf.math.segment_{kind}",
            f"Segment{kind.title()}",
            f"segment_{kind}",
            caveat=_IDS,
            sized_by=(1,),
        )
        for kind in ("sum", "mean", "max", "min", "prod")
    ),
    *(
        Swap(
            f"keras.ops.segment_{kind}",
            f"Segment{kind.title()}",
            f"segment_{kind}",
            is_sorted,
            "sorted",
            caveat=_IDS,
            sized_by=(1,),
        )
        for kind in ("sum", "max")
    ),
    *(
        Swap(
            f"tf.sparse.segment_{kind}",
            f"SparseSegment{op}",
            f"sparse_segment_{kind}",
            caveat=_IDS,
            sized_by=(2,),
        )
        for kind, op in _SPARSE_SEGMENTS.items()
    ),
    *(
        Swap(
            f"tf.sparse.segment_{kind}",
            f"SparseSegment{op}WithNumSegments",
            f"sparse_segment_{kind}",
            sized_by=(3,),
        )
        for kind, op in _SPARSE_SEGMENTS.items()
    ),
    # Sparse tensors
    Swap("tf.sparse.sparse_dense_matmul", "SparseTensorDenseMatMul", "sparse_dense_matmul"),
    Swap("tf.sparse.reduce_sum", "SparseReduceSum", "sparse_reduce_sum"),
    Swap("tf.sparse.reduce_max", "SparseReduceMax", "sparse_reduce_max"),
    Swap("tf.sparse.softmax", "SparseSoftmax", "sparse_softmax"),
    Swap("tf.sparse.reorder", "SparseReorder", "sparse_reorder"),
    Swap("tf.sparse.transpose", "SparseReorder", "sparse_transpose"),
    Swap("tf.sparse.reshape", "SparseReshape", "sparse_reshape"),
    Swap("tf.sparse.add", "SparseTensorDenseAdd", "sparse_add"),
    Swap(
        "tf.nn.embedding_lookup_sparse",
        _BAGS,
        "embedding_lookup_sparse",
        caveat=_IDS,
        sized_by=(-1,),
    ),
    Swap(
        "tf.nn.safe_embedding_lookup_sparse",
        f"{_BAGS} SparseReshape SparseFillEmptyRows RaggedFillEmptyRows",
        "safe_embedding_lookup_sparse",
    ),
    DenseLabels("tf.nn.ctc_loss", "CTCLoss", caveat=_NO_PATH, exact=False),
    Swap("tf.nn.ctc_loss", "CTCLoss", "ctc_loss", caveat=_NO_PATH, exact=False),
    # Ragged tensors
    Method(
        "tf.RaggedTensor.to_tensor",
        "RaggedTensorToTensor",
        "ragged_to_tensor",
        caveat=_PADDED,
        sized_by=(3, -1),
        size_keyword="shape",
    ),
    Swap(
        "tf.ragged.range",
        "RaggedRange",
        "ragged_range",
        caveat=_STEPS,
        exact=False,
        sized_by=(0, 1, 2),
    ),
    Swap(
        "tf.gather",
        "RaggedGather",
        "ragged_gather",
        left_at(axis=0, batch_dims=0),
        caveat=_LENGTHS,
        sized_by=(0, -1),
    ),
    # Counting
    Swap("tf.unique_with_counts", "UniqueWithCounts", "unique_with_counts"),
    Swap("tf.histogram_fixed_width", "HistogramFixedWidth", "histogram_fixed_width"),
    Swap(
        "tf.math.bincount",
        "Bincount DenseBincount RaggedBincount SparseBincount",
        "bincount",
        caveat=_BINS,
        sized_by=(-2,),
    ),
    Swap("tf.raw_ops.NthElement", "NthElement", "nth_element"),
    Widen("tf.cumsum", "Cumsum", "x", _SCANNED),
    Swap("tf.cumsum", "Cumsum", "cumsum"),
    Widen("tf.math.cumprod", "Cumprod", "x", _SCANNED),
    Swap("tf.math.cumprod", "Cumprod", "cumprod"),
    Widen("keras.ops.cumsum", "Cumsum", "x", _SCANNED),
    Widen("keras.ops.cumprod", "Cumprod", "x", _SCANNED),
    # Images
    Swap("tf.image.resize", _RESIZES, "resize"),
    Swap(
        "keras.ops.image.resize",
        _RESIZES,
        "keras_resize",
        takes_only(4, "images", "size", "interpolation", "antialias", "data_format"),
    ),
    Swap("tf.image.crop_and_resize", "CropAndResize", "crop_and_resize"),
    Swap(f"tf.raw_ops.{_PROJECTIVE}", _PROJECTIVE, "projective_transform"),
    Swap("keras.ops.image.affine_transform", _PROJECTIVE, "affine_transform"),
    Widen("tf.image.extract_patches", "ExtractImagePatches", "images", _PIXELS),
    # Complex matrices
    Swap("tf.linalg.inv", "MatrixInverse", "inv", caveat=_SINGULAR, exact=False),
    Swap("tf.linalg.solve", "MatrixSolve", "solve", caveat=_SINGULAR, exact=False),
)


def table() -> str:
    """Returns the rewrites in Markdown."""
    rows = (f"| `{e.api}` | {e.writes} | `{'safe' if e.exact else 'review'}` |\n" for e in ENTRIES)
    header = "| You wrote | The fix writes | Safety |\n| --- | --- | --- |\n"
    return header + "".join(dict.fromkeys(rows))
