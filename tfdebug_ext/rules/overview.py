"""The parts of a report that are not findings: what was checked, and what was not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.report import Report
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.model.words import count, names
from tfdebug_ext.rules.device import differs_from_cpu
from tfdebug_ext.rules.support.compilations import compilations, compiled_graphs
from tfdebug_ext.rules.xla.results_differ import replays

MAX_NAMED = 4
NO_FUNCTION = "No `tf.function` was traced or called in this cell, so there was no graph to check."


def summary(trace: Trace, probe: Probe, findings: Sequence[Finding]) -> str:
    if not trace.functions:
        return "No `tf.function` of yours was traced or called here." if findings else NO_FUNCTION
    told = [_about(traces, probe) for traces in trace.by_wrapper[:MAX_NAMED]]
    if rest := len(trace.by_wrapper) - len(told):
        told.append(f"and {count(rest, 'other function')}")
    return "Checked " + "; ".join(told) + "."


def with_error(report: Report, error: Exception, line: int | None) -> Report:
    """Returns the report of a run that raised. It says what was left unexamined."""
    report = replace(report, raised=type(error).__name__)
    if report.explains_error:
        return report
    where = f" at line {line}" if line else ""
    note = (
        f"The run stopped{where}, so nothing after that was examined. tfcheck looks at graphs and "
        "at the data that enters them, not at plain Python: the traceback is the place to start."
    )
    return replace(report, notes=(*report.notes, note))


def _about(traces: Sequence[Function], probe: Probe) -> str:
    last = traces[-1]
    graph = probe.graph(last.key)
    facts = [count(graph.size, "op")]
    made = sum(function.traced_here for function in traces)
    facts.append(count(made, "trace") if made else "traced earlier")
    if not last.complete:
        facts.append("unfinished")
    elif last.compiled:
        done = sum(len(function.first_calls) for function in traces)
        facts.append(f"compiled for {count(done, 'shape')}" if done else "not compiled")
    elif last.predicted:
        facts.append("tried under XLA")
    elif last.ran and compiled_graphs(last, graph):
        facts.append("partly compiled")
    facts.append(count(sum(function.calls for function in traces), "call"))
    title = "the validation in `fit`" if last.validates else f"`{last.name}`"
    if last.name == "restored_function_body":
        title = "a function of a loaded SavedModel"
    return f"{title} ({', '.join(facts)})"


def notes(trace: Trace, probe: Probe) -> Iterator[str]:
    if trace.device:
        yield from _placements(trace)
        yield from _against_cpu(trace, probe)
    for compilation in compilations(trace, probe):
        if compilation.problem:
            yield f"XLA could not be asked about `{compilation.name}`: {compilation.problem}."
    if any(v.stacks and v.error is None for v in trace.vectorizations) and not trace.failures:
        yield "A loop or branch is vectorized here, saved steps and all. That needs no fix."
    if trace.compare:
        yield from _comparisons(trace, probe)
    if trace.target_facts.has_gpu:
        yield "What a GPU would do is predicted from TensorFlow's kernels and Keras's conditions."


def _placements(trace: Trace) -> Iterator[str]:
    used = sorted({device for each in trace.placements for device in each.devices or ()})
    unknown = [trace.by_key[p.function].name for p in trace.placements if p.devices is None]
    if used == [trace.device]:
        yield f"The {'other ' if unknown else ''}work ran on {trace.device}."
    elif used:
        ops = sorted({op.op for each in trace.placements for op in each.fallen_back})
        moved = f" Ops that ran elsewhere: {', '.join(ops)}." if ops else ""
        yield f"{trace.device} was asked for; the work ran on {' and '.join(used)}.{moved}"
    elif not trace.placements:
        yield f"No function finished on {trace.device}, so there is no placement to report."
    if unknown:
        yield (
            f"Where the ops of {names(unknown)} ran is unknown. TensorFlow tells that only on a "
            "function's first call on a device, so define the function again to see it."
        )


def _against_cpu(trace: Trace, probe: Probe) -> Iterator[str]:
    """That two CPUs agree is no news, unless `--compare` asks."""
    if (trace.device or "").startswith("CPU") and not trace.compare:
        return
    for function, found in differs_from_cpu.comparisons(trace, probe):
        subject = f"`{function.name}` on {trace.device}"
        if found.verdict == "same":
            yield (
                f"{subject} gives the CPU's results, with a largest difference of "
                f"{found.difference:.1g} ({found.detail})."
            )
        elif found.verdict == "rounding":
            yield f"{subject} does not give exactly the CPU's results: {found.detail}."
        elif found.verdict == "unknown":
            yield f"{subject} could not be compared with the CPU: {found.detail}."


def _comparisons(trace: Trace, probe: Probe) -> Iterator[str]:
    done = list(replays(trace, probe))
    if not done:
        yield "`--compare` had nothing to replay: no compiled function ran."
    for compilation, replay in done:
        if replay.problem:
            yield f"`{compilation.name}` could not be compared in full: {replay.problem}."
        elif not replay.divergences:
            yield f"`{compilation.name}` gives the same values without XLA, op by op, on the CPU."
