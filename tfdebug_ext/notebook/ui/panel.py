"""Answers the JupyterLab extension.

It asks by evaluating `answer(...)` as the user expression of a silent execute request. Unlike a
comm message, that always runs on the main thread, and in turn with the cells.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, cast

from IPython.core.error import UsageError
from IPython.core.getipython import get_ipython

from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.values import NoValues
from tfdebug_ext.notebook import inspecting
from tfdebug_ext.notebook.check import Result
from tfdebug_ext.notebook.fixing import Question, RefusedError, Request
from tfdebug_ext.notebook.session import Session
from tfdebug_ext.notebook.ui import output
from tfdebug_ext.notebook.ui.graph_index import Atlas, GoneError
from tfdebug_ext.repair.undoing import Applied
from tfdebug_ext.views.dot import type_label
from tfdebug_ext.views.layout import LayoutError

if TYPE_CHECKING:
    from tfdebug_ext.runtime.probe.inspector import Inspector

MAX_MATCHES = 500
Json = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    value: Json

    def _repr_json_(self) -> Json:
        return self.value

    def __repr__(self) -> str:
        return "Answer"  # IPython sends this too, beside the JSON.


def answer(request: str) -> Answer:
    """`request` is a JSON object: `ask` names the question, and the rest are its arguments."""
    try:
        arguments = json.loads(request)
        return Answer(_QUESTIONS[arguments.pop("ask")](**arguments))
    except (RefusedError, GoneError, LayoutError, NoValues, UsageError) as error:
        return Answer({"refused": str(error)})
    except Exception as error:
        return Answer({"refused": f"The kernel met {own_fault(error)}."})


def _session() -> Session | None:
    magics = get_ipython().magics_manager.registry.get("TfCheck")
    return magics.session if magics else None


def _result(run: str) -> tuple[Session, Result]:
    if (session := _session()) is None or run not in session.results:
        raise RefusedError("This kernel did not make this report. Check the cell again.")
    return session, session.results[run]


def _atlas(result: Result) -> Atlas:
    if result.atlas is None:
        raise RefusedError("This check saw no graph.")
    return result.atlas


def _runs() -> Json:
    """How the kernel's reports stand, and what Undo would take back."""
    if (session := _session()) is None:
        return {"runs": [], "fixed": [], "undone": [], "applied": None}
    results = session.results.values()
    return {
        "runs": list(session.results),
        "fixed": [r.run for r in results if r.fixed_by and not r.fixed_by.is_undone],
        "undone": [r.run for r in results if r.follows and r.follows.is_undone],
        "applied": session.newest_fix and _applied(session, session.newest_fix),
    }


def _applied(session: Session, applied: Applied) -> Json:
    first, editor = applied.rounds[0].result, session.cells.editor_cell
    return {
        "run": _run_of(applied),
        "cell_id": editor(first.report.cell),
        "titles": [fix.title for each in applied.rounds for fix in each.fixes],
        "changes": [
            {"cell": n, "cell_id": editor(n), "old": old.text, "text": new.text}
            for n, (old, new) in applied.texts.items()
        ],
    }


def _run_of(applied: Applied) -> str:
    return cast(Result, applied.rounds[0].result).run


def _check(text: str, gpu: bool) -> Json:
    if _session() is None:
        get_ipython().extension_manager.load_extension("tfdebug_ext")
    if (session := _session()) is None:
        raise RefusedError("Run `%reload_ext tfdebug_ext` first.")
    session.await_check(text, gpu)
    return {}


def _apply(
    run: str,
    fixes: list[tuple[int, int]],
    agreed: bool = False,
    rerun: bool = True,
    gpu: bool = False,
) -> Json:
    session, result = _result(run)
    chosen = [result.report.findings[finding].fixes[index] for finding, index in fixes]
    try:
        texts, told = session.await_fixed(Request(result, chosen, agreed, rerun, gpu))
    except Question as question:
        return {"question": str(question), "cells": {}, "told": []}
    return {"cells": {str(n): source.text for n, source in texts.items()}, "told": told}


def _undo(run: str) -> Json:
    session = _session()
    if session is None or session.cancel_awaited() or session.newest_fix is None:
        return {"told": ["Undone."]}
    if _run_of(session.newest_fix) != run:
        raise RefusedError("Only the newest fix can be undone.")
    return {"told": session.take_back(session.newest_fix)[1]}


def _inspected(run: str) -> tuple[Session, Result, Inspector]:
    session, result = _result(run)
    if not (inspector := result.inspector()):
        raise RefusedError(inspecting.SUPERSEDED)
    return session, result, inspector


