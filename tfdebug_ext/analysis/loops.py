"""What a loop carries from pass to pass, what it counts, and how many passes it can make."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tfdebug_ext.analysis import arguments, calls, dataflow, effects, flow, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Function
from tfdebug_ext.analysis.types import tensors_in
from tfdebug_ext.model.source import Frame

AnyLoop = ast.For | ast.While | ast.Call
"""A loop statement, or a call of `tf.while_loop`."""
WHILE_LOOP = ("tf.while_loop", "tf.compat.v1.while_loop")
_RELATIONS = {
    "tf.less": ast.Lt,
    "tf.less_equal": ast.LtE,
    "tf.greater": ast.Gt,
    "tf.greater_equal": ast.GtE,
}


class Carried(NamedTuple):
    """A variable that one pass hands to the next."""

    name: str
    """As the body spells it."""
    initial: ast.expr | None
    """Its value before the loop, where there is just one."""
    origin: frozenset[ast.AST]
    """The definitions that a read has, if it sees the value with which the pass began."""
    tested: frozenset[ast.AST]
    """The same for a read in the loop's condition."""
    final: ast.expr | None
    """The expression or target that gives its next value, where that is the same on each pass."""


class Limit(NamedTuple):
    """A value that the loop does not change, and that its counter stays below."""

    node: ast.expr
    measure: Literal["value", "largest", "length"] = "value"
    axis: int = 0
    inclusive: bool = False


class Count(NamedTuple):
    """A counter that starts at 0 or more, and rises on each pass."""

    counter: Carried | None
    """None for a loop straight over a tensor."""
    start: int
    limit: Limit | None
    exact: bool
    """The counter takes every value from `start` up to the limit."""


def loop_at(program: Program, frame: Frame) -> AnyLoop | None:
    """Returns the loop that begins on a line."""
    found = [call for call in syntax.calls_at(frame) if symbols.called(program, call, *WHILE_LOOP)]
    statement = syntax.statement_at(frame)
    return found[0] if found else statement if isinstance(statement, syntax.Loop) else None


def _given(program: Program, call: ast.Call, name: str, position: int) -> Function | None:
    given = arguments.argument(program, call, name, position)
    found = calls.functions_of(program, given) if given else []
    return found[0] if len(found) == 1 else None


def body_of(program: Program, loop: AnyLoop) -> Function | syntax.Loop | None:
    """Returns the function or the statement whose body is one pass."""
    return _given(program, loop, "body", 1) if isinstance(loop, ast.Call) else loop


def _returned(program: Program, function: Function | None) -> ast.expr | None:
    if function is None or isinstance(function, ast.Lambda):
        return function.body if function else None
    results = [getattr(jump, "value", None) for jump in flow.jumps_out(function.body)]
    single = results[0] if len(results) == 1 else None
    return dataflow.expression_for(program, single) if single else None


def condition(program: Program, loop: AnyLoop) -> ast.expr | None:
    """Returns the expression that must hold for another pass."""
    if isinstance(loop, ast.Call):
        return _returned(program, _given(program, loop, "cond", 0))
    return loop.test if isinstance(loop, ast.While) else None


def carried(program: Program, loop: AnyLoop) -> list[Carried]:
    """Returns the loop's variables. For `tf.while_loop` they are in order, or none if unclear."""
    if isinstance(loop, ast.Call):
        return _loop_vars(program, loop)
    found = []
    for name in sorted(scopes.bound_names(loop.body)):
        origin = dataflow.reaching(program, name, loop.body[0]).definitions
        before = [node for node in origin if not syntax.contains(loop, node)]
        inner = [node for node in origin if node not in before]
        initial = syntax.assigned_value(before[0]) if len(before) == 1 else None
        final = inner[0] if len(inner) == 1 and on_every_pass(inner[0], loop) else None
        if before and inner:
            last = final if isinstance(final, ast.Name) else None
            found.append(Carried(name, initial, frozenset(origin), frozenset(origin), last))
    return found


def _loop_vars(program: Program, call: ast.Call) -> list[Carried]:
    test, body = _given(program, call, "cond", 0), _given(program, call, "body", 1)
    given = arguments.argument(program, call, "loop_vars", 2)
    initial = dataflow.expression_for(program, given) if given else None
    if test is None or body is None or not isinstance(initial, ast.Tuple | ast.List):
        return []
    names = [[a for a in f.args.args if a.arg != scopes.receiver(f)] for f in (body, test)]
    finals = getattr(_returned(program, body), "elts", [])
    if any(isinstance(node, ast.Starred) for node in (*initial.elts, *finals)):
        return []
    return [
        Carried(
            parameter.arg,
            first,
            frozenset([parameter]),
            frozenset(names[1][index : index + 1]),
            finals[index] if len(finals) == len(initial.elts) else None,
        )
        for index, (parameter, first) in enumerate(zip(names[0], initial.elts, strict=False))
    ]


