"""Tab completion of the magics' commands, flags and values."""

from __future__ import annotations

from typing import Any

from IPython.core.error import TryNext

from tfdebug_ext.notebook.options import PARSER
from tfdebug_ext.rules.engine import NAMES

COMMANDS = ("on", "off", "values", "debug", "restore", "undo", "proceed", "edit", "explain", "help")
_MAGICS = ("%tfcheck", "%%tfcheck")


def _choices(words: list[str]) -> list[str]:
    """For the word after these."""
    if words == ["%tfcheck"]:
        return list(COMMANDS)
    if words[-1] in ("explain", "--ignore") or words[-1].endswith(","):
        return list(NAMES)
    if words[0] == "%tfcheck" and words[1] != "on":
        return []
    if words[-1] == "--device":
        return ["CPU:0", "GPU:0"]
    flags = PARSER._option_string_actions
    if words[-1] in flags and flags[words[-1]].choices:
        return list(flags[words[-1]].choices or ())
    return [flag for flag in flags if flag.startswith("--")]


def _complete(shell: Any, event: Any) -> list[str]:
    before = event.text_until_cursor.removesuffix(event.symbol).split()
    if not before or not (found := _choices(before)):
        raise TryNext
    return found


def install(shell: Any) -> None:
    for magic in _MAGICS:
        shell.set_hook("complete_command", _complete, str_key=magic)


def remove(shell: Any) -> None:
    for magic in _MAGICS:
        shell.strdispatchers["complete_command"].strs.pop(magic, None)
