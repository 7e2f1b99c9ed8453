"""What kind of value an expression has: as the run saw it, or as follows from that."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfdebug_ext.analysis import arguments, calls, dataflow, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.graph import Node
from tfdebug_ext.model.python import NUMBERS, TENSORS, Kind, Value
from tfdebug_ext.model.source import Frame

_STATIC = ("shape", "dtype", "ndim", "get_shape")
"""What Python can read of a tensor while it is traced."""
_LITERALS: dict[type, Kind] = {
    type(None): "none",
    bool: "bool",
    int: "int",
    float: "float",
    str: "str",
}
_BUILTINS: dict[str, Kind] = {
    "len": "int",
    "int": "int",
    "round": "int",
    "float": "float",
    "bool": "bool",
    "str": "str",
    "list": "list",
    "tuple": "list",
    "sorted": "list",
    "dict": "dict",
}
_PREDICATES = (
    "is_nan", "is_inf", "is_finite", "isnan", "isinf", "isfinite", "isposinf", "isneginf",
    "isclose", "allclose", "isin", "equal", "not_equal", "less", "less_equal", "greater",
    "greater_equal", "logical_and", "logical_or", "logical_not", "logical_xor", "reduce_any",
    "reduce_all", "any", "all", "is_non_decreasing", "is_strictly_increasing", "in_top_k",
    "sequence_mask", "regex_full_match", "signbit",
)  # fmt: skip
_INDICES = {
    **dict.fromkeys(("tf.shape", "tf.size", "tf.rank", "tf.argsort", "tf.searchsorted"), "int32"),
    **dict.fromkeys(("keras.ops.argmax", "keras.ops.argmin", "keras.ops.argsort"), "int32"),
    **dict.fromkeys(("tf.argmax", "tf.argmin", "tf.math.count_nonzero"), "int64"),
}
_DTYPE_PARAMETERS = ("dtype", "output_type", "out_type")


def observed_values(program: Program, node: ast.expr | ast.arg) -> tuple[Value, ...]:
    """Returns the values that the run saw for a dotted name, a target or a parameter."""
    name = node.arg if isinstance(node, ast.arg) else syntax.dotted(node)
    first = node if isinstance(node, ast.arg) else syntax.first_name(node)
    for frame in symbols.sightings(program, first) if name and first else ():
        if name and (found := program.observed.values(name, frame)):
            return found
    return ()


def value_of(program: Program, node: ast.expr | ast.arg | None, depth: int = 6) -> Value | None:
    """Returns an expression's value, or None if nothing is known. An inferred one has no shape."""
    if node is None or not depth:
        return None
    if seen := observed_values(program, node):
        return seen[-1]

    def of(inner: ast.expr | None) -> Value | None:
        return value_of(program, inner, depth - 1)

    match node:
        case ast.Constant(value=value) if type(value) in _LITERALS:
            number = value if isinstance(value, int | float) else None
            return Value(_LITERALS[type(value)], repr(value), number=number)
        case ast.Name() if not scopes.is_read(node):
            return of(syntax.assigned_value(node))
        case ast.Name():
            found = (_bound(program, d, depth - 1) for d in dataflow.definitions(program, node))
            return max(filter(None, found), key=_rank, default=None)
        case ast.UnaryOp(op=ast.USub()) if (inner := of(node.operand)) and inner.number:
            return replace(inner, number=-inner.number)
        case ast.UnaryOp():
            return of(node.operand)
        case ast.BinOp():
            return _arithmetic([of(node.left), of(node.right)], isinstance(node.op, ast.Div))
        case ast.IfExp():
            return _arithmetic([of(node.body), of(node.orelse)], False)
        case ast.Compare() | ast.BoolOp():
            parts = [of(part) for part in syntax.header(node)]
            by_identity = isinstance(getattr(node, "ops", [None])[0], ast.Is | ast.IsNot)
            if not by_identity and any(part and part.kind in TENSORS for part in parts):
                return _tensor("bool")
            return Value("bool", "") if by_identity or all(parts) else None
        case ast.List() | ast.Tuple():
            return Value(
                "list", "", shape=(len(node.elts),), item=of(node.elts[-1]) if node.elts else None
            )
        case ast.ListComp():
            return Value("list", "", item=of(node.elt))
        case ast.Dict() | ast.DictComp():
            return Value("dict", "")
        case ast.Attribute() if (owner := of(node.value)) and owner.dtype:
            if node.attr == "shape":
                return Value("shape", "", shape=owner.shape)
            return replace(owner, shape=None) if node.attr == "T" else None
        case ast.Subscript():
            return _entry(of(node.value), node.slice)
        case ast.Call():
            return _result(program, node, depth - 1)
    return None


