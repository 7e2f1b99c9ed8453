"""Which variable a name refers to, by Python's own symbol tables."""

from __future__ import annotations

import ast
import symtable
import textwrap
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from tfdebug_ext.analysis import syntax
from tfdebug_ext.analysis.syntax import Comprehension, Function, Nodes

Scope = ast.Module | ast.ClassDef | Function | Comprehension


class Variable(NamedTuple):
    """A Python variable. All cells share their globals, and each file has its own."""

    name: str
    scope: Scope | None
    """None for a global."""
    file: str | None = None


def scope_of(node: ast.AST) -> Scope:
    """Returns the scope in which the node is evaluated.

    A function's decorators and defaults, and a comprehension's first iterable, belong outside it.
    """
    path = [node]
    for outer in syntax.ancestors(node):
        if isinstance(outer, Comprehension):
            inside = outer.generators[0].iter not in path
        elif isinstance(outer, Function | ast.ClassDef):
            body = outer.body if isinstance(outer.body, list) else [outer.body]
            inside = path[-1] in body or (isinstance(node, ast.arg) and len(path) == 2)
        else:
            inside = False
        if inside and isinstance(outer, Scope):
            return outer
        path.append(outer)
    return syntax.root(node)


def running_scope(node: ast.AST) -> ast.Module | ast.ClassDef | Function:
    """Returns the function, class or cell whose run evaluates the node, past any comprehension."""
    scope = scope_of(node)
    return running_scope(scope) if isinstance(scope, Comprehension) else scope


def bound_name(node: ast.AST) -> str | None:
    """Returns the name that this very node binds: a target, parameter, definition or import."""
    if isinstance(node, ast.Name):
        return node.id if syntax.is_store(node) else None
    if isinstance(node, ast.arg):
        return node.arg
    if isinstance(node, ast.alias):
        return (node.asname or node.name).partition(".")[0]
    return getattr(node, "name", None)


def is_read(node: ast.AST) -> bool:
    """Is the node's value read? The target of `+=` is both read and bound."""
    updated = isinstance(outer := syntax.parent(node), ast.AugAssign) and outer.target is node
    return updated or isinstance(getattr(node, "ctx", None), ast.Load)


@syntax.cached
def local_names(scope: Scope) -> frozenset[str]:
    """Returns the names that are local to a scope."""
    if isinstance(scope, ast.Module):
        return frozenset()
    if isinstance(scope, Comprehension):
        targets = (clause.target for clause in scope.generators)
        return frozenset(name.id for name in syntax.find(targets, ast.Name))
    # The scope is compiled alone, inside a function that binds what it declares `nonlocal`.
    outer = {name for node in syntax.find(scope, ast.Nonlocal) for name in node.names}
    alone = ast.unparse(_Generators().visit(ast.parse(ast.unparse(scope))))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        wrapper = f"def _({', '.join(outer)}):\n{textwrap.indent(alone, ' ')}"
        table = symtable.symtable(wrapper, "<scope>", "exec").get_children()[-1].get_children()[-1]
    return frozenset(symbol.get_name() for symbol in table.get_symbols() if symbol.is_local())


class _Generators(ast.NodeTransformer):
    """From Python 3.12 on, only a generator's variables stay out of the table around it."""

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp) -> ast.AST:
        made = ast.Tuple([node.key, node.value]) if isinstance(node, ast.DictComp) else node.elt
        return self.generic_visit(ast.GeneratorExp(made, node.generators))

    visit_SetComp = visit_DictComp = visit_ListComp


def lookup(name: str, at: ast.AST) -> Variable:
    """Returns the variable that a name would refer to in the place of this node."""
    scope = own = scope_of(at)
    while not isinstance(scope, ast.Module):
        if name in local_names(scope) and (scope is own or not isinstance(scope, ast.ClassDef)):
            return Variable(name, scope)
        if name in _declared_global(scope):
            break
        scope = scope_of(scope)
    return Variable(name, None, syntax.source_of(at).file)


@syntax.cached
def _declared_global(scope: Scope) -> frozenset[str]:
    own = (node for node in syntax.find(scope, ast.Global) if scope_of(node) is scope)
    return frozenset(name for node in own for name in node.names)


@syntax.cached
def variable_of(node: ast.AST) -> Variable:
    """Returns the variable that a name reads, or that a node binds."""
    return lookup(node.id if isinstance(node, ast.Name) else bound_name(node) or "", node)


@syntax.cached
def occurrences(tree: ast.Module) -> dict[str, list[ast.AST]]:
    """Returns, by name, every node of a source that reads or binds it, in the order of the text."""
    found: dict[str, list[ast.AST]] = {}
    for node in syntax.find(tree, ast.AST):
        if name := node.id if isinstance(node, ast.Name) else bound_name(node):
            found.setdefault(name, []).append(node)
    return found


def free_reads(nodes: Nodes) -> Iterator[ast.Name]:
    """Yields the names that the code reads from scopes that are not inside it."""
    nodes = [nodes] if isinstance(nodes, ast.AST) else list(nodes)
    for name in filter(is_read, syntax.find(nodes, ast.Name)):
        if not _is_inner(name, nodes):
            yield name


def free_names(nodes: Nodes) -> set[str]:
    return {name.id for name in free_reads(nodes)}


def outer_bindings(nodes: Nodes) -> Iterator[ast.AST]:
    """Yields the nodes by which the code binds variables of scopes that are not inside it."""
    nodes = [nodes] if isinstance(nodes, ast.AST) else list(nodes)
    for node in syntax.find(nodes, ast.AST):
        if bound_name(node) and not _is_inner(node, nodes):
            yield node


def bound_names(nodes: Nodes) -> set[str]:
    return {variable_of(node).name for node in outer_bindings(nodes)}


def _is_inner(node: ast.AST, region: list[ast.AST]) -> bool:
    scope = variable_of(node).scope
    return scope is not None and syntax.contains(region, scope)


def receiver(function: Function | None) -> str | None:
    """Returns a method's name for its own object, which is `self` by custom."""
    if not isinstance(function, syntax.Definition):
        return None
    static = "staticmethod" in map(syntax.dotted, function.decorator_list)
    first = [*function.args.posonlyargs, *function.args.args][:1]
    is_method = isinstance(syntax.parent(function), ast.ClassDef) and not static
    return first[0].arg if is_method and first else None


def is_receiver(node: ast.AST | None) -> bool:
    """Is this a method's name for its own object?"""
    if not isinstance(node, ast.Name):
        return False
    scope = variable_of(node).scope
    return isinstance(scope, Function) and receiver(scope) == node.id


# These two also take code that was put together from parts, and belongs to no source.


def reads_of(node: ast.AST) -> frozenset[str]:
    """Returns the names that code reads, in whatever scope."""
    updated = (update.target for update in syntax.find(node, ast.AugAssign))
    loaded = (name for name in syntax.find(node, ast.Name) if not syntax.is_store(name))
    return frozenset(name.id for name in (*loaded, *updated) if isinstance(name, ast.Name))


def writes_of(node: ast.AST) -> frozenset[str]:
    """Returns the names that code binds in its own scope."""
    if isinstance(node, ast.Name | ast.alias | syntax.Definition | ast.ClassDef):
        is_deleted = isinstance(getattr(node, "ctx", None), ast.Del)
        return frozenset(filter(None, [None if is_deleted else bound_name(node)]))
    inner = () if isinstance(node, ast.Lambda | ast.comprehension) else ast.iter_child_nodes(node)
    return frozenset().union(*map(writes_of, inner))