def _values(run: str, function: str | None = None, call: int | None = None) -> Json:
    session, result, inspector = _inspected(run)
    values = session.values_of(result, function, call)
    return output.values_for_panel(session.cells, values, inspector, run)


def _tensor(run: str, function: str, call: int, row: int, index: list[int]) -> Json:
    session, result, inspector = _inspected(run)
    session.values_of(result, function, call)
    return inspector.portrait(row, index)


def _restore(run: str) -> Json:
    return {"told": [inspecting.restore(_inspected(run)[2])]}


def _view(
    run: str,
    trace: int | None = None,
    folding: dict[str, list[int]] | None = None,
    finding: int | None = None,
    open: str | None = None,
    fold: str | None = None,
    reveal: str | None = None,
) -> Json:
    """Lay a trace out, after at most one move. `target` is the part to look at."""
    result = _result(run)[1]
    atlas = _atlas(result)
    found = None if finding is None else result.report.findings[finding]
    index = atlas.index_for(found) if found else None
    index = next(n for n in (index, trace, atlas.first) if n is not None)
    graph = atlas.explorer(index)
    state = graph.load(folding) if folding and index == trace else graph.start()
    if found and (box := graph.box_of([mark.node for mark in found.marks])):
        reveal = graph.id_of(box)
    if open:
        state = graph.open(state, open)
    elif fold:
        state = graph.fold(state, fold)
    elif reveal:
        state = graph.reveal(state, graph.members(reveal)[0])
    target = open or fold or reveal
    return asdict(graph.view(state)) | {
        "trace": index,
        "traces": [sheet.label for sheet in atlas.sheets],
        "folding": graph.dump(state),
        "target": target and graph.id_of(graph.members(target)[0]),
    }


def _search(run: str, trace: int, query: str) -> Json:
    graph = _atlas(_result(run)[1]).explorer(trace)
    found = graph.search(query)
    return {"total": len(found), "matches": [graph.id_of(box) for box in found[:MAX_MATCHES]]}


def _describe(run: str, trace: int, part: str) -> Json:
    session, result = _result(run)
    atlas = _atlas(result)
    graph = atlas.explorer(trace)
    members = graph.members(part)
    told: Json = {"title": graph.title(part), "rows": [], "attributes": [], "place": None}
    if members[1:] or members[0].children:
        told["rows"].append(_row("Holds", f"{sum(box.size for box in members):,} ops"))
    if members[1:] or (ref := members[0].node) is None:
        return told
    owner = graph.drawing.graph.parts[ref.graph]
    node = owner.by_name[ref.name]
    facts = atlas.lookup.facts(atlas.sheets[trace].key, ref, node.op, session.cells.locate)
    inputs = [owner.by_name[port.node].outputs[port.slot] for port in node.inputs]
    told["rows"] += [
        _row("Op", node.op),
        _row("Name", node.name),
        _row("Inputs", ", ".join(map(type_label, inputs)) or "none"),
        _row("Outputs", ", ".join(map(type_label, node.outputs)) or "none"),
        _row("XLA", facts.xla.text, facts.xla.has_kernel),
        _row("GPU", facts.gpu.text, facts.gpu.has_kernel),
    ]
    told["attributes"] = [_row(name, value) for name, value in (facts.attributes or {}).items()]
    if facts.attributes is None:
        told["note"] = "The graph is no longer in memory, and its ops' attributes went with it."
    if frame := _finding_frame(result, ref) or next(reversed(facts.stack), None):
        told["place"] = {
            "location": asdict(frame.location()),
            "source": {"text": frame.source.text, "cell": frame.source.cell},
            "cell_id": session.cells.editor_cell(frame.source.cell),
        }
        if frame.source.file:
            told["place"]["source"]["text"] = ""  # Only cells can be jumped to.
    return told


def _finding_frame(result: Result, ref: NodeRef) -> Frame | None:
    """A rule follows a gradient back to its forward line, and its answer outlives the graph."""
    for finding in result.report.findings:
        where = finding.location
        if where.cell and any(m.node == ref and m.kind == "unsupported" for m in finding.marks):
            return Frame(result.report.source(where.cell), where.line, where.function)
    return None


def _row(name: str, value: str, good: bool | None = None) -> Json:
    return {"name": name, "value": value, "good": good}


_QUESTIONS: dict[str, Callable[..., Json]] = {
    "runs": _runs,
    "check": _check,
    "apply": _apply,
    "undo": _undo,
    "values": _values,
    "tensor": _tensor,
    "restore": _restore,
    "view": _view,
    "search": _search,
    "describe": _describe,
}
