"""The statements that the kernel has run, with the names that each reads, binds and calls."""

from __future__ import annotations

import ast
import copy
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfdebug_ext.analysis.scopes import reads_of, writes_of
from tfdebug_ext.analysis.syntax import (
    Comprehension,
    Definition,
    find,
    first_name,
    is_store,
    last_name,
    parse,
)
from tfdebug_ext.model.source import Source
from tfdebug_ext.repair.files import shown

Defined = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
LOOPS = (ast.For, ast.AsyncFor, ast.While)
ADDING = frozenset({"append", "extend", "insert", "add"})
_TIME = re.compile(r"^(\s*(?:[\w.,\s]+=\s*)?)%time\s+(?:--no-raise-error\s+)?")


@dataclass(frozen=True, eq=False)
class Statement:
    source: Source
    node: ast.stmt
    within: tuple[ast.With, ...] = ()
    """Scopes such as `with strategy.scope():`, which are entered again around it."""

    @cached_property
    def whole(self) -> ast.stmt:
        node = self.node
        for scope in reversed(self.within):
            node = ast.copy_location(ast.With(scope.items, [node]), scope)
        return node

    @cached_property
    def binds(self) -> frozenset[str]:
        deleted = [self.node] if isinstance(self.node, ast.Delete) else []
        names = (t.id for node in deleted for t in node.targets if isinstance(t, ast.Name))
        return writes_of(self.node) | frozenset(names)

    @cached_property
    def reads(self) -> frozenset[str]:
        """A definition reads its names only when it is called."""
        return frozenset() if isinstance(self.node, Defined) else reads_of(self.whole)

    @cached_property
    def subject(self) -> str | None:
        """`model`, in `model.compile(...)` and in `model.layers[0].trainable = False`."""
        match self.node:
            case ast.Expr(ast.Call(ast.Attribute() as node)):
                return getattr(first_name(node), "id", None)
            case ast.Assign([ast.Attribute() | ast.Subscript() as target]):
                return getattr(first_name(target), "id", None)
        return None

    @property
    def method(self) -> str | None:
        """`compile`, in `model.compile(...)`. A list's `append` counts only on its own name."""
        match self.node:
            case ast.Expr(ast.Call(ast.Attribute(owner, name))):
                return name if isinstance(owner, ast.Name) or name in ("compile", "build") else None
        return None

    @cached_property
    def key(self) -> str:
        """Equal for equal code. Definitions inside it are followed apart, and left out."""
        return ast.dump(_Blank().visit(copy.deepcopy(self.whole)))

    @property
    def label(self) -> str:
        text, _, rest = ast.unparse(self.node).replace("`", "'").partition("\n")
        more = len(text) > 60 or bool(rest)
        return f"{shown(self.source.label)}, line {self.node.lineno}, `{text[:60]}{'…' * more}`"


