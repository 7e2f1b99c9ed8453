"""A leak is drawn, and explored, as the graph that made the tensor beside the one that used it."""

import json

LEAK = """
kept = []
@tf.function
def make(x):
    kept.append(tf.exp(x))
@tf.function
def use(x):
    return x + kept[0]
make(tf.ones(1))
use(tf.ones(1))
"""


def test_the_explorer_starts_on_both_graphs_and_describes_every_box(nb):
    (finding,) = nb.check(LEAK).alarms
    nb.run("""
        import json, tfdebug_ext
        from tfdebug_ext.notebook.ui import panel
        from tfdebug_ext.views import picture
        def ask(question, **arguments):
            return panel.answer(json.dumps({"ask": question, **arguments})).value
        run = ask("runs")["runs"][-1]
    """)
    assert (
        nb.value("picture.render(tfdebug_ext.last_report().drawings[0]).function")
        == finding.function
    )
    for view in nb.value("ask('view', run=run), ask('view', run=run, finding=0, trace=1)"):
        assert view["traces"][view["trace"]] == "make → use"
    told = [nb.value(f"ask('describe', run=run, trace=0, part={p['id']!r})") for p in view["parts"]]
    assert all("title" in answer for answer in told), told
    assert "tf.exp(x)" in json.dumps(told)
