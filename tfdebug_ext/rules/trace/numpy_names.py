"""TensorFlow's spelling of the NumPy and `math` functions that have one."""

from __future__ import annotations

import ast
import dataclasses

from tfdebug_ext.edits import rewrite
from tfdebug_ext.edits.syntax import Syntax, argument, constant, keyword, last_name
from tfdebug_ext.model.fix import Edit
from tfdebug_ext.model.observed import Symbol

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
_KEYWORDS = ("axis", "keepdims", "dtype")
_METHODS = (*_REDUCTIONS.split(), "std", "var", "clip", "squeeze")
_PYTHON_TYPES = {"float": "float32", "int": "int32"}


def translate(
    syntax: Syntax, call: ast.Call, symbol: Symbol, tf: str, dtype: str, is_int: bool = False
) -> list[Edit]:
    """Edits that leave the arguments' own text alone. Empty if no op does just the same."""
    library, name = symbol.module.partition(".")[0], symbol.name
    if library not in ("numpy", "math") or "random" in symbol.module or name not in _NAMES:
        return []
    if not call.args or any(given.arg not in _KEYWORDS for given in call.keywords):
        return []
    reduces = _NAMES[name].rpartition(".")[2].startswith("reduce_")
    counts = {"log": 1, "round": 1, "norm": 1, "where": 3, "clip": 3}
    unbounded = any(isinstance(a, ast.Constant) and a.value is None for a in call.args)
    if len(call.args) != counts.get(name, len(call.args)) or unbounded:
        return []
    if reduces and (len(call.args) > 2 or keyword(call, "dtype")):
        return []
    first, edits = call.args[0], [rewrite.replace(syntax, call.func, f"{tf}.{_NAMES[name]}")]
    if (name in ("sum", "mean") and isinstance(first, ast.Compare)) or (
        is_int and name in _FLOATING
    ):
        edits += rewrite.wrap(syntax, first, f"{tf}.cast(", f", {tf}.{dtype})")
    if name in _FLATTENS and argument(call, 1, "axis") is None:
        edits += rewrite.wrap(syntax, first, f"{tf}.reshape(", ", [-1])")
    if name == "concatenate" and argument(call, 1, "axis") is None:
        edits += rewrite.set_keyword(syntax, call, "axis", "0")
    literals = {type(constant(part)): part for part in call.args[1:]} if name == "where" else {}
    if int in literals and float in literals:
        edits.append(rewrite.replace(syntax, literals[int], f"{syntax.text(literals[int])}.0"))
    if name == "dot":
        edits += rewrite.set_keyword(syntax, call, "axes", "1")
    return edits


def method(syntax: Syntax, call: ast.Call, tf: str) -> list[Edit]:
    """`x.sum(axis=1)` becomes `tf.reduce_sum(x, axis=1)`."""
    assert isinstance(call.func, ast.Attribute)
    name = call.func.attr
    given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    if name == "astype" and len(given) == 1 and call.args:
        kind = str(constant(call.args[0]) or last_name(call.args[0])).removesuffix("_")
        op, rest = "cast", f", {tf}.{_PYTHON_TYPES.get(kind, kind)}"
    elif name == "reshape" and call.args:
        shape = ", ".join(map(syntax.text, call.args))
        listed = len(call.args) > 1 or isinstance(call.args[0], ast.Constant | ast.UnaryOp)
        op, rest = name, f", [{shape}]" if listed else f", {shape}"
    elif name in ("flatten", "ravel") and not given:
        op, rest = "reshape", ", [-1]"
    elif name in _METHODS:
        op, rest = _NAMES[name], "".join(f", {syntax.text(part)}" for part in given)
    else:
        return []
    end = syntax.span(call.func)[1]
    tail = rewrite.replace(syntax, call, f"{rest})")
    start = syntax.source.text.rindex(".", 0, end)
    return [*rewrite.wrap(syntax, call, f"{tf}.{op}(", ""), dataclasses.replace(tail, start=start)]