def on_every_pass(node: ast.AST, body: Function | syntax.Loop) -> bool:
    """Is the node evaluated just once in each pass that another one follows?"""
    if not isinstance(body, syntax.Loop):
        return flow.runs_once(node, body)
    first, scope = body.body[0], scopes.running_scope(body)
    if flow.is_conditional(node) or flow.loops_around(node)[:1] != [body]:
        return False
    graph = flow.flow_of(scope)
    step, head = graph.step_of(node), body if isinstance(body, ast.While) else body.target
    skipping = graph.after(first, lambda s: s is step or not syntax.contains(body.body, s))
    return step is first or head not in skipping


def number(program: Program, node: ast.expr | None) -> int | float | None:
    """Returns the value of `0`, `tf.constant(0)`, `tf.zeros(())` or a name for one."""
    node = dataflow.expression_for(program, node) if node else None
    if symbols.called(program, node, "tf.zeros"):
        return 0
    if symbols.called(program, node, "tf.constant", "tf.convert_to_tensor"):
        assert isinstance(node, ast.Call)
        return number(program, arguments.argument(program, node, "value", 0))
    value = syntax.literal(node)
    return value if type(value) in (int, float) else None


def addends(
    program: Program, node: ast.expr | None, origin: frozenset[ast.AST], depth: int = 6
) -> list[ast.expr] | None:
    """Returns what an expression or a target adds to a variable's value from the start of a pass.

    That is `[]` for `t`, and `[1, k]` for `j + k` after `j = t + 1`. It is None for any other form.
    """
    if isinstance(node, ast.Name) and syntax.is_store(node):
        update = syntax.parent(node)
        if not isinstance(update, ast.AugAssign):
            return addends(program, syntax.assigned_value(node), origin, depth)
        earlier = _addends_of_name(program, node, origin, depth)
        is_sum = earlier is not None and isinstance(update.op, ast.Add)
        return [*(earlier or ()), update.value] if is_sum else None
    if isinstance(node, ast.Name):
        return _addends_of_name(program, node, origin, depth)
    sides: list[ast.expr] = []
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        sides = [node.left, node.right]
    elif isinstance(node, ast.Call) and symbols.called(program, node, "tf.add"):
        sides = _operands(program, node)
    for base, amount in (sides, sides[::-1]) if len(sides) == 2 else ():
        if (earlier := addends(program, base, origin, depth)) is not None:
            return [*earlier, amount]
    return None


def _addends_of_name(
    program: Program, name: ast.Name, origin: frozenset[ast.AST], depth: int
) -> list[ast.expr] | None:
    found = dataflow.definitions(program, name)
    if found and set(found) == origin:
        return []
    if len(found) != 1 or not depth or not isinstance(found[0], ast.Name):
        return None
    return addends(program, found[0], origin, depth - 1)


def _operands(program: Program, call: ast.Call) -> list[ast.expr]:
    given = (arguments.argument(program, call, name, i) for i, name in enumerate("xy"))
    return [node for node in given if node]


def offset(program: Program, node: ast.expr | None, variable: Carried | None) -> int | None:
    """Returns `k` if the expression is the variable's value at the start of a pass, plus `k`."""
    added = addends(program, node, variable.origin) if variable else None
    amounts = [number(program, part) for part in added or ()]
    whole = [amount for amount in amounts if isinstance(amount, int) and amount >= 0]
    return sum(whole) if added is not None and whole == amounts else None


def count(program: Program, loop: AnyLoop) -> Count | None:
    """Returns how a loop counts its passes, by the counter that has a limit if there is one."""
    if isinstance(loop, ast.For):
        found = [_count_of_for(program, loop)]
    else:
        found = [_count_by(program, loop, variable) for variable in carried(program, loop)]
    best = max(filter(None, found), key=lambda each: each.limit is not None, default=None)
    jumps = flow.jumps_out(loop.body) if isinstance(loop, syntax.Loop) else ()
    cut_short = any(jumps) or option(program, loop, "maximum_iterations")
    return best._replace(exact=False) if best and cut_short else best


def _count_of_for(program: Program, loop: ast.For) -> Count | None:
    rows, target = loop.iter, loop.target
    api = symbols.called(program, rows, "range", "tf.range", "enumerate", "zip")
    if api is None or not isinstance(rows, ast.Call):
        return Count(None, 0, Limit(rows, "length"), True)
    if api.endswith("range"):
        names = enumerate(("start", "limit", "delta"))
        first, last, step = (arguments.argument(program, rows, name, i) for i, name in names)
        start, end = number(program, first) if last else 0, last or first
        if step or end is None or not isinstance(start, int) or start < 0:
            return None
        limit = Limit(end)
    elif api == "enumerate" and len(rows.args) == 1 and not rows.keywords:
        start, limit, target = 0, Limit(rows.args[0], "length"), syntax.targets(loop)[0]
    else:
        return None
    counter = Carried(syntax.text(target), None, frozenset([target]), frozenset(), None)
    return Count(counter, start, limit, True)


