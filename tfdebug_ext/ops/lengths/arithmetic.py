"""Rules for the ops that compute: elementwise maths, reductions and contractions."""

from tfdebug_ext.ops.lengths.site import Site, as_dim, require_unpadded, rule
from tfdebug_ext.ops.lengths.values import Dim, Dims, Length, UnsafeOpError, add

UNARY = (
    *("Abs", "Ceil", "Cos", "Elu", "Erf", "Erfc", "Exp", "Expm1", "Floor", "IsFinite", "IsInf"),
    *("IsNan", "LeakyRelu", "Log", "Log1p", "Neg", "Reciprocal", "Relu", "Relu6", "Round"),
    *("Rsqrt", "Selu", "Sigmoid", "Sign", "Sin", "Softplus", "Softsign", "Sqrt", "Square", "Tanh"),
)
BINARY = (
    *("Add", "AddV2", "DivNoNan", "Equal", "FloorDiv", "FloorMod", "Greater", "GreaterEqual"),
    *("Less", "LessEqual", "Maximum", "Minimum", "Mul", "MulNoNan", "NotEqual", "Pow", "RealDiv"),
    *("SquaredDifference", "Sub", "Xlogy", "EluGrad", "LeakyReluGrad", "ReciprocalGrad"),
    *("Relu6Grad", "ReluGrad", "RsqrtGrad", "SeluGrad", "SigmoidGrad", "SoftplusGrad"),
    *("SoftsignGrad", "SqrtGrad", "TanhGrad"),
)


@rule(*UNARY, *BINARY, "Cast", "LogicalAnd", "LogicalNot", "LogicalOr", "SelectV2", "AddN")
@rule("ZerosLike", "Softmax", "LogSoftmax")
def _elementwise(site: Site) -> Dims:
    return site.context.broadcast(*map(site.dims, range(len(site.inputs))))


@rule("OnesLike")
def _ones_like(site: Site) -> Dims:
    require_unpadded(site.dims(0), "(unlike tf.ones(tf.shape(x))) forgets the length of")
    return site.dims(0)


@rule("BiasAdd")
def _bias_add(site: Site) -> Dims:
    _require_channels_last(site)
    require_unpadded(site.dims(1), "has a bias along")
    return site.context.broadcast(site.dims(0), site.dims(1))


@rule("BiasAddGrad")
def _bias_gradient(site: Site) -> Dims:
    _require_channels_last(site)
    require_unpadded(site.dims(0)[-1:], "has a bias along")
    return site.dims(0)[-1:]


@rule("Sum", "Mean", "Max", "Min", "Prod", "Any", "All", "ArgMax", "ArgMin", sizes=(1,))
def _reduce(site: Site) -> Dims:
    dims = site.dims(0)
    axes = site.axes(1, len(dims))
    if site.attr("keep_dims").b:
        return tuple(1 if axis in axes else dim for axis, dim in enumerate(dims))
    return tuple(dim for axis, dim in enumerate(dims) if axis not in axes)


@rule("Cumsum", sizes=(1,))
def _cumulative(site: Site) -> Dims:
    if site.attr("exclusive").b:
        raise UnsafeOpError("with exclusive=True gives wrong sums on a padded tensor")
    if site.inputs[1].derived:
        raise UnsafeOpError("has an axis that is not a constant")
    return site.dims(0)


@rule("SparseSoftmaxCrossEntropyWithLogits", "SoftmaxCrossEntropyWithLogits")
def _cross_entropy(site: Site) -> list[Dims]:
    logits, labels = site.dims(0), site.dims(1)
    require_unpadded(logits[1:] + labels[1:], "has its classes along")
    rows = site.context.same(logits[0], labels[0])
    return [(rows,), (rows, *logits[1:])]


@rule("MatMul", "BatchMatMulV2")
def _matmul(site: Site) -> Dims:
    *a_batch, rows, a_inner = site.dims(0)
    *b_batch, b_inner, columns = site.dims(1)
    if site.attr("transpose_a").b or site.attr("adj_x").b:
        rows, a_inner = a_inner, rows
    if site.attr("transpose_b").b or site.attr("adj_y").b:
        b_inner, columns = columns, b_inner
    site.context.same(a_inner, b_inner)
    return (*site.context.broadcast(a_batch, b_batch), rows, columns)


@rule("Einsum")
def _einsum(site: Site) -> Dims:
    operands, output = site.attr("equation").s.decode().replace("...", ".").split("->")
    sizes: dict[str, Dim] = {}
    batch: Dims = ()
    for position, labels in enumerate(operands.split(",")):
        if len(set(labels)) < len(labels) or len(set(output)) < len(output):
            raise UnsafeOpError("takes a diagonal of a padded tensor")
        dims = list(site.dims(position))
        if "." in labels:
            span = slice(labels.index("."), labels.index(".") + len(dims) - len(labels) + 1)
            batch = site.context.broadcast(batch, dims[span])
            del dims[span]
        for label, dim in zip(labels.replace(".", ""), dims, strict=True):
            sizes[label] = site.context.same(sizes.get(label, dim), dim)
    return tuple(dim for label in output for dim in (batch if label == "." else [sizes[label]]))


@rule("Conv2D")
def _convolution(site: Site) -> Dims:
    _require_channels_last(site)
    (batch, *extents, channels), kernel = site.dims(0), site.dims(1)
    require_unpadded((batch, channels, *kernel), "has its batch, channels or kernel along")
    result: list[Dim] = []
    for extent, width in zip(extents, kernel, strict=False):
        if not isinstance(extent, Length):
            result.append(None)
        elif {*site.attr("strides").list.i, *site.attr("dilations").list.i} != {1}:
            raise UnsafeOpError("strides or dilates over the padded axis")
        elif site.attr("padding").s == b"SAME":
            result.append(extent)
        elif site.attr("padding").s == b"VALID" and isinstance(width, int):
            result.append(as_dim(add(extent, 1 - width)))
        else:
            raise UnsafeOpError
    return (batch, *result, kernel[-1])


def _require_channels_last(site: Site) -> None:
    if site.attr("data_format").s not in (b"", b"NHWC"):
        raise UnsafeOpError("has its channels first")
