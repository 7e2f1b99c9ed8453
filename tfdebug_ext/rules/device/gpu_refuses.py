"""With `--target gpu` or `--device GPU:0`: a GPU kernel exists, but raises when it runs.

No registry shows these. They are read from the error messages in TensorFlow's own GPU kernels: ops
with no deterministic form under `enable_op_determinism`, weighted `bincount`, pooling across
channels, and `perturb_singular` in the tridiagonal solver.

## Broken

```python
%%tfcheck --target gpu
import tensorflow as tf

tf.config.experimental.enable_op_determinism()

@tf.function
def contrast(images):
    return tf.image.adjust_contrast(images, 2.0)

result = contrast(tf.ones((1, 2, 2, 3)))
```

## Fix safety

There is no fix.

## By hand

Put the op under `tf.device("CPU")`. A weighted `bincount` can be `tf.math.unsorted_segment_sum`.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.graph import Graph, Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import keys
from tfdebug_ext.rules.support.op_places import place_of
from tfdebug_ext.rules.support.placement import bound_for_a_gpu, uncompiled_ops

_NOT_DETERMINISTIC = frozenset(
    {
        *("AdjustContrastv2", "ResizeNearestNeighborGrad", "SparseTensorDenseMatMul"),
        *("Bincount", "DenseBincount", "CropAndResizeGradImage", "CropAndResizeGradBoxes"),
        *("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient"),
        *("MaxPoolGradWithArgmax", "Dilation2DBackpropInput", "Dilation2DBackpropFilter"),
    }
)


def _is_not_deterministic(ref: NodeRef, graph: Graph, probe: Probe) -> bool:
    op = graph.node(ref).op
    if op == "FusedBatchNormGradV3":
        return not probe.attribute(ref, "is_training")
    if op == "Svd":
        return (graph.input_type(ref, 0).shape or ())[-1:] == (1,)
    return op in _NOT_DETERMINISTIC


def _counts_with_weights(ref: NodeRef, graph: Graph, probe: Probe) -> bool:
    """`DenseBincount` has another kernel for a matrix, and one for `binary_output`."""
    op = graph.node(ref).op
    if op == "DenseBincount":
        shape = graph.input_type(ref, 0).shape
        if shape is None or len(shape) > 1 or probe.attribute(ref, "binary_output"):
            return False
    elif op != "Bincount":
        return False
    return 0 not in (graph.input_type(ref, 2).shape or ())


def _reason(ref: NodeRef, graph: Graph, trace: Trace, probe: Probe) -> str | None:
    node = graph.node(ref)
    if trace.deterministic and _is_not_deterministic(ref, graph, probe):
        return "has no deterministic form, and op determinism is on"
    if _counts_with_weights(ref, graph, probe):
        return "does not take weights"
    window = probe.attribute(ref, "ksize") if node.op == "MaxPool" else None
    if isinstance(window, tuple) and window[-1] > 1 and window[1:3] == (1, 1):
        return "does not pool across channels"
    if node.op == "TridiagonalSolve" and probe.attribute(ref, "perturb_singular"):
        return "does not support `perturb_singular`"
    return None


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    on_a_gpu = (trace.device or "").startswith("GPU")
    for function in trace.samples if on_a_gpu else bound_for_a_gpu(trace, probe):
        moved = {missing.node for missing in probe.missing_kernels(function.key, "gpu")}
        for ref, graph in uncompiled_ops(function, probe):
            if ref in moved or "CPU" in probe.device(ref):
                continue
            if not (reason := _reason(ref, graph, trace, probe)):
                continue
            node = graph.node(ref)
            subject, location, _, _ = place_of(ref, function, trace, probe)
            failure = trace.failure_of(function.key)
            met = failure if failure and failure.node == ref and on_a_gpu else None
            if met is None and not trace.target_facts.has_gpu:
                continue
            yield Finding(
                rule="gpu-refuses",
                family="device",
                severity="error",
                message=f"On a GPU, {subject} raises",
                explanation=f"The GPU kernel of `{node.op}` {reason}.",
                location=location,
                predicted=met is None,
                explains=keys(met),
                function=function.key,
                marks=(Mark("fault", ref, "raises on a GPU"),),
            )
