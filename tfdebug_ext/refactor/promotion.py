"""Makes code that used a Python number work with a tensor in its place, or refuses."""

from __future__ import annotations

import ast
from typing import NamedTuple

from tfdebug_ext.analysis import (
    arguments,
    calls,
    dataflow,
    scopes,
    symbols,
    syntax,
    types,
    wrappers,
)
from tfdebug_ext.analysis.syntax import Nodes
from tfdebug_ext.model.python import NUMBERS, TENSORS
from tfdebug_ext.refactor import graph_blocks, replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.refactor.tables import numpy_names, op_parameters

_COMPUTES = "What Python worked out from it is now computed by ops, which may round or overflow."
_SIZES = "Sizes that come from it are no longer known during the trace."


class _Meeting(NamedTuple):
    """A place where the value must have a certain dtype."""

    node: ast.expr
    is_int: bool
    dtype: str
    """`float` for whichever floating-point dtype is chosen."""
    like: str | None = None
    """An expression for the dtype that holds for every caller."""


class Promotion:
    """Follows one number to all its uses. `finish` then picks its dtype, and adds the casts.

    `lenient` is for code that is broken as it is. A branch or a loop that AutoGraph does not reach
    is then left for the next check to find.
    """

    def __init__(self, patch: Patch, is_int: bool, lenient: bool = False) -> None:
        self.patch, self.program, self.is_int, self._lenient = patch, patch.program, is_int, lenient
        self._meetings: list[_Meeting] = []
        self._seen: set[ast.AST] = set()
        self._stays_whole = False

    def follow(self, definition: ast.AST, is_int: bool | None = None) -> None:
        """Follows the uses of a parameter or a target."""
        for use in dataflow.uses(self.program, definition):
            self.use(use, is_int)

    def finish(self, dtype: str | None = None, is_free: bool = False) -> str:
        """Returns the number's dtype, unless that is given.

        If `is_free`, a whole number that only meets one floating-point dtype is given that dtype.
        """
        met = {meeting.dtype for meeting in self._meetings}
        floats = [kind for kind in ("float64", "float32", "float16", "bfloat16") if kind in met]
        floating = dtype if dtype and "float" in dtype else next(iter(floats), "float32")
        whole = "int64" if {kind for kind in met if "int" in kind} == {"int64"} else "int32"
        whole = dtype if dtype and "int" in dtype else whole
        if is_free and not self._stays_whole and met == {floating}:
            whole = floating
        if is_free and not self.is_int and _COMPUTES in self.patch.caveats:
            floating = "float64"  # As Python computes.
        for node, is_int, wanted, like in self._meetings:
            wanted, tf = floating if wanted == "float" else wanted, self.patch.tf(node)
            if wanted != (whole if is_int else floating):
                self.patch.wrap(node, f"{tf}.cast(", f", {like or f'{tf}.{wanted}'})")
                if not like:
                    self.patch.caveat(f"Line {node.lineno} takes it as {wanted}, for every caller.")
        return whole if self.is_int else floating

    def use(self, node: ast.expr, is_int: bool | None = None) -> None:
        """Follows an expression that was a Python number, and is now a tensor."""
        if node in self._seen:
            return
        self._seen.add(node)
        is_int, outer = self.is_int if is_int is None else is_int, syntax.parent(node)
        tested = isinstance(outer, ast.BoolOp) or getattr(outer, "test", None) is node
        if tested or isinstance(getattr(outer, "op", None), ast.Not):
            raise Refusal(f"Python takes {syntax.brief(node)} for a truth value")
        match outer:
            case ast.UnaryOp() | ast.IfExp():
                self.use(outer, is_int)
            case ast.BinOp():
                other = outer.right if outer.left is node else outer.left
                if (result := self._operate(node, is_int, other, outer.op)) is not None:
                    self.use(outer, result)
            case ast.AugAssign():
                other = outer.value if outer.target is node else outer.target
                result = self._operate(node, is_int, other, outer.op)
                if result is not None and isinstance(outer.target, ast.Name):
                    self.follow(outer.target, result)
            case ast.Compare():
                self._compare(node, is_int, outer)
            case ast.keyword() | ast.Call():
                self._argument(node, is_int)
            case ast.List() | ast.Tuple() if not syntax.assigned_to(node):
                self._in_a_list(node, is_int, outer)
            case ast.Assign() | ast.AnnAssign() | ast.List() | ast.Tuple():
                for target in syntax.assigned_to(node):
                    if isinstance(target, ast.Name):
                        self.follow(target, is_int)
            case ast.Slice() | ast.Subscript() if getattr(outer, "value", None) is not node:
                self._index(node)
            case ast.Return() | ast.Lambda():
                self._returned(node, is_int)
            case ast.Attribute(attr="astype") if call := syntax.call_of(outer):
                numpy_names.method(self.patch, call)
            case ast.Attribute(attr="shape" | "dtype") | ast.Dict() | ast.Expr():
                self._stays_whole = True
            case _ if symbols.called(
                self.program, getattr(syntax.statement_of(node), "value", None), "print"
            ):
                self.patch.caveat(f"Line {node.lineno} prints a tensor, and only during the trace.")
            case _:
                raise Refusal(f"line {node.lineno} needs {syntax.brief(node)} as a Python number")

    def _meet(self, node: ast.expr, is_int: bool, dtype: str, near: Nodes = ()) -> None:
        """`near` is code whose tensors may have that dtype, and so can spell it."""
        found = (n for n, value in types.tensors_in(self.program, near) if value.dtype == dtype)
        usable = (n for n in found if n not in self._seen and types.is_tensor(self.program, n))
        like = next((n for n in usable if not syntax.is_store(n)), None)
        if syntax.is_store(node):
            if ("int" in dtype) != is_int:
                raise Refusal(f"line {node.lineno} changes the type of `{syntax.text(node)}`")
        elif is_int or "float" in dtype or "complex" in dtype:
            self._meetings.append(
                _Meeting(node, is_int, dtype, f"{syntax.text(like)}.dtype" if like else None)
            )

    def _operate(self, node: ast.expr, is_int: bool, other: ast.expr, op: ast.AST) -> bool | None:
        """Returns whether the result is a whole number, or None if it was a tensor already."""
        value = types.value_of(self.program, other)
        kind = value.kind if value else None
        if kind in ("list", "str", "dict", "shape") or isinstance(op, ast.In | ast.NotIn):
            raise Refusal(f"Python combines {syntax.brief(node)} with {syntax.brief(other)}")
        if kind in (*NUMBERS, "bool", "none", "array"):
            self._stays_whole = True
            if not isinstance(op, ast.cmpop) or not is_int:
                self.patch.caveat(_COMPUTES)
            is_float = kind == "float" or (
                kind == "array" and "int" not in str(value and value.dtype)
            )
            inverts = isinstance(op, ast.Pow) and isinstance(
                getattr(syntax.parent(node), "right", None), ast.UnaryOp
            )
            if is_int and (is_float or inverts or isinstance(op, ast.Div)):
                self._meet(node, True, "float")
                return False
            return is_int
        dtype = value.dtype if value else None
        self._meet(node, is_int, dtype or self._seen_dtype(node, is_int), other)
        return None

    def _seen_dtype(self, node: ast.expr, is_int: bool) -> str:
        """Guesses from the scalar constants that TensorFlow made on the line."""
        self.patch.caveat(f"The dtype that line {node.lineno} needs is a guess.")
        made = (op.outputs[0] for op in types.ops_of(self.program, node) if op.op == "Const")
        kinds = [kind.dtype for kind in made if kind.shape == ()]
        around = next(
            o for o in syntax.ancestors(node) if not isinstance(o, ast.BinOp | ast.UnaryOp)
        )
        if is_int and isinstance(around, ast.List | ast.Tuple | ast.Slice | ast.Subscript):
            return "int32"
        floats = [kind for kind in kinds if "float" in kind]
        return next(iter(floats or kinds), types.float_dtype(self.program, node))

    def _compare(self, node: ast.expr, is_int: bool, test: ast.Compare) -> None:
        if isinstance(test.ops[0], ast.Is | ast.IsNot):
            return
        others = [part for part in (test.left, *test.comparators) if part is not node]
        if None not in [self._operate(node, is_int, other, test.ops[0]) for other in others]:
            self._truth(test)

    def _truth(self, test: ast.expr) -> None:
        """Follows a truth value that was Python's."""
        outer = syntax.parent(test)
        if isinstance(outer, ast.BoolOp | ast.UnaryOp):
            self._truth(outer)
        elif isinstance(outer, ast.If | ast.While | ast.IfExp) and outer.test is test:
            graph_blocks.require_convertible(self.program, outer, self._lenient)
            self.patch.caveat(f"The test on line {test.lineno} is made in the graph.")
        elif (named := syntax.assigned_to(test)) and all(isinstance(t, ast.Name) for t in named):
            for use in (use for target in named for use in dataflow.uses(self.program, target)):
                self._truth(use)
        elif (method := syntax.method_call(test)) and method[0] == "astype":
            numpy_names.method(self.patch, method[1])
        elif isinstance(outer, ast.Assert):
            self.patch.caveat(f"The test on line {test.lineno} is made in the graph.")
        elif not (call := arguments.receiving_call(test)) or not symbols.makes_ops(
            self.program, call
        ):
            raise Refusal(f"line {test.lineno} needs {syntax.brief(test)} as Python's truth value")
        elif arguments.parameter_for(self.program, call, test) in op_parameters.STATIC:
            raise Refusal(f"{syntax.brief(call.func)} takes only a Python value there")

    def _in_a_list(self, node: ast.expr, is_int: bool, listed: ast.List | ast.Tuple) -> None:
        self._stays_whole = True
        outer = syntax.parent(listed)
        if isinstance(outer, ast.Subscript) and outer.slice is listed:
            self._index(node)
        elif isinstance(outer, ast.Return):
            self._meet(node, is_int, "int32" if is_int else "float32")
        else:
            self.patch.caveat(_SIZES)
            if is_int:
                self._meet(node, True, "int32")
            if arguments.receiving_call(listed):
                self._argument(listed, is_int)

    def _index(self, node: ast.expr) -> None:
        self._stays_whole = True
        item = next(o for o in syntax.ancestors(node) if isinstance(o, ast.Subscript))
        value = types.value_of(self.program, item.value)
        if value and value.kind not in TENSORS:
            held = syntax.brief(item.value)
            raise Refusal(
                f"line {item.lineno} indexes {held}, which is no tensor, with {syntax.brief(node)}",
                f"Pick from {held} before the call and pass the result, or make it one tensor.",
            )
        if value is None or isinstance(syntax.parent(node), ast.Slice):
            self.patch.caveat(_SIZES)

    def _returned(self, node: ast.expr, is_int: bool) -> None:
        function = scopes.running_scope(node)
        assert isinstance(function, syntax.Function)
        sites = calls.callers(self.program, function).calls
        traced = [call for call in sites if isinstance(scopes.running_scope(call), syntax.Function)]
        if wrappers.wrapper_of(self.program, function) or not traced:
            self._stays_whole = True
            return
        for call in traced:
            if self.program.observed.converted(syntax.frame_of(call)) is not None:
                self.use(call, is_int)

    def _argument(self, node: ast.expr, is_int: bool) -> None:
        program, call = self.program, arguments.receiving_call(node)
        if call is None:
            raise Refusal(f"line {node.lineno} calls {syntax.brief(node)}")
        name, is_list = (
            arguments.parameter_for(program, call, node),
            isinstance(node, ast.List | ast.Tuple),
        )
        if builtin := symbols.called(
            program, call, "print", "range", "min", "max", "abs", "float", "int"
        ):
            self._builtin(node, is_int, call, builtin)
        elif receivers := arguments.receivers(program, call, node):
            for receiver in () if is_list else receivers:
                if isinstance(receiver, ast.arg):
                    self.follow(receiver, is_int)
                else:
                    self.use(receiver, is_int)
        elif numpy_names.translate(self.patch, call):
            self.patch.caveat(_COMPUTES)
            self._stays_whole = True
            if not is_list:
                self._meet(node, is_int, "float")
                self.use(call, False)
        elif symbols.makes_ops(program, call) or symbols.is_method_call(
            call, "assign", "assign_add", "assign_sub", "update_state", "write", "read"
        ):
            self._op(node, is_int, call, name)
        else:
            raise Refusal(f"it goes to {syntax.brief(call.func)}, which may need a Python number")

    def _op(self, node: ast.expr, is_int: bool, call: ast.Call, name: str | None) -> None:
        program, called = self.program, syntax.last_name(call.func) or ""
        if not op_parameters.takes_tensor(program, call, node):
            raise Refusal(f"{syntax.brief(call.func)} takes only a Python value for `{name}`")
        asked = arguments.argument(program, call, "dtype")
        natural, dtype = "int32" if is_int else "float32", types.dtype_named(program, asked)
        by_position = called in ("write", "read") and call.args[:1] == [node]
        if symbols.called(program, call, "tf.constant"):
            if arguments.argument(program, call, "shape") or (asked and not dtype):
                raise Refusal(f"{syntax.brief(call)} takes only Python values")
            self.patch.replace(call.func, f"{self.patch.tf(call)}.convert_to_tensor")
        if isinstance(node, ast.List | ast.Tuple):
            return
        if symbols.called(program, call, "tf.cast", "tf.print") or name == "seed":
            self._stays_whole = True
            if called == "cast" and not is_int:
                self._meet(node, False, "float32")  # A Python float goes through 32 bits first.
        elif name in op_parameters.WHOLE or by_position or (name == "step" and is_int):
            self._stays_whole = True
            if name not in ("indices", "ids"):
                self._meet(node, is_int, "int64" if name == "step" else "int32")
            if name not in ("indices", "ids", "step", "shift", "branch_index"):
                self.patch.caveat(_SIZES)
        elif asked and dtype:
            self._meetings.append(_Meeting(node, is_int, dtype, syntax.text(asked)))
        else:
            others = [n for n in syntax.header(call)[1:] if n is not node]
            others.append(getattr(call.func, "value", call.func))
            values = (types.value_of(program, other) for other in others)
            kinds = [
                v.dtype for v in values if v and v.kind in TENSORS and v.dtype and v.dtype != "bool"
            ]
            kinds = [kind for kind in kinds if "float" in kind] or (kinds if is_int else [])
            alone = len(others) == 1 or called in ("fill", "range")
            guess = "float32" if "random" in ast.unparse(call.func) else natural
            dtype = next(iter(kinds), guess if alone or guess != natural else None)
            self._meet(node, is_int, dtype or self._seen_dtype(node, is_int), others)
            if called == "range":
                self.patch.caveat(_SIZES)

    def _builtin(self, node: ast.expr, is_int: bool, call: ast.Call, name: str) -> None:
        patch, tf, loop = self.patch, self.patch.tf(call), syntax.parent(call)
        self._stays_whole = True
        if name == "print":
            patch.caveat(f"Line {node.lineno} prints a tensor, and only during the trace.")
        elif name == "range" and isinstance(loop, ast.For):
            if not self._lenient:
                graph_blocks.require_convertible(self.program, loop, self._lenient)
            patch.caveat(f"The loop on line {loop.lineno} runs in the graph.")
            self.follow(loop.target, True)
        elif name == "range":
            if not self._lenient:
                raise Refusal(f"Python counts by it on line {call.lineno}")
        elif name in ("min", "max"):
            others = (other for other in call.args if other is not node)
            results = [self._operate(node, is_int, other, ast.Add()) for other in others]
            if len(call.args) != 2 or call.keywords:
                raise Refusal(f"no op does the same as {syntax.brief(call)}")
            patch.replace(call.func, f"{tf}.{name}imum")
            if None not in results:
                self.use(call, all(results))
        else:
            if name != "abs":
                patch.caveat(_COMPUTES)
                patch.replace(call.func, f"{tf}.cast")
                kind = "int32" if name == "int" else types.float_dtype(self.program, node)
                replace_call.append_argument(patch, call, f"{tf}.{kind}")
            self.use(call, name == "int" or (name == "abs" and is_int))
