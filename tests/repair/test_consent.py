"""Consent covers what was asked, as things stood then."""

import json

import pytest
from support.editing import click, fix, told

CELL = "w = tf.Variable(0.0)\nopen('log.txt', 'a').write('x')\ndone = 'old'"
SESSION = "get_ipython().magics_manager.registry['TfCheck'].session"


def by_magic(nb):
    return lambda: nb.run("%tfcheck proceed")


def by_button(nb):
    nb.run(f"""
        from tfdebug_ext.notebook.ui.buttons import Buttons
        buttons = Buttons({SESSION}, {SESSION}.newest_result)
    """)
    return lambda: nb.value("buttons._anyway.click()")


def by_panel(nb):
    nb.run("from tfdebug_ext.notebook.ui.panel import answer")
    run = nb.value(f"{SESSION}.newest_result.run")
    request = json.dumps({"ask": "apply", "run": run, "fixes": [[0, 0]], "agreed": True})

    def agree():
        for text in nb.value(f"answer({request!r}).value")["cells"].values():
            nb.run(text)

    return agree


@pytest.mark.parametrize("way", [by_magic, by_button, by_panel])
def test_a_loss_that_arose_after_the_question_is_asked_about(nb, way):
    fix(nb, CELL, {"'old'": "'new'"}, flags="")
    assert "cannot put back `log.txt`" in click(nb)
    agree = way(nb)
    nb.run("w.assign(7.0)")
    agree()
    assert nb.value("float(w), done") == (7, "old")
    agree()
    assert nb.value("float(w), done") == (0, "new")


def test_more_training_of_what_was_named_is_asked_about_but_other_work_is_not(nb):
    nb.run("w, other = tf.Variable([1.0, 2.0]), tf.Variable(0)")
    assert "it would lose `w`" in told(fix(nb, "pass", {"[1.0, 2.0]": "[0.0]"}))
    nb.run("w.assign([3.0, 4.0])")
    assert "`w` changed after you were asked" in told(nb.run("%tfcheck proceed"))
    nb.run("other.assign(1)")
    nb.run("%tfcheck proceed")
    assert nb.value("w.numpy().tolist()") == [0]


def test_agreeing_to_one_question_does_not_answer_the_next(nb):
    nb.run("v = tf.Variable([1.0, 2.0])")
    assert "`v`" not in told(fix(nb, CELL, {"[1.0, 2.0]": "[0.0]"})).partition("Not applied")[2]
    assert "Not applied yet: it would lose `v`" in told(nb.run("%tfcheck proceed"))
    nb.run("%tfcheck proceed")
    assert nb.value("v.numpy().tolist()") == [0]


def test_edit_takes_the_reports_fix_while_a_run_on_the_gpu_waits(nb):
    fix(nb, CELL, {"'old'": "'new'"}, flags="")
    assert "Not run yet" in click(nb, on_gpu=True)
    assert "Applied: Edit." in nb.run("%tfcheck edit").output
    assert nb.value("done") == "new"
