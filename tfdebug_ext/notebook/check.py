"""One check of one cell: watch while IPython runs it, then diagnose."""

from __future__ import annotations

import sys
import traceback
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError

from tfdebug_ext.analysis import bindings, syntax
from tfdebug_ext.model import collector, placement
from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.report import Report
from tfdebug_ext.model.source import Source
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.values import NoValues
from tfdebug_ext.notebook import hosts, inspecting
from tfdebug_ext.notebook.options import Options
from tfdebug_ext.notebook.ui import progress
from tfdebug_ext.notebook.ui.graph_index import Atlas
from tfdebug_ext.repair import footprint
from tfdebug_ext.repair.cell_run import CellRun
from tfdebug_ext.repair.cells import Cells, user_names
from tfdebug_ext.rules import engine, illustrations, overview
from tfdebug_ext.runtime.objects import versions

if TYPE_CHECKING:
    from tfdebug_ext.repair.effects import Effects, EffectWatch
    from tfdebug_ext.repair.verify import Trial
    from tfdebug_ext.runtime.probe.inspector import Inspector
    from tfdebug_ext.runtime.probe.probe import LiveProbe
    from tfdebug_ext.runtime.probe.watch import Watch
    from tfdebug_ext.runtime.probe.watch_values import Wishes
    from tfdebug_ext.runtime.replay.originals import Baseline

_UNCHANGING = (ModuleType, str)
_SPLITS_DEVICES = "_device_configuration"
"""How the names end of the functions that make several logical devices of one."""


