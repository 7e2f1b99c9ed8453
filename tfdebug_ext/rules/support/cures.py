"""Finds the expression behind an op that gave a NaN, and the goals that would cure it."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from tfdebug_ext.analysis import arithmetic, syntax
from tfdebug_ext.analysis.arithmetic import Operation
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.values import BadOp
from tfdebug_ext.refactor import guards
from tfdebug_ext.rules.support.goals import Goal, first

_SPELLINGS = {
    "Sqrt": ("sqrt", "norm", "std"),
    "RealDiv": ("divide",),
    "Mul": ("multiply",),
    "AddV2": ("add",),
    "Sub": ("subtract",),
    "SquaredDifference": ("squared_difference",),
    "BatchMatMulV2": ("matmul",),
    "EuclideanNorm": ("norm",),
}
"""Any other op is spelt as its name in lower case."""


class Site(NamedTuple):
    operation: Operation
    alike: list[Operation]
    """All of its kind in the statement, as the two logarithms of a cross-entropy are."""


def site_of(op: BadOp, frame: Frame, program: Program, probe: Probe) -> Site | None:
    if (statement := syntax.statement_at(frame)) is None:
        return None
    found = arithmetic.operations(program, statement, *_SPELLINGS.get(op.op, (op.op.lower(),)))
    if len(found) > 1:
        # The line's ops of this kind were made in the order in which its expressions run.
        nodes = probe.graph(op.node.graph).nodes
        refs = [NodeRef(op.node.graph, node.name) for node in nodes if node.op == op.op]
        made = [
            ref
            for ref in refs
            if (stack := probe.stack(ref)) and syntax.statement_at(stack[-1]) is statement
        ]
        if op.node not in made or len(made) % len(found):
            return None
        chosen = found[made.index(op.node) % len(found)]
        return Site(chosen, [each for each in found if each.name == chosen.name])
    return Site(found[0], found) if found else None


def cures(op: BadOp, site: Site | None, program: Program, probe: Probe) -> list[Goal]:
    """Returns them best first."""
    if not op.operands:
        return []
    value = op.operands[0]
    if op.constant:
        stack = probe.stack(op.constant)
        written = syntax.statement_at(stack[-1]) if stack else None
        return [partial(guards.finite_mask, program, written, value.dtype)] if written else []
    if site is None:
        return []
    found, dtype = site.operation, value.dtype
    stable = partial(guards.stable_form, program, site.alike)
    shielded: list[Goal] = [partial(guards.double_where, program, found)] if op.is_dropped else []
    is_low = value.element is not None and value.element < float(guards.floor_for(dtype))
    if found.name in ("sqrt", "rsqrt", "log", "pow") and is_low:
        alike = site.alike if found.name == "log" else [found]
        positive = partial(guards.keep_positive, program, alike, dtype)
        return [first(stable, *shielded, positive)]
    if found.name in ("norm", "std") and op.is_gradient:
        return [partial(guards.guard_root_inside, program, found, dtype)]
    if found.name in ("acos", "asin", "atanh", "log1p"):
        return [first(*shielded, partial(guards.keep_inside, program, found, dtype))]
    if found.name == "divide" and op.operands[-1].element == 0:
        by_zero = value.element == 0 or (op.operands[-1].min or 0) < 0
        return [first(*shielded, partial(guards.guard_division, program, found, by_zero, dtype))]
    if found.name == "cholesky":
        return [partial(guards.add_jitter, program, found, value.max or 1, dtype)]
    widened: list[Goal] = []
    if dtype == "float16" and not (op.is_nan or op.is_gradient):
        widened = [partial(guards.in_float32, program, found)]
    if found.name == "exp":
        shifted = partial(guards.subtract_maximum, program, found)
        return [first(stable, shifted, *shielded, *widened)]
    return widened
