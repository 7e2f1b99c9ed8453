"""Reads from a loop's source how many times it can run."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from tfdebug_ext.edits import names
from tfdebug_ext.edits.syntax import (
    Definition,
    Syntax,
    argument,
    constant,
    find,
    last_name,
    names_in,
    parameters,
    stores,
)
from tfdebug_ext.model.probe import Probe

LoopNode = ast.For | ast.While | ast.Call
Body = Definition | ast.Lambda | ast.For | ast.While


@dataclass(frozen=True)
class Count:
    """A counter that starts at 0 or more and rises by at least 1 while it is below `limit`."""

    body: Body
    counter: str | None
    """As the body spells it. None for a loop straight over a tensor."""
    start: int | None
    limit: str | None
    """An int32 expression that holds just before the loop. `{tf}` stands for TensorFlow."""
    reads: frozenset[str]
    exact: bool
    """The counter takes every value from `start` up to the limit."""
    step_line: int | None = None
    """Where the body raises the counter, unless that comes after everything else."""

    def limit_text(self, tf: str) -> str | None:
        return self.limit and self.limit.replace("{tf}", tf)


def while_loop_call(syntax: Syntax, line: int, probe: Probe) -> ast.Call | None:
    calls = syntax.calls_at(line)
    loops = (c for c in calls if names.is_call_of(syntax, c, probe, "tensorflow", *_WHILE_LOOP))
    return next(loops, None)


_WHILE_LOOP = ("while_loop", "while_loop_v2")


def count_of(syntax: Syntax, loop: LoopNode, probe: Probe) -> Count | None:
    if isinstance(loop, ast.Call):
        return _functional(syntax, loop, probe)
    found = _for(syntax, loop, probe) if isinstance(loop, ast.For) else _while(syntax, loop)
    leaves_early = any(isinstance(n, ast.Break | ast.Continue | ast.Return) for n in ast.walk(loop))
    return replace(found, exact=False) if found and leaves_early else found


def _for(syntax: Syntax, loop: ast.For, probe: Probe) -> Count | None:
    rows, target, callee = loop.iter, loop.target, None
    if isinstance(rows, ast.Call):
        symbol = names.resolve(syntax, rows.func, probe)
        callee = symbol.name if symbol else last_name(rows.func)
    reads = frozenset(names_in(rows))
    if isinstance(rows, ast.Call) and callee == "range":
        if not 1 <= len(rows.args) <= 2 or rows.keywords or not isinstance(target, ast.Name):
            return None
        start = integer(syntax, rows.args[0], loop) if len(rows.args) == 2 else 0
        if start is None:
            return None
        return Count(loop, target.id, start, syntax.text(rows.args[-1]), reads, exact=True)
    counter = None
    if isinstance(rows, ast.Call) and callee == "enumerate":
        if len(rows.args) != 1 or rows.keywords or not isinstance(target, ast.Tuple):
            return None
        rows, counter = rows.args[0], last_name(target.elts[0])
    elif callee == "zip":
        return None
    return Count(loop, counter, 0, f"{{tf}}.shape({syntax.text(rows)})[0]", reads, exact=True)


def _while(syntax: Syntax, loop: ast.While) -> Count | None:
    changed = {n.id for n in find(loop, ast.Name) if isinstance(n.ctx, ast.Store)}
    for name in sorted(changed, key=lambda name: name not in names_in(loop.test)):
        first = latest_value(syntax, name, loop)
        step = increment(syntax, loop, name)
        if first and step and not find(loop, ast.Continue):
            found = _count(syntax, loop, loop, name, name, first, step, loop.test, changed)
            if found:
                return found
    return None


def _functional(syntax: Syntax, call: ast.Call, probe: Probe) -> Count | None:
    test, body = (
        _callable(syntax, argument(call, i, n), call) for i, n in enumerate(("cond", "body"))
    )
    initial = argument(call, 2, "loop_vars")
    if isinstance(initial, ast.Name):
        initial = latest_value(syntax, initial.id, call)
    if test is None or body is None or not isinstance(initial, ast.Tuple | ast.List):
        return None
    condition, results = _returned(test), _returned(body)
    if condition is None or not isinstance(results, ast.Tuple | ast.List):
        return None
    hidden = {*parameters(test), *(n.id for n in find(test, ast.Name) if stores(test, n.id))}
    columns = zip(parameters(test), parameters(body), initial.elts, results.elts, strict=False)
    for tested, name, first, result in columns:
        step: tuple[int, int | None] | None
        step = increment(syntax, body, name) if last_name(result) == name else None
        if (amount := _added(result, name)) and not stores(body, name):
            step = (amount, None)
        if step and (
            found := _count(syntax, call, body, name, tested, first, step, condition, hidden)
        ):
            return found
    return None


def _count(
    syntax: Syntax,
    loop: LoopNode,
    body: Body,
    name: str,
    tested: str,
    first: ast.expr,
    step: tuple[int, int | None],
    test: ast.expr,
    changing: set[str],
) -> Count | None:
    if (start := integer(syntax, first, loop)) is None:
        return None
    clauses = _clauses(test)
    for clause in clauses:
        if (found := _upper_limit(syntax, clause, tested)) and not names_in(found[1]) & changing:
            limit = found[0]
            if _has_dtype(syntax, first, loop):
                limit = f"{{tf}}.cast({limit}, {{tf}}.int32)"
            exact = len(clauses) == 1 and step[0] == 1
            return Count(body, name, start, limit, frozenset(names_in(found[1])), exact, step[1])
    return Count(body, name, start, None, frozenset(), False, step[1])


def _clauses(test: ast.expr) -> list[ast.expr]:
    """Conditions that must all hold."""
    parts: list[ast.expr] = []
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        parts = test.values
    elif isinstance(test, ast.BinOp) and isinstance(test.op, ast.BitAnd):
        parts = [test.left, test.right]
    elif isinstance(test, ast.Call) and last_name(test.func) == "logical_and":
        parts = test.args
    return [clause for part in parts for clause in _clauses(part)] or [test]


def _upper_limit(syntax: Syntax, clause: ast.expr, counter: str) -> tuple[str, ast.expr] | None:
    if isinstance(clause, ast.Call) and last_name(clause.func) == "reduce_any" and clause.args:
        found = _upper_limit(syntax, clause.args[0], counter)
        return found and (f"{{tf}}.reduce_max({found[0]})", found[1])
    if isinstance(clause, ast.Compare) and len(clause.ops) == 1:
        relation, sides = type(clause.ops[0]).__name__, [clause.left, clause.comparators[0]]
    elif isinstance(clause, ast.Call) and len(clause.args) == 2:
        spelled = {"less": "Lt", "less_equal": "LtE", "greater": "Gt", "greater_equal": "GtE"}
        relation, sides = spelled.get(last_name(clause.func) or "", ""), clause.args
    else:
        return None
    low, high = sides if relation.startswith("Lt") else sides[::-1]
    if not relation.startswith(("Lt", "Gt")) or not isinstance(low, ast.Name) or low.id != counter:
        return None
    return plus(syntax.text(high), int(relation.endswith("E"))), high


def plus(expression: str, amount: int) -> str:
    if not amount:
        return expression
    loose = (ast.IfExp, ast.BoolOp, ast.Compare, ast.NamedExpr)
    if isinstance(ast.parse(f"({expression.replace('{tf}', 'tf')})", mode="eval").body, loose):
        expression = f"({expression})"
    return f"{expression} + {amount}"


def _added(node: ast.expr, name: str) -> int | None:
    """`k` for `name + k`."""
    sides: list[ast.expr] = []
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        sides = [node.left, node.right]
    elif isinstance(node, ast.Call) and last_name(node.func) == "add":
        sides = node.args
    for counter, amount in (sides, sides[::-1]) if len(sides) == 2 else ():
        number = constant(amount)
        if isinstance(counter, ast.Name) and counter.id == name and type(number) is int:
            return number if number > 0 else None
    return None


def offset(index: ast.expr, counter: str | None) -> int | None:
    """`k` for an index that is `counter + k`."""
    if counter is None:
        return None
    return 0 if isinstance(index, ast.Name) and index.id == counter else _added(index, counter)


def increment(syntax: Syntax, block: ast.AST, name: str) -> tuple[int, int] | None:
    """The amount and line of the block's only change to `name`, if that always raises it."""
    changes = stores(block, name)
    statement = syntax.statement_of(changes[0]) if len(changes) == 1 else None
    if statement is None or syntax.parent(statement) is not block:
        return None
    value: ast.expr | None = None
    if isinstance(statement, ast.AugAssign):
        value = ast.BinOp(changes[0], statement.op, statement.value)
    elif isinstance(statement, ast.Assign):
        value = _assigned(statement, changes[0])
    amount = _added(value, name) if value else None
    return (amount, statement.lineno) if amount else None


