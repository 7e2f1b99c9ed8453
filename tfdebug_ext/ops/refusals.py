"""The errors with which `bucketed` refuses a function, pointed at the user's line."""

import ast
import inspect
import linecache
import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfdebug_ext.ops.lengths.values import UnsafeOpError

_SITE_PACKAGES = os.path.dirname(os.path.dirname(tf.__file__))
_LIBRARIES = (
    *(os.path.join(_SITE_PACKAGES, name, "") for name in ("tensorflow", "keras", "tf_keras")),
    os.path.join(os.path.dirname(__file__), ""),
)
_STATIC_LENGTH = "its static length is None once it is padded; use tf.shape(x)[axis]"

Line = tuple[str, int]


class PaddingError(ValueError):
    """Padding could change the function's results, so `bucketed` does not run it."""


def unsafe_op(function: Any, graph: tf.Graph, unsafe: UnsafeOpError) -> PaddingError:
    """The error for an op that the analysis of `graph` did not admit."""
    line = _definition(function)
    for op in _ops_along(graph, unsafe.path):
        frames = [frame for frame in op.traceback if not frame.filename.startswith(_LIBRARIES)]
        line = (frames[-1].filename, frames[-1].lineno) if frames else line
    return _refusal(function, str(unsafe), line)


def untraceable(function: Any) -> PaddingError:
    """The error for a trace that stumbled over a length of None."""
    reason = f"tracing failed on a None. If that came from an argument's shape, {_STATIC_LENGTH}"
    return _refusal(function, reason, _definition(function))


def check_static_reads(function: Any, axes: Mapping[str, tuple[int, int]]) -> None:
    """Refuse a function whose own source reads `x.shape[axis]`; `axes` holds (axis, rank).

    No graph shows this: `if x.shape[1] == 1` would quietly take the other branch.
    """
    try:
        lines, first = inspect.getsourcelines(function.python_function)
        tree = ast.parse(textwrap.dedent("".join(lines)))
    except (OSError, TypeError, SyntaxError):
        return
    if not isinstance(tree.body[0], ast.FunctionDef):
        return  # The source of a lambda includes whatever else is on its line.
    nodes = list(ast.walk(tree))
    used = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    for name, (axis, rank) in axes.items():
        spellings = {f"{name}.shape[{axis}]", f"{name}.shape[{axis - rank}]"}
        spellings |= {f"len({name})"} if axis == 0 else set()
        for node in nodes:
            match node:
                case ast.Subscript() | ast.Call():
                    reads = ast.unparse(node) in spellings
                case ast.Assign(targets=[ast.Tuple(elts=targets)]) if len(targets) == rank:
                    unpacks = ast.unparse(node.value) == f"{name}.shape"
                    reads = unpacks and ast.unparse(targets[axis]) in used
                case _:
                    continue
            if reads:
                line = _definition(function)[0], first + node.lineno - 1
                raise _refusal(function, f"it reads {name}.shape, but {_STATIC_LENGTH}", line)


def _refusal(function: Any, reason: str, line: Line) -> PaddingError:
    name = getattr(function, "__name__", "the function")
    return PaddingError(
        f"bucketed cannot pad the arguments of {name}: {reason}\n"
        f'  File "{line[0]}", line {line[1]}\n'
        f"    {linecache.getline(*line).strip()}"
    )


def _definition(function: Any) -> Line:
    code = getattr(inspect.unwrap(function.python_function), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else ("<unknown>", 0)


def _ops_along(graph: Any, path: Sequence[tuple[str, str]]) -> Iterator[tf.Operation]:
    """The ops from the user's function down to the culprit, as far as they can be found."""
    for function, node in path[1:]:
        try:
            # Nothing public leads into a loop body. Without this, the line is only less exact.
            graph = graph._functions[function].graph
            yield graph.get_operation_by_name(node)
        except (AttributeError, KeyError):
            return
