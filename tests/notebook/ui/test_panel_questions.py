"""The kernel's side of the JupyterLab extension."""

import json

from support.cells import LOOP, SETUP, TREES

SESSION = "get_ipython().magics_manager.registry['TfCheck'].session"


def ask(nb, question, **arguments):
    request = json.dumps({"ask": question, **arguments})
    module = "__import__('importlib').import_module('tfdebug_ext.notebook.ui.panel')"
    return nb.value(f"{module}.answer({request!r}).value")


def newest(nb):
    return ask(nb, "runs")["runs"][-1]


def describe(nb, run, op):
    trace = ask(nb, "view", run=run)["trace"]
    part = ask(nb, "search", run=run, trace=trace, query=op)["matches"][0]
    told = ask(nb, "describe", run=run, trace=trace, part=part)
    return told, {row["name"]: row["value"] for row in told["rows"] + told["attributes"]}


def test_an_op_is_looked_up_while_its_graph_lives_and_is_still_drawn_afterwards(nb):
    nb.run(LOOP)
    run = newest(nb)
    told, rows = describe(nb, run, "tanh")
    assert (told["place"]["location"]["line"], rows["T"]) == (7, "float32")
    nb.run("import gc\ndel settle\ngc.collect();gc.collect();")
    told, rows = describe(nb, run, "tanh")
    assert (told["place"], told["attributes"], rows["Outputs"]) == (None, [], "f32[4,3]")
    assert "no longer in memory" in told["note"]


def test_support_depends_on_the_dtype(nb):
    nb.check("tf.function(lambda x: tf.cumsum(x))(tf.ones(2, tf.int16));")
    assert describe(nb, newest(nb), "cumsum")[1]["XLA"] == "no kernel for int16"


def test_a_trace_that_the_check_did_not_read_is_read_on_request(nb):
    nb.check("f = tf.function(lambda x: -x)\nfor n in range(6):\n    f(tf.ones(n))")
    run = newest(nb)
    assert "f32[3]" in ask(nb, "view", run=run, trace=3)["svg"]
    nb.run("import gc\ndel f\ngc.collect();gc.collect();")
    assert "no longer in memory" in ask(nb, "view", run=run, trace=4)["refused"]


def test_a_cell_is_checked_once_without_the_magic_even_if_it_is_invalid(nb):
    nb.run(SETUP)
    ask(nb, "check", text="1 +", gpu=False)
    assert "not valid Python" in nb.attempt("1 +").report.summary
    plain = "\n\n" + TREES.removeprefix("%%tfcheck\n")
    ask(nb, "check", text=plain, gpu=False)
    assert "tfcheck" not in nb.run("'another cell'").output
    assert nb.attempt(plain).report.findings[0].location.line == 5
    assert "tfcheck:" not in nb.attempt(plain).output


def test_the_rerun_of_a_front_end_starts_from_what_the_failed_run_found(nb):
    nb.run(SETUP + "steps = tf.Variable(0)")
    nb.attempt(TREES.replace("print(", "steps.assign_add(1)\nprint("), cell_id="trees")
    answer = ask(nb, "apply", run=newest(nb), fixes=[[0, 0]])
    assert "Put back as before the failed run: `steps`." in answer["told"]
    assert nb.run(answer["cells"]["3"], cell_id="trees").rules == []
    assert nb.value("int(steps)") == 1


def test_a_report_from_another_kernel_or_a_long_gone_run_is_refused(nb):
    assert "did not make this report" in ask(nb, "apply", run="0", fixes=[[0, 0]])["refused"]
    nb.run("%%tfcheck\n1", cell_id="other")
    other = newest(nb)
    for _ in range(6):
        nb.run("%%tfcheck\n2", cell_id="same")
    runs = ask(nb, "runs")["runs"]
    assert (len(runs), runs[0]) == (5, other)


def test_the_widgets_open_and_fold_a_scope(nb):
    nb.run(LOOP)
    nb.run(f"""
        from tfdebug_ext.notebook.ui.graph_widget import GraphWidget
        widget = GraphWidget({SESSION}._result.atlas)
        widget.toggle.value = True
        (trace, opening, folding), picture = widget.box.children[0].children, widget.box.children[1]
        first = picture.value
        opening.label = "1. scale"
    """)
    labels = "[label for label, _ in folding.options[1:]]"
    assert nb.value(labels) == ["1. scale", "2. loop while"]
    assert nb.value("picture.value != first")
    nb.run("folding.label = '1. scale'")
    assert nb.value(f"{labels}, picture.value == first") == (["1. loop while"], True)
    nb.run("trace.label = 'double(f32[5])'")
    assert nb.value("'graph of double' in picture.value, folding.disabled") == (True, True)
