"""Applies an edit of the test's own choosing, as a fix of the newest report.

It lets a test say what a fix does to the source without depending on which rule writes it, and
try fixes that no rule would offer, such as a wrong one.
"""

import contextlib
import io

from IPython import get_ipython

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.source import Frame
from tfdebug_ext.notebook.fixing import Request
from tfdebug_ext.rules import engine

_MODULE = "__import__('importlib').import_module('support.editing')"


class _Rule:
    """Finds the first of the texts to replace, for as long as the notebook has it."""

    __name__ = "chosen_edit"

    def __init__(self, changes, safety):
        self.choices, self.safety = changes if isinstance(changes, list) else [changes], safety

    def check(self, trace, probe):
        offered = [self._fix(changes, trace) for changes in self.choices]
        if all(offered):
            fixes, places = zip(*offered, strict=True)
            yield Finding("chosen-edit", "trace", "warning", "Edit me", "", places[0], fixes=fixes)

    def _fix(self, changes, trace):
        edits, places = [], []
        for old, new in changes.items():
            source = next((s for s in reversed(trace.sources) if old in s.text), None)
            if source is None or (old in new and new in source.text):
                return None
            start = source.text.index(old)
            edits.append(Edit(source.cell, source.hash, start, start + len(old), new))
            places.append(Frame(source, source.text[:start].count("\n") + 1).location())
        return Fix("Edit", self.safety, "As the test says.", tuple(edits)), places[0]


def _install(changes, safety):
    engine.RULES = (_Rule(changes, safety),)


def fix(nb, cell, changes, safety="review", flags="--fix-all"):
    """Check the cell with one rule only, whose fix makes these changes. A list gives several."""
    nb.value(f"{_MODULE}._install({changes!r}, {safety!r})")
    ran = nb.check(cell, flags)
    print(ran.output)  # For a failing test's report.
    return ran


def click(nb, agreed=False, **manner):
    """Apply the newest fixes on offer, as a button does. Returns what that printed."""
    return nb.value(f"{_MODULE}._click({agreed!r}, {manner!r})")


def _click(agreed, manner):
    session = get_ipython().magics_manager.registry["TfCheck"].session
    result = next(r for r in reversed(session.results.values()) if r.report.first_fixes())
    fixes = () if manner.get("on_gpu") else result.report.first_fixes()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        session.carry_out(Request(result, fixes, agreed, **manner))
    return " ".join(output.getvalue().split())


def told(ran):
    return " ".join(ran.output.split())
