"""A jacobian or `vectorized_map` in the source, and the fixes that give up vectorizing it."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tfdebug_ext.analysis import arguments, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame, Location
from tfdebug_ext.model.trace import Failure, Origin, Trace
from tfdebug_ext.model.vectorization import Call, Fallback, Vectorization
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.common import innermost, point, written
from tfdebug_ext.rules.support.goals import program_of

FLAG = "experimental_use_pfor"


@dataclass(frozen=True)
class Culprit:
    """The user's code behind an op."""

    origin: Origin
    frame: Frame
    name: str | None
    location: Location

    @property
    def is_vague(self) -> bool:
        """The trail ends where a gradient was asked for, and not at a forward line."""
        return self.origin.api in ("gradient", "jacobian", "batch_jacobian")

    @property
    def owner(self) -> str:
        if self.origin.layer:
            return f"the layer `{self.origin.layer}`"
        return f"`{self.name}`" if self.name else "this line"

    @property
    def subject(self) -> str:
        name = f"`{self.name or self.origin.op}`"
        return f"the gradient of {name}" if self.origin.gradient else name


def culprit(node: NodeRef, function: int, trace: Trace, probe: Probe) -> Culprit:
    origin = probe.pfor.origin(node)
    frame = innermost(origin.stack, trace, trace.by_key.get(function))
    name, location = written(origin, frame, probe)
    driver = (name or "").endswith(("jacobian", "vectorized_map"))
    return Culprit(origin, frame, None if driver else name, location)


def _named(program: Program, frame: Frame, name: str) -> list[ast.Call]:
    def is_it(call: ast.Call) -> bool:
        found = symbols.symbol(program, call.func)
        return name in (syntax.last_name(call.func), found and found.name)

    found = list(filter(is_it, syntax.calls_at(frame)))
    return [call for call in found if frame.line in (call.lineno, call.func.end_lineno)] or found


def in_source(program: Program, call: Call) -> ast.Call:
    found = _named(program, call.stack[-1], call.api) if call.stack else []
    if len(found) != 1:
        raise Refusal(f"a library calls `{call.api}`, or the line calls it several times")
    return found[0]


def locate(call: Call, trace: Trace, probe: Probe) -> Location:
    frame = innermost(call.stack, trace)
    return point(frame, next(reversed(_named(program_of(trace, probe), frame, call.api)), None))


def is_write(op: str) -> bool:
    return op.startswith(
        ("Assign", "ResourceScatter", "ResourceApply", "ResourceStridedSliceAssign")
    )


def is_stacked_list(node: NodeRef, graph: Graph, probe: Probe) -> bool:
    """Is this a list of lists that pfor made?"""
    return graph.node(node).op.startswith("TensorList") and probe.origin(node).vectorized


def vectorized_here(vectorization: Vectorization, trace: Trace) -> Step:
    return Step("vectorized here", innermost(vectorization.stack, trace).location())


def rows_of(vectorization: Vectorization) -> int | None:
    """In all chunks."""
    return vectorization.call.rows if vectorization.call else vectorization.iterations


def failed_fallback(vectorization: Vectorization, trace: Trace) -> Fallback | None:
    """The loop in which, or in whose stacking, the function failed when it ran."""
    failure = trace.failure_of(vectorization.function)
    if failure is None or (node := failure.node) is None:
        return None
    for fallback in vectorization.fallbacks:
        inside = node.graph != fallback.loop.graph and node.name.endswith(f"while/{fallback.op}")
        stacking = fallback.loop.name.rpartition("/")[0] + "/TensorArrayV2Stack"
        if inside or node.name.startswith(stacking):
            return fallback
    return None


def failure_of(call: Call, trace: Trace) -> Failure | None:
    """The error that this call raised."""
    if not call.failed:
        return None
    if call.function is not None:
        return trace.failure_of(call.function)
    eager = (f for f in reversed(trace.failures) if f.function is None)
    return next((f for f in eager if f.stack[: len(call.stack)] == call.stack), None)


def tape_of(program: Program, call: Call) -> ast.Call:
    """Returns the `GradientTape(...)` of a jacobian."""
    if not call.tape:
        raise Refusal("the tape was opened before the check")
    found = _named(program, call.tape[-1], "GradientTape")
    if len(found) > 1:
        wanted = syntax.last_name(getattr(in_source(program, call).func, "value", None))
        names = (getattr(syntax.parent(tape), "optional_vars", None) for tape in found)
        found = [
            t for t, name in zip(found, names, strict=True) if syntax.last_name(name) == wanted
        ]
    if len(found) != 1:
        raise Refusal("the tape is made somewhere else")
    return found[0]


def make_persistent(patch: Patch, call: Call) -> None:
    replace_call.set_argument(patch, tape_of(patch.program, call), "persistent", "True", 0)


def as_a_loop(
    call: Call | None, trace: Trace, probe: Probe, effect: str = "", ragged: bool = False
) -> Fix | None:
    """The last resort. `effect` says what changes, where the results do."""
    if call is None:
        return None
    patch = Patch(program_of(trace, probe))
    node = in_source(patch.program, call)
    if call.api != "vectorized_map":
        replace_call.set_argument(patch, node, FLAG, "False", 4)
        if call.eager and not call.persistent:
            make_persistent(patch, call)
        return patch.fix(
            f"Take this jacobian row by row with `{FLAG}=False`",
            "The same jacobian. The backward pass runs once for each row, which is slower.",
            exact=True,
        )
    tf = patch.tf(node)
    if (signature := probe.pfor.map_signature(call.key, tf, ragged)) is None:
        raise Refusal(f"`{tf}.map_fn` cannot return these results")
    if len(arguments.arguments(patch.program, node).positional) > 2:
        raise Refusal(f"`{tf}.map_fn` does not take these arguments")
    patch.replace(node.func, f"{tf}.map_fn")
    given = [name for name in ("fallback_to_while_loop", "warn") if syntax.keyword(node, name)]
    if signature and given:
        replace_call.exchange_argument(patch, node, given.pop(), {"fn_output_signature": signature})
    elif signature:
        replace_call.set_argument(patch, node, "fn_output_signature", signature)
    replace_call.remove_arguments(patch, node, *given)
    return patch.fix(
        f"Run the rows in a loop with `{tf}.map_fn`",
        f"{effect or 'The same results.'} The rows run one after another, which is slower.",
        exact=not effect,
    )
