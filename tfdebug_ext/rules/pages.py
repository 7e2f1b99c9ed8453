"""The rules' docstrings as manual pages. `python -m tfdebug_ext.rules.pages` prints them all."""

from __future__ import annotations

import re
from types import ModuleType

from tfdebug_ext.refactor.tables.xla_safe import table
from tfdebug_ext.rules.engine import NAMES, name_of

_HEADING = """# Rules

This page is made from the rules' docstrings by `make docs`. The tests run every example on it.
"""


def example(rule: ModuleType, heading: str) -> str | None:
    """The cell under "Broken" or "Fixed"."""
    found = re.search(rf"## {heading}\n\n```python\n(.*?)\n```", rule.__doc__ or "", re.DOTALL)
    return found[1] if found else None


def page(rule: ModuleType) -> str:
    return f"## {name_of(rule)}\n\n" + (rule.__doc__ or "").replace("\n## ", "\n### ")


def index(linked: bool = False) -> str:
    row = "| [`{0}`](#{0}) | {1} |\n" if linked else "| `{0}` | {1} |\n"
    rows = (row.format(name, (r.__doc__ or "").splitlines()[0]) for name, r in NAMES.items())
    return "| Rule | Finds |\n| --- | --- |\n" + "".join(rows)


def manual() -> str:
    rewrites = f"## Rewrites for unsupported ops\n\n{table()}"
    return "\n".join([_HEADING, index(linked=True), *map(page, NAMES.values()), rewrites])


if __name__ == "__main__":
    print(manual(), end="")
