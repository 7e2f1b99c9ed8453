"""Reads an `if`, a conditional expression, `tf.cond` and `tf.switch_case` as one kind of tree."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from tfdebug_ext.analysis import arguments, dataflow, flow, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.source import Frame
from tfdebug_ext.refactor import conditions
from tfdebug_ext.refactor.refusal import Refusal

Branching = ast.If | ast.IfExp | ast.Call


class Arm(NamedTuple):
    steps: list[ast.stmt]
    end: ast.expr | Choice | None
    """What follows the steps: the value that is given, a further choice, or the code below."""

    @property
    def code(self) -> list[ast.AST]:
        """The arm's own code, without a further choice."""
        return [*self.steps, self.end] if isinstance(self.end, ast.expr) else [*self.steps]


class Choice(NamedTuple):
    test: ast.expr
    yes: Arm
    no: Arm
    case: int | None = None
    """For `tf.switch_case`, the number that `test` must be."""

    def arms(self) -> Iterator[Arm]:
        """Yields the arms at all depths."""
        for arm in (self.yes, self.no):
            yield arm
            if isinstance(arm.end, Choice):
                yield from arm.end.arms()

    @property
    def tests(self) -> list[ast.expr]:
        return [self.test, *(arm.end.test for arm in self.arms() if isinstance(arm.end, Choice))]

    @property
    def code(self) -> list[ast.AST]:
        return [node for arm in self.arms() for node in arm.code]

    def binds(self, name: str) -> bool:
        """Does every way through it bind the name?"""
        return all(
            name in scopes.bound_names(arm.steps)
            or (isinstance(arm.end, Choice) and arm.end.binds(name))
            for arm in (self.yes, self.no)
        )


def is_choice(program: Program, node: ast.AST | None) -> bool:
    """Is this an expression that chooses by a tensor?"""
    if isinstance(node, ast.IfExp):
        return not conditions.is_python(program, node.test)
    return bool(symbols.called(program, node, "tf.cond", "tf.switch_case"))


def at(program: Program, frame: Frame) -> list[Branching]:
    """Returns the branches on a line that choose by a tensor: expressions, outer first, or `if`."""
    found: list[Branching] = [
        node
        for node in syntax.nodes_at(frame, ast.expr)
        if isinstance(node, Branching) and is_choice(program, node)
    ]
    statement = syntax.statement_at(frame)
    around = (statement, syntax.parent(statement)) if statement else ()
    return found or [
        node for node in around if isinstance(node, ast.If) and frame.line in syntax.own_lines(node)
    ]


def region(node: ast.If) -> list[ast.stmt]:
    """Returns the `if`, and the statements below it if an early `return` makes them an arm."""
    block = syntax.siblings(node)
    is_early = any(flow.jumps_out([node])) and _falls_through([node])
    return block[block.index(node) :] if is_early else [node]


def _falls_through(statements: list[ast.stmt]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return _falls_through(last.body) or _falls_through(last.orelse)
    return not isinstance(last, ast.Return)


def read(program: Program, node: Branching) -> Choice:
    """Returns the tree of a branch, or refuses one whose arms cannot be told."""
    if isinstance(node, ast.If):
        found = _if(program, node, region(node)[1:])
        if len({arm.end is None for arm in found.arms() if not isinstance(arm.end, Choice)}) > 1:
            raise Refusal(f"only some ways through the `if` on line {node.lineno} return a value")
        return found
    if isinstance(node, ast.IfExp):
        return Choice(node.test, _value(program, node.body), _value(program, node.orelse))
    if symbols.called(program, node, "tf.cond"):
        test, yes, no = _given(program, node, "pred", "true_fn", "false_fn")
        return Choice(test, _function(program, yes), _function(program, no))
    index, cases = _given(program, node, "branch_index", "branch_fns")
    listed = getattr(cases, "elts", [])
    if isinstance(cases, ast.Dict) and [*map(syntax.literal, cases.keys)] == [
        *range(len(cases.keys))
    ]:
        listed = cases.values
    functions = [*listed, *filter(None, [arguments.argument(program, node, "default", 2)])]
    if not listed or len(functions) < 2:
        raise Refusal(f"the cases of {syntax.brief(node)} are not written out in it")
    arm = _function(program, functions.pop())
    while functions:
        found = Choice(index, _function(program, functions.pop()), arm, len(functions))
        arm = Arm([], found)
    return found


def _given(program: Program, call: ast.Call, *names: str) -> Iterator[ast.expr]:
    for position, name in enumerate(names):
        node = arguments.argument(program, call, name, position)
        if node is None or not syntax.contains(call, node):
            raise Refusal(f"the arguments of {syntax.brief(call)} are put together elsewhere")
        yield node


def _if(program: Program, node: ast.If, rest: list[ast.stmt]) -> Choice:
    arms = (node.body, node.orelse)
    if rest and all(map(_falls_through, arms)):
        raise Refusal(f"both arms of the `if` on line {node.lineno} may go on to the code below it")
    yes, no = (_block(program, [*arm, *rest] if _falls_through(arm) else arm) for arm in arms)
    return Choice(node.test, yes, no)


def _block(program: Program, statements: list[ast.stmt]) -> Arm:
    for index, statement in enumerate(statements):
        steps, jumps = statements[:index], any(flow.jumps_out([statement]))
        if isinstance(statement, ast.Return) and statement.value:
            return Arm(steps, _value(program, statement.value).end)
        if isinstance(statement, ast.If) and (jumps or statement is statements[-1]):
            return Arm(steps, _if(program, statement, statements[index + 1 :]))
        if jumps:
            raise Refusal(f"line {statement.lineno} leaves the branch with no value")
    return Arm([step for step in statements if not isinstance(step, ast.Pass)], None)


def _value(program: Program, node: ast.expr) -> Arm:
    if isinstance(node, Branching) and is_choice(program, node):
        return Arm([], read(program, node))
    return Arm([], node)


def _function(program: Program, node: ast.expr) -> Arm:
    """Reads a lambda, or a plain function that is defined nearby for this use alone."""
    if isinstance(node, ast.Lambda) and not syntax.parameters(node):
        return _value(program, node.body)
    match dataflow.definitions(program, node) if isinstance(node, ast.Name) else []:
        case [ast.FunctionDef(decorator_list=[]) as function] if not syntax.parameters(function):
            is_near = scopes.scope_of(function) is scopes.running_scope(syntax.statement_of(node))
            if is_near and dataflow.uses(program, function) == [node]:
                return _block(program, syntax.body_of(function))
    raise Refusal(f"the arm {syntax.brief(node)} is defined somewhere else")
