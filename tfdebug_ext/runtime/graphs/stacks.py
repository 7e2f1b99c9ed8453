"""From TensorFlow's stack traces, which see through AutoGraph, to the user's lines."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python.util import tf_stack

from tfdebug_ext.model.source import Locate, Stack

PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
WRAPPER_FILE = os.path.join(os.path.dirname(tf.__file__), "python", "util", "<tfcheck hook>")
"""TensorFlow and Keras leave frames in this folder out of tracebacks and error messages."""
GENERATED = "__autograph_generated"
"""In the name of each file that AutoGraph writes."""
_WRAPPERS = ("traceback_utils.py", "dispatch.py", "deprecation.py", "weak_tensor_ops.py")
_AUTOGRAPH = os.path.join("python", "autograph", "")
_STATEMENTS: dict[int, CodeType] = {}
"""TensorFlow's stacks do not keep their code alive, and IPython frees a statement's once it ran."""


def here() -> Any:
    """The current stack. Taking it is cheap; reading it is not."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name.startswith(("<module>", "<cell")):
            _STATEMENTS[id(frame.f_code)] = frame.f_code
        frame = frame.f_back
    return tf_stack.extract_stack()


def local_scopes(locate: Locate) -> list[dict[str, Any]]:
    """The local variables of the user's running functions, innermost first."""
    scopes = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "<module>":
        name = frame.f_code.co_filename
        if "__autograph_generated" in name or locate(name, frame.f_lineno, ""):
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
        elif not (
            frame.filename.endswith(_WRAPPERS)
            or _AUTOGRAPH in frame.filename
            or frame.filename == WRAPPER_FILE
            or frame.filename.startswith(PACKAGE + "runtime")
        ):
            tail.append(frame)
    return tail