@dataclass(eq=False)
class Result(CellRun):
    """A run, with what showing it needs."""

    options: Options
    atlas: Atlas | None = None
    inspector: Callable[[], Inspector | None] = lambda: None
    """Gives None once a later check has recorded calls of its own."""
    silent: bool = False
    """The cell was only being watched, and there is nothing to say."""
    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Names this result to a front end. Cell numbers repeat after a restart; this does not."""


def met_a_fault(report: Report) -> bool:
    return any("a fault in tfcheck" in words for words in (report.summary, *report.notes))


_watching: set[Check] = set()


def is_watching() -> bool:
    return bool(_watching)


def stop_all() -> None:
    """After an interrupt, which may have come while the hooks were being taken out."""
    for check in list(_watching):
        check.stop()


class Check:
    def __init__(
        self,
        shell: Any,
        cells: Cells,
        source: Source,
        options: Options,
        names: Callable[[], dict[str, Any]] | None = None,
        keeps_results: bool = False,
        namespace: dict[str, Any] | None = None,
    ) -> None:
        """Around a block, which we never run again, `names` gives all that it can see, and
        `namespace` is its globals.

        With `keeps_results`, the run can be compared with another though it offers no safe fix.
        """
        self._shell = shell
        self._is_cell = names is None
        self._names = names or (lambda: user_names(shell))
        self._namespace = shell.user_ns if namespace is None else namespace
        self._cells = cells
        self._source = source
        self.quiet = options.quiet
        self._options = replace(options, quiet=False)  # A run after a fix always speaks.
        self._notes: list[str] = []
        self._fault: str | None = None
        self._watch: Watch | None = None
        self._effect_watch: EffectWatch | None = None
        self._was_watched = False
        self._out_of_reach: set[str] = set()
        self._trial: Trial | None = None
        self._keeps_results = keeps_results
        self.effects: Effects | None = None
        self._stop_waiting = lambda: None
        self._unsupported = versions.unsupported()
        if options.device and not self._unsupported:
            self._refuse_absent(options.device)

    def _refuse_absent(self, device: str) -> None:
        """Refuses a device that the cell cannot come to have. Its first op settles the rest."""
        known, is_final = ["CPU:0"], False
        if "tensorflow" in sys.modules:
            from tfdebug_ext.runtime.graphs import machine

            known, is_final = machine.devices(), machine.has_started()
        may_appear = not device.startswith("CPU") or _SPLITS_DEVICES in self._source.text
        if (is_final or not may_appear) and (reason := placement.refusal(device, known)):
            raise UsageError(f"{reason} The cell was not run.")

    def start(self, retrace: bool, trial: Trial | None = None) -> None:
        """`trial` is that of the fix which this run follows."""
        self._cells.forget_files()
        self._trial, self._was_watched, unseen = trial, True, []
        if self._is_cell:
            _watching.add(self)
        if self._is_cell and "tensorflow" not in sys.modules:
            names = self._names()
            early = sorted(footprint.before_imports(self._source) & names.keys())
            unseen = [name for name in early if not isinstance(names[name], _UNCHANGING)]
        self._stop_waiting = hosts.after_import("tensorflow", lambda: self._attach(retrace, unseen))

    def recall(self, error: BaseException) -> None:
        """In place of `start`, for a cell that has failed already."""
        self._cells.forget_files()
        if self._unsupported:
            return
        try:
            from tfdebug_ext.runtime.probe.from_traceback import Aftermath

            self._watch = Aftermath(self._cells.locate, self._wishes(), error)
        except Exception as fault:
            self._fault = own_fault(fault)
        self._watch_effects(())

    @collector.paused()
    def _attach(self, retrace: bool, unseen: Sequence[str]) -> None:
        self._unsupported = versions.unsupported()  # Now the modules themselves can tell.
        if self._unsupported:
            return
        if backend := versions.other_backend():
            self._notes.append(backend)
        self._watch_effects(unseen)
        try:
            from tfdebug_ext.runtime.probe.watch import Watch

            self._watch = Watch(self._cells.locate, self._wishes())
            if self._trial:
                self._trial.prepare(self._watch.recording.calls)
            options = self._options
            self._watch.start(options.target, options.device, retrace)
        except Exception as error:
            self._fault = own_fault(error)
            self.stop()

    def _wishes(self) -> Wishes:
        from tfdebug_ext.runtime.probe.watch_values import Wishes
        from tfdebug_ext.runtime.replay.rehearsal import Scope

        options = self._options
        looks = options.values, options.nan, options.eager, options.profile
        return Wishes(bindings, Scope(self._namespace, self._names), progress.step, *looks)

    def _watch_effects(self, unseen: Sequence[str]) -> None:
        try:
            from tfdebug_ext.repair.effects import EffectWatch

            if self._is_cell:
                self._effect_watch = EffectWatch(self._shell, self._source, unseen)
        except Exception as fault:
            self._notes.append(f"What the cell changes was not recorded: {own_fault(fault)}.")

    def stop(self) -> None:
        self._stop_waiting()
        if self._watch:
            self._watch.stop()
        _watching.discard(self)

    def finish(self, error: BaseException | None) -> Result:
        """Call after `stop`."""
        no_gpu = self._predict_without_gpu()
        try:
            with collector.paused():
                if self._effect_watch and self._was_watched:
                    self._out_of_reach = self._effect_watch.out_of_reach()
                if self._trial:
                    self.close_effects()  # A fix can then be undone, whatever befalls the report.
                result = self._diagnose(error)
        finally:
            self._effect_watch = None
            if self._watch:
                self._watch.release()
            syntax.forget()
        result.report = replace(result.report, no_gpu=no_gpu)
        result.silent = self._is_silent(result.report)
        result.effects, result.stopped_at = self.effects, self._stopped_at(error)
        if isinstance(error, Exception) and result.report.checked:
            result.report = overview.with_error(result.report, error, result.stopped_at)
        return result

    def _predict_without_gpu(self) -> str | None:
        """If `--device` found no GPU, turns to `--target gpu` and returns the reason."""
        if not (why := self._watch and self._watch.no_gpu):
            return None
        self._options = replace(self._options, device=None, target="gpu")
        self._notes.append(
            "With no GPU to run on, the cell ran on the CPU. What is said of a GPU is a prediction."
        )
        return f"There is no GPU to run on: {why}.{hosts.gpu_advice()}"

    def close_effects(self) -> None:
        watch, self._effect_watch = self._effect_watch, None
        try:
            if watch and self._was_watched:
                self.effects = watch.close(
                    self._watch.recording.files.effects() if self._watch else ()
                )
            elif watch:
                self.effects = watch.unwatched()
        except Exception as fault:
            own_fault(fault)  # With no effects known, a fix asks before it runs the cell again.

    def _stopped_at(self, error: BaseException | None) -> int | None:
        for frame, line in traceback.walk_tb(error.__traceback__ if error else None):
            found = self._cells.locate(frame.f_code.co_filename, line, "")
            if found and found.source.cell == self._source.cell:
                return footprint.statement_at(found.source, found.line)
        return None

    def _is_silent(self, report: Report) -> bool:
        """A fault of ours is told, lest silence pass for a clean cell."""
        found = any(finding.severity != "info" for finding in report.findings)
        return (
            self.quiet
            and not (found or report.values or report.profile or report.no_gpu)
            and not met_a_fault(report)
        )

    def _diagnose(self, error: BaseException | None) -> Result:
        source, options = self._source, self._options
        blank = Trace(
            source,
            self._cells.sources(source),
            options.target,
            options.device,
            options.compare,
            notes=tuple(self._notes),
        )
        report = Report(
            source.cell, overview.NO_FUNCTION, options.target, (), blank.notes, (source,)
        )

        def unchecked(summary: str) -> Result:
            return Result(replace(report, summary=summary, checked=False), options)

        if self._is_cell and all(line.strip()[:2] in ("", "%%") for line in source.lines):
            return unchecked("The cell is empty.")
        if error is not None and not isinstance(error, Exception):
            return unchecked("The cell was stopped before it finished.")
        if self._unsupported:
            return unchecked(self._unsupported)
        if self._fault:
            return unchecked(f"Watching TensorFlow met {self._fault}.")
        if self._watch is None:
            return Result(report, options)
        try:
            trace, probe = self._watch.results(blank, self._names(), error, self._out_of_reach)
            report = self._report(trace, probe)
            report = self._with_profile(report)
            result = self._result(report, self._watch.layers(), failed=error is not None)
            self._inspect(result)
            report = result.report
            if self._keeps_results or (self._is_cell and not self._is_silent(report)):
                result.observed = self._baseline(trace, report)
            if report.drawings and not self._is_silent(report):
                self._illustrate(result, trace, probe)
            return result
        except Exception as fault:
            return unchecked(f"The diagnosis met {own_fault(fault)}.")

    def _report(self, trace: Trace, probe: LiveProbe) -> Report:
        """What is known of a failure is shown at once, while the worker starts."""
        has_failed = any(failure.fatal for failure in trace.failures)
        probe.may_wait = not (has_failed and hosts.has_front_end(self._shell))
        report = engine.diagnose(trace, probe, self._options.ignore, progress.step)
        probe.may_wait = True
        if not probe.has_skipped_lowering:
            return report
        with progress.preview(report):
            # Rules keep what they have worked out by the trace's identity.
            return engine.diagnose(replace(trace), probe, self._options.ignore, progress.step)

    def _with_profile(self, report: Report) -> Report:
        assert self._watch
        try:
            return replace(report, profile=self._watch.profile())
        except Exception as fault:
            return replace(report, notes=(*report.notes, f"The profile met {own_fault(fault)}."))

    def _illustrate(self, result: Result, trace: Trace, probe: Probe) -> None:
        """Joins the user's lines to the graphs, while those are still alive."""
        assert self._watch
        report = result.report
        try:
            drawn = (
                illustrations.with_provenance(each, trace, probe, report.profile)
                for each in report.drawings
            )
            report = result.report = replace(report, drawings=tuple(drawn))
            if self._is_cell:
                live, locate = self._watch.graphs(), self._cells.locate
                result.atlas = Atlas(report, trace, probe, live, locate)
        except Exception as fault:
            note = f"The graph cannot be explored: {own_fault(fault)}."
            result.report = replace(report, notes=(*report.notes, note))

    def _inspect(self, result: Result) -> None:
        assert self._watch
        try:
            inspecting.hold(inspector := self._watch.inspector())
            result.inspector = weakref.ref(inspector)
            if self._options.values and (inspector or not self.quiet):
                result.report = inspecting.with_values(result.report, inspector.show().values)
            if not self._is_cell:
                inspector.loosen()
        except Exception as error:
            told = str(error) if isinstance(error, NoValues) else f"It met {own_fault(error)}."
            notes = (*result.report.notes, f"No values can be shown. {told}")
            result.report = replace(result.report, notes=notes)

    def _baseline(self, trace: Trace, report: Report) -> Baseline:
        from tfdebug_ext.runtime.replay.originals import Baseline

        assert self._watch
        if report.drawings or report.findings or self._keeps_results:
            self.close_effects()
        names = self._names()
        touched = (
            self.effects.touched if self.effects else names.keys() if self._keeps_results else ()
        )
        has_fixes = any(finding.fixes for finding in report.findings)
        if not (has_fixes or self._trial or self._keeps_results):
            touched = ()  # No run will be held against this one.
        is_safe = (fix.safety == "safe" for finding in report.findings for fix in finding.fixes)
        compares = self._keeps_results or any(is_safe) or bool(self._trial and self._trial.compares)
        return Baseline(self._watch.recording, trace, report, names, touched, compares)

    def _result(self, report: Report, layers: Mapping[int, Any], failed: bool) -> Result:
        fixes = [fix for finding in report.findings for fix in finding.fixes]
        wanted = {change.layer for fix in fixes for change in fix.layer_changes}
        held = weakref.WeakValueDictionary({key: layers[key] for key in wanted})
        return Result(report, self._options, failed=failed, layers=held)