def _assigned(statement: ast.Assign, target: ast.Name) -> ast.expr | None:
    for whole in statement.targets:
        if whole is target:
            return statement.value
        if isinstance(whole, ast.Tuple) and isinstance(statement.value, ast.Tuple):
            pairs = zip(whole.elts, statement.value.elts, strict=False)
            return next((value for name, value in pairs if name is target), None)
    return None


def latest_value(syntax: Syntax, name: str, before: ast.expr | ast.stmt) -> ast.expr | None:
    """What the last assignment above gave to a local name, if that assignment is sure to run."""
    scope = syntax.scope_of(before)
    line = syntax.statement_of(before).lineno
    earlier = [n for n in stores(scope, name) if n.lineno < line and syntax.scope_of(n) is scope]
    statement = syntax.statement_of(earlier[-1]) if earlier else None
    if not isinstance(statement, ast.Assign):
        return None
    block = syntax.parent(statement)
    sure = isinstance(block, ast.With) or syntax.contains(block, before)
    return _assigned(statement, earlier[-1]) if sure else None


def _literal(syntax: Syntax, node: ast.expr | None, at: LoopNode) -> ast.expr | None:
    return latest_value(syntax, node.id, at) if isinstance(node, ast.Name) else node


def integer(syntax: Syntax, node: ast.expr | None, at: LoopNode) -> int | None:
    """The value of `0`, `tf.constant(0)` or a name for one, if it is not negative."""
    node = _literal(syntax, node, at)
    if isinstance(node, ast.Call) and last_name(node.func) == "zeros":
        return 0
    if isinstance(node, ast.Call) and last_name(node.func) in ("constant", "convert_to_tensor"):
        node = node.args[0] if node.args else None
    number = constant(node)
    return number if type(number) is int else None


