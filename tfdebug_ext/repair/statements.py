"""The statements that the kernel has run, with the names that each reads, binds and calls."""

from __future__ import annotations

import ast
import copy
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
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
    parameters,
    parse,
)
from tfdebug_ext.model.reachable import reachable
from tfdebug_ext.model.source import Source
from tfdebug_ext.repair.files import shown

Defined = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
LOOPS = (ast.For, ast.AsyncFor, ast.While)
ADDING = frozenset({"append", "extend", "insert", "add"})
_FILLING = ADDING | {"appendleft", "update", "setdefault", "put", "push"}
_WORK = re.compile(
    r"(^|\.)(fit\w*|train(?!_test_split)(_\w+)?|evaluate|adapt|apply_gradients|minimize|gradient|assign\w*"
    r"|get_file|load\w*|\w*download\w*|url(open|retrieve)|from_pre(set|trained)"
    r"|read_(csv|parquet)|\w*from_directory|save\w*|export|dump|open|system|input|next)$"
    r"|opt\w*\.apply$|tuner\.search$|^(requests|subprocess|shutil)\."
)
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


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    if not isinstance(node, Defined | ast.Lambda):
        if isinstance(node, ast.Call):
            yield node
        for child in ast.iter_child_nodes(node):
            yield from _calls(child)


def calls(node: ast.AST) -> set[str]:
    """The last names of what running it calls."""
    return {name for call in _calls(node) if (name := last_name(call.func))}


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


def _free(node: Defined) -> set[str]:
    return read_first(node.body) - {parameter.arg for parameter in find(node, ast.arg)}


def _run_by(node: Defined) -> list[ast.stmt]:
    """Returns a function's body, and those of the functions inside it that it calls."""
    inner = [found for found in definitions(node) if isinstance(found, Definition)]

    def called_by(caller: Defined) -> list[Defined]:
        names = set().union(*map(calls, caller.body))
        return [found for found in inner if found.name in names]

    called = reachable(called_by(node), called_by)
    return [*node.body, *(statement for found in called for statement in _run_by(found))]


def _callables(node: ast.AST) -> set[str]:
    """Returns what calling this value may call: `f`, or `f()` for whatever `f` returns."""
    if isinstance(node, ast.Name):
        return {node.id}
    if isinstance(node, ast.Attribute):
        return {node.attr}
    if isinstance(node, ast.Lambda):
        return _callees(node.body)
    if isinstance(node, ast.Call):  # It may wrap its arguments, as `tf.function` does.
        made = {f"{name}()" for name in _callables(node.func)}
        return made.union(*map(_callables, (*node.args, *node.keywords)))
    return set().union(*map(_callables, ast.iter_child_nodes(node)))


def _callees(node: ast.AST) -> set[str]:
    return set().union(*(_callables(call.func) for call in _calls(node)))


class _Values:
    """What a called name may stand for: an instance, a closure, a wrapper or another name.

    Scopes are not told apart. `Kind.call` stands for the method that Keras calls for an instance.
    """

    def __init__(self, trees: Sequence[ast.Module]) -> None:
        self.bodies: dict[str, list[ast.stmt]] = defaultdict(list)
        self.meanings: dict[str, set[str]] = defaultdict(set)
        self._parameters: dict[str, list[list[str]]] = defaultdict(list)
        nodes = [node for tree in trees for node in ast.walk(tree)]
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                self._read_class(node)
            elif isinstance(node, Definition):
                self._read_function(node)
        for node in nodes:
            self._read_binding(node)

    def _read_class(self, node: ast.ClassDef) -> None:
        instance, call = f"{node.name}()", f"{node.name}.call"
        self.meanings[instance] |= {call, *(f"{last_name(base)}()" for base in node.bases)}
        for method in (found for found in definitions(node) if isinstance(found, Definition)):
            if method.name == "__init__":
                self._parameters[node.name].append([p.arg for p in parameters(method)][1:])
            elif method.name in ("__call__", "call"):
                self.bodies[call if method.name == "call" else instance] += _run_by(method)
            elif "self" in set().union(*map(calls, method.body)):
                self.meanings[method.name].add(instance)

    def _read_function(self, node: Definition) -> None:
        result = f"{node.name}()"
        self._parameters[node.name].append([p.arg for p in parameters(node) if p.arg != "self"])
        returns = (part for part in ast.walk(node) if isinstance(part, ast.Return))
        self.meanings[result] |= set().union(*map(_callables, returns))
        for inner in definitions(node):
            if isinstance(inner, Definition) and inner.name in self.meanings[result]:
                self.bodies[result] += _run_by(inner)

    def _read_binding(self, node: ast.AST) -> None:
        pairs: list[tuple[Iterable[str], ast.expr]] = []
        match node:
            case ast.Assign(targets, value):
                pairs = [(_callables(target), value) for target in targets]
            case ast.AnnAssign(target, value=ast.expr() as value) | ast.For(target, value):
                pairs = [(_callables(target), value)]
            case ast.Call(function, given, keywords):
                for own in self._parameters.get(last_name(function) or "", ()):
                    pairs += (([name], value) for name, value in zip(own, given, strict=False))
                    pairs += (([k.arg], k.value) for k in keywords if k.arg and k.arg in own)
        for names, value in pairs:
            for name in names:
                self.meanings[name] |= _callables(value)