class _Blank(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        return ast.Name(node.name) if isinstance(node, Defined) else self.generic_visit(node)


def as_run(source: Source) -> ast.Module:
    """Returns the tree, with the statement that each `%time` runs in the magic's place."""
    tree, lines = parse(source) or ast.Module([], []), list(source.lines)
    for index in (node.lineno - 1 for node in ast.walk(tree) if isinstance(node, ast.Pass)):
        lines[index] = _TIME.sub(r"\1", lines[index])
    if lines == list(source.lines):
        return tree
    return parse(replace(source, text="".join(lines))) or tree


def flatten(
    source: Source, body: Sequence[ast.stmt], within: tuple[ast.With, ...] = ()
) -> Iterator[Statement]:
    for node in body:
        if isinstance(node, ast.With) and not any(item.optional_vars for item in node.items):
            yield from flatten(source, node.body, (*within, node))
        else:
            yield from (Statement(source, part, within) for part in _apart(node))


def _apart(node: ast.stmt) -> list[ast.stmt]:
    """`a, b = f(), g()` as two statements, so that one can run without the other."""
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            spelled = {ast.unparse(part) for value in values for part in find(value, ast.expr)}
            plain = not any(isinstance(part, ast.Starred) for part in (*targets, *values))
            if plain and spelled.isdisjoint(map(ast.unparse, targets)):
                pairs = zip(targets, values, strict=True)
                return [ast.copy_location(ast.Assign([t], value), node) for t, value in pairs]
    return [node]


def definitions(node: ast.AST) -> Iterator[Defined]:
    """Those of this scope, inside its loops and branches too."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Defined):
            yield child
        elif not isinstance(child, ast.expr):
            yield from definitions(child)


def only_in(these: Iterable[Statement], those: Iterable[Statement]) -> list[Statement]:
    spare, found = Counter(statement.key for statement in those), []
    for statement in these:
        spare[statement.key] -= 1
        if spare[statement.key] < 0:
            found.append(statement)
    return found


def call_nodes(node: ast.AST) -> Iterator[ast.Call]:
    if not isinstance(node, Defined | ast.Lambda):
        if isinstance(node, ast.Call):
            yield node
        for child in ast.iter_child_nodes(node):
            yield from call_nodes(child)


def calls(node: ast.AST) -> set[str]:
    """The last names of what running it calls."""
    return {name for call in call_nodes(node) if (name := last_name(call.func))}


def keeping_value(new: Statement, removed: Iterable[Statement]) -> Statement:
    """Where `x = start()` became `x = tf.Variable(start())`, this is `x = tf.Variable(x)`."""
    node = new.node
    if not isinstance(node, ast.Assign) or not isinstance(node.value, ast.Call):
        return new
    for old in (old.node for old in removed if isinstance(old.node, ast.Assign)):
        if ast.dump(old.targets[0]) != ast.dump(node.targets[0]) or not reads_of(old.value):
            continue
        made = copy.deepcopy(node)
        held = ast.parse(ast.unparse(node.targets[0]), mode="eval").body
        for call in find(made, ast.Call):
            if call.args and ast.dump(call.args[0]) == ast.dump(old.value):
                call.args[0] = held
                for part in ast.walk(held):
                    ast.copy_location(part, call)
                return replace(new, node=made)
    return new


def surely_bound(node: ast.stmt) -> frozenset[str]:
    """Returns the names that a statement binds on every way through it."""
    if isinstance(node, ast.With):
        return frozenset().union(*map(writes_of, node.items), *map(surely_bound, node.body))
    if isinstance(node, ast.If):
        body, rest = (frozenset().union(*map(surely_bound, b)) for b in (node.body, node.orelse))
        return body & rest
    return frozenset() if isinstance(node, (*LOOPS, ast.Try, ast.Match)) else writes_of(node)


def read_first(body: Sequence[ast.stmt]) -> set[str]:
    """Returns the names whose earlier values the code may use. Defining a function uses few."""
    read: set[str] = set()
    bound: set[str] = set()
    for node in body:
        read |= _read_first(node) - bound
        bound |= surely_bound(node)
    return read


def _read_first(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.Delete):
        return set().union(*(reads_of(t) for t in node.targets if not isinstance(t, ast.Name)))
    if not isinstance(node, (*LOOPS, ast.If, ast.With, Defined)):
        return _outer_reads(node)
    head = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt)]
    inner = set() if isinstance(node, Definition) else read_first(node.body)
    inner |= read_first(getattr(node, "orelse", ()))
    return inner.difference(*map(writes_of, head)).union(*map(reads_of, head))


def _outer_reads(node: ast.AST) -> set[str]:
    """Returns the names that code reads, less the variables of its own comprehensions."""
    if isinstance(node, ast.Name):
        return set() if is_store(node) else {node.id}
    found = set().union(*map(_outer_reads, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign):
        return found | writes_of(node.target)
    if isinstance(node, Comprehension):
        own = (writes_of(clause.target) for clause in node.generators)
        return found.difference(*own) | _outer_reads(node.generators[0].iter)
    return found


def changed_by(node: ast.stmt) -> set[str]:
    """Returns the names whose objects a statement stores into, and those it declares global."""
    stored = [
        part for part in (*find(node, ast.Attribute), *find(node, ast.Subscript)) if is_store(part)
    ]
    adding = [c.func for c in find(node, ast.Call) if last_name(c.func) in ADDING]
    owners = {getattr(first_name(part), "id", "") for part in (*stored, *adding)}
    return owners.union(*(declared.names for declared in find(node, ast.Global)))
