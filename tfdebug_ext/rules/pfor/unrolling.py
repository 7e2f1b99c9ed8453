"""Rewrites of the user's own loops and lists that leave pfor no variant to stack."""

from __future__ import annotations

import ast

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import Syntax, argument, constant, find, keyword, last_name, syntax_of
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph, Node, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.rules.pfor.text import is_repeatable
from tfdebug_ext.rules.support.recurrent import MAX_UNROLLED_STEPS

_GROWS = "The graph now grows with the number of steps, which must be known when it is traced."


def without_loop(frame: Frame, graph: Graph, probe: Probe) -> Fix | None:
    syntax = syntax_of(frame.source)
    statement = syntax.statement_at(frame.line)
    if isinstance(statement, ast.For):
        return _python_range(syntax, statement, probe)
    loops = (ref for ref, node in graph.walk() if "While" in node.op and "pfor" not in ref.name)
    own = [ref for ref in loops if probe.stack(ref)[-1:] == (frame,)]
    if not own or not _is_plain(graph, own[0]):
        return None
    for call in syntax.calls_at(frame.line):
        if names.is_call_of(syntax, call, probe, "tensorflow", "map_fn", "map_fn_v2"):
            return _inner_map(syntax, call, probe)
        if names.is_call_of(syntax, call, probe, "tensorflow", "scan", "scan_v2"):
            return _accumulate(syntax, call, _steps(graph, own[0]), probe)
    return None


def _feeders(graph: Graph, loop: NodeRef) -> list[Node]:
    return [graph.node(NodeRef(loop.graph, port.node)) for port in graph.node(loop).inputs]


def _is_plain(graph: Graph, loop: NodeRef) -> bool:
    """Its body has no effect, and no loop or branch of its own."""
    body = graph.node(loop).bodies[-1].graph
    return not any(n.bodies or (n.stateful and n.op != "ReadVariableOp") for n in body.nodes)


def _steps(graph: Graph, loop: NodeRef) -> int | None:
    """For a loop that reads one tensor and writes one."""
    feeders = _feeders(graph, loop)
    read = [node for node in feeders if node.op == "TensorListFromTensor"]
    written = [node for node in feeders if node.op in ("TensorListReserve", "TensorListSetItem")]
    if len(read) != 1 or len(written) != 1:
        return None
    port = read[0].inputs[0]
    shape = graph.node(NodeRef(loop.graph, port.node)).outputs[port.slot].shape
    return shape[0] if shape else None


def _inner_map(syntax: Syntax, call: ast.Call, probe: Probe) -> Fix:
    extra = [given.arg or "" for given in call.keywords if given.arg not in ("fn", "elems")]
    if (
        len(call.args) > 2
        or len(extra) > 1
        or "Ragged" in syntax.text(call)
        or "back_prop" in extra
    ):
        raise CannotEdit("`vectorized_map` has no such arguments")
    tf, imports = names.tensorflow(syntax, probe)
    edits = [*imports, rewrite.replace(syntax, call.func, f"{tf}.vectorized_map")]
    edits += [edit for name in extra for edit in rewrite.remove_keyword(syntax, call, name)]
    effect = "The same results with no loop. All its steps are in memory at once."
    return Fix(f"Vectorize this map too, with `{tf}.vectorized_map`", "safe", effect, tuple(edits))


def _accumulate(syntax: Syntax, call: ast.Call, steps: int | None, probe: Probe) -> Fix:
    step, elements = argument(call, 0, "fn"), argument(call, 1, "elems")
    start, known = argument(call, 2, "initializer"), {"fn", "elems", "initializer"}
    plain = len(call.args) <= 3 and all(given.arg in known for given in call.keywords)
    if not (step and elements and plain and steps and steps <= MAX_UNROLLED_STEPS):
        raise CannotEdit("the scan is long, or over several tensors")
    if "#" in syntax.text(call) or isinstance(start, ast.Tuple | ast.List | ast.Dict):
        raise CannotEdit("a comment would be lost, or the state is no single tensor")
    tf, edits = names.tensorflow(syntax, probe)
    if syntax.imported("itertools") is None:
        edits = [*edits, rewrite.add_import(syntax, "import itertools")]
    initial = f", initial={syntax.text(start)}" if start else ""
    states = f"itertools.accumulate({tf}.unstack({syntax.text(elements)}), {syntax.text(step)}"
    text = f"{tf}.stack(list({states}{initial})){'[1:]' * bool(start)})"
    edits = [*edits, rewrite.replace(syntax, call, text)]
    return Fix("Unroll the scan", "review", f"The same results. {_GROWS}", tuple(edits))


def _python_range(syntax: Syntax, loop: ast.For, probe: Probe) -> Fix | None:
    steps = loop.iter
    if not isinstance(steps, ast.Call) or not isinstance(loop.target, ast.Name):
        return None
    if not names.is_call_of(syntax, steps, probe, "tensorflow", "range") or steps.keywords:
        return None
    bounds = [constant(bound) for bound in steps.args]
    short = all(isinstance(bound, int) and 0 <= bound <= MAX_UNROLLED_STEPS for bound in bounds)
    exits = any(isinstance(n, ast.Break | ast.Continue | ast.Return) for n in ast.walk(loop))
    uses = [n for n in find(loop, ast.Name) if n.id == loop.target.id and n is not loop.target]
    if not short or exits or not all(_takes_an_int(syntax, use) for use in uses):
        return None
    edit = rewrite.replace(syntax, steps.func, "range")
    return Fix("Unroll the loop with `range`", "review", f"The same results. {_GROWS}", (edit,))


def _takes_an_int(syntax: Syntax, use: ast.Name) -> bool:
    user = syntax.parent(use)
    user = syntax.parent(user) if isinstance(user, ast.Tuple) else user
    if isinstance(user, ast.Call):
        return last_name(user.func) in ("cast", "gather")
    return isinstance(user, ast.Subscript) and user.value is not use


def stacked(frame: Frame, graph: Graph, probe: Probe) -> Fix | None:
    """`TensorArray.concat` by way of `stack`, whose gradient pfor knows."""
    syntax = syntax_of(frame.source)
    calls = [c for c in syntax.calls_at(frame.line) if last_name(c.func) == "concat" and not c.args]
    items = {
        graph.node(NodeRef(ref.graph, node.inputs[2].node)).outputs[node.inputs[2].slot].shape
        for ref, node in graph.walk()
        if node.op == "TensorListSetItem" and not probe.origin(ref).gradient
    }
    if len(calls) != 1 or not isinstance(calls[0].func, ast.Attribute) or keyword(calls[0], "name"):
        return None
    array = calls[0].func.value
    if len(items) != 1 or not (item := items.pop()) or None in item:
        return None
    if not is_repeatable(syntax, array):
        return None
    tf, edits = names.tensorflow(syntax, probe)
    whole = f"{syntax.text(array)}.stack()"
    shape = "[-1]" if len(item) == 1 else f"[-1, *{whole}.shape[2:]]"
    return Fix(
        "Join the array with `stack` and a reshape",
        "review",
        "The same results, as long as all the elements have one shape, as they have here.",
        (*edits, rewrite.replace(syntax, calls[0], f"{tf}.reshape({whole}, {shape})")),
    )
