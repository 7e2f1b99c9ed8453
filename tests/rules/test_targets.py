"""`--target` against the real compilers, and against real placement on logical devices."""

import subprocess
import sys
import textwrap

from support.repair import marked, quiet, repair

# x is a float matrix, v a float vector, i an int vector and image a batch of images.
API = """
tf.unique(i); tf.unique_with_counts(i); tf.boolean_mask(v, v > 1); tf.where(v > 1); tf.sort(v)
tf.math.segment_sum(v, i); tf.math.unsorted_segment_max(v, i, 3); tf.math.bincount(i); tf.argsort(v)
tf.sparse.segment_mean(x, i, i); tf.histogram_fixed_width(v, [0.0, 4.0], 4); tf.repeat(v, i)
tf.searchsorted(v, v); tf.dynamic_partition(v, i, 3); tf.math.top_k(v, 2); tf.roll(v, 1, 0)
tf.cumsum(tf.cast(i, tf.int16)); tf.math.cumulative_logsumexp(v); tf.one_hot(i, 3); tf.nn.top_k(x)
tf.linalg.det(x); tf.linalg.inv(x); tf.linalg.eigh(x); tf.linalg.eig(x); tf.linalg.svd(x)
tf.linalg.expm(x); tf.linalg.lu(x); tf.linalg.sqrtm(x); tf.linalg.pinv(x); tf.linalg.qr(x)
tf.linalg.det(tf.complex(x, x)); tf.signal.rfft(v); tf.signal.stft(v, 2, 1); tf.signal.dct(v)
tf.math.bessel_i0(v); tf.math.special.dawsn(v); tf.math.zeta(v + 2, v); tf.math.erfinv(v / 9)
tf.random.gamma([2], v); tf.random.poisson([2], v)
tf.random.categorical(x, 2); tf.zeros(tf.random.uniform([1], 1, 3, tf.int32)); tf.range(i[2])
tf.image.resize(image, (5, 5)); tf.image.resize(image, (5, 5), "bicubic")
tf.image.rgb_to_hsv(image)
tf.image.resize(image, (2, 2), "area"); tf.image.rot90(image); tf.image.sobel_edges(image)
tf.nn.max_pool_with_argmax(image, 2, 2, "SAME"); tf.nn.local_response_normalization(image)
tf.nn.dilation2d(image, image[0], [1] * 4, "SAME", "NHWC", [1] * 4); tf.timestamp()
tf.sparse.to_dense(tf.sparse.from_dense(x)); tf.sparse.reduce_sum(tf.sparse.from_dense(x))
tf.RaggedTensor.from_row_lengths(v, i).to_tensor(); tf.ragged.range(i).flat_values
tf.strings.length(tf.strings.as_string(v)); tf.numpy_function(np.sin, [v], tf.float32)
tf.map_fn(tf.sin, x); tf.scan(tf.add, v); tf.vectorized_map(tf.sort, x)
tf.sets.size(tf.sparse.from_dense(i[None]))
slope(lambda v: tf.scan(tf.multiply, v), v); slope(lambda x: tf.map_fn(tf.sin, x), x)
slope(lambda im: tf.image.resize(im, (5, 5), "nearest"), image); slope(tf.linalg.det, x)
slope(lambda v: tf.while_loop(lambda y: y[0] < 9, lambda y: [y * v], [v + 1])[0], v + 1)
slope(lambda v: tf.cond(v[0] > 0, lambda: tf.sin(v), lambda: v), v); slope(tf.sort, v)
"""

SWEEP = """
import tfdebug_ext
given = tf.eye(3) + 0.1, tf.constant([1.0, 2, 3]), tf.constant([0, 1, 2]), tf.ones((1, 4, 4, 3))
def slope(f, at):
    with tf.GradientTape() as tape:
        tape.watch(at)
        y = f(at) ** 2
    return tape.gradient(y, at)
"""


def test_target_xla_agrees_with_the_compiler_across_the_api(nb):
    nb.run(SWEEP)
    calls = [call.strip() for line in API.split("\n") for call in line.split(";") if call.strip()]
    disagreements, refused = [], 0
    for call in calls:
        function = f"def f(x, v, i, image):\n    return {call}\n"
        predicted = nb.check(f"{function}tf.function(f)(*given);", "--target xla")
        assert predicted.error is None, predicted.output
        fails = nb.attempt(f"{function}tf.function(f, jit_compile=True)(*given);").error is not None
        refused += fails
        if any(finding.severity == "error" for finding in predicted.alarms) != fails:
            disagreements.append((call, fails, predicted.output))
    assert disagreements == []
    assert 15 < refused < len(calls) - 15

    quiet(
        nb,
        """
        words = tf.data.Dataset.from_tensor_slices(["a"]).map(lambda w: tf.strings.length(w))
        [tf.function(lambda n: n + 1)(n) for n in words];
        """,
        "--target xla",
    )


