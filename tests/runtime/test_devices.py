import os

import pytest

TWO_CPUS = """
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
"""


@pytest.mark.parametrize("decorator", ["@tf.function", "@tf.function(jit_compile=True)"])
def test_the_report_says_where_the_work_ran(nb, decorator):
    nb.run(TWO_CPUS)
    ran = nb.check(f"{decorator}\ndef f(x):\n    return x @ x\ny = f(tf.eye(2))", "--device cpu:1")
    assert ran.report.notes == ("The work ran on CPU:1.",)
    assert nb.value("y.device[-5:], tf.eye(2).device[-5:]") == ("CPU:1", "CPU:0")


def test_work_that_is_pinned_elsewhere_is_not_claimed_for_the_device(nb):
    nb.run(TWO_CPUS)
    source = (
        "@tf.function\ndef f(x):\n    with tf.device('CPU:0'):\n        return x @ x\nf(tf.eye(2));"
    )
    ran = nb.check(source, "--device CPU:1")
    assert ran.report.notes == (
        "CPU:1 was asked for; the work ran on CPU:0. Ops that ran elsewhere: MatMul.",
    )


@pytest.mark.parametrize(
    ("listing", "reason"),
    [("", "has no NVIDIA GPU"), ("GPU 0: Example", "TensorFlow lacks its CUDA libraries")],
)
def test_with_no_gpu_it_says_why_and_predicts(nb, tmp_path, listing, reason):
    if nb.value("tf.config.list_physical_devices('GPU')"):
        pytest.skip("this machine has a GPU")
    tool = tmp_path / "nvidia-smi"
    tool.write_text(f"#!/bin/sh\necho '{listing}'\n")
    tool.chmod(0o755)
    nb.run(f"import os\nos.environ['PATH'] = {str(tmp_path) + os.pathsep!r} + os.environ['PATH']")
    ran = nb.check(
        """
        gru = keras.layers.GRU(2)
        tf.function(lambda x, m: gru(x, mask=m))(tf.ones((1, 2, 1)), tf.constant([[False, True]]));
        """,
        "--device GPU:0",
    )
    assert reason in ran.report.notes[0]
    assert [(f.rule, f.predicted) for f in ran.alarms] == [("cudnn-rnn", True)]
