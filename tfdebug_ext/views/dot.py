"""A drawing in Graphviz's DOT language."""

from __future__ import annotations

import html
import re
from collections import defaultdict
from typing import NamedTuple

import graphviz

from tfdebug_ext.model.graph import Drawing, Mark, MarkKind, TensorType
from tfdebug_ext.model.reachable import reachable
from tfdebug_ext.views.folding import Shown, fold
from tfdebug_ext.views.outline import Box, Link, Outline


class Look(NamedTuple):
    symbol: str
    name: str
    fill: str
    line: str
    outline: dict[str, str]


# Okabe and Ito's colours. Symbol, outline and words each tell the kinds apart without them.
LOOKS: dict[MarkKind, Look] = {
    "unsupported": Look(
        "✖", "XLA cannot compile", "#fbd9c4", "#b84a00", {"shape": "box", "peripheries": "2"}
    ),
    "leak": Look(
        "▲", "leaked tensor", "#f4d5e7", "#a23b78", {"shape": "box", "style": "filled,dashed"}
    ),
    "variant": Look("≣", "variant stack", "#cfe6f5", "#0067a0", {"shape": "box3d"}),
    "fallback": Look(
        "↻", "fallback loop", "#faf3b5", "#857400", {"shape": "box", "style": "filled,diagonals"}
    ),
    "fault": Look("!", "finding", "#ffe3a8", "#9c6500", {"shape": "note"}),
}
_CLUSTERS = {
    "scope": ("", "rounded,filled", "#f7f8fa", "#c9ced6"),
    "call": ("function ", "rounded,filled", "#ffffff", "#5f6b7a"),
    "loop": ("loop ", "rounded,filled,bold", "#eef8f3", "#2f8f6b"),
    "branch": ("branch ", "rounded,filled,dashed", "#f6f3fc", "#7a67b3"),
}
_DTYPES = {"float": "f", "int": "i", "uint": "u", "bfloat": "bf", "complex": "c"}
_GREY, _FONT = "#59636e", "Helvetica,Arial,sans-serif"
MAX_TITLE = 44
Bundles = dict[tuple[str, str], list[Link]]


def _escape(text: str, limit: int = MAX_TITLE) -> str:
    text = re.sub(r"[\x00-\x1f\ud800-\udfff]", " ", text)
    short = text if len(text) <= limit else "…" + text[1 - limit :]
    return html.escape(short).replace("\\", "\\\\") or " "


def _label(title: str, *details: str, bold: bool = False) -> str:
    lines = [f"<B>{_escape(title)}</B>" if bold else _escape(title)]
    small = (f'<FONT POINT-SIZE="9" COLOR="{_GREY}">{_escape(d, 48)}</FONT>' for d in details if d)
    return "<" + "<BR/>".join([*lines, *small]) + ">"


def type_label(tensor: TensorType) -> str:
    dtype = re.sub(r"^[a-z]+(?=\d)", lambda kind: _DTYPES.get(kind[0], kind[0]), tensor.dtype)
    if tensor.shape is None:
        return f"{dtype}[…]"
    sizes = ",".join("?" if size is None else str(size) for size in tensor.shape)
    return f"{dtype}[{sizes}]" if sizes else dtype


def to_dot(drawing: Drawing) -> str:
    outline = Outline(drawing)
    view = fold(outline).view(outline)
    return view_to_dot(outline, view, {s: f"n{index}" for index, s in enumerate(view.walk())})


def view_to_dot(outline: Outline, view: Shown, names: dict[Shown, str]) -> str:
    """Each box's name is its `id` in the SVG."""
    dot = graphviz.Digraph(
        graph_attr={"fontname": _FONT, "fontsize": "11", "bgcolor": "white", "pad": "0.15"}
        | {"ranksep": "0.16", "nodesep": "0.22", "newrank": "true"},
        node_attr={"fontname": _FONT, "fontsize": "11", "height": "0.26", "margin": "0.12,0.04"},
        edge_attr={"fontname": _FONT, "fontsize": "9", "fontcolor": _GREY, "color": "#8c959f"}
        | {"arrowsize": "0.6"},
    )
    for child in view.children:
        _draw(dot, child, names)
    owner = {
        box: names[shown]
        for shown in view.walk()
        if not shown.children
        for member in shown.members
        for box in member.walk()
    }
    bundles: Bundles = defaultdict(list)
    for link in outline.links:
        if owner[link.source] != owner[link.target]:
            bundles[owner[link.source], owner[link.target]].append(link)
    folded = {names[s] for s in view.walk() if s.is_folded}
    for (tail, head), links in _without_shortcuts(bundles, folded).items():
        _edge(dot, tail, head, links)
    dot.attr(label=_legend(outline, view), labelloc="b", labeljust="l")
    return str(dot.source)


def _without_shortcuts(bundles: Bundles, folded: set[str]) -> Bundles:
    """Leave out an edge into a folded box where a longer path leads there too.

    A gradient reads nearly every forward value, and those edges would bury the picture.
    """
    heads = defaultdict(set)
    for (tail, head), links in bundles.items():
        if not all(link.carried for link in links):
            heads[tail].add(head)
    kept = {}
    for (tail, head), links in bundles.items():
        marked = any(link.source.mark and link.source.mark.kind != "fault" for link in links)
        if head in folded and head in heads[tail] and not marked:
            heads[tail].remove(head)
            if head in reachable([tail], heads.__getitem__):
                continue
            heads[tail].add(head)
        kept[tail, head] = links
    return kept


