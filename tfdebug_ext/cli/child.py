"""The process in which one file runs. It may crash or hang without taking the command along."""

from __future__ import annotations

import logging
import multiprocessing
import os
import random
import re
import signal
import sys
import threading
import traceback
import types
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import tfdebug_ext
from tfdebug_ext.cli.documents import Cell
from tfdebug_ext.model.report import Report
from tfdebug_ext.model.source import Source
from tfdebug_ext.notebook import hosts, options
from tfdebug_ext.notebook.block import Run
from tfdebug_ext.notebook.check import Result
from tfdebug_ext.notebook.options import Options
from tfdebug_ext.repair.cells import Cells
from tfdebug_ext.views import picture

_INSTALLS = re.compile(
    r"\b(pip[\d.]*|conda|(micro)?mamba|apt|apt-get)\s(.*\s)?((un)?install|remove|update|upgrade)\b"
)
_FLAGS = re.compile(r"(?:\s*%%.*\n)*?\s*%%tfcheck\b(.*)")


@dataclass(frozen=True)
class Job:
    path: str
    cells: tuple[Cell, ...] | None
    options: Options
    arguments: Sequence[str] = ()
    keep_going: bool = False
    pictures: bool = False
    show_output: bool = False
    seed: int | None = None
    """Given where runs are to be compared. It stands for the entropy that each would get."""
    eagerly: bool = False


class _Teller:
    """Sends `(kind, value)`: `step`, `done`, `report`, `results`, `note`, `problem`, then `end`."""

    def __init__(self, connection: Any, job: Job) -> None:
        self._connection, self._job, self._process = connection, job, os.getpid()

    def __call__(self, kind: str, value: object = None) -> None:
        if os.getpid() == self._process:  # The user's code may fork.
            self._connection.send((kind, value))

    def results(self, place: int, result: Result | None) -> None:
        if self._job.seed is not None and result and result.observed:
            self("results", (place, result.observed.results))

    def report(self, report: Report) -> None:
        drawn = picture.render_all(report) if self._job.pictures and report.findings else []
        # A plan is about a live kernel, and there will be none.
        findings = tuple(
            replace(f, fixes=tuple(replace(fix, plan=()) for fix in f.fixes))
            for f in report.findings
        )
        plain = replace(report, findings=findings, drawings=())
        self("report", (plain, drawn, bool(report.drawings)))


def serve(connection: Any, job: Job, scratch: str) -> None:
    if hasattr(os, "setsid"):
        os.setsid()  # So that a timeout ends all that the file has started.
        threading.Thread(target=_end_with_the_command, daemon=True).start()
    if not job.show_output:
        os.dup2(os.open(os.path.join(scratch, "output"), os.O_WRONLY | os.O_APPEND), 2)
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    faults = logging.getLogger("tfdebug_ext")
    faults.addHandler(logging.StreamHandler())
    faults.setLevel(logging.DEBUG)
    os.environ["MPLBACKEND"] = "agg"
    multiprocessing.set_start_method(None, force=True)
    sys.argv[:] = [job.path, *job.arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(job.path)))
    tell = _Teller(connection, job)
    if job.seed is not None:
        _make_repeatable(job.seed, job.eagerly)
    if job.cells is None:
        _run_script(job, tell)
    else:
        os.chdir(os.path.dirname(job.path))
        _run_notebook(job, job.cells, tell, scratch)
    tell("end")


def _make_repeatable(seed: int, eagerly: bool) -> None:
    def with_tensorflow() -> None:
        from tfdebug_ext.runtime.record import watch_draws
        from tfdebug_ext.runtime.replay import oracle

        watch_draws.pin_eager_draws(seed)
        if eagerly:
            oracle.switch_to_eager()

    random.seed(seed)
    np.random.seed(seed)
    hosts.after_import("tensorflow", with_tensorflow)


def _end_with_the_command() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.killpg(0, signal.SIGKILL)


