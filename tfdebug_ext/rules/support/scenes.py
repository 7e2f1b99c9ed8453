"""A failure while tracing, with the statement that raised it and what its names meant."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Edit, Fix, Safety
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import Value
from tfdebug_ext.model.source import Frame, Location
from tfdebug_ext.model.trace import Failure, Trace
from tfdebug_ext.rules.support.common import severity_of
from tfdebug_ext.rules.trace.evidence import placed

_STATIC = ("shape", "dtype", "ndim", "get_shape")


@dataclass(frozen=True)
class Scene:
    failure: Failure
    frame: Frame
    syntax: Syntax
    statement: ast.stmt
    trace: Trace
    probe: Probe

    def says(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self.failure.message)

    def outward(self) -> Iterator[Scene]:
        """This scene, then those of the user's functions that led to it."""
        for frame in reversed(self.failure.stack):
            syntax, statement = placed(frame)
            if statement is not None:
                yield replace(self, frame=frame, syntax=syntax, statement=statement)

    def value(self, node: ast.AST | None) -> Value | None:
        name = dotted(node) if node else None
        return self.probe.python.value(name, self.failure.key, self.frame) if name else None

    def tensors_in(self, node: ast.AST) -> list[Value]:
        """The graph tensors and variables whose values, not just shapes, an expression reads."""
        found = []
        for _, part in statements.chains(node):
            if isinstance(part, ast.Attribute) and set(_STATIC) & set(ast.unparse(part).split(".")):
                continue
            while (value := self.value(part)) is None and isinstance(part, ast.Attribute):
                part = part.value
            value = value.item if value and value.kind == "list" else value
            if value and value.kind in ("symbolic", "variable"):
                found.append(value)
        return found

    def is_tensor(self, node: ast.AST) -> bool:
        calls = (call for call in ast.walk(node) if isinstance(call, ast.Call))
        symbols = (names.resolve(self.syntax, call.func, self.probe) for call in calls)
        from_library = any(
            s and s.module.startswith(("tensorflow", "keras.src.ops")) for s in symbols
        )
        return from_library or bool(self.tensors_in(node))

    @cached_property
    def float_type(self) -> str:
        found = (
            value.dtype or "" for value in self.tensors_in(self.syntax.scope_of(self.statement))
        )
        return next((dtype for dtype in found if "float" in dtype), "float32")

    @property
    def tf(self) -> str:
        return names.tensorflow(self.syntax, self.probe)[0]

    def fix(self, title: str, safety: Safety, effect: str, *edits: Edit) -> Fix | None:
        """With the import of TensorFlow, if the notebook has none."""
        imports = names.tensorflow(self.syntax, self.probe)[1]
        return (
            Fix(title, safety, effect, tuple(dict.fromkeys((*edits, *imports)))) if edits else None
        )

    def finding(
        self,
        rule: str,
        message: str,
        explanation: str,
        at: ast.expr | ast.stmt | Location | None = None,
        fixes: tuple[Fix, ...] = (),
    ) -> Finding:
        raised = self.failure.stack[-1].location()
        location = raised if at is None else at
        if not isinstance(location, Location):
            location = self.syntax.location(location)
        elsewhere = (location.source_hash, location.line) != (raised.source_hash, raised.line)
        return Finding(
            rule=rule,
            family="trace",
            severity=severity_of(self.failure),
            message=message,
            explanation=explanation + ("" if self.failure.fatal else " The cell caught the error."),
            location=location,
            story=(Step(f"`{self.failure.kind}` is raised here", raised),) * elsewhere,
            fixes=fixes,
            function=self.failure.function,
            explains=(self.failure.key,),
        )


def scenes(trace: Trace, probe: Probe, pattern: str) -> Iterator[Scene]:
    """The failures whose message matches, each at the user's innermost line."""
    for failure in trace.failures:
        if failure.stack and failure.phase != "compiling" and re.search(pattern, failure.message):
            syntax, statement = placed(failure.stack[-1])
            if statement is not None:
                yield Scene(failure, failure.stack[-1], syntax, statement, trace, probe)