def tfcompile(folder):
    command = [sys.executable, "-m", "tensorflow.python.tools.saved_model_cli", "aot_compile_cpu"]
    command += ["--dir", folder, "--tag_set", "serve", "--signature_def_key", "serving_default"]
    command += ["--output_prefix", folder / "out", "--cpp_class", "Encoder"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


EXPORT = """
module = tf.Module()
module.weights = [weight.value for weight in lstm.weights]
tf.saved_model.save(module, {name!r}, signatures={function})
"""

DYNAMIC_LSTM = """
lstm = keras.layers.LSTM(2)
lstm.build((1, None, 3))
@tf.function(input_signature=[tf.TensorSpec((1, None, 3))])
def encode(clip):
    return lstm(clip)
"""


def test_target_aot_agrees_with_tfcompile_before_and_after_the_fix(nb, tmp_path):
    nb.run(DYNAMIC_LSTM + EXPORT.format(name="before", function="encode"))
    assert "Expected fully defined input shape" in tfcompile(tmp_path / "before").stderr

    source = DYNAMIC_LSTM + "encode(tf.ones((1, 5, 3)));"
    report, _ = repair(nb, source, "unknown-dimension", "--target aot")
    assert "axis 1 of `clip`" in report.findings[0].explanation
    nb.run(EXPORT.format(name="after", function="encode"))
    assert tfcompile(tmp_path / "after").returncode == 0
    assert (tmp_path / "after" / "out.o").stat().st_size > 0

    unrolled = report.fixed_cells(report.findings[0].fixes[1:])[report.cell]
    assert "unroll=True" in unrolled
    assert not nb.run(unrolled).rules

    varying = DYNAMIC_LSTM + "[encode(tf.ones((1, n, 3))) for n in (4, 7)];"
    repair(nb, varying, "unknown-dimension", "--target aot")
    assert nb.value("encode_for_export.inputs[0].shape.as_list()") == [1, 7, 3]

    # Under jit_compile these sizes are constants; tfcompile knows no argument's value.
    sized = "tf.function(lambda n: tf.map_fn(tf.square, tf.zeros([n])))(tf.constant(3));"
    quiet(nb, sized, "--target xla")
    assert nb.check(sized, "--target aot").rules == ["compile-error"]
    ran = nb.check("tf.function(lambda x: x[x > 0])(tf.ones(3));", "--target aot")
    assert [(f.rule, f.severity) for f in ran.alarms] == [("unknown-dimension", "warning")]


def test_a_tensorflow_1_dynamic_rnn(nb):
    source = textwrap.dedent("""
        class Cell:
            state_size = output_size = 2
            def zero_state(self, batch, dtype):
                return tf.zeros((batch, 2), dtype)
            def __call__(self, x, state):
                return x + state, x + state
        with tf.Graph().as_default():
            clips = tf.compat.v1.placeholder(tf.float32, (1, {steps}, 2))
            tf.compat.v1.nn.dynamic_rnn(Cell(), clips, dtype=tf.float32)
    """)
    (finding,) = nb.check(source.format(steps=None), "--target aot").alarms
    assert finding.message == "tfcompile needs the number of steps of this `dynamic_rnn`"
    assert marked(finding).startswith("tf.compat.v1.nn.dynamic_rnn")
    quiet(nb, source.format(steps=5), "--target aot")


def test_a_variable_on_another_device(nb):
    ran = nb.check("""
        cpu = tf.config.list_physical_devices("CPU")[0]
        two = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, two)
        with tf.device("CPU:1"):
            near = tf.Variable(1.0)
        far = tf.Variable(2.0)
        with tf.device("CPU:1"):
            tf.function(lambda: near * far, jit_compile=True)()
    """)
    assert [(f.message, f.location.line, f.predicted) for f in ran.alarms] == [
        ("Compiled code cannot reach `far`", 7, False)
    ]
    assert ran.report.explains_error


def test_what_a_gpu_lacks(nb):
    ran = nb.check(
        """
        class Counter(keras.layers.Layer):
            def build(self, shape):
                self.seen = self.add_weight((), "zeros", "int32", trainable=False)
            def call(self, x):
                self.seen.assign_add(1)
                return x
        model = keras.Sequential([keras.Input((1,)), Counter()])
        model.predict(np.ones((1, 1)), verbose=0);
        """,
        "--target gpu",
    )
    assert [(f.rule, f.location.line) for f in ran.alarms] == [("variable-off-device", 4)]
    quiet(nb, "model.compile(jit_compile=False)\nmodel.predict(np.ones((1, 1)));", "--target gpu")

    convolve = "lambda x: tf.nn.conv2d(x, x, 1, 'SAME'), jit_compile=True"
    ran = nb.check(f"tf.function({convolve})(tf.ones([1] * 4, tf.int32));", "--target gpu")
    assert [(f.rule, f.predicted) for f in ran.alarms] == [("unsupported-op", True)]

    moved = quiet(nb, "tf.function(lambda x: x @ x)(tf.eye(2, dtype=tf.int64));", "--target gpu")
    assert [(f.rule, f.severity) for f in moved.findings] == [("no-gpu-kernel", "info")]
    quiet(
        nb,
        """
        tf.config.set_soft_device_placement(False)
        @tf.function
        def f(x):
            with tf.device("CPU:0"):
                return x @ x, tf.raw_ops.Bincount(arr=[0], size=1, weights=[2.0])
        f(tf.eye(2, dtype=tf.int64));
        """,
        "--target gpu",
    )
    pool = "tf.function(lambda x: tf.nn.max_pool(x, [1, 1, 1, 2], [1, 1, 1, 2], 'VALID'))"
    assert nb.check(f"{pool}(tf.ones((1, 1, 1, 2)));", "--target gpu").rules == ["gpu-refuses"]


def test_an_int32_variable_that_meets_other_int32_tensors(nb):
    source = """
        class Bank(tf.Module):
            def __init__(self):
                self.slot = tf.Variable(0)

            @tf.function(jit_compile=True)
            def push(self, rows):
                self.slot.assign((self.slot + 1) % tf.shape(rows)[0] + rows[0])
        bank = Bank()
        [bank.push(tf.range(3)) for _ in range(4)];
    """
    repair(nb, source, "variable-off-device", "--target gpu")
    assert nb.value("bank.slot.dtype.name, int(bank.slot)") == ("int64", 1)
    pinned = "count = tf.Variable(0)\nwith tf.device('CPU:0'):\n"
    quiet(nb, pinned + "    tf.function(lambda: count + 1, jit_compile=True)()", "--target gpu")
