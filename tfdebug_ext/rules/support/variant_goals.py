"""Goals for the user's own loops, branches and lists, which leave pfor no variant to stack."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Sequence

from tfdebug_ext.analysis import arguments, dataflow, effects, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Branch
from tfdebug_ext.refactor import branches, choices, loop_options, replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.goals import program_of
from tfdebug_ext.rules.support.recurrent import MAX_UNROLLED_STEPS

_GROWS = "The graph now grows with the number of steps, which must be known when it is traced."


def without_loop(frame: Frame, graph: Graph, trace: Trace, probe: Probe) -> Fix | None:
    patch = Patch(program := program_of(trace, probe))
    if isinstance(statement := syntax.statement_at(frame), ast.For):
        return _python_range(patch, statement)
    found = (ref for ref, node in graph.walk() if node.is_loop and "pfor" not in ref.name)
    own = [ref for ref in found if probe.stack(ref)[-1:] == (frame,)]
    for call in syntax.calls_at(frame) if own else ():
        if api := symbols.called(program, call, "tf.map_fn", "tf.scan"):
            body = graph.node(own[0]).bodies[-1].graph
            if any(node.bodies or effects.changes_state(node) for node in body.nodes):
                raise Refusal("a step has an effect, or a loop or a branch of its own")
            if api == "tf.scan":
                return _accumulate(patch, call, _steps(graph, own[0]))
            return _inner_map(patch, call)
    return None


def _steps(graph: Graph, loop: NodeRef) -> int | None:
    """For a loop that reads one tensor and writes one."""
    feeders = [graph.producer(loop, index) for index in range(len(graph.node(loop).inputs))]
    ops = [graph.node(feeder).op for feeder in feeders]
    written = ops.count("TensorListReserve") + ops.count("TensorListSetItem")
    if ops.count("TensorListFromTensor") != 1 or written != 1:
        return None
    shape = graph.input_type(feeders[ops.index("TensorListFromTensor")], 0).shape
    return shape[0] if shape else None


def _inner_map(patch: Patch, call: ast.Call) -> Fix:
    options = ("dtype", "fn_output_signature", "parallel_iterations", "swap_memory", "name")
    given = replace_call.bind(patch.program, call, "fn elems", " ".join(options))
    if "Ragged" in syntax.text(call):
        raise Refusal("`vectorized_map` takes no ragged tensors")
    replace_call.substitute(
        patch, call, "{tf}.vectorized_map({f}, {x})", f=given["fn"], x=given["elems"]
    )
    effect = "The same results with no loop. All its steps are in memory at once."
    return patch.fix(
        f"Vectorize this map too, with `{patch.tf(call)}.vectorized_map`", effect, True
    )


def _accumulate(patch: Patch, call: ast.Call, steps: int | None) -> Fix:
    given = replace_call.bind(patch.program, call, "fn elems", "initializer")
    start = given.get("initializer")
    if (
        not steps
        or steps > MAX_UNROLLED_STEPS
        or isinstance(start, ast.Tuple | ast.List | ast.Dict)
    ):
        raise Refusal("the scan is long, or over several tensors")
    states = patch.module("itertools", call) + ".accumulate({tf}.unstack({elems}), {fn}"
    rest = ", initial={initializer}))[1:])" if start else ")))"
    replace_call.substitute(patch, call, "{tf}.stack(list(" + states + rest, **given)
    return patch.fix("Unroll the scan", f"The same results. {_GROWS}")


def _python_range(patch: Patch, loop: ast.For) -> Fix:
    program = patch.program
    loop_options.unroll(patch, loop)
    bounds = (types.value_of(program, bound) for bound in syntax.header(loop.iter)[1:])
    if not all(b and b.number is not None and b.number <= MAX_UNROLLED_STEPS for b in bounds):
        raise Refusal(
            f"the loop may make more than {MAX_UNROLLED_STEPS} passes, too many to unroll"
        )
    for use in dataflow.uses(program, loop.target):
        user = syntax.parent(use)
        user = syntax.parent(user) if isinstance(user, ast.Tuple) else user
        takes_int = symbols.called(program, arguments.receiving_call(use), "tf.cast", "tf.gather")
        if not takes_int and not (isinstance(user, ast.Subscript) and user.value is not use):
            raise Refusal(f"line {use.lineno} may need `{use.id}` as a tensor")
    return patch.fix("Unroll the loop with `range`", f"The same results. {_GROWS}")


def stacked(frame: Frame, graph: Graph, trace: Trace, probe: Probe) -> Fix:
    """`TensorArray.concat` by way of `stack`, whose gradient pfor knows."""
    patch = Patch(program_of(trace, probe))
    found = [
        c for c in syntax.calls_at(frame) if symbols.is_method_call(c, "concat") and not c.args
    ]
    writes = (ref for ref, node in graph.walk() if node.op == "TensorListSetItem")
    items = {graph.input_type(ref, 2).shape for ref in writes if not probe.origin(ref).gradient}
    if len(found) != 1 or len(items) != 1 or not (item := items.pop()) or None in item:
        raise Refusal("the array's entries may differ in shape")
    shape = "[-1]" if len(item) == 1 else "[-1, *{a}.stack().shape[2:]]"
    method = found[0].func
    assert isinstance(method, ast.Attribute)
    replace_call.substitute(
        patch, found[0], "{tf}.reshape({a}.stack(), " + shape + ")", a=method.value
    )
    return patch.fix(
        "Join the array with `stack` and a reshape",
        "The same results, as long as all the elements have one shape, as they have here.",
    )


def selected(traced: Sequence[Branch], trace: Trace, probe: Probe) -> Fix:
    """The first branch must go. The others go with it where they can."""
    program = program_of(trace, probe)
    chosen: dict[choices.Branching, Collection[str]] = {}
    for branch in traced:
        try:
            node, guards = _selection(program, branch, probe)
            branches.to_where(Patch(program), node, guards)
        except Refusal:
            if branch is traced[0]:
                raise
            continue
        if not any(_overlap(node, other) for other in chosen):
            chosen[node] = guards
    patch = Patch(program)
    for node, guards in chosen.items():
        branches.to_where(patch, node, guards)
    return patch.fix(
        "Select with `tf.where` in the place of the branch",
        "The same values and derivatives, and pfor stays on. An arm that can give NaN gets no "
        "gradient unless it is taken.",
    )


def _overlap(*nodes: choices.Branching) -> bool:
    a, b = (choices.region(node) if isinstance(node, ast.If) else [node] for node in nodes)
    return syntax.contains(a, nodes[1]) or syntax.contains(b, nodes[0])


def _selection(
    program: Program, branch: Branch, probe: Probe
) -> tuple[choices.Branching, Collection[str]]:
    """Returns a traced branch's code, and the names to shield from an untaken arm's NaN."""
    if not branch.selectable or not branch.stack:
        raise Refusal("an arm has an effect, or may raise when it is not taken")
    found = choices.at(program, branch.stack[-1])
    outermost = [
        node for node in found if not any(other in found for other in syntax.ancestors(node))
    ]
    if len(outermost) != 1:
        raise Refusal("a library makes the branch, or the line has several")
    tests = " ".join(map(ast.unparse, choices.read(program, outermost[0]).tests))
    if re.search(r"is_(nan|inf|finite)", tests):
        raise Refusal(
            "the branch keeps NaN or infinity out of the gradient, and `tf.where` would not"
        )
    if (guards := probe.pfor.guards(branch.key, branches.inputs(program, outermost[0]))) is None:
        raise Refusal("an arm reads a tensor or a variable by no name of its own")
    return outermost[0], guards