def _has_dtype(syntax: Syntax, first: ast.expr, at: LoopNode) -> bool:
    node = _literal(syntax, first, at)
    dtype = argument(node, 1, "dtype") if isinstance(node, ast.Call) else None
    return dtype is not None and "int32" not in syntax.text(dtype)


def _callable(
    syntax: Syntax, node: ast.expr | None, at: ast.Call
) -> Definition | ast.Lambda | None:
    if isinstance(node, ast.Name):
        scope = syntax.scope_of(at)
        defined = [f for f in find(scope, ast.FunctionDef) if f.name == node.id]
        local = [f for f in defined if syntax.scope_of(f) is scope]
        node = latest_value(syntax, node.id, at)
        if len(local) == 1 and node is None:
            return local[0]
    return node if isinstance(node, ast.Lambda) else None


def _returned(function: Definition | ast.Lambda) -> ast.expr | None:
    if isinstance(function, ast.Lambda):
        return function.body
    returns = find(function, ast.Return)
    return returns[0].value if len(returns) == 1 else None


def always_runs(syntax: Syntax, node: ast.AST, body: Body) -> bool:
    """Is the node evaluated on every pass that gets as far as its statement?"""
    for ancestor in syntax.ancestors(node):
        if ancestor is body:
            return True
        if isinstance(ancestor, _CONDITIONAL):
            return False
    return False


_CONDITIONAL = (
    *(ast.If, ast.IfExp, ast.BoolOp, ast.For, ast.While, ast.Try, ast.Match),
    *(ast.Lambda, ast.FunctionDef, ast.ListComp, ast.GeneratorExp),
)
