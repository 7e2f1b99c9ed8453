"""From TensorFlow's stack traces, which see through AutoGraph, to the user's lines."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

from tensorflow.python.util import tf_stack

from tfdebug_ext.model.source import Locate, Stack
from tfdebug_ext.runtime.graphs.hook_file import WRAPPER_FILE

PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
GENERATED = "__autograph_generated"
"""In the name of each file that AutoGraph writes."""
OUTERMOST = ("<module>", "<cell")
"""How the name of a cell's or a module's own code begins."""
_WRAPPERS = ("traceback_utils.py", "dispatch.py", "deprecation.py", "weak_tensor_ops.py")
_AUTOGRAPH = os.path.join("python", "autograph", "")
_STATEMENTS: dict[int, CodeType] = {}
"""TensorFlow's stacks do not keep their code alive, and IPython frees a statement's once it ran."""


def here() -> Any:
    """The current stack. Taking it is cheap; reading it is not."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name.startswith(OUTERMOST):
            _STATEMENTS[id(frame.f_code)] = frame.f_code
        frame = frame.f_back
    return tf_stack.extract_stack()


def local_scopes(locate: Locate) -> list[dict[str, Any]]:
    """The local variables of the user's running functions, innermost first."""
    scopes = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "<module>":
        name = frame.f_code.co_filename
        if GENERATED in name or locate(name, frame.f_lineno, ""):
            scopes.append(dict(frame.f_locals))
        frame = frame.f_back
    return scopes


def user_stack(raw: Iterable[Any], locate: Locate) -> Stack:
    frames = (locate(frame.filename, frame.lineno or 0, frame.name) for frame in raw)
    own = tuple(frame for frame in frames if frame is not None)
    # A script that drives the shell is not part of the cell that it runs.
    return own[next((i for i, frame in enumerate(own) if frame.source.cell is not None), 0) :]


def library_tail(raw: Iterable[Any], locate: Locate) -> list[Any]:
    """The frames below the user's innermost one, without decorators' wrappers."""
    tail: list[Any] = []
    for frame in raw:
        if locate(frame.filename, frame.lineno or 0, frame.name):
            tail = []
        elif not _is_wrapper(frame.filename):
            tail.append(frame)
    return tail


def _is_wrapper(file: str) -> bool:
    is_ours = file == WRAPPER_FILE or file.startswith(PACKAGE + "runtime")
    return is_ours or file.endswith(_WRAPPERS) or _AUTOGRAPH in file


def without_wrappers(frames: Iterable[FrameType]) -> list[FrameType]:
    return [frame for frame in frames if not _is_wrapper(frame.f_code.co_filename)]


def callers(frame: FrameType | None) -> list[FrameType]:
    """Returns a frame and those that called it, outermost first. They may have ended."""
    found = []
    while frame is not None:
        found.append(frame)
        frame = frame.f_back
    return found[::-1]


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
