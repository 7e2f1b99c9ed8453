"""Replaces Python that needs a tensor's value by ops, or has the graph call that Python."""

from __future__ import annotations

import ast
import json
from collections.abc import Iterable
from itertools import chain

from tfdebug_ext.analysis import calls, scopes, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.python import TENSORS
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.refactor.tables import numpy_names


def _holds_tensor(program: Program, nodes: Iterable[ast.expr]) -> bool:
    values = (types.value_of(program, node) for node in nodes)
    return any(value and (value.item or value).kind in TENSORS for value in values)


def needs_values(program: Program, call: ast.Call) -> bool:
    """Is this Python's, NumPy's or another library's call, on a tensor?"""
    if symbols.is_method_call(call, "numpy", "item", *numpy_names.METHODS):
        assert isinstance(call.func, ast.Attribute)
        if _holds_tensor(program, [call.func.value]):
            return True
    symbol, given = symbols.symbol(program, call.func), syntax.header(call)[1:]
    if symbol is None or symbol.package in symbols.GRAPH_PACKAGES or calls.callees(program, call):
        return False
    if symbol.is_a("builtins", "print"):
        formats = [node for node in syntax.find(call, ast.FormattedValue) if node.format_spec]
        return _holds_tensor(program, (node.value for node in formats))
    is_own = symbol.package in ("builtins", "__main__") and symbol.name not in ("float", "int")
    return not is_own and _holds_tensor(
        program, (getattr(n, "value", n) if isinstance(n, ast.Starred) else n for n in given)
    )


def translate(patch: Patch, statement: ast.stmt) -> None:
    """Has each call of a statement that needs values make the op that does the same."""
    program, tf = patch.program, patch.tf(statement)
    made = syntax.find(syntax.header(statement), ast.Call)
    needy = [call for call in made if needs_values(program, call)]
    if needy and symbols.called(program, made[0], "print"):
        _print(patch, made[0])
        return
    for node in syntax.find(syntax.header(statement), ast.Attribute):
        if node.attr == "T" and _holds_tensor(program, [node.value]):
            patch.replace(node, f"{tf}.transpose({patch.quote(node.value)})")
    for call in sorted(needy, key=lambda call: len(syntax.text(call))):
        owner, outer = getattr(call.func, "value", call), syntax.parent(call)
        if name := symbols.called(program, call, "float", "int"):
            dtype = "int32" if name == "int" else types.float_dtype(program, call)
            patch.replace(call, f"{tf}.cast({patch.quote(call.args[0])}, {tf}.{dtype})")
        elif symbols.is_method_call(call, "numpy", "item"):
            if (
                isinstance(outer, ast.Attribute)
                and syntax.parent(outer) not in needy
                and outer.attr not in ("shape", "T")
            ):
                raise Refusal(f"Python goes on to use {syntax.brief(outer)}")
            patch.replace(call, patch.quote(owner))
        elif owner is not call and _holds_tensor(program, [owner]):
            numpy_names.method(patch, call)
        elif not numpy_names.translate(patch, call):
            raise Refusal(f"no op does the same as {syntax.brief(call)}")


def _print(patch: Patch, call: ast.Call) -> None:
    """`tf.print` prints on every call, but takes no format."""
    parts = []
    pieces = (given.values if isinstance(given, ast.JoinedStr) else [given] for given in call.args)
    for node in chain.from_iterable(pieces):
        node = node.value if isinstance(node, ast.FormattedValue) else node
        if isinstance(words := syntax.literal(node), str):
            if words.strip():
                parts.append(json.dumps(words.strip(), ensure_ascii=False))
        elif isinstance(node, ast.BinOp) or symbols.is_method_call(node, "format"):
            raise Refusal("`tf.print` takes no format")
        else:
            if symbols.called(patch.program, node, "float", "int"):
                node = syntax.header(node)[1]
            parts.append(ast.unparse(node).replace(".numpy()", ""))
    patch.replace(call, f"{patch.tf(call)}.print({', '.join(parts)})")


def call_python(patch: Patch, call: ast.Call, dtype: str, shape: str | None) -> None:
    """Has the graph run a call in Python, on the values of the tensors that it reads."""
    tf, reads = patch.tf(call), scopes.free_reads(call)
    given = ", ".join(dict.fromkeys(n.id for n in reads if types.is_tensor(patch.program, n)))
    if not given:
        raise Refusal(f"the tensors that {syntax.brief(call)} reads have no names of their own")
    maker, inner = "numpy_function", f"{tf}.{dtype}.as_numpy_dtype({patch.quote(call)})"
    if any(symbols.is_method_call(node, "numpy") for node in syntax.walk(call)):
        maker = "py_function"
    text = f"{tf}.{maker}(lambda {given}: {inner}, [{given}], {tf}.{dtype})"
    patch.replace(call, f"{tf}.ensure_shape({text}, {shape})" if shape else text)
