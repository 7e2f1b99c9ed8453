"""Finds the tensor that each of the user's statements gives to each of its names.

An op knows the lines that were running when it was made. A statement's result is a tensor that it
made and that later ops use. Where that leaves a choice, the names seen while tracing settle it.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfdebug_ext.model.source import Locate
from tfdebug_ext.model.values import Reader, Statement
from tfdebug_ext.runtime.record import tensor_notes

MIN_RUN = 100
GRADIENT_SCOPE = re.compile(r"(^|/)(gradient_tape|gradients(_\d+)?)/")
_BOOKKEEPING = ("ZerosLike", "OnesLike", "Shape", "TensorListPushBack", "OptionalFromValue")
"""A gradient adds such readers to tensors that the user's code has no further use for."""


class Binding(NamedTuple):
    statement: Statement
    name: str
    tensor: Any
    is_seen: bool
    """The trace saw the name hold this tensor, so it is more than inferred."""


class Lines:
    def __init__(self, locate: Locate, reader: Reader) -> None:
        @functools.cache
        def statement(file: str, line: int, function: str) -> Statement | None:
            frame = locate(file, line, function)
            return reader.describe(frame) if frame else None

        self.statement, self._locate, self._reader = statement, locate, reader
        self._bindings: dict[int, dict[int, list[Binding]]] = {}

    def bindings(self, graph: Any) -> dict[int, list[Binding]]:
        """Returns them by the id of their tensor, inner statements first."""
        if id(graph) not in self._bindings:
            found = self._bindings[id(graph)] = {}
            names = tensor_notes.of(graph).names
            for statement, ops in self._runs(graph):
                for binding in _results(statement, ops, names):
                    found.setdefault(id(binding.tensor), []).append(binding)
            for binding in self._handed_on(graph, names, found):
                found.setdefault(id(binding.tensor), []).append(binding)
        return self._bindings[id(graph)]

    def _handed_on(self, graph: Any, names: Any, known: dict[int, list[Binding]]) -> list[Binding]:
        """Returns the parameters and the aliases, whose statements make no op."""
        told = {(each.statement, each.name) for own in known.values() for each in own}
        is_block = "While" in type(graph).__name__ or "Cond" in type(graph).__name__
        found = []
        for tensor_name, sightings in names.items():
            tensor = graph.get_tensor_by_name(tensor_name)
            if tensor.dtype in (tf.resource, tf.variant):
                continue
            if is_block and tensor.op.type == "Placeholder":
                continue
            for (name, step, _), at in sightings.items():
                frame = self._locate(*at)
                statement = self._reader.source_of_name(frame, name) if frame else None
                if statement and (statement, name + step) not in told:
                    found.append(Binding(statement, name + step, tensor, False))
        return found

    def _stack(self, op: Any) -> list[Statement]:
        """Returns the statements that were running inside the op's own graph, outermost first."""
        found: list[Statement] = []
        for frame in op.traceback or ():
            if (name := frame.name) == "func_graph_from_py_func":
                found.clear()
            elif statement := self.statement(frame.filename, frame.lineno or 0, name):
                found.append(statement)
        return found

    def _runs(self, graph: Any) -> Iterator[tuple[Statement, Sequence[Any]]]:
        """Yields each run of a statement that binds names, with the ops that it made."""
        ops = [op for op in graph.get_operations() if op.type != "Placeholder"]
        running: list[tuple[Statement, int]] = []
        stack: list[Statement] = []
        scope, alike = "", 0
        for index, op in enumerate([*ops, None]):
            # Reading a stack is slow. A backward pass comes from one line, and so does a long run
            # of one name scope that binds nothing, such as an optimizer's.
            last_scope, scope = scope, op.name.rpartition("/")[0].partition("/")[0] if op else ""
            is_idle = alike > MIN_RUN and index % MIN_RUN and not any(s.names for s in stack)
            if scope and scope == last_scope and (scope == "gradient_tape" or is_idle):
                continue
            last_stack, stack = stack, [] if op is None else self._stack(op)
            alike = alike + 1 if stack == last_stack else 0
            same = 0
            while same < min(len(stack), len(running)) and running[same][0] == stack[same]:
                same += 1
            for statement, start in reversed(running[same:]):
                if statement.names:
                    yield statement, ops[start:index]
            running[same:] = [(statement, index) for statement in stack[same:]]


def _results(statement: Statement, ops: Sequence[Any], seen: Any) -> Iterator[Binding]:
    own = set(map(id, ops))
    made = [t for op in ops for t in op.outputs if t.dtype not in (tf.resource, tf.variant)]
    used = [t for t in made if any(_is_use(reader, own) for reader in t.consumers())]
    is_single, last = len(statement.names) == 1, ops[-1].outputs
    for position, name in enumerate(statement.names):
        labelled = [
            (name + step, tensor)
            for tensor in made
            for held, step, function in seen.get(tensor.name, ())
            if (held, function) == (name, statement.frame.function)
        ]
        if chosen := dict(labelled):
            yield from (Binding(statement, label, t, True) for label, t in chosen.items())
        elif is_single and (tensor := _only(used, ops[-1])) is not None:
            yield Binding(statement, name, tensor, False)
        elif not is_single and len(last) == len(statement.names) and not ops[-1]._is_stateful:
            yield Binding(statement, name, last[position], False)


def _only(used: Sequence[Any], last: Any) -> Any:
    """Returns a statement's one result. Keras makes a mask beside a layer's output."""
    if not used:
        is_plain = len(last.outputs) == 1 and last.outputs[0].dtype not in (tf.resource, tf.variant)
        return last.outputs[0] if is_plain and last.type != "Const" else None
    found = used if len(used) == 1 else [tensor for tensor in used if tensor.dtype != tf.bool]
    return found[0] if len(found) == 1 else None


def _is_use(reader: Any, own: set[int]) -> bool:
    is_bookkeeping = reader.type in _BOOKKEEPING or GRADIENT_SCOPE.search(reader.name)
    return id(reader) not in own and not is_bookkeeping