def _tensor(dtype: str | None) -> Value:
    return Value("symbolic", "a tensor", dtype)


def _rank(value: Value) -> int:
    return 3 if value.kind in TENSORS else {"array": 2, "float": 1}.get(value.kind, 0)


def _bound(program: Program, definition: ast.AST, depth: int) -> Value | None:
    outer = syntax.parent(definition)
    if isinstance(outer, ast.For | ast.comprehension):
        if symbols.called(program, outer.iter, "range"):
            return Value("int", "")
        return _entry(value_of(program, outer.iter, depth), ast.Constant(0))
    if isinstance(outer, ast.AugAssign):
        return value_of(program, outer.value, depth)
    return value_of(program, syntax.assigned_value(definition), depth)


def _arithmetic(parts: list[Value | None], divides: bool) -> Value | None:
    best = max(filter(None, parts), key=_rank, default=None)
    if best and best.kind in TENSORS:
        dtypes = (part.dtype for part in parts if part and part.kind in TENSORS and part.dtype)
        dtype = next(dtypes, None)
        if divides and dtype and "int" in dtype:
            dtype = "float32" if dtype.endswith(("8", "16")) else "float64"
        return _tensor(dtype)
    if best is None or None in parts:
        return None
    return Value("float" if divides and best.kind in NUMBERS else best.kind, "", best.dtype)


def _entry(whole: Value | None, index: ast.expr) -> Value | None:
    if whole is None:
        return None
    if whole.kind in TENSORS:
        return _tensor(whole.dtype)
    if isinstance(index, ast.Slice) or whole.kind == "array":
        return replace(whole, shape=None)
    return Value("int", "") if whole.kind == "shape" else whole.item


def _result(program: Program, call: ast.Call, depth: int) -> Value | None:
    found = symbols.symbol(program, call.func)
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    if found and found.module == "builtins" and found.name in _BUILTINS:
        return Value(_BUILTINS[found.name], "")
    if found and found.module == "builtins" and found.name in ("min", "max", "abs", "sum", "pow"):
        parts = [value_of(program, node, depth) for node in given]
        return _arithmetic(
            [part.item if part and part.kind == "list" else part for part in parts], False
        )
    for function in calls.functions_of(program, call.func)[:1]:
        if syntax.name_of(function) == "__init__":
            return None
        results = [
            r.value for r in syntax.find(function, ast.Return) if scopes.scope_of(r) is function
        ]
        results = [function.body] if isinstance(function, ast.Lambda) else results
        return next(filter(None, (value_of(program, node, depth) for node in results)), None)
    if isinstance(call.func, ast.Attribute) and (found is None or found.name == call.func.attr):
        given.append(call.func.value)
    operands = [value.item or value for node in given if (value := value_of(program, node, depth))]
    held = [part.dtype for part in operands if part.kind in TENSORS]
    name = found.name if found and found.name else syntax.last_name(call.func)
    answer = "bool" if name in _PREDICATES else None
    if symbols.makes_ops(program, call):
        named = (arguments.argument(program, call, each) for each in _DTYPE_PARAMETERS)
        asked = dtype_named(program, next(filter(None, named), None))
        if api := symbols.called(program, call, *_INDICES):
            return _tensor(asked or _INDICES[api])
        if symbols.called(program, call, "tf.where", "keras.ops.where"):
            if len(call.args) + len(call.keywords) == 1 and symbols.called(
                program, call, "tf.where"
            ):
                return _tensor("int64")
            held = held[1:] if held[:1] == ["bool"] else held  # The condition only picks.
        made = [op for op in ops_of(program, call) if op.outputs] if not asked else []
        is_outermost = getattr(syntax.statement_of(call), "value", None) is call
        if made and is_outermost and made[-1].outputs[0].dtype not in ("resource", "variant"):
            return _tensor(made[-1].outputs[0].dtype)
        floats = (dtype for dtype in held if dtype and "float" in dtype)
        return _tensor(asked or answer or next(floats, None) or next(iter(held), None))
    if held and (found is None or found.package in ("numpy", "math")):
        return _tensor(answer or held[0])  # What the call will be, once an op is in its place.
    if found and found.package == "math":
        return Value("int" if found.name in ("floor", "ceil") else "float", "")
    return Value("array", "") if found and found.package == "numpy" else None


