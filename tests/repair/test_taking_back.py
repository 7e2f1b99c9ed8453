"""A fix that makes things worse takes itself back, and Undo reverts only what a fix changed."""

from support.editing import click, fix, told

STEP = """
w, losses = tf.Variable(0.0), []
@tf.function
def step(k):
    return w.assign_add(k * 1.0)
"""
TRAIN = "for k in range(8):\n    losses.append(float(step(float(k))))"
STATE = "float(w), len(losses), float(step.python_function(0.0))"


def test_a_fix_that_raises_is_taken_back_with_its_text_and_the_first_runs_work(nb):
    nb.run(STEP)
    ran = fix(nb, TRAIN, {"k * 1.0": "k * missing"})
    assert "taken back: the cell ran before, and now raises `NameError`" in told(ran)
    assert (ran.error, ran.rules, nb.value(STATE)) == (None, ["chosen-edit"], (28, 8, 28))
    assert "replace it with" not in ran.output and "Traceback" not in ran.output
    assert "no fix to undo" in nb.run("%tfcheck undo").output


def test_a_run_that_does_less_work_is_taken_back_unless_the_user_insists(nb):
    nb.run(STEP + "np.source = iter(tf.range(8.0))")  # State inside a library is out of sight.
    ran = fix(nb, "for k in np.source:\n    losses.append(float(step(k)))", {"k * 1.0": "k"})
    assert "with 0 calls of `step` where there were 8" in told(ran)
    assert nb.value(STATE) == (28, 8, 28)
    assert "it was tried and taken back" in click(nb)
    assert "Undo, or `%tfcheck undo`, takes it back" in told(nb.run("%tfcheck proceed"))
    assert nb.value(STATE) == (0, 0, 0)
    nb.run("%tfcheck undo")
    assert nb.value(STATE) == (28, 8, 28)


def test_a_fix_may_let_a_loop_converge_sooner(nb):
    nb.run(STEP)
    ran = fix(nb, "while w < 30:\n    step(tf.constant(1.0))", {"k * 1.0": "k * 6.0"})
    assert (ran.report.proof.worse, ran.rules) == (None, [])


def test_a_run_that_had_failed_is_taken_back_only_if_the_fix_is_to_blame(nb):
    nb.run(STEP)
    cell = TRAIN + "\nlast = {}['a']\nraise IndexError"
    assert "stops sooner than it did" in told(fix(nb, cell, {"k * 1.0": "k * missing"}))
    assert "a line that the fix wrote" in told(fix(nb, cell, {"{}['a']": "missing"}))
    ran = fix(nb, cell, {"{}['a']": "0"})
    assert (ran.error, ran.report.proof.worse, nb.value("len(losses)")) == (
        "IndexError: ",
        None,
        24,
    )
    assert "This cell now holds" not in ran.output


def test_the_findings_next_fix_is_tried(nb):
    nb.run(STEP)
    ran = fix(nb, TRAIN, [{"k * 1.0": "k * 2.0"}, {"k * 1.0": "1.0 * k"}], "safe", "--fix")
    assert "taken back: `step` gives other results" in told(ran)
    assert "w.assign_add(1.0 * k)" in ran.output.partition("replace it with")[2]
    assert (ran.rules, nb.value(STATE)) == ([], (28, 8, 28))


def test_apply_undo_apply_equals_apply(nb):
    nb.run(STEP)
    fix(nb, TRAIN, {"k * 1.0": "k * 2.0"}, flags="")
    for _ in range(2):
        click(nb)
        assert nb.value(STATE) == (56, 8, 56)
        nb.run("%tfcheck undo")
        assert nb.value(STATE + ", float(step(1.0) - w.assign_sub(1.0))") == (28, 8, 28, 1)


def test_undo_leaves_later_work_and_what_shares_its_variables(nb):
    nb.run("rate, result, data = 0.1, None, np.zeros(2)")
    cell = """
        net = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        optimizer = keras.optimizers.SGD()
        optimizer.build(net.weights)
        tag = 'old'
    """
    fix(nb, cell, {"'old'": "'new'"})
    nb.run("rate, result, kept = 0.001, 1, optimizer\ndata += 1\nnet.weights[1].assign([7.0])")
    assert "have changed: `net`, `optimizer`." in nb.run("%tfcheck undo").output
    assert nb.value("rate, result, data[0], tag") == (0.001, 1, 1, "old")
    assert nb.value("float(net.weights[1][0]), optimizer is kept") == (7, True)


def test_apply_without_running_edits_the_live_code_and_leaves_all_state_alone(nb):
    nb.run("batches = iter(range(8))")
    cell = STEP + "for k in batches:\n    losses.append(float(step(float(k))))"
    assert "`%tfcheck edit`" in fix(nb, cell, {"k * 1.0": "k * 2.0"}).output
    assert "k * 2.0" in nb.run("%tfcheck edit").output.partition("replace it with")[2]
    assert nb.value("float(w), len(losses), float(step(1.0))") == (28, 8, 30)
    nb.run("%tfcheck undo")
    assert nb.value("float(w), len(losses), float(step(1.0))") == (30, 8, 31)
    assert "There is no Fix 2" in nb.attempt("%tfcheck edit 2").error


def test_without_running_nothing_past_the_failure_runs(nb):
    fix(
        nb,
        "def f():\n    return 1\nmissing\nlater = f() + 5",
        {"return 1": "return 2", "5": "6"},
        flags="",
    )
    click(nb, reruns=False)
    assert nb.value("f(), 'later' in globals()") == (2, False)