class CallGraph:
    """The notebook's functions and classes by name, to follow a statement's calls into them."""

    def __init__(self, trees: Iterable[ast.Module]) -> None:
        self._bodies: dict[str, list[ast.stmt]] = {}
        self._globals: dict[str, set[str]] = {}
        self._trees = list(trees)
        methods: list[Defined] = []
        for node in (node for tree in self._trees for node in definitions(tree)):
            if isinstance(node, Definition):
                self._bodies[node.name] = _run_by(node)
                self._globals[node.name] = _free(node)
                continue
            self._bodies[node.name] = [ast.Expr(ast.Call(base, [], [])) for base in node.bases]
            for method in definitions(node):
                if method.name == "__init__":
                    self._add(node.name, method)
                else:
                    methods.append(method)
        for method in methods:  # A later function replaces a function of its name, but no method.
            self._add(method.name, method)

    def _add(self, name: str, method: Defined) -> None:
        self._bodies.setdefault(name, []).extend(_run_by(method))
        self._globals.setdefault(name, set()).update(_free(method))

    def reach(self, node: ast.AST) -> set[str]:
        def called_by(name: str) -> Iterator[str]:
            return (callee for inner in self._bodies.get(name, ()) for callee in calls(inner))

        return set(reachable(calls(node), called_by))

    def bodies(self, names: Iterable[str]) -> list[ast.stmt]:
        return [part for name in names for part in self._bodies.get(name, ())]

    def globals_read(self, statement: Statement) -> set[str]:
        """With those of the functions that it calls."""
        called = (self._globals.get(name, ()) for name in self.reach(statement.whole))
        return set(statement.reads).union(*called)

    def is_work(self, node: ast.stmt) -> bool:
        """Might it train, download, or touch a file? A name is the only evidence."""
        if any(map(_WORK.search, self._spelled(node, into_layers=False))):
            return True
        # A layer that keeps a count assigns nothing while a model is only being wired from it.
        spelled = self._spelled(node, into_layers=True)
        return any(_WORK.search(name) for name in spelled if ".assign" not in name)

    @cached_property
    def _values(self) -> _Values:
        return _Values(self._trees)

    def _spelled(self, node: ast.stmt, into_layers: bool) -> Iterator[str]:
        """Yields what is called by all the code that a statement may run."""

        def code(name: str) -> list[ast.stmt]:
            return [*self._bodies.get(name, ()), *self._values.bodies.get(name, ())]

        def called_by(name: str) -> Iterator[str]:
            found = set(self._values.meanings.get(name, ())).union(*map(_callees, code(name)))
            return (callee for callee in found if into_layers or not callee.endswith(".call"))

        reached = reachable(_callees(node), called_by)
        for body in (node, *(part for name in reached for part in code(name))):
            yield from (ast.unparse(call.func) for call in _calls(body))

    def changed_later(self, classes: Collection[str], makers: Collection[str]) -> set[str]:
        """Returns the attributes of these classes' objects that code outside `makers` changes."""

        def search(node: ast.AST, is_own: bool) -> Iterator[str]:
            if isinstance(node, ast.ClassDef):
                is_own = node.name in classes
            elif isinstance(node, Definition) and node.name in makers:
                return
            part: ast.AST | None = None
            if isinstance(node, ast.Call) and last_name(node.func) in _FILLING:
                part = getattr(node.func, "value", None)
            elif isinstance(node, ast.Attribute | ast.Subscript) and is_store(node):
                part = node
            while isinstance(part, ast.Attribute | ast.Subscript):
                if isinstance(part, ast.Attribute) and (is_own or last_name(part.value) != "self"):
                    yield part.attr
                part = part.value
            for child in ast.iter_child_nodes(node):
                yield from search(child, is_own)

        return {name for tree in self._trees for name in search(tree, False)}

    def calls_own_code(self, node: ast.stmt) -> bool:
        return not self._bodies.keys().isdisjoint(calls(node))