def dtype_named(program: Program, node: ast.expr | None) -> str | None:
    """Returns the dtype that `tf.float32`, `"float32"` or `x.dtype` stands for."""
    node = dataflow.expression_for(program, node) if node else None
    if isinstance(node, ast.Attribute) and node.attr == "dtype":
        return value.dtype if (value := value_of(program, node.value)) else None
    name = str(syntax.literal(node) or syntax.last_name(node)).removesuffix("_")
    name = {"float": "float32", "int": "int32", "double": "float64"}.get(name, name)
    return name if name.rstrip("0123456789") in _FAMILIES else None


_FAMILIES = ("float", "bfloat", "int", "uint", "complex", "bool", "string")


def is_tensor(program: Program, node: ast.expr | None) -> bool:
    value = value_of(program, node)
    return value is not None and value.kind in TENSORS


def tensors_in(program: Program, nodes: syntax.Nodes) -> list[tuple[ast.expr, Value]]:
    """Returns the dotted names through which code reads a tensor's value, not just its shape."""
    found: list[tuple[ast.expr, Value]] = []
    for chain in filter(scopes.is_read, syntax.chains(nodes)):
        part: ast.expr = chain
        if set(_STATIC) & set(str(syntax.dotted(chain)).split(".")[1:]):
            continue
        while syntax.call_of(part) and isinstance(part, ast.Attribute):
            part = part.value
        value = value_of(program, part)
        value = value.item if value and value.kind == "list" else value
        if value and value.kind in TENSORS:
            found.append((part, value))
    return found


def float_dtype(program: Program, node: ast.AST) -> str:
    """Returns the floating-point dtype in which the code around a node works."""
    around = [node, *syntax.header(syntax.statement_of(node)), syntax.function_of(node) or node]
    for code in around:
        for _, value in tensors_in(program, code):
            if value.dtype and "float" in value.dtype:
                return value.dtype
    return "float32"


def ops_of(program: Program, node: syntax.Placed) -> list[Node]:
    """Returns the ops that were made while the lines of a node ran."""
    lines = range(node.lineno, syntax.last_line(node) + 1)
    return [
        op for line in lines for op in program.observed.ops(Frame(syntax.source_of(node), line))
    ]


def is_converted(program: Program, node: ast.AST) -> bool:
    """Does AutoGraph convert the function around a node? Keras 3, for one, does not ask it to."""
    scope = syntax.function_of(node) or syntax.statement_of(node)
    statements = (syntax.statement_of(node), *syntax.find(scope, ast.stmt))
    frames = (
        Frame(syntax.source_of(node), line) for s in statements for line in syntax.own_lines(s)
    )
    seen = (program.observed.converted(frame) for frame in frames)
    return next((converted for converted in seen if converted is not None), False)
