"""Text in, and text or a refusal out: the analysis and the refactorings with no run behind them.

A test states what a run would have seen, as in `Cells(text, x="float32", n=3)`. A dtype's name
stands for a graph tensor, `"variable float32"` for a variable, and a Python value for itself. The
usual short names of modules, such as `tf` and `np`, count as imported.
"""

import ast
import builtins
import importlib
import inspect
import textwrap

import pytest

from tfdebug_ext.analysis import syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.fix import apply_fixes
from tfdebug_ext.model.observed import Symbol
from tfdebug_ext.model.python import Value
from tfdebug_ext.model.source import Source
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

_PLAIN = ("builtins", "collections", "functools", "itertools", "math", "numpy", "random", "time")
_GRAPH = ("tensorflow", "keras", "tfdebug_ext")
_SHORT = {"tf": "tensorflow", "np": "numpy"}
_SUBMODULES = {"nn", "math", "random", "linalg", "layers", "metrics", "optimizers", "ops", "image"}
_BASES = {"layers": "Layer", "metrics": "Metric", "optimizers": "BaseOptimizer"}
_SIGNATURES = {
    "cast": "x dtype name",
    "constant": "value dtype shape name",
    "concat": "values axis name",
    "stack": "values axis name",
    "unstack": "value num axis name",
    "reshape": "tensor shape name",
    "split": "value num_or_size_splits axis num name",
    "gather": "params indices validate_indices axis batch_dims name",
    "reduce_sum": "input_tensor axis keepdims name",
    "zeros": "shape dtype name",
    "Variable": "initial_value trainable name dtype shape",
    "while_loop": "cond body loop_vars shape_invariants parallel_iterations maximum_iterations",
}


def _value(given):
    if isinstance(given, Value):
        return given
    if isinstance(given, str):
        kind, _, dtype = given.rpartition(" ")
        return Value(kind or "symbolic", given, dtype)
    if isinstance(given, list):
        return Value("list", "", shape=(len(given),), item=_value(given[-1]) if given else None)
    if isinstance(given, dict):
        return Value("dict", "", keys=tuple(given))
    kind = "none" if given is None else type(given).__name__
    return Value(kind, repr(given), number=given)


def _graph_symbol(parts):
    *path, name = parts
    if not path or name in _SUBMODULES:
        return Symbol(".".join(parts), "")
    is_class = name[0].isupper() or name == "name_scope"
    classes = (name, _BASES.get(path[-1], "Layer" if path == ["keras"] else name))
    kind, taken = inspect.Parameter.POSITIONAL_OR_KEYWORD, _SIGNATURES.get(name)
    listed = [inspect.Parameter(n, kind, default=None) for n in (taken or "").split()]
    signature = inspect.Signature(listed) if taken else None
    return Symbol(".".join(path), name, classes if is_class else (), is_class, None, signature)


def _plain_symbol(parts):
    found = importlib.import_module(parts[0])
    for part in parts[1:]:
        if (found := getattr(found, part, None)) is None:
            return None
    if inspect.ismodule(found):
        return Symbol(found.__name__, "")
    classes = tuple(base.__name__ for base in getattr(found, "__mro__", ()))
    return Symbol(".".join(parts[:-1]), parts[-1], classes, inspect.isclass(found))


class Stated:
    """What a test says that the run saw. A name has the same value on every line."""

    def __init__(self, seen, converted):
        self._seen = {name.replace("__", "."): _value(value) for name, value in seen.items()}
        self._converted = converted

    def values(self, dotted, at=None):
        return (self._seen[dotted],) if dotted in self._seen else ()

    def symbol(self, dotted, at=None):
        first, *rest = dotted.split(".")
        parts = [_SHORT.get(first, first), *rest]
        if parts[0] in _GRAPH:
            return _graph_symbol(parts)
        if parts[0] in _PLAIN:
            return _plain_symbol(parts)
        return _plain_symbol(["builtins", *parts]) if hasattr(builtins, first) else None

    def callees(self, at):
        return ()

    def ops(self, at):
        return ()

    def converted(self, at):
        return self._converted

    def module_alias(self, module):
        return next((short for short, name in _SHORT.items() if name == module), None)

    def files(self):
        return ()


def clean(text):
    return textwrap.dedent(text).strip("\n") + "\n" if text.startswith("\n ") else text


class Cells:
    """A notebook's cells, oldest first. In the name of a value, `__` stands for a dot."""

    def __init__(self, *texts, converted=True, **seen):
        self.sources = [Source(clean(text), number) for number, text in enumerate(texts, 1)]
        self.program = Program(self.sources, Stated(seen, converted))
        self.patch = Patch(self.program)

    def node(self, text, index=0):
        """Returns the expression or parameter with just this text, or else a statement that
        starts with it, such as `def step` or `for i`."""
        trees = [syntax.tree_of(source) for source in self.sources]
        nodes = [n for tree in trees for n in syntax.find(tree, ast.AST) if hasattr(n, "lineno")]
        statements = [node for node in nodes if isinstance(node, ast.stmt)]
        exact = [n for n in nodes if not isinstance(n, ast.stmt) and syntax.text(n) == text]
        return (exact or [s for s in statements if syntax.text(s).startswith(text)])[index]

    def fix(self):
        return self.patch.fix("A test", "", exact=True)

    def texts(self):
        """Returns all cells as the patch leaves them, once it has passed the checks on a fix."""
        old = {source.cell: source.text for source in self.sources}
        return list((old | apply_fixes([self.fix()], old)).values())

    def gives(self, *expected):
        """Asserts the text of the last cells."""
        assert self.texts()[-len(expected) :] == list(map(clean, expected))


def refused(words):
    """A block that must raise a refusal whose reason has these words."""
    return pytest.raises(Refusal, match=words)
