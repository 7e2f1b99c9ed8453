"""The rules' docstrings as manual pages. `python -m tfdebug_ext.rules.pages` prints them all."""

from __future__ import annotations

import re
from types import ModuleType

from tfdebug_ext.rules.engine import RULES, name_of
from tfdebug_ext.rules.xla.rewrites import table

_HEADING = """# Rules

This page is made from the rules' docstrings by `make docs`. The tests run every example on it.
"""


def example(rule: ModuleType, heading: str) -> str | None:
    """The cell under "Broken" or "Fixed"."""
    found = re.search(rf"## {heading}\n\n```python\n(.*?)\n```", rule.__doc__ or "", re.DOTALL)
    return found[1] if found else None


def manual() -> str:
    rules = sorted(RULES, key=name_of)
    rows = (
        f"| [`{name_of(r)}`](#{name_of(r)}) | {(r.__doc__ or '').splitlines()[0]} |\n"
        for r in rules
    )
    pages = (f"## {name_of(r)}\n\n" + (r.__doc__ or "").replace("\n## ", "\n### ") for r in rules)
    rewrites = f"## Rewrites for unsupported ops\n\n{table()}"
    return "\n".join(
        [_HEADING, "| Rule | Finds |\n| --- | --- |\n" + "".join(rows), *pages, rewrites]
    )


if __name__ == "__main__":
    print(manual(), end="")
