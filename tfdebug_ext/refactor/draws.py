"""The ops that draw from the same distributions as NumPy and `random`, and read the clock."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tfdebug_ext.analysis import arguments, dataflow, scopes, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.python import NUMBERS, TENSORS, Draw
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.promotion import Promotion
from tfdebug_ext.refactor.refusal import Refusal

_NUMPY = {
    "normal": "loc scale size",
    "standard_normal": "size dtype",
    "uniform": "low high size",
    "random": "size dtype",
    "random_sample": "size",
    "randint": "low high size",
    "integers": "low high size",
    "binomial": "n p size",
    "exponential": "scale size",
    "poisson": "lam size",
    "beta": "a b size",
    "permutation": "x",
    "choice": "a size replace",
}
_RANDOM = {
    "random": "",
    "uniform": "low high",
    "gauss": "loc scale",
    "normalvariate": "loc scale",
    "randint": "low last",
    "randrange": "low high",
    "choice": "a",
    "betavariate": "a b",
}


@dataclass(frozen=True)
class _Call:
    tf: str
    given: Mapping[str, str]
    shape: str
    dtype: str
    is_count: Callable[[str], bool]

    def __getitem__(self, name: str) -> str:
        if name not in self.given:
            raise Refusal(f"the draw is not given `{name}`")
        return self.given[name]

    def op(self, name: str, **options: str | None) -> str:
        options.setdefault("dtype", None if self.dtype == "float32" else f"{self.tf}.{self.dtype}")
        passed = "".join(f", {key}={value}" for key, value in options.items() if value)
        return f"{self.tf}.random.{name}({self.shape}{passed})"

    def integer(self, low: str | None, high: str) -> str:
        return self.op("uniform", minval=low, maxval=high, dtype=f"{self.tf}.int32")


def _spell(name: str, call: _Call) -> tuple[str, bool]:
    """The expression, and whether it gives integers."""
    tf, given = call.tf, call.given
    if name in ("normal", "standard_normal", "randn", "gauss", "normalvariate"):
        return call.op("normal", mean=given.get("loc"), stddev=given.get("scale")), False
    if name in ("uniform", "random", "random_sample", "rand"):
        return call.op("uniform", minval=given.get("low"), maxval=given.get("high")), False
    if name in ("randint", "integers", "randrange"):
        high = f"{given['last']} + 1" if "last" in given else given.get("high")
        return call.integer(call["low"] if high else None, high or call["low"]), True
    if name == "binomial" and call["n"] == "1":
        return f"{tf}.cast({call.op('uniform')} < {call['p']}, {tf}.{call.dtype})", False
    if name == "exponential":
        return call.op("gamma", alpha="1.0", beta=f"1 / ({given.get('scale', '1.0')})"), False
    if name == "poisson":
        return call.op("poisson", lam=call["lam"]), False
    if name in ("beta", "betavariate"):
        first, second = (call.op("gamma", alpha=call[key]) for key in "ab")
        return f"{tf}.sigmoid({tf}.math.log({first} / {second}))", False
    if name == "permutation":
        counts = call.is_count("x")
        items = f"{tf}.range({call['x']})" if counts else call["x"]
        return f"{tf}.random.shuffle({items})", counts
    if name == "choice" and given.get("replace") == "False" and call.is_count("a"):
        return f"{tf}.random.shuffle({tf}.range({call['a']}))[: {call['size']}]", True
    if name == "choice" and given.get("replace", "True") == "True":
        if call.is_count("a"):
            return call.integer(None, call["a"]), True
        index = call.integer(None, f"len({call['a']})")
        return f"{tf}.gather({call['a']}, {index})", False
    raise Refusal("no op draws from this distribution")


def _is_count(program: Program, node: ast.expr) -> bool:
    """Is it one number, as opposed to a sequence?"""
    if value := types.value_of(program, node):
        is_shape = symbols.called(program, dataflow.expression_for(program, node), "tf.shape")
        return value.kind in ("int", "none", *TENSORS) and not value.shape and not is_shape
    return "shape" not in syntax.text(node)


def _shape(patch: Patch, size: ast.expr | None) -> str:
    if size is None or syntax.is_none(size):
        return "[]"
    if isinstance(size, ast.Attribute) and size.attr == "shape":
        return f"{patch.tf(size)}.shape({patch.quote(size.value)})"
    return f"[{patch.quote(size)}]" if _is_count(patch.program, size) else patch.quote(size)


def _whole(program: Program, call: ast.Call) -> tuple[ast.expr, str | None]:
    """Returns the call with the conversions around it, and the dtype that they ask for."""
    node, asked = call, None
    while True:
        method, outer = syntax.method_call(node) or ("", arguments.receiving_call(node))
        if outer is None:
            return node, asked
        if method == "astype":
            kind = arguments.argument(program, outer, "dtype", 0)
        elif symbols.called(program, outer, "tf.constant", "tf.convert_to_tensor"):
            kind = arguments.argument(program, outer, "dtype")
            if len(outer.args) + len(outer.keywords) > 1 + bool(kind):
                return node, asked
        elif symbols.called(program, outer, "np.float32", "np.float64"):
            kind = outer.func
        else:
            return node, asked
        node, asked = outer, types.dtype_named(program, kind) or asked


def in_graph(patch: Patch, call: ast.Call, draw: Draw) -> None:
    """Replaces a draw, or a reading of the clock, by the op for it."""
    program, tf = patch.program, patch.tf(call)
    whole, asked = _whole(program, call)
    dtype = asked if asked and "float" in asked else types.float_dtype(program, call)
    if draw.kind == "clock":
        _clock(patch, whole, draw.name, dtype)
        return
    text, is_int = _spell(draw.name, _read(patch, draw, call, dtype))
    if asked and (asked != "int32" if is_int else "float" not in asked):
        text = f"{tf}.cast({text}, {tf}.{asked})"
    patch.replace(whole, text)
    if whole is call:
        promotion = Promotion(patch, is_int, lenient=True)
        promotion.use(whole)
        promotion.finish("int32" if is_int else dtype)


def _clock(patch: Patch, whole: ast.expr, name: str, dtype: str) -> None:
    """Seconds since 1970 need float64. Only a difference of two times can be cast down."""
    tf, elapsed = patch.tf(whole), syntax.parent(whole)
    readings = symbols.calls_of(patch.program, scopes.running_scope(whole), f"time.{name}")
    if name != "time" and not (readings[1:] and name in ("perf_counter", "monotonic")):
        raise Refusal(f"no op tells the time as `{name}` does")
    patch.replace(whole, f"{tf}.timestamp()")
    if isinstance(elapsed, ast.BinOp) and isinstance(elapsed.op, ast.Sub):
        if dtype != "float64":
            patch.wrap(elapsed, f"{tf}.cast(", f", {tf}.{dtype})")
        promotion = Promotion(patch, False, lenient=True)
        promotion.use(elapsed)
        promotion.finish(dtype)


def _read(patch: Patch, draw: Draw, call: ast.Call, dtype: str) -> _Call:
    program, tf = patch.program, patch.tf(call)
    if draw.name in ("randn", "rand") and not call.keywords:
        only = call.args[0] if len(call.args) == 1 else None
        listed = f"[{', '.join(map(patch.quote, call.args))}]"
        shape = _shape(patch, only.value) if isinstance(only, ast.Starred) else listed
        return _Call(tf, {}, shape, dtype, lambda _: False)
    spec, given = (
        (_NUMPY if draw.kind == "numpy" else _RANDOM).get(draw.name),
        arguments.arguments(program, call),
    )
    taken = (spec or "").split()
    nodes = {**dict(zip(taken, given.positional, strict=False)), **given.keywords}
    if (
        spec is None
        or not given.complete
        or given.positional[len(taken) :]
        or nodes.keys() - set(taken)
    ):
        raise Refusal(f"no op draws as {syntax.brief(call)} does")
    if draw.name == "choice" and not _is_count(program, nodes["a"]):
        value = types.value_of(program, nodes["a"])
        if not value or not (value.dtype or (value.item and value.item.kind in NUMBERS)):
            raise Refusal(f"{syntax.brief(call)} does not choose among numbers")
    _require_own_draws(program, draw.name, nodes)
    texts = {name: patch.grouped(syntax.text(node), ast.BoolOp) for name, node in nodes.items()}
    shape = _shape(patch, nodes.get("size"))
    return _Call(tf, texts, shape, dtype, lambda name: _is_count(program, nodes[name]))


def _require_own_draws(program: Program, name: str, nodes: Mapping[str, ast.expr]) -> None:
    """Refuses an array of parameters where the op would not make one draw for each of them.

    `gamma` and `poisson` add the array's axes to the size. The others broadcast to the size.
    """
    is_sized = "size" in nodes and not syntax.is_none(nodes["size"])
    adds_axes = name in ("exponential", "poisson", "beta", "betavariate")
    if name in ("choice", "permutation") or is_sized != adds_axes:
        return
    for parameter, node in nodes.items():
        if parameter != "size" and (value := types.value_of(program, node)) and value.shape:
            raise Refusal(f"the op would not draw once for each element of {syntax.brief(node)}")
