"""Writes seeded cells with odd spacing, comments, indentation and line ends."""

import io
import random
import tokenize
from collections import Counter

VALUES = ["1", "'a, # b)'", "é.ß[0]", "(2)", "[1, (2,)]", "g(k=3)", "'''🌿\n  '''", "lambda: 0"]
BLOCKS = ["if x:", "for _ in y:", "with a as b:", "while (z):", "def inner(p, q=1):", "class C:"]


class Writer:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.unit = self.pick("  ", "    ", "\t")

    def pick(self, *choices):
        return self.chance.choice(choices)

    def comment(self):
        return self.pick("", "", f"  # {self.chance.random():.4f}, k=) é")

    def gap(self):
        """Between two tokens inside brackets."""
        return self.pick("", "", " ", "  ", f"{self.comment()}\n{self.unit * self.pick(0, 3)}")

    def call(self, callee, arguments, comma=True):
        parts = [self.gap() + argument + self.gap() for argument in arguments]
        closing = self.pick("", "," + self.gap()) if parts and comma else ""
        return f"{callee}{self.pick('', ' ')}({','.join(parts)}{closing})"

    def nest(self, statement, blocks, indent=""):
        lines = []
        for _ in range(self.pick(0, 1, 2, 3)):
            lines += [f"{indent}# above"] * self.pick(0, 1)
            lines.append(indent + self.pick(*blocks) + self.comment())
            indent += self.unit
        lines += [f"{indent}before = 'ü'{self.comment()}"] * self.pick(0, 1)
        lines += self.pick([], [""], [f"{indent}# its own"])
        lines += [indent + statement + self.comment(), f"{indent}after = 2{self.comment()}"]
        return "\n".join(lines)

    def cell(self):
        names = self.chance.sample(["j", "k", "m"], self.pick(0, 1, 2, 3))
        given = [self.pick(*VALUES) for _ in range(self.pick(0, 1, 2))]
        given += [name + self.pick("=", " = ") + self.pick(*VALUES) for name in names]
        statement = self.pick("v = ", "'é'.x = ", "") + self.call("target", given)
        opening = self.pick("", "import os\n", "import os  # first\n\n", "# title\n")
        text = opening + self.nest(statement, BLOCKS) + self.pick("", "\n")
        return text.replace("\n", self.pick("\n", "\n", "\r\n"))


def comments(text):
    tokens = tokenize.generate_tokens(io.StringIO(text, newline=None).readline)
    return Counter(token.string for token in tokens if token.type == tokenize.COMMENT)