def _edge(dot: graphviz.Digraph, tail: str, head: str, links: list[Link]) -> None:
    tensors = list(dict.fromkeys((link.source, link.tensor) for link in links))
    label = type_label(tensors[0][1]) + (f" +{len(tensors) - 1}" if len(tensors) > 1 else "")
    if all(link.carried for link in links):
        # Drawn against the flow, so that it does not pull the loop's start below its end.
        dot.edge(head, tail, dir="back", style="dashed", color=_CLUSTERS["loop"][3], weight="0")
    else:
        dot.edge(tail, head, label=f"< {_escape(label)} >")


def _draw(dot: graphviz.Digraph, shown: Shown, names: dict[Shown, str]) -> None:
    box = shown.members[0]
    if shown.children:
        _, frame, fill, line = _CLUSTERS[box.kind]
        with dot.subgraph(name=f"cluster_{names[shown]}") as cluster:
            title = title_of(shown) + (f" ({box.detail})" if box.detail else "")
            cluster.attr(label=f"<{_escape(title, 52)}>", labelloc="t", labeljust="l", margin="7")
            cluster.attr(id=names[shown])
            cluster.attr(style=frame, fillcolor=fill, color=line, fontcolor=_GREY, fontsize="10")
            if box.mark:
                look = LOOKS[box.mark.kind]
                cluster.attr(label=_label(f"{look.symbol} {title}", box.mark.caption, bold=True))
                cluster.attr(fillcolor=look.fill, color=look.line, fontcolor="black", penwidth="2")
            for child in shown.children:
                _draw(cluster, child, names)
        return
    inner = [inner for member in shown.members for inner in member.walk()]
    mark = min((b.mark for b in inner if b.mark), key=lambda m: m.harmless, default=None)
    title, detail, style = box.title, box.detail, {"shape": "box", "style": "rounded,filled"}
    fill, line = "#ffffff", "#8c959f"
    if len(inner) > 1:
        ops = sum(not b.children for b in inner)
        prefix, _, fill, line = _CLUSTERS["scope" if len(shown.members) > 1 else box.kind]
        title, detail = title_of(shown), f"{ops:,} op" + ("s" if ops > 1 else "")
        style = {"shape": "folder", "style": "filled"}
        fill, line = ("#e9ecf1", "#8c959f") if not prefix else (fill, line)
    elif box.kind in ("input", "output"):
        style, fill = {"shape": "box", "style": "filled"}, "#39424e"
        style["fontcolor"], line = "white", fill
    if mark is None:
        name = names[shown]
        dot.node(name, _label(title, detail), id=name, fillcolor=fill, color=line, **style)
    else:
        _highlight(dot, names[shown], title, mark, detail if len(inner) > 1 else "")


def _run_title(members: list[Box]) -> str:
    """Named parts say more than the loose ops between them."""
    titles = list(dict.fromkeys(m.title for m in [m for m in members if m.children] or members))
    if len(titles) == 1:
        return titles[0]
    first, last = (t if len(t) <= 20 else t[:19] + "." for t in (titles[0], titles[-1]))
    return first + (", " if len(titles) == 2 else " … ") + last


def title_of(shown: Shown) -> str:
    box = shown.members[0]
    if shown.members[1:]:
        return _run_title(shown.members)
    prefix = _CLUSTERS[box.kind][0] if box.children else ""
    arm = box.parent is not None and box.parent.kind == box.kind == "branch"
    return box.title if arm else prefix + box.title


def _highlight(dot: graphviz.Digraph, name: str, title: str, mark: Mark, detail: str) -> None:
    look = LOOKS[mark.kind]
    dot.node(
        name,
        _label(f"{look.symbol} {title}", mark.caption, detail, bold=not mark.harmless),
        id=name,
        fillcolor=look.fill,
        color=look.line,
        penwidth="1" if mark.harmless else "1.8",
        margin="0.16,0.07",
        **{"class": f"tfcheck-{mark.kind}", "style": "filled", **look.outline},
    )


def _legend(outline: Outline, view: Shown) -> str:
    kinds = {box.mark.kind for box in outline.root.walk() if box.mark}
    entries = [
        (f"{look.symbol} {look.name}", look.fill) for kind, look in LOOKS.items() if kind in kinds
    ]
    if any(s.is_folded for s in view.walk()):
        entries.append(("folded ops", "#e9ecf1"))
    cells = "".join(
        f'<TD BGCOLOR="{fill}"><FONT POINT-SIZE="10"> {text} </FONT></TD>' for text, fill in entries
    )
    hints = ["Edges show dtype[shape]. Constants and variables are left out."]
    if entries and entries[-1][0] == "folded ops":
        hints.append("So are shortcuts into folded ops.")
    if any(s.children and s.members[0].kind == "loop" for s in view.walk()):
        hints.append("Dashed edges go to a loop's next pass.")
    hint = "".join(f'{text}<BR ALIGN="LEFT"/>' for text in hints)
    return (
        '<<TABLE BORDER="0" CELLSPACING="4" CELLPADDING="2">'
        + (f"<TR>{cells}</TR>" if cells else "")
        + f'<TR><TD ALIGN="LEFT" COLSPAN="{max(1, len(entries))}">'
        + f'<FONT POINT-SIZE="9" COLOR="{_GREY}">{hint}</FONT></TD></TR></TABLE>>'
    )
