"""Parses cells and files, and finds the way around their syntax trees.

Each node of a tree from `tree_of` knows its parent and its source, and so where it is.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from itertools import accumulate
from operator import itemgetter
from typing import Any, TypeVar

from tfdebug_ext.model.source import Frame, Location, Source

N = TypeVar("N", bound=ast.AST)
K = TypeVar("K", bound=Hashable)
R = TypeVar("R")
Nodes = ast.AST | Iterable[ast.AST]
Placed = ast.expr | ast.stmt | ast.keyword | ast.arg
Definition = ast.FunctionDef | ast.AsyncFunctionDef
Function = Definition | ast.Lambda
Loop = ast.For | ast.While
Comprehension = ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp
Assignment = ast.Assign | ast.AugAssign | ast.AnnAssign

_CACHES: list[Any] = []
_IPYTHON_LINE = re.compile(r"(\s*)(?:[%!?]|[\w.,\s]+=\s*[%!]|[\w.*]+\?+\s*$)")
_NOT_RUN_HERE = re.compile(r"\s*%%(writefile|file|script|python\d?|bash|sh|markdown|html)\b")
"""Such a cell's body may be valid Python, but defines nothing in the kernel."""


def parse(source: Source) -> ast.Module | None:
    """Returns the tree, with `pass` for each IPython magic, or None if the text is not Python."""
    if _NOT_RUN_HERE.match(source.text):
        return None
    lines = list(source.lines)
    while True:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse("".join(lines))
        except SyntaxError as error:
            index = (error.lineno or 0) - 1
            if not (0 <= index < len(lines) and (magic := _IPYTHON_LINE.match(lines[index]))):
                return None
            continued = lines[index].rstrip().endswith("\\")
            lines[index] = f"{magic[1]}pass\n"
            if continued and index + 1 < len(lines):
                lines[index + 1] = f"{magic[1]}!{lines[index + 1]}"
        except (ValueError, RecursionError):
            return None


def cached(function: Callable[[K], R]) -> Callable[[K], R]:
    """Keeps what a function gives for a source or a node, until `forget`."""
    _CACHES.append(kept := cache(function))
    return kept


def forget() -> None:
    """Lets go of all trees, and of what has been worked out about them."""
    for kept in _CACHES:
        kept.cache_clear()


@cached
def tree_of(source: Source) -> ast.Module:
    """Returns the linked tree. Text that is not Python gives an empty one."""
    tree = parse(source) or ast.Module(body=[], type_ignores=[])
    for node in ast.walk(tree):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, _SHARED):
                vars(child).update(_parent=node, _tree=tree)
    vars(tree).update(_tree=tree, _source=source, _starts=[0, *accumulate(map(len, source.lines))])
    return tree


_SHARED = ast.expr_context | ast.operator | ast.unaryop | ast.boolop | ast.cmpop
"""The parser uses one instance of each of these in all trees."""


# Where a node is


def root(node: ast.AST) -> ast.Module:
    tree: ast.Module = vars(node)["_tree"]
    return tree


def source_of(node: ast.AST) -> Source:
    source: Source = vars(root(node))["_source"]
    return source


def line_start(node: ast.AST, line: int) -> int:
    """Returns the offset of a line in the node's source, or the source's length past its end."""
    starts: list[int] = vars(root(node))["_starts"]
    return starts[min(line, len(starts)) - 1]


def span(node: Placed) -> tuple[int, int]:
    """Returns the node's offsets in characters. The parser counts columns in UTF-8 bytes."""
    lines = source_of(node).lines
    start, end = (
        line_start(node, line) + len(lines[line - 1].encode()[:column].decode(errors="ignore"))
        for line, column in ((node.lineno, node.col_offset), (last_line(node), node.end_col_offset))
    )
    return start, end


def text(node: Placed) -> str:
    return source_of(node).text[slice(*span(node))]


def first_line(node: Placed) -> int:
    """Returns the node's first line. A definition starts at its first decorator."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def last_line(node: Placed) -> int:
    return node.end_lineno or node.lineno


def frame_of(node: Placed) -> Frame:
    function = function_of(node)
    return Frame(source_of(node), node.lineno, function.name if function else None)


def location(node: Placed) -> Location:
    """Returns the part of the node that lies on its first line."""
    start, end = (offset - line_start(node, node.lineno) for offset in span(node))
    return frame_of(node).location(start, min(end, len(source_of(node).line(node.lineno))))


def brief(node: Placed) -> str:
    """Returns the node's text for a message: in backticks, on one line, and cut short."""
    words = " ".join(text(node).split())
    return f"`{words}`" if len(words) <= 48 else f"`{words[:45]}...`"


# Up the tree


