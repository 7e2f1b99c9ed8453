"""The line magic `%tfcheck`: the last failure, watching every cell, undo, and the rules' pages."""

from __future__ import annotations

import re
import sys
import traceback
from dataclasses import replace
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from tfdebug_ext.model.source import Source
from tfdebug_ext.notebook import inspecting, options
from tfdebug_ext.notebook.check import Check, Result
from tfdebug_ext.notebook.options import Options
from tfdebug_ext.notebook.session import Session
from tfdebug_ext.notebook.ui import output, progress
from tfdebug_ext.rules import pages
from tfdebug_ext.rules.engine import NAMES

HELP = """\
%tfcheck               explain the last failure, without running anything again
%tfcheck on [FLAGS]    check every cell from now on, and speak only of errors and warnings
%tfcheck off           stop that
%tfcheck values [FUNCTION] [--call N]
                       show what each line computed in a call of the last check
%tfcheck debug [FUNCTION] [--call N]
                       step through that call as plain Python, then put the state back
%tfcheck restore       give back the last good weights, after a NaN
%tfcheck undo          take back the newest fix
%tfcheck proceed       apply the fix that asked first, and accept what it loses
%tfcheck edit [N]      apply the waiting fix, or the newest report's Fix N, without running
%tfcheck explain RULE  show a rule's page; without RULE, list the rules

To check one cell, make %%tfcheck its first line."""

_OWN_LINE = re.compile(r"^\s*(%%?tfcheck\b|%(re|un)load_ext\s+tfdebug_ext)", re.MULTILINE)
_UNWATCHED = (
    "This was read from the error, and nothing ran again. Keras layers, dropout, vectorization "
    "and the cell's other functions were not seen: run it with `%%tfcheck` to check those."
)


class Commands:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._watched: Options | None = None
        self._failure: BaseException | None = None
        """Held only across mistyped magics, which IPython takes for the last failure too."""

    def run(self, line: str) -> None:
        if not isinstance(last := getattr(sys, "last_value", None), UsageError):
            self._failure = last
        match line.partition("#")[0].split():
            case []:
                with progress.shown(self._session.shell):
                    self._explain_failure()
            case ["on", *flags]:
                self._watch(" ".join(flags))
            case ["off"]:
                self._watched = None
                output.say(["Only cells that start with `%%tfcheck` are checked."])
            case ["values", *words]:
                with progress.shown(self._session.shell), inspecting.as_usage_error():
                    self._session.show_values(*options.parse_call(words))
            case ["debug", *words]:
                with inspecting.as_usage_error():
                    inspecting.debug(self._session.cells.locate, *options.parse_call(words))
            case ["restore"]:
                with inspecting.as_usage_error():
                    output.say([inspecting.restore(inspecting.newest())])
            case ["undo"]:
                self._session.undo()
            case ["proceed"]:
                self._session.proceed()
            case ["edit"]:
                self._edit(None)
            case ["edit", number] if number.isdecimal():
                self._edit(int(number))
            case ["explain"]:
                _show_page(pages.index())
            case ["explain", name]:
                try:
                    _show_page(pages.page(NAMES[options.rule_name(name)]))
                except options.BadValueError as error:
                    raise UsageError(f"{error}.") from None
            case ["help" | "--help" | "-h"]:
                print(f"{HELP}\n\n{options.PARSER.format_help()}")
            case _:
                raise UsageError(f"%tfcheck does not take {line.strip()!r}.\n{HELP}")

    def _edit(self, number: int | None) -> None:
        session = self._session
        if number is None and session.asked and session.asked.fixes:
            session.apply_without_running(session.asked.result, session.asked.fixes)
            return
        result = session.newest_result
        fixes = [fix for found in result.report.findings for fix in found.fixes] if result else []
        if not result or not fixes:
            raise UsageError("The newest report has no fix.")
        if not 1 <= (number := 1 if number is None else number) <= len(fixes):
            raise UsageError(f"There is no Fix {number}; the newest report has {len(fixes)}.")
        session.apply_without_running(result, [fixes[number - 1]])

    # Every cell

    def _watch(self, flags: str) -> None:
        chosen = options.parse(flags)
        if chosen.fix or chosen.device:
            raise UsageError("--fix, --fix-all and --device are for one cell, under %%tfcheck.")
        self._watched = replace(chosen, quiet=True)
        output.say(["Every later cell is checked, and only errors and warnings are shown."])

    def cell_started(self, info: Any) -> None:
        # The body of a cell magic, and a front end's own requests, stay out of the history.
        if self._watched and info.store_history and not _OWN_LINE.search(info.raw_cell):
            self._session.begin(self._watched.flags())

    def cell_finished(self, outcome: Any) -> None:
        if not isinstance(getattr(outcome, "error_in_exec", None), UsageError):
            self._failure = None

    # The last failure

    def _explain_failure(self) -> None:
        if (error := self._failure) is None:
            output.say(["No cell has failed. To check a cell, make `%%tfcheck` its first line."])
            return
        source = self._cell_of(error)
        result = source and (self._known(source) or self._recall(source, error))
        if result and (result.report.findings or not result.report.checked):
            self._session.present(result)
            return
        where = f" in {source.label}" if source else ""
        output.say(
            [f"The last failure, `{type(error).__name__}`{where}, is not about a TensorFlow graph."]
        )

    def _cell_of(self, error: BaseException) -> Source | None:
        cells = self._session.cells
        cells.forget_files()
        for frame, line in traceback.walk_tb(error.__traceback__):
            found = cells.locate(frame.f_code.co_filename, line, "")
            if found and found.source.cell is not None:
                return found.source
        return None

    def _known(self, source: Source) -> Result | None:
        """A check that watched the failure saw more than the error can tell."""
        newest = reversed(self._session.results.values())
        return next((r for r in newest if r.failed and r.report.cell == source.cell), None)

    def _recall(self, source: Source, error: BaseException) -> Result | None:
        if "tensorflow" not in sys.modules or not isinstance(error, Exception):
            return None
        check = Check(self._session.shell, self._session.cells, source, Options())
        check.recall(error)
        result = check.finish(error)
        report = result.report
        notes = [note for note in report.notes if not note.startswith("Traced before")]
        result.report = replace(report, notes=(*notes, _UNWATCHED))
        return result


def _show_page(markdown: str) -> None:
    display({"text/markdown": markdown, "text/plain": markdown}, raw=True)
