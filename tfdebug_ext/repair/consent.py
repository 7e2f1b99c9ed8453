"""What the user has been asked before a fix, and so all that their "yes" can cover."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tfdebug_ext.repair.cells import user_names

if TYPE_CHECKING:
    from tfdebug_ext.runtime.state.fingerprints import Fingerprint


class NeedsConsent(Exception):
    """Its text says what the fix would lose or repeat. Nothing has been changed."""

    def __init__(self, questions: Sequence[str]) -> None:
        super().__init__("; ".join(questions))
        self.questions = questions


def require(questions: Sequence[str], agreed: Collection[str]) -> None:
    """Raises `NeedsConsent` unless the user has agreed to each."""
    if any(question not in agreed for question in questions):
        raise NeedsConsent(questions)


@dataclass(frozen=True)
class Asked:
    questions: frozenset[str]
    prints: dict[str, Fingerprint]
    """Of the objects that they name. The same words mean a greater loss once those are trained."""

    @classmethod
    def now(cls, shell: Any, questions: Collection[str]) -> Asked:
        from tfdebug_ext.runtime.state import fingerprints

        live = user_names(shell)
        named = live.keys() & re.findall(r"`(\w+)", " ".join(questions))
        return cls(frozenset(questions), fingerprints.take(live, named))

    def changed(self, shell: Any) -> list[str]:
        """Returns the named objects that have been worked on since."""
        from tfdebug_ext.runtime.state import fingerprints

        now = fingerprints.take(user_names(shell), self.prints)
        return [name for name, old in self.prints.items() if not old.matches(now[name])]