def parent(node: ast.AST) -> ast.AST | None:
    return vars(node).get("_parent")


def ancestors(node: ast.AST) -> Iterator[ast.AST]:
    while (outer := parent(node)) is not None:
        yield (node := outer)


def contains(outer: Nodes | None, node: ast.AST) -> bool:
    """Is the node one of `outer`, or inside one?"""
    around = {outer} if outer is None or isinstance(outer, ast.AST) else set(outer)
    return not around.isdisjoint((node, *ancestors(node)))


def function_of(node: ast.AST) -> Definition | None:
    """Returns the innermost `def` around the node."""
    return next((outer for outer in ancestors(node) if isinstance(outer, Definition)), None)


def class_of(node: ast.AST) -> ast.ClassDef | None:
    return next((outer for outer in ancestors(node) if isinstance(outer, ast.ClassDef)), None)


def enclosing(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the node's ancestors inside its `def`, or inside its cell."""
    for outer in ancestors(node):
        if isinstance(outer, Definition | ast.Module):
            return
        yield outer


def statement_of(node: ast.AST) -> ast.stmt:
    return next(outer for outer in (node, *ancestors(node)) if isinstance(outer, ast.stmt))


def top_statement(node: ast.AST) -> ast.stmt:
    """Returns the statement at the top of the cell that holds the node."""
    tree, around = root(node), (node, *ancestors(node))
    return next(outer for outer in around if isinstance(outer, ast.stmt) and parent(outer) is tree)


def siblings(statement: ast.stmt) -> list[ast.stmt]:
    """Returns the list of statements that this one is in."""
    fields = (value for _, value in ast.iter_fields(parent(statement) or statement))
    return next(block for block in fields if isinstance(block, list) and statement in block)


def call_of(node: ast.AST | None) -> ast.Call | None:
    """Returns the call whose function this node is."""
    call = parent(node) if node else None
    return call if isinstance(call, ast.Call) and call.func is node else None


def method_call(node: ast.AST) -> tuple[str, ast.Call] | None:
    """Returns `("append", call)` for the `xs` of `xs.append(1)`."""
    method = parent(node)
    if isinstance(method, ast.Attribute) and (call := call_of(method)):
        return method.attr, call
    return None


# Down the tree


def walk(roots: Nodes) -> Iterator[ast.AST]:
    for each in [roots] if isinstance(roots, ast.AST) else roots:
        yield from ast.walk(each)


def find(roots: Nodes, kind: type[N]) -> list[N]:
    """Returns the nodes of one kind in or under `roots`, in the order of the text.

    Each cell or file keeps its nodes together, and they follow one another as in `roots`.
    """
    ranks: dict[ast.Module, int] = {}
    found: list[tuple[tuple[int, int, int], N]] = []
    for each in [roots] if isinstance(roots, ast.AST) else roots:
        tree = vars(each).get("_tree")  # Code that was put together from parts has none.
        rank = ranks.setdefault(tree, len(ranks)) if tree else 0
        found += (
            ((rank, getattr(node, "lineno", 0), getattr(node, "col_offset", 0)), node)
            for node in ast.walk(each)
            if isinstance(node, kind)
        )
    return [node for _, node in sorted(found, key=itemgetter(0))]


def header(statement: ast.AST) -> list[ast.expr]:
    """Returns a statement's own expressions, without those of the statements inside it."""
    parts = (
        part
        for child in ast.iter_child_nodes(statement)
        for part in (ast.iter_child_nodes(child) if isinstance(child, _CLAUSES) else [child])
    )
    return [part for part in parts if isinstance(part, ast.expr)]


_CLAUSES = ast.withitem | ast.arguments | ast.keyword


def own_lines(statement: ast.stmt) -> range:
    """Returns the lines of a statement, with its decorators and without its body."""
    if not hasattr(statement, "body"):
        return range(statement.lineno, last_line(statement) + 1)
    last = max([statement.lineno, *map(last_line, header(statement))])
    return range(first_line(statement), last + 1)


def body_of(function: Definition) -> list[ast.stmt]:
    """Returns a function's statements after its docstring."""
    documented = ast.get_docstring(function) is not None and len(function.body) > 1
    return function.body[1:] if documented else function.body


def statement_at(frame: Frame) -> ast.stmt | None:
    """Returns the innermost statement on a line."""
    found, pending = None, list(tree_of(frame.source).body)
    while holding := [s for s in pending if first_line(s) <= frame.line <= last_line(s)]:
        found = holding[-1]
        children = ast.iter_child_nodes(found)
        inner = (c.body if isinstance(c, _HANDLERS) else [c] for c in children)
        pending = [node for nodes in inner for node in nodes if isinstance(node, ast.stmt)]
    return found


_HANDLERS = ast.ExceptHandler | ast.match_case


def nodes_at(frame: Frame, kind: type[N]) -> list[N]:
    """Returns the nodes of one kind in the statements that are on a line, without their bodies."""
    if (innermost := statement_at(frame)) is None:
        return []
    sharing = (*siblings(innermost), *enclosing(innermost))
    on_line = (s for s in sharing if isinstance(s, ast.stmt) and frame.line in own_lines(s))
    return find([part for statement in on_line for part in header(statement)], kind)


def calls_at(frame: Frame) -> list[ast.Call]:
    return nodes_at(frame, ast.Call)


def function_at(frame: Frame | None) -> Function | None:
    """Returns the `def` or `lambda` whose first line this is."""
    if frame is None or (statement := statement_at(frame)) is None:
        return None
    lambdas = [node for node in nodes_at(frame, ast.Lambda) if node.lineno == frame.line]
    around = (node for node in (statement, *ancestors(statement)) if isinstance(node, Definition))
    defined = next((node for node in around if frame.line in own_lines(node)), None)
    if lambdas and (frame.function == "<lambda>" or defined is None):
        return lambdas[0]
    return defined


# Shapes of expressions


def dotted(node: ast.AST | None) -> str | None:
    """Returns `a.b.c` for a chain of attributes on a name."""
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def last_name(node: ast.AST | None) -> str | None:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else None


def first_name(node: ast.AST) -> ast.Name | None:
    """Returns the `a` of `a.b[i].c`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node if isinstance(node, ast.Name) else None


def container(node: ast.expr) -> ast.expr:
    """Returns the `a.b` of `a.b[i][j]`."""
    return container(node.value) if isinstance(node, ast.Subscript) else node


def chains(roots: Nodes) -> Iterator[ast.Name | ast.Attribute]:
    """Yields the longest dotted names."""
    for node in [roots] if isinstance(roots, ast.AST) else roots:
        if isinstance(node, ast.Name | ast.Attribute) and dotted(node):
            yield node
        else:
            yield from chains(ast.iter_child_nodes(node))


def literal(node: ast.AST | None) -> Any:
    """Returns the value of a literal such as `-1` or `(0, 1)`, and otherwise None."""
    try:
        return ast.literal_eval(node) if node else None
    except (ValueError, TypeError):
        return None


def is_none(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def is_compared_with_none(node: ast.AST) -> bool:
    """Is this the `x` of `x is None`, `x != None` or the like?"""
    return any(map(is_none, getattr(parent(node), "comparators", ())))


def is_store(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def same(first: ast.AST, second: ast.AST) -> bool:
    """Are two expressions spelled alike, whether they are read or assigned to?"""
    return ast.unparse(first) == ast.unparse(second)


def keyword(call: ast.Call, name: str) -> ast.keyword | None:
    return next((given for given in call.keywords if given.arg == name), None)


def parameters(function: Function) -> list[ast.arg]:
    """Returns all parameters in the order of the text, `*args` and `**kwargs` among them."""
    spec = function.args
    listed = (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg)
    return [parameter for parameter in listed if parameter]


def name_of(function: Function) -> str:
    return getattr(function, "name", "<lambda>")


def targets(statement: ast.AST) -> list[ast.expr]:
    """Returns what a statement assigns to, with tuples taken apart."""
    pending = list(getattr(statement, "targets", ()))
    if isinstance(statement, ast.AugAssign | ast.AnnAssign | ast.For):
        pending = [statement.target]
    found = []
    while pending:
        if isinstance(target := pending.pop(0), ast.Tuple | ast.List):
            pending[:0] = target.elts
        else:
            found.append(target)
    return found


def assigned_value(target: ast.AST) -> ast.expr | None:
    """Returns the expression that a target is bound to: for the `b` of `a, b = 1, 2`, the `2`."""
    outer = parent(target)
    if isinstance(outer, ast.Assign | ast.AnnAssign | ast.NamedExpr) and is_store(target):
        return outer.value
    if isinstance(outer, ast.Tuple | ast.List):
        whole = assigned_value(outer)
        if isinstance(whole, ast.Tuple | ast.List) and len(whole.elts) == len(outer.elts):
            starred = any(isinstance(part, ast.Starred) for part in (*whole.elts, *outer.elts))
            pairs = zip(outer.elts, whole.elts, strict=True)
            return None if starred else next(value for part, value in pairs if part is target)
    return None


def assigned_to(value: ast.AST) -> list[ast.expr]:
    """Returns the targets that are bound to just this expression."""
    return [target for target in targets(statement_of(value)) if assigned_value(target) is value]
