"""A case as syntax trees, with the questions and edits that the variations share.

It uses nothing from the package, so that a mistake in its analysis cannot shape its tests.
"""

import ast
import builtins
from collections import Counter
from dataclasses import replace

FUNCTIONS = (ast.FunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
WORDS = (
    *("alder", "birch", "cedar", "delta", "ember", "fjord", "grove", "heron", "inlet", "jetty"),
    *("knoll", "larch", "marsh", "north", "otter", "pine", "quay", "ridge", "shoal", "thorn"),
)


def expression(text):
    return ast.parse(text, mode="eval").body


def statement(text):
    return ast.parse(text).body[0]


def nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def loaded(tree):
    """The names that the code reads."""
    read = [node.id for node in nodes(tree, ast.Name) if isinstance(node.ctx, ast.Load)]
    updated = [node.target for node in nodes(tree, ast.AugAssign)]
    return {*read, *(target.id for target in updated if isinstance(target, ast.Name))}


def stores(tree):
    """Each name that the code binds in its own scope, with the line."""
    if isinstance(tree, ast.Name) and isinstance(tree.ctx, ast.Store):
        yield tree.id, tree.lineno
    elif isinstance(tree, ast.FunctionDef | ast.ClassDef):
        yield tree.name, tree.lineno
    elif not isinstance(tree, (ast.Lambda, *COMPREHENSIONS)):
        for child in ast.iter_child_nodes(tree):
            yield from stores(child)


def parameters(function):
    return [argument.arg for argument in nodes(function.args, ast.arg)]


class Program:
    """The queries describe the case as it was read, so a variation asks first and edits after."""

    def __init__(self, case):
        self._case = case
        texts = (case.setup, case.cell, case.verify)
        self.setup, self.cell, self.verify = self.trees = [ast.parse(text) for text in texts]
        self.parents = {
            child: node for node in self.all(ast.AST) for child in ast.iter_child_nodes(node)
        }
        self.causes = []
        for tree, text in zip(self.trees, texts, strict=True):
            marked = {n for n, line in enumerate(text.splitlines(), 1) if line.endswith("# cause")}
            self.causes += [node for node in nodes(tree, ast.stmt) if _header(node) & marked]
        self.imports = dict(self._imports())
        self.bindings = Counter(
            [node.id for node in self.all(ast.Name) if isinstance(node.ctx, ast.Store)]
            + [node.arg for node in self.all(ast.arg)]
            + [n.name for n in self.all(ast.FunctionDef | ast.ClassDef) if not self.is_member(n)]
        )
        mentioned = (node.id for node in self.all(ast.Name))
        self._taken = {*self.bindings, *self.imports, *mentioned, *dir(builtins)}

    def _imports(self):
        for node in self.all(ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (package, package)
        for node in self.all(ast.ImportFrom):
            for alias in node.names:
                yield alias.asname or alias.name, f"{node.module}.{alias.name}"

    def case(self):
        """The case as it now stands, or None if nothing was changed. Comments are lost."""
        texts = [ast.unparse(ast.fix_missing_locations(tree)) + "\n" for tree in self.trees]
        old = (self._case.setup, self._case.cell, self._case.verify)
        if texts == [ast.unparse(ast.parse(text)) + "\n" for text in old]:
            return None
        return replace(self._case, setup=texts[0], cell=texts[1], verify=texts[2])

    def all(self, kind):
        return [node for tree in self.trees for node in nodes(tree, kind)]

    def code(self, kind):
        """Those nodes of the setup and the cell, which are what tfcheck sees."""
        return nodes(self.setup, kind) + nodes(self.cell, kind)

    def ancestors(self, node):
        while node := self.parents.get(node):
            yield node

    def scopes(self, node):
        """The functions around a node, innermost first."""
        return [outer for outer in self.ancestors(node) if isinstance(outer, FUNCTIONS)]

    def top(self, node):
        """The top-level statement that holds a node."""
        return [node, *self.ancestors(node)][-2]

    def is_member(self, node):
        return isinstance(self.parents.get(node), ast.ClassDef)

    def holds_cause(self, node):
        return any(inner in self.causes for inner in ast.walk(node))

    def path(self, node):
        """The full name of something imported, such as "tensorflow.nn.relu", or else ""."""
        if isinstance(node, ast.Name) and node.id not in self.bindings:
            return self.imports.get(node.id, "")
        if isinstance(node, ast.Attribute) and (owner := self.path(node.value)):
            return f"{owner}.{node.attr}"
        return ""

    def fresh(self, random, form="{}"):
        """A name that the case does not use."""
        name = form.format(random.choice(WORDS))
        while name in self._taken:
            name = form.format("_".join(random.sample(WORDS, 2)))
        self._taken.add(name)
        return name

    def fresh_class(self, random):
        return self.fresh(random, "{}_unit").title().replace("_", "")

    def block(self, node):
        """The list of statements that holds this one."""
        fields = (value for _, value in ast.iter_fields(self.parents[node]))
        return next(value for value in fields if isinstance(value, list) and node in value)

    def insert(self, *new, before=None, after=None):
        block = self.block(before or after)
        index = block.index(before) if before else block.index(after) + 1
        block[index:index] = new

    def replace(self, old, new):
        parent = self.parents[new] = self.parents[old]
        for field, value in ast.iter_fields(parent):
            if value is old:
                setattr(parent, field, new)
            elif isinstance(value, list) and old in value:
                value[value.index(old)] = new

    def rename(self, names, within=None):
        """Give each name its new spelling in every scope, which keeps all shadowing as it was."""
        for node in ast.walk(within) if within else self.all(ast.AST):
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
            elif isinstance(node, ast.arg):
                node.arg = names.get(node.arg, node.arg)
            elif isinstance(node, ast.Global | ast.Nonlocal):
                node.names = [names.get(name, name) for name in node.names]
            elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.ExceptHandler):
                if not self.is_member(node):
                    node.name = names.get(node.name, node.name)
            elif isinstance(node, ast.alias) and (node.asname or node.name) in names:
                node.asname = names[node.asname or node.name]


def _header(node):
    """A statement's lines, with its decorators and without its body."""
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
    last = max(node.lineno, node.body[0].lineno - 1) if hasattr(node, "body") else node.end_lineno
    return set(range(first, last + 1))
