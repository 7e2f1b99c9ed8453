"""Drop-ins for TensorFlow calls that XLA cannot compile, with the same arguments and results."""

from tfdebug_ext.ops.xla_safe.counting import (
    bincount,
    cumprod,
    cumsum,
    histogram_fixed_width,
    nth_element,
    unique_with_counts,
)
from tfdebug_ext.ops.xla_safe.ctc import ctc_loss
from tfdebug_ext.ops.xla_safe.embeddings import (
    embedding_lookup_sparse,
    safe_embedding_lookup_sparse,
)
from tfdebug_ext.ops.xla_safe.linalg import inv, solve
from tfdebug_ext.ops.xla_safe.ragged import ragged_gather, ragged_range, ragged_to_tensor
from tfdebug_ext.ops.xla_safe.resizing import keras_resize, resize
from tfdebug_ext.ops.xla_safe.sampling import (
    affine_transform,
    crop_and_resize,
    projective_transform,
)
from tfdebug_ext.ops.xla_safe.segments import (
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_sum,
    sparse_segment_mean,
    sparse_segment_sqrt_n,
    sparse_segment_sum,
)
from tfdebug_ext.ops.xla_safe.sparse import (
    sparse_add,
    sparse_dense_matmul,
    sparse_reduce_max,
    sparse_reduce_sum,
    sparse_reorder,
    sparse_reshape,
    sparse_softmax,
    sparse_transpose,
)

__all__ = [
    "affine_transform",
    "bincount",
    "crop_and_resize",
    "ctc_loss",
    "cumprod",
    "cumsum",
    "embedding_lookup_sparse",
    "histogram_fixed_width",
    "inv",
    "keras_resize",
    "nth_element",
    "projective_transform",
    "ragged_gather",
    "ragged_range",
    "ragged_to_tensor",
    "resize",
    "safe_embedding_lookup_sparse",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_sum",
    "solve",
    "sparse_add",
    "sparse_dense_matmul",
    "sparse_reduce_max",
    "sparse_reduce_sum",
    "sparse_reorder",
    "sparse_reshape",
    "sparse_segment_mean",
    "sparse_segment_sqrt_n",
    "sparse_segment_sum",
    "sparse_softmax",
    "sparse_transpose",
    "unique_with_counts",
]