def _count_by(program: Program, loop: AnyLoop, variable: Carried) -> Count | None:
    start, step = number(program, variable.initial), offset(program, variable.final, variable)
    if not isinstance(start, int) or start < 0 or not step:
        return None
    limit, test = limit_of(program, loop, variable), condition(program, loop)
    is_all = limit is not None and test is not None and len(_clauses(program, test)) == 1
    return Count(variable, start, limit, is_all and step == 1)


def limit_of(program: Program, loop: AnyLoop, variable: Carried) -> Limit | None:
    """Returns what the loop's condition keeps a variable below, if the loop cannot change that."""
    test = condition(program, loop)
    for clause in _clauses(program, test) if test else ():
        limit = _upper_limit(program, clause, variable.tested)
        if limit and is_invariant(program, loop, limit.node):
            return limit
    return None


def _clauses(program: Program, test: ast.expr) -> list[ast.expr]:
    """Returns conditions that must all hold."""
    parts: list[ast.expr] = []
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        parts = test.values
    elif isinstance(test, ast.BinOp) and isinstance(test.op, ast.BitAnd):
        parts = [test.left, test.right]
    elif isinstance(test, ast.Call) and symbols.called(program, test, "tf.logical_and"):
        parts = _operands(program, test)
    return [clause for part in parts for clause in _clauses(program, part)] or [test]


def _upper_limit(program: Program, clause: ast.expr, tested: frozenset[ast.AST]) -> Limit | None:
    if isinstance(clause, ast.Call) and symbols.called(program, clause, "tf.reduce_any"):
        given = arguments.argument(program, clause, "input_tensor", 0)
        found = _upper_limit(program, given, tested) if given else None
        return found._replace(measure="largest") if found else None
    relation: type[ast.cmpop]
    if isinstance(clause, ast.Compare) and len(clause.ops) == 1:
        relation, sides = type(clause.ops[0]), [clause.left, clause.comparators[0]]
    elif isinstance(clause, ast.Call) and (api := symbols.called(program, clause, *_RELATIONS)):
        relation, sides = _RELATIONS[api], _operands(program, clause)
    else:
        return None
    if relation not in _RELATIONS.values() or len(sides) != 2:
        return None
    low, high = sides if relation in (ast.Lt, ast.LtE) else sides[::-1]
    if addends(program, low, tested) != []:
        return None
    return Limit(high, inclusive=relation in (ast.LtE, ast.GtE))


def is_invariant(program: Program, loop: AnyLoop, node: ast.expr) -> bool:
    """Has an expression in a loop the same value on every pass, and just before the loop too?"""
    if (body := body_of(program, loop)) is None or not effects.is_pure(program, node):
        return False
    if any(scopes.lookup(n.id, loop) != scopes.variable_of(n) for n in scopes.free_reads(node)):
        return False
    code = list(dict.fromkeys([body, *filter(None, [condition(program, loop)])]))
    read = tensors_in(program, [node, *calls.reachable(program, node)])
    if any(value.kind == "variable" for _, value in read):
        names = {syntax.last_name(name) for name, _ in read}
        for effect in effects.effects(program, code, "op", "unknown"):
            if names & set(map(syntax.last_name, syntax.walk(effect.node))):
                return False
    return effects.interference(program, code, node) is None


def indexed_lengths(program: Program, loop: AnyLoop, counter: Carried | None) -> Iterator[Limit]:
    """Yields the length of each axis that the counter indexes on every pass, as in `x[:, t]`."""
    body = body_of(program, loop)
    for item in syntax.find(body, ast.Subscript) if body else ():
        indices = item.slice.elts if isinstance(item.slice, ast.Tuple) else [item.slice]
        for axis, index in enumerate(indices):
            if offset(program, index, counter) is not None:
                always = body and flow.runs_once(item, body)
                if always and is_invariant(program, loop, item.value):
                    yield Limit(item.value, "length", axis)
            if not isinstance(index, ast.Slice) and type(syntax.literal(index)) is not int:
                break


def options_call(program: Program, loop: AnyLoop) -> ast.Call | None:
    """Returns the call that holds a graph loop's options: `tf.while_loop`, or AutoGraph's own."""
    if isinstance(loop, ast.Call):
        return loop
    first = getattr(loop.body[0], "value", None)
    is_options = symbols.called(program, first, "tf.autograph.experimental.set_loop_options")
    return first if is_options else None


def option(program: Program, loop: AnyLoop, name: str) -> ast.expr | None:
    """Returns what a graph loop is given for an option, such as `maximum_iterations`."""
    call = options_call(program, loop)
    given = arguments.argument(program, call, name) if call else None
    return None if syntax.is_none(given) else given
