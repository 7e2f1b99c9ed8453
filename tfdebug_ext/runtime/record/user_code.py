"""Maps running code objects, AutoGraph's included, to the code that the user wrote."""

from __future__ import annotations

import dis
from dataclasses import dataclass
from types import CodeType

from tensorflow.python.autograph.impl import api

from tfdebug_ext.model.source import Locate
from tfdebug_ext.runtime.graphs.stacks import GENERATED
from tfdebug_ext.runtime.objects.user_owned import codes

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_LOADS = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "STORE_FAST_LOAD_FAST")


@dataclass(frozen=True, eq=False)
class UserCode:
    """One code object, in the user's terms."""

    running: CodeType
    function: CodeType | None
    """The user's own code for it. None for a comprehension, or a block of a converted function."""
    file: str
    lines: dict[int, int] | None
    """The user's line for each generated one. None if AutoGraph did not convert the code."""
    variables: tuple[str, ...]
    """Its local and closure variables, without AutoGraph's own."""
    dotted: tuple[str, ...]
    """The names such as `self` and `self.dense` that the function spells, each after its prefix."""

    def line(self, running: int) -> int | None:
        """Return the user's line. What AutoGraph adds around a function counts as its `def`."""
        if self.lines is None:
            return running
        if running in self.lines or self.function is None:
            return self.lines.get(running)
        return _first_line(self.running, self.lines)


class UserCodes:
    def __init__(self, locate: Locate) -> None:
        self.libraries: set[str] = set()
        """The files that are known to hold none of the user's code."""
        self._locate = locate
        self._codes: dict[int, UserCode] = {}
        self._conversions: dict[str, tuple[CodeType, dict[int, int]]] = {}
        self._dotted: dict[int, tuple[str, ...]] = {}

    def of(self, code: CodeType) -> UserCode | None:
        """Return None for a library's code."""
        if id(code) not in self._codes:
            original, lines = self._original(code)
            if original is None or not self._locate(original.co_filename, 1, ""):
                self.libraries.add(code.co_filename)
                return None
            if id(original) not in self._dotted:
                self._dotted[id(original)] = _dotted_names(original)
            function = None if code.co_name in _COMPREHENSIONS else code
            if lines is not None:
                function = _converted_from(code, original, lines)
            written = {name for inner in codes(original) for name in _variables(inner)}
            variables = tuple(name for name in _variables(code) if name in written)
            self._codes[id(code)] = UserCode(
                code, function, original.co_filename, lines, variables, self._dotted[id(original)]
            )
        return self._codes[id(code)]

    def _original(self, code: CodeType) -> tuple[CodeType | None, dict[int, int] | None]:
        if GENERATED not in code.co_filename:
            return code, None
        if code.co_filename not in self._conversions:
            for original, factories in list(api._TRANSPILER._cache._cache.items()):
                for factory in list(factories.values()):
                    if factory.module.__file__ == code.co_filename:
                        lines = {
                            new.lineno: old.loc.lineno for new, old in factory.source_map.items()
                        }
                        self._conversions[code.co_filename] = original, lines
        return self._conversions.get(code.co_filename, (None, None))


def _variables(code: CodeType) -> tuple[str, ...]:
    return (*code.co_varnames, *code.co_cellvars, *code.co_freevars)


def _first_line(generated: CodeType, lines: dict[int, int]) -> int | None:
    return lines.get(min((n for n in lines if n >= generated.co_firstlineno), default=0))


def _converted_from(
    generated: CodeType, original: CodeType, lines: dict[int, int]
) -> CodeType | None:
    """Return the user's function that generated code stands for, unless it is only a block."""
    own = (*generated.co_varnames, *generated.co_cellvars)
    first = _first_line(generated, lines) or 0
    if generated.co_name == "<lambda>":
        if generated.co_qualname.count("<locals>") == 2:
            return original  # It stands directly inside AutoGraph's two factories.
        parameters = generated.co_varnames[: generated.co_argcount]
        lambdas = (code for code in codes(original) if code.co_name == "<lambda>")
        alike = [code for code in lambdas if code.co_varnames[: code.co_argcount] == parameters]
        # A statement is generated as one line. AutoGraph's own lambdas take no parameters.
        later = (
            c
            for c in alike
            if c.co_firstlineno == first or (parameters and c.co_firstlineno > first)
        )
        return next(later, None)
    if not any(name.startswith("fscope") for name in own):
        return None
    named = [code for code in codes(original) if code.co_name == generated.co_name]
    return next((code for code in reversed(named) if code.co_firstlineno <= first), original)


def _dotted_names(function: CodeType) -> tuple[str, ...]:
    found: dict[str, None] = {}
    for code in codes(function):
        dotted = None
        for step in dis.get_instructions(code):
            if step.opname.startswith(_LOADS):
                dotted = step.argval if isinstance(step.argval, str) else step.argval[-1]
            elif dotted and step.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
                dotted = f"{dotted}.{step.argval}"
            elif step.opname not in ("COPY", "EXTENDED_ARG"):
                dotted = None
            if dotted:
                found[dotted] = None
    return tuple(found)
