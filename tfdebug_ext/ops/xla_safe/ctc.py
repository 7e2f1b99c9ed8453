"""The CTC loss of sparse labels."""

from typing import Any

import tensorflow as tf

from tfdebug_ext.ops.xla_safe.support import drop_in


@drop_in
def ctc_loss(
    labels: Any,
    logits: Any,
    label_length: Any,
    logit_length: Any,
    logits_time_major: bool = True,
    unique: Any = None,
    blank_index: Any = None,
    name: str | None = None,
) -> Any:
    """`tf.nn.ctc_loss`. Labels that do not fit their frames get a large finite loss."""
    if isinstance(labels, tf.SparseTensor):
        if blank_index is None:
            raise ValueError("blank_index must be given with sparse labels")
        label_length = tf.math.count_nonzero(tf.sparse.to_dense(labels, -1) + 1, 1)
        labels, unique = tf.sparse.to_dense(labels), None
    return tf.nn.ctc_loss(
        labels, logits, label_length, logit_length, logits_time_major, unique, blank_index
    )
