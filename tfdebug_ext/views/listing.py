"""The values of a call, beside the lines that computed them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape

from tfdebug_ext.model.source import Location
from tfdebug_ext.model.values import RETURN, CallValues, LineValue
from tfdebug_ext.model.words import number, typed
from tfdebug_ext.views import html
from tfdebug_ext.views.wording import printable

MAX_ON_A_LINE = 4


def is_bad(row: LineValue) -> bool:
    return bool(row.nan or row.inf or row.gradient_not_finite)


def figures(row: LineValue) -> str:
    """Returns all that is known of a tensor's elements. `~` marks those that are not real."""
    if row.nan is None:
        return f"unknown: {row.caveat}" if row.caveat else ""
    parts = []
    if row.min is not None and row.max is not None and row.mean is not None:
        spread = f"{number(row.min)} to {number(row.max)}, mean {number(row.mean)}"
        is_all = row.shape and not (row.nan or row.inf)
        parts.append(spread if row.min < row.max else ("all " if is_all else "") + number(row.min))
    for amount, kind in ((row.nan, "NaN"), (row.inf, "inf")):
        if amount:
            parts.append(f"{amount:,} {kind}" if row.shape else kind)
    if row.gradient_not_finite:
        parts.append(f"gradient has {row.gradient_not_finite:,} NaN or inf")
    elif row.gradient is not None:
        parts.append(f"gradient {number(row.gradient)}")
    return ("~ " if row.caveat else "") + ", ".join(parts)


def summary(row: LineValue) -> str:
    name = "" if row.name == RETURN else f"{row.name}: "
    return f"{name}{typed(row.dtype, row.shape)} {figures(row)}".rstrip()


def usual(rows: Sequence[LineValue]) -> list[LineValue]:
    """Returns one row for each name on a line: its function's first bad iteration, or the last."""
    first_bad: dict[str | None, int] = {}
    for row in rows:
        if row.iteration and is_bad(row):
            first_bad.setdefault(row.location.function, row.iteration)
    chosen: dict[tuple[Location, str], LineValue] = {}
    for row in rows:
        known = chosen.get(key := (row.location, row.name))
        if not known or not (
            is_bad(known) or known.iteration == first_bad.get(row.location.function)
        ):
            chosen[key] = row
    return list(chosen.values())


def _lines(
    rows: Sequence[LineValue],
) -> Iterator[tuple[str | None, Location, list[LineValue], int]]:
    """Yields a heading where the function changes, a line, its rows, and how many more it has."""
    by_line: dict[Location, list[LineValue]] = {}
    for row in usual(rows):
        by_line.setdefault(row.location, []).append(row)
    last = None
    for where in sorted(by_line, key=lambda at: (at.file or "", at.cell or 0, at.line)):
        heading = str(where).replace(f", line {where.line}", "")
        own = by_line[where]
        shown = sorted(own, key=lambda row: not is_bad(row)) if own[MAX_ON_A_LINE:] else own
        yield (
            heading if heading != last else None,
            where,
            shown[:MAX_ON_A_LINE],
            len(own[MAX_ON_A_LINE:]),
        )
        last = heading


def _told(row: LineValue) -> str:
    return summary(row) + (f" (iteration {row.iteration:,})" if row.iteration else "")


def title(values: CallValues) -> str:
    return f"Values in call {values.call:,} of `{values.function}`"


def to_text(values: CallValues) -> str:
    lines = [f"{title(values)}:"]
    for heading, where, rows, more in _lines(values.rows):
        lines += [f"  {heading}"] if heading else []
        lines.append(f"  {where.line:4} | {where.excerpt}")
        told = [*map(_told, rows), *([f"and {more:,} more"] if more else [])]
        lines += (f"       | {' ' * where.column}# {words}" for words in told)
    return printable("\n".join([*lines, *values.notes]))


def to_html(values: CallValues) -> str:
    cell = f"{html.MONO};text-align:left;vertical-align:top;padding:1px 8px;white-space:pre-wrap"
    body = []
    for heading, where, rows, more in _lines(values.rows):
        if heading:
            body.append(
                f'<tr><td colspan="3" style="{cell};opacity:0.7">{escape(heading)}</td></tr>'
            )
        told = [
            f'<div style="{_BAD if is_bad(row) else ""}">{escape(_told(row))}</div>' for row in rows
        ]
        told += [f"<div>and {more:,} more</div>"] if more else []
        body.append(
            f'<tr><td style="{cell};opacity:0.6">{where.line}</td>'
            f'<td style="{cell}">{escape(where.excerpt)}</td>'
            f'<td style="{cell};background-color:rgba(127,127,127,0.1)">{"".join(told)}</td></tr>'
        )
    notes = "".join(f"<div>{html.prose(note)}</div>" for note in values.notes)
    table = f'<table style="margin:4px 0;table-layout:auto">{"".join(body)}</table>'
    heading = f"<b>{html.prose(title(values))}</b>"
    return f'<div class="tfcheck-listing" style="font-size:13px">{heading}{table}{notes}</div>'


_BAD = "background-color:rgba(248,81,73,0.2);font-weight:bold"
