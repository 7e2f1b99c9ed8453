"""TensorFlow's spelling of the NumPy and `math` functions that have one."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import symbols, syntax, types
from tfdebug_ext.model.python import TENSORS, Value
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

_SAME = (
    "sqrt square exp sin cos tan tanh sinh cosh sign floor round maximum minimum add subtract "
    "multiply divide matmul einsum equal not_equal greater less logical_and logical_or "
    "logical_not zeros_like ones_like zeros ones eye stack squeeze expand_dims reshape transpose "
    "tile broadcast_to pow abs acos asin atan atan2 tensordot"
)
_MATH = "log log1p expm1 ceil erf count_nonzero"
_REDUCTIONS = "sum mean max min prod any all"
_NAMES = {
    **{name: name for name in _SAME.split()},
    **{name: f"math.{name}" for name in _MATH.split()},
    **{name: f"reduce_{name}" for name in _REDUCTIONS.split()},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "tanh")},
    **{f"is{name}": f"math.is_{name}" for name in ("nan", "inf", "finite")},
    **dict.fromkeys(("absolute", "fabs"), "abs"),
    **dict.fromkeys(("array", "asarray"), "convert_to_tensor"),
    **{name: name for name in ("argmax", "argmin", "cumsum", "sort", "argsort", "where", "norm")},
    "amax": "reduce_max",
    "amin": "reduce_min",
    "std": "math.reduce_std",
    "var": "math.reduce_variance",
    "cumprod": "math.cumprod",
    "power": "pow",
    "clip": "clip_by_value",
    "concatenate": "concat",
    "dot": "tensordot",
    "arange": "range",
    "inv": "linalg.inv",
    "det": "linalg.det",
    "trace": "linalg.trace",
    "shape": "shape",
}
_FLATTENS = ("argmax", "argmin", "cumsum", "cumprod")
_FLOATING = ("mean", "std", "var", "sqrt", "exp", "log", "norm")
_TOTALS = ("sum", "prod", "cumsum", "cumprod")
_NARROW = ("bool", "int8", "uint8", "int16", "uint16")
"""NumPy widens these for a total, where an op would wrap around."""
_KEYWORDS = ("axis", "keepdims", "dtype")
_METHODS = (*_REDUCTIONS.split(), "std", "var", "clip", "squeeze")
_COUNTS = {"log": 1, "round": 1, "norm": 1, "trace": 1, "where": 3, "clip": 3, "tile": 2, "dot": 2}
"""With other numbers of arguments, these do what their ops do not."""
_OPERANDS = ("a", "x", "A", "arrays", "m")
METHODS = (*_METHODS, "astype", "reshape", "flatten", "ravel")


def translate(patch: Patch, call: ast.Call) -> bool:
    """Has a call of NumPy or `math` make the op that does just the same, if there is one."""
    program, symbol = patch.program, symbols.symbol(patch.program, call.func)
    name = symbol.name if symbol and symbol.package in ("numpy", "math") else ""
    if name not in _NAMES or not symbol or "random" in symbol.module:
        return False
    named = (
        call.keywords[:1]
        if not call.args and call.keywords and call.keywords[0].arg in _OPERANDS
        else []
    )
    given, tf = [*call.args, *(keyword.value for keyword in named)], patch.tf(call)
    options = {keyword.arg for keyword in call.keywords[len(named) :]}
    reduces = _NAMES[name].rpartition(".")[2].startswith("reduce_")
    is_plain = not any(syntax.is_none(node) or isinstance(node, ast.Starred) for node in given)
    if not (
        given
        and is_plain
        and options <= set(_KEYWORDS)
        and len(given) == _COUNTS.get(name, len(given))
    ):
        return False
    if (reduces or name in (*_FLATTENS, "eye")) and len(given) > 2:
        return False
    if reduces and "dtype" in options:
        return False
    # To NumPy, `axis=None` means flattened. Of the ops, only the reductions agree.
    if not reduces and any(syntax.is_none(keyword.value) for keyword in call.keywords):
        return False
    last = types.value_of(program, given[-1])
    if name in ("dot", "trace") and last and len(last.shape or ()) > 2:
        return False  # The ops take other axes.
    first = given[0]
    has_axis = len(given) > 1 or "axis" in options
    if name == "tile":
        _pad_multiples(patch, given[1], types.value_of(program, first))
    _promote(patch, name, first)
    if name in _FLATTENS and not has_axis:
        patch.wrap(first, f"{tf}.reshape(", ", [-1])")
    if name == "concatenate" and not has_axis:
        replace_call.append_argument(patch, call, "axis=0")
    if name == "dot":
        replace_call.append_argument(patch, call, "axes=1")
    if name == "reshape" and type(syntax.literal(given[-1])) is int:
        patch.wrap(given[-1], "[", "]")
    literals = {type(syntax.literal(part)): part for part in given[1:]} if name == "where" else {}
    if int in literals and float in literals:
        patch.wrap(literals[int], "", ".0")
    for keyword in named:
        patch.replace(keyword, patch.quote(keyword.value))
    patch.replace(call.func, f"{tf}.{_NAMES[name]}")
    return True


def _promote(patch: Patch, name: str, operand: ast.expr) -> None:
    """Casts whole numbers to floats where NumPy's result would not fit their own dtype."""
    value, tf = types.value_of(patch.program, operand), patch.tf(operand)
    kind = value.dtype if value and value.kind in TENSORS else None
    is_whole = kind is not None and (kind == "bool" or "int" in kind)
    if (is_whole and name in _FLOATING) or (kind in _NARROW and name in _TOTALS):
        patch.wrap(operand, f"{tf}.cast(", f", {tf}.{types.float_dtype(patch.program, operand)})")


def _pad_multiples(patch: Patch, multiples: ast.expr, tiled: Value | None) -> None:
    """NumPy repeats the last axes. TensorFlow wants a count for each axis."""
    counts = getattr(multiples, "elts", [multiples])
    each = (types.value_of(patch.program, count) for count in counts)
    if not (tiled and tiled.shape and len(counts) <= len(tiled.shape)) or any(
        v and v.kind == "list" for v in each
    ):
        raise Refusal("the rank of what is tiled is not known")
    ones = ["1"] * (len(tiled.shape) - len(counts))
    patch.replace(multiples, f"[{', '.join([*ones, *map(syntax.text, counts)])}]")


def method(patch: Patch, call: ast.Call) -> None:
    """Turns `x.sum(axis=1)` into `tf.reduce_sum(x, axis=1)`."""
    assert isinstance(call.func, ast.Attribute)
    name, tf, rest = call.func.attr, patch.tf(call), patch.arguments(call)
    if name == "astype" and (dtype := types.dtype_named(patch.program, syntax.header(call)[-1])):
        name, rest = "cast", [f"{tf}.{dtype}"]
    elif name == "reshape" and call.args:
        listed = len(call.args) > 1 or isinstance(call.args[0], ast.Constant | ast.UnaryOp)
        rest = [f"[{', '.join(rest)}]"] if listed else rest
    elif name in ("flatten", "ravel") and not rest:
        name, rest = "reshape", ["[-1]"]
    elif name in _METHODS:
        _promote(patch, name, call.func.value)
        name = _NAMES[name]
    else:
        raise Refusal(f"no op does the same as {syntax.brief(call)}")
    patch.replace(call, f"{tf}.{name}({', '.join([patch.quote(call.func.value), *rest])})")
