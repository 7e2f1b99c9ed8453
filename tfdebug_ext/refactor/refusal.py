"""How a refactoring says that it cannot be done."""

from __future__ import annotations


class Refusal(Exception):
    """A precondition does not hold. The user reads the reason, so it speaks of their code.

    `reason` completes the sentence "There is no fix, because ...". `by_hand` is advice in whole
    sentences, for where the rule's general advice would not suit.
    """

    def __init__(self, reason: str, by_hand: str = "") -> None:
        super().__init__(reason)
        self.reason, self.by_hand = reason, by_hand
