import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from support.graphs import Tour, chain, groups, picture_of

from tfdebug_ext.model.finding import Finding, NoFix, Step
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.graph import Drawing, Mark, NodeRef
from tfdebug_ext.model.report import Report
from tfdebug_ext.model.source import Frame, Source
from tfdebug_ext.views import closeup, dot, html, layout, text

HOSTILE = '<script>alert(1)</script>"&\\N\x1b[2J'


def report_about(line, words="no"):
    source = Source(f"%%tfcheck\n{line}", cell=3)
    where = Frame(source, 2, "f").location(4, len(line))
    fix = Fix(words, "safe", words, (Edit(3, source.hash, 10, 11, "z"),))
    finding = Finding("a-rule", "xla", "error", words, words, where, (Step(words, where),), (fix,))
    return Report(3, words, findings=(finding,), notes=(words,), sources=(source,))


def test_the_text_report():
    assert text.to_text(report_about("y = 漢(x)")).splitlines() == [
        "tfcheck: 1 error.",
        "",
        "error[a-rule]: no",
        "  In [3], line 2, in f",
        "  2 | y = 漢(x)",
        "    |     ^^^^^",
        "  no",
        "  - no: In [3], line 2, in f",
        "      y = 漢(x)",
        "  Fix 1 (safe): no",
        "    no",
        "    In [3]:",
        "     %%tfcheck",
        "    -y = 漢(x)",
        "    +z = 漢(x)",
        "",
        "no",
        "no",
    ]


def report_without_a_fix(no_fix):
    report = report_about("y = f(x)")
    return replace(report, findings=(replace(report.findings[0], fixes=(), no_fix=no_fix),))


def html_text(markup):
    pieces, parser = [], HTMLParser()
    parser.handle_data = pieces.append
    parser.feed(markup)
    return "".join(pieces)


@pytest.mark.parametrize(
    ("no_fix", "lines"),
    [
        (NoFix("It is shared.", "Copy it."), ["No fix: It is shared.", "By hand: Copy it."]),
        (NoFix(reason="It is shared."), ["No fix: It is shared."]),
        (NoFix(by_hand="Copy it."), ["By hand: Copy it."]),
        (NoFix(), []),
        (None, []),
    ],
)
def test_a_finding_without_a_fix_says_why_and_what_to_do(no_fix, lines):
    report = report_without_a_fix(no_fix)
    for shown in (text.to_text(report), html_text(html.to_html(report))):
        assert re.findall(r"(?:No fix|By hand):[^.]*\.?", shown) == lines
    stored = json.loads(json.dumps(report.to_dict()))
    assert ("no_fix" in stored["findings"][0]) == (no_fix is not None)
    assert Report.from_dict(stored) == report


def test_a_refusal_sets_code_as_code_and_the_users_text_as_text():
    report = report_without_a_fix(NoFix(f"`{HOSTILE}` is shared.", f"Copy {HOSTILE}."))
    markup = html.to_html(report)
    assert re.search(r"No fix:</b> <code[^>]*>&lt;script&gt;", markup)
    assert "<script" not in markup
    assert html_text(markup).count(HOSTILE) == 2
    assert "\x1b" not in text.to_text(report)


def test_the_users_text_stays_text():
    mark = Mark("leak", NodeRef(1, f"{HOSTILE}/op"), HOSTILE)
    drawn = picture_of(Drawing(HOSTILE, chain([f"{HOSTILE}/op", f"{HOSTILE}/b"]), (mark,)))
    assert '<script>alert(1)</script>"&\\N' in groups(drawn.svg, "tfcheck-leak")[0].replace(" ", "")

    report, tags = report_about(f"y = {HOSTILE}", f"`{HOSTILE}` {HOSTILE}"), set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.feed(html.to_html(report, [drawn]))
    assert tags - {"style", "class", "open", "src", "alt", "width"} == {
        *("div", "span", "b", "code", "pre", "ul", "li", "br", "details", "summary", "img")
    }
    assert "\x1b" not in text.to_text(report)


@pytest.mark.parametrize("scoped", [True, False])
@pytest.mark.parametrize("marked", [1, 600])
def test_a_large_graph_is_folded_with_the_finding_open(scoped, marked):
    names = [f"block{i // 200}/layer{i // 10}/op{i}" if scoped else f"op{i}" for i in range(6000)]
    marks = tuple(Mark("unsupported", NodeRef(1, n), n[-8:]) for n in names[3005::5][:marked])
    svg = picture_of(Drawing("f", chain(names), marks)).svg
    assert len(groups(svg, "node")) <= closeup.MAX_BOXES
    assert any(re.fullmatch(r"Relu ✖ \S*op3005", label) for label in groups(svg, "node"))
    assert "f32[?,3]" in svg


def test_each_kind_of_mark_differs_in_more_than_colour():
    looks = dot.LOOKS.values()
    for trait in ("symbol", "name", "fill", "outline"):
        assert len({str(getattr(look, trait)) for look in looks}) == len(looks)


def test_by_name_scope_loops_branches_and_calls_are_frames(nb):
    ran = nb.check("""
        @tf.function
        def halve(x):
            return tf.sqrt(x / 2)
        @tf.function
        def f(x):
            for _ in tf.range(3):
                x = halve(x) if x > 1 else tf.exp(x)
            return x
        f(tf.constant(9.0));
    """)
    tour = Tour(ran.report.drawings[0], "scope")
    assert tour.words("cluster") == [
        *("loop line 7", "branch line 8", "if true line 8", "if false line 8")
    ]
    assert tour.open("function halve") == ["RealDiv", "Sqrt"]
    assert {"Sqrt line 4", "Exp line 8", "x line 6", "result line 9"} <= set(tour.words("node"))


def test_a_layout_that_times_out_leaves_a_sentence(monkeypatch):
    monkeypatch.setattr(layout, "TIMEOUT_SECONDS", 0.0001)
    drawn = picture_of(Drawing("f", chain(["a"])))
    assert "could not be drawn: Graphviz took more" in html.to_html(Report(1, ""), [drawn])