def _words(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".removesuffix(": ").split())[:400]


def _is_success(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code in (0, None)


def _run_script(job: Job, tell: _Teller) -> None:
    cells, run = Cells(None), Run(job.options, keeps_results=job.seed is not None)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = job.path
    with open(job.path, "rb") as file:
        code = compile(file.read(), job.path, "exec", dont_inherit=True)
    found = cells.locate(job.path, 1, "")
    if found is None and code.co_names:
        tell("note", "It lies among the installed packages, so its lines cannot be named.")
    try:
        run.watch(cells, found.source if found else Source("", file=job.path), vars(main))
    except ValueError as refusal:
        tell("problem", str(refusal).partition(". The block")[0])
        return
    error: BaseException | None = None
    try:
        exec(code, vars(main))
    except BaseException as raised:
        error = raised
    tell("step", "checking")
    tell.results(1, run.finish(error))
    tell.report(run.report)
    if error is None or _is_success(error):
        tell("done", 1)
    elif not run.report.explains_error:
        traceback.print_exception(error)
        lines = [n for f, n in traceback.walk_tb(error.__traceback__) if f.f_globals is vars(main)]
        tell("problem", f"{f'line {lines[-1]}' if lines else 'it'} raised {_words(error)}")


class _Shell(InteractiveShell):
    """It has no windows, and installs nothing."""

    skipped: list[str]

    def enable_gui(self, gui: str | None = None) -> None:
        """`%matplotlib inline` asks for this."""

    def ask_exit(self) -> None:
        raise SystemExit

    def system(self, command: str) -> None:
        if _INSTALLS.search(command):
            self.skipped.append(command)
        else:
            super().system(command)

    def run_line_magic(self, name: str, line: str, _stack_depth: int = 1) -> Any:
        if name == "tfcheck" or (name.endswith("load_ext") and line.strip() == "tfdebug_ext"):
            return None  # The command checks every cell, with its own flags.
        if name == "tensorflow_version" or _INSTALLS.match(f"{name} {line}"):
            return self.skipped.append(f"%{name} {line}")
        return super().run_line_magic(name, line, _stack_depth + 1)


def _options_of(cell: Cell, given: Options) -> Options:
    """The cell's own flags count where the command has none. Only the command fixes."""
    try:
        own = options.parse(found[1] if (found := _FLAGS.match(cell.source.text)) else "")
    except UsageError:
        return given  # The cell raises it again.
    return Options(
        given.target or own.target,
        given.device or own.device,
        given.compare or own.compare,
        ignore=(*given.ignore, *own.ignore),
        values=given.values or own.values,
        nan=given.nan or own.nan,
        eager=given.eager or own.eager,
        profile=given.profile or own.profile,
    )


def _run_notebook(job: Job, cells: Sequence[Cell], tell: _Teller, scratch: str) -> None:
    config = Config(HistoryManager={"hist_file": ":memory:"})
    shell = _Shell.instance(config=config, ipython_dir=scratch, colors="nocolor")
    shell.skipped = []
    shell.extension_manager.load_extension("tfdebug_ext")
    session = shell.magics_manager.registry["TfCheck"].session
    session.keeps_results = job.seed is not None
    refusals: list[str] = []

    def begin(info: Any) -> None:
        shell.events.unregister("pre_run_cell", begin)
        try:
            session.begin(_options_of(cell, job.options).flags())
        except UsageError as refusal:
            refusals.append(str(refusal))

    for number, cell in enumerate(cells, 1):
        tell("step", f"cell {number} of {len(cells)}")
        shell.events.register("pre_run_cell", begin)
        before = tfdebug_ext.last_report()
        outcome = shell.run_cell(cell.source.text, store_history=True)
        report = tfdebug_ext.last_report()
        if refusals:
            tell("problem", refusals[0].partition(". The cell")[0])
            return
        if report is not None and report is not before:
            tell.report(report)
            tell.results(number, session.newest_result)
        while shell.skipped:
            tell("note", f"In [{number}]: `{shell.skipped.pop(0)}` was passed over.")
        error = outcome.error_before_exec or outcome.error_in_exec
        if error is None or cell.may_raise or _is_success(error):
            tell("done", number)
            if isinstance(error, SystemExit):
                return
            continue
        if report is None or report is before or not report.explains_error:
            tell("problem", f"In [{number}] raised {_words(error)}")
        if not job.keep_going:
            if number < len(cells):
                tell("note", f"It stopped at In [{number}] of {len(cells)}; --keep-going goes on.")
            return
