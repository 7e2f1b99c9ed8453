"""What a cell's text says about the names that it uses, in the order in which it runs."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from tfdebug_ext.analysis.scopes import reads_of, writes_of
from tfdebug_ext.analysis.syntax import find, last_name, parse
from tfdebug_ext.model.reachable import reachable
from tfdebug_ext.model.source import Source
from tfdebug_ext.repair.call_graph import CallGraph
from tfdebug_ext.repair.statements import (
    Defined,
    Statement,
    changed_by,
    read_first,
    surely_bound,
)

_REFLECTIVE = frozenset({"globals", "locals", "vars", "eval", "exec", "get_ipython"})
_MAGIC = re.compile(r"^\s*(?:[\w.,\s]+=\s*)?(%%?\w+|!)(.*)", re.MULTILINE)
_MEASURES = re.compile(
    r"(^|_)(time|timer|timeit|clock|now|today|utcnow|perf_counter|monotonic)(_ns)?$"
    r"|tracing_count|memory_(info|usage)|(virtual|traced)_memory|^(id|getpid|getrusage|uuid\d|mkd?temp|urandom)$"
)
_GENERATORS = frozenset({"default_rng", "Random", "RandomState", "from_non_deterministic_state"})


class Step(NamedTuple):
    reads: frozenset[str]
    fresh: frozenset[str]
    """The names that the cell has bound anew by then, whose earlier values cannot matter."""


def _tree(source: Source) -> ast.Module:
    return parse(source) or ast.Module([], [])


def steps(source: Source, names: Collection[str]) -> list[Step]:
    """Returns a step for each statement. `names` are all that the notebook has."""
    body = _tree(source).body
    found, fresh = [Step(_in_magics(source.text), frozenset())], frozenset[str]()
    later: dict[str, frozenset[str]] = defaultdict(frozenset)
    for defined in (node for top in body for node in ast.walk(top) if isinstance(node, Defined)):
        later[defined.name] |= reads_of(defined)  # Several functions and methods may share a name.
    for node in body:
        mentioned = read_first([node])
        if not isinstance(node, Defined):
            # A function reads its names when it is called, at the earliest where it is mentioned.
            text = "".join(source.lines[node.lineno - 1 : node.end_lineno])
            named = reads_of(node) | _in_magics(text)
            deferred = reachable(filter(later.get, named), later.__getitem__)
            mentioned |= set(deferred)
            for name in writes_of(node):
                later[name] |= frozenset(deferred)
        mentioned.update(*map(_imported, ast.walk(node)))
        is_open = mentioned & _REFLECTIVE or "%run" in source.text
        found.append(Step(frozenset(names if is_open else mentioned), fresh))
        fresh |= surely_bound(node)
    return found


def _in_magics(text: str) -> frozenset[str]:
    """Returns the words after each magic, such as `%time`. The tree has only a `pass` for it."""
    return frozenset(word for _, rest in _MAGIC.findall(text) for word in re.findall(r"\w+", rest))


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [node.module or "", *(f"{node.module}.{alias.name}" for alias in node.names)]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def binds(source: Source) -> frozenset[str]:
    return writes_of(_tree(source))


def made_anew(checked: Source, runs: Sequence[Source]) -> set[str]:
    """Returns the names that an earlier cell has bound afresh, by running again since `checked`."""
    earlier = {run.hash for run in runs if (run.cell or 0) < (checked.cell or 0)} - {checked.hash}
    found: set[str] = set()
    for run in (run for run in runs if (run.cell or 0) > (checked.cell or 0)):
        body = _tree(run).body
        found -= binds(run)
        if run.hash in earlier:
            found |= set().union(*map(surely_bound, body)) - read_first(body)
    return found


def before_imports(source: Source) -> set[str]:
    """Returns the names that the cell reads ahead of its last import."""
    body = _tree(source).body
    imports = [n for n, node in enumerate(body) if isinstance(node, ast.Import | ast.ImportFrom)]
    return read_first(body[: imports[-1]] if imports else body)


def shell_commands(source: Source) -> list[str]:
    return [
        rest.strip()
        for sign, rest in _MAGIC.findall(source.text)
        if sign == "!" and rest[:1] != "="
    ]


def statement_at(source: Source, line: int) -> int:
    """Returns the first line of the cell's outermost statement that holds this line."""
    body = _tree(source).body
    return next((node.lineno for node in body if line <= (node.end_lineno or 0)), line)


class Volatility(NamedTuple):
    names: frozenset[str]
    """Those that may hold a time, a count of traces or the like, which no two runs share."""
    doubts: tuple[str, ...]
    """Why two runs of the code may go different ways."""
    stops_early: bool
    """How long it runs may depend on its results."""

    def least_work(self, is_repeatable: bool) -> float:
        """Returns the share of the first run's work that a second must do, besides some."""
        if is_repeatable and not self.names and not self.doubts:
            return 1.0
        return 0.0 if self.stops_early else 0.5


def volatility(checked: Sequence[Source], others: Iterable[Source]) -> Volatility:
    """Follows such values through the `checked` code, and into the functions that it calls."""
    trees = {source: _tree(source) for source in (*others, *checked)}
    program = CallGraph(trees.values())
    simple = [Statement(s, node) for s in checked for node in _simple_statements(trees[s].body)]
    tainted, size, is_timed = set[str](), -1, False
    while size != (size := len(tainted)):
        for statement in simple:
            measures = any(map(_MEASURES.search, program.reach(statement.node)))
            if measures or statement.reads & tainted:
                tainted |= statement.binds | changed_by(statement.node) | {statement.subject or ""}
                tainted.update(*map(changed_by, program.bodies(program.reach(statement.node))))
                is_timed |= isinstance(statement.node, _Test)
    tainted.discard("")
    called = set().union(*(program.reach(statement.node) for statement in simple))
    code = [*(statement.node for statement in simple), *program.bodies(called)]
    made = (call for node in code for call in find(node, ast.Call))
    doubts = ["the clock decides which of its lines run"] if is_timed else []
    if any(last_name(c.func) in _GENERATORS and not (c.args or c.keywords) for c in made):
        doubts.append("the code makes a random generator without a seed")
    whole = (*(trees[source] for source in checked), *code)
    stops = (_may_stop(part) for node in whole for part in ast.walk(node))
    return Volatility(frozenset(tainted), tuple(doubts), any(stops))


def _may_stop(node: ast.AST) -> bool:
    is_callbacks = isinstance(node, ast.keyword) and node.arg == "callbacks"
    return is_callbacks or isinstance(node, ast.While | ast.Break)


class _Test(ast.Assign):
    """The head of a loop or a branch, as a statement that binds all that its body does."""


def _simple_statements(body: Sequence[ast.AST]) -> Iterator[ast.stmt]:
    for node in body:
        inner = [
            c for c in ast.iter_child_nodes(node) if isinstance(c, ast.stmt | ast.ExceptHandler)
        ]
        if isinstance(node, Defined):
            continue
        if not inner and isinstance(node, ast.stmt):
            yield node
        elif isinstance(node, ast.While | ast.If):
            bound: list[ast.expr] = [ast.Name(name, ast.Store()) for name in writes_of(node)]
            yield _Test(bound, node.test)
        yield from _simple_statements(inner)
