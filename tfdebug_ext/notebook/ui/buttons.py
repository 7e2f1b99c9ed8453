"""The buttons under a report, from core ipywidgets (7 or 8)."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import ipywidgets
from IPython.display import display

from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.values import NoValues
from tfdebug_ext.notebook import hosts, inspecting
from tfdebug_ext.notebook.check import Result
from tfdebug_ext.notebook.fixing import Fixer, Request
from tfdebug_ext.notebook.ui import output, progress
from tfdebug_ext.notebook.ui.graph_widget import GraphWidget
from tfdebug_ext.repair.undoing import Applied
from tfdebug_ext.views import html
from tfdebug_ext.views.wording import fix_name

if TYPE_CHECKING:
    from tfdebug_ext.runtime.probe.inspector import Inspector


class Buttons:
    """An output of their own: a dead widget would hide the report if they shared one."""

    def __init__(self, fixer: Fixer, result: Result) -> None:
        self._fixer = fixer
        self._result = result
        self._run_output = ipywidgets.Output()
        """What the last fix or run printed, with the fixed code and the next buttons."""
        self._answer = ipywidgets.Output()
        """What the last click had to say, if it ran nothing."""
        self._apply_buttons: list[ipywidgets.Button] = []
        self._graph = result.atlas and GraphWidget(result.atlas, result.inspector)
        self._busy = False
        self._applied: Applied | None = None
        self._undo = self._button("Undo", self._take_back)
        self._anyway = self._button("Apply anyway", self._go_on)
        self._anyway.button_style = "warning"
        self._gpu = self._button(
            "Re-run on GPU", partial(self._ask, Request(result, (), on_gpu=True))
        )
        self._set_applied(False)

    def show(self) -> None:
        report, rows = self._result.report, []
        for finding in report.findings:
            for index, fix in enumerate(finding.fixes):
                buttons = self._buttons_for(fix)
                buttons[0].button_style = "" if index else "primary"
                self._apply_buttons += buttons
                label = f"<b>{fix_name(report, finding, index)}:</b> {html.prose(fix.title)}"
                rows.append(ipywidgets.HBox([*buttons, ipywidgets.HTML(label)]))
        tools = [self._gpu, self._anyway, self._undo]
        if inspector := self._result.inspector():
            if step := inspector.good_step:
                tools.insert(
                    0, self._button(f"Restore the weights from before step {step:,}", self._restore)
                )
            tools.insert(0, self._button("Show values", self._show_values))
        below = [self._answer, self._run_output]
        if graph := self._graph:
            tools.insert(0, graph.toggle)
            below.insert(0, graph.box)
        box = ipywidgets.VBox([*rows, ipywidgets.HBox(tools), *below])
        view = {"version_major": 2, "version_minor": 0, "model_id": box.model_id}
        fallback = "The buttons need a running kernel, and a front end that shows widgets."
        bundle = {"application/vnd.jupyter.widget-view+json": view, "text/plain": fallback}
        display(bundle | {hosts.BUTTONS_MIME: {}}, raw=True)

    def _buttons_for(self, fix: Fix) -> list[ipywidgets.Button]:
        ways = [("Apply and re-run", True), ("Apply without running", False)]
        return [
            self._button(label, partial(self._ask, Request(self._result, [fix], reruns=reruns)))
            for label, reruns in (ways[::-1] if self._result.was_long else ways)
        ]

    def _button(self, label: str, action: Callable[[], None]) -> ipywidgets.Button:
        def click(_: object) -> None:
            if self._busy:
                return
            self._busy, button.icon = True, "hourglass"
            try:
                self._answer.clear_output()
                with self._answer:
                    action()
            finally:
                self._busy, button.icon = False, ""

        button = ipywidgets.Button(description=label, layout={"flex": "none", "width": "auto"})
        button.on_click(click)
        return button

    def _set_applied(self, applied: bool) -> None:
        for button in self._apply_buttons:
            button.disabled = applied
        self._undo.layout.display = None if applied else "none"
        self._anyway.layout.display = None if self._asked() else "none"
        asked = self._asked()
        self._anyway.description = "Run anyway" if asked and not asked.fixes else "Apply anyway"
        # The new report has its own.
        self._gpu.layout.display = "none" if applied else None

    def _asked(self) -> Request | None:
        asked = self._fixer.asked
        return asked if asked and asked.result is self._result else None

    def _ask(self, request: Request) -> None:
        self._run_output.clear_output()
        with self._run_output:
            self._applied = self._fixer.carry_out(request)
        self._set_applied(self._applied is not None)

    def _show_values(self) -> None:
        with progress.shown(self._fixer.shell), self._inspector() as inspector:
            if inspector:
                values = inspecting.show(inspector).values
                output.show_values(self._fixer.shell, self._fixer.cells, values, inspector, None)
                if self._graph:
                    self._graph.refresh()

    def _restore(self) -> None:
        with self._inspector() as inspector:
            if inspector:
                output.say([inspecting.restore(inspector)])

    @contextlib.contextmanager
    def _inspector(self) -> Iterator[Inspector | None]:
        """Says why, where the work inside cannot be done."""
        if not (inspector := self._result.inspector()):
            output.say([inspecting.SUPERSEDED])
        try:
            yield inspector
        except NoValues as reason:
            output.say([str(reason)])

    def _go_on(self) -> None:
        if asked := self._asked():
            self._ask(replace(asked, agreed=True))

    def _take_back(self) -> None:
        if self._fixer.undo(self._applied):
            self._run_output.clear_output()
            self._set_applied(False)
