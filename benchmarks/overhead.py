"""What a check costs. Name groups to run only those: first, hooks, calls, idle, scale, resnet.

Cells run in an IPython shell that takes itself for a kernel, so pictures and widgets are made. CPU
time includes the child processes that lay pictures out and lower graphs.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import json
import logging
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import harness
import psutil
from harness import Row
from IPython.core.displaypub import CapturingDisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import tfdebug_ext

RESNET = """
import keras, numpy as np, tensorflow as tf
resnet = keras.applications.ResNet50(weights=None, input_shape=(32, 32, 3), classes=10)
adam = keras.optimizers.Adam()
adam.build(resnet.trainable_variables)
images, labels = tf.random.normal((2, 32, 32, 3)), tf.constant([1, 2])
"""
STEP = """
@tf.function{flags}
def step(x, y):
    with tf.GradientTape() as tape:
        guess = resnet(x, training=True)
        loss = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(y, guess))
    adam.apply(tape.gradient(loss, resnet.trainable_variables), resnet.trainable_variables)
    {fault}
    return loss
"""
CLEAN, FAULTY = (
    STEP.format(flags="", fault=""),
    STEP.format(flags="(jit_compile=True)", fault="tf.print(loss)"),
)
RUN = "step(images, labels);"
SMALL = """
import keras, numpy as np, tensorflow as tf
tiny, one = tf.function(lambda x: x + 1), tf.ones(1)
tiny(one)
data, targets = np.random.rand(8192, 32).astype("float32"), np.random.rand(8192)
"""
CALLS = "for _ in range(5_000):\n    tiny(one)"
FIT = """
dense = keras.layers.Dense
model = keras.Sequential([keras.Input((32,)), dense(64, "relu"), dense(64, "relu"), dense(1)])
model.compile("adam", "mse")
model.fit(data, targets, epochs=3, verbose=0);
"""
FILLERS = """
class Step:
    def __init__(self):
        self.seen, self.reward = np.zeros(4), 0.0
def objects(count):
    return [[Step() for _ in range(200)] for _ in range(count // 200)]
def models(count):
    stack = lambda: [keras.Input((4,)), *(keras.layers.Dense(4) for _ in range(10))]
    return [keras.Sequential(stack()) for _ in range(count)]
"""
REFUSED = """
import time
@tf.function(jit_compile=True)
def step(x):
    tf.print(x)
    return tf.linalg.eigvals(x)
try:
    step(tf.eye(2))
finally:
    ended = time.perf_counter()
"""
OPS = """
@tf.function(autograph=False)
def deep(x):
    for block in range({size} // 100):
        with tf.name_scope(f"block_{{block}}"):
            for _ in range(100):
                x = tf.tanh(x)
    return x
deep.get_concrete_function(one);
"""
TRACES = """
many = tf.function(lambda x: tf.tanh(x) + 1)
for n in range({size}):
    many(tf.ones(n + 1))
"""


def clock() -> float:
    process = psutil.Process()
    ended = process.cpu_times()
    living = sum(sum(child.cpu_times()[:2]) for child in process.children())
    return time.process_time() + ended.children_user + ended.children_system + living


class Cost(NamedTuple):
    whole: float
    own: float
    """Our work before and after the cell. The hooks' work within it is only in `whole`."""
    saved: int


class Notebook:
    def __init__(self) -> None:
        config = Config(HistoryManager={"hist_file": ":memory:"})
        self.shell = InteractiveShell.instance(config=config)
        self.shell.kernel, self.shell.display_pub = object(), CapturingDisplayPublisher()
        self.shell.run_line_magic("load_ext", "tfdebug_ext")
        self.session = self.shell.magics_manager.registry["TfCheck"].session
        self.measure: Callable[[Callable[[], None]], float] = self.seconds
        self._own = 0.0
        for name in ("begin", "cell_finished"):
            setattr(self.session, name, self._measured(getattr(self.session, name)))

    def _measured(self, work: Callable[[Any], None]) -> Callable[[Any], None]:
        def measured(argument: Any) -> None:
            self._own += self.measure(lambda: work(argument))

        return measured

    @staticmethod
    def seconds(work: Callable[[], object]) -> float:
        start = clock()
        work()
        return clock() - start

    @staticmethod
    def megabytes(work: Callable[[], object]) -> float:
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6

    def run(self, cell: str, fails: bool = False) -> Cost:
        outputs, self._own = self.shell.display_pub.outputs, 0.0
        outputs.clear()
        sys.last_value = sys.last_traceback = sys.last_exc = None
        for name in ("step", "deep", "many"):
            self.shell.user_ns.pop(name, None)
        gc.collect()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            whole = self.seconds(lambda: self.shell.run_cell(cell, store_history=True))
        assert self.shell.last_execution_succeeded != fails, printed.getvalue()
        saved = json.dumps(outputs)
        assert "fault in tfcheck" not in saved, saved[:2000]
        return Cost(whole, self._own, len(saved))

    def watched(self, cell: str) -> Cost:
        self.run("%tfcheck on")
        cost = self.run(cell)
        self.run("%tfcheck off")
        return cost


def paired(
    name: str, ours: Callable[[], Cost], plain: Callable[[], Cost], target: float, pairs: int
) -> Iterator[Row]:
    ours()
    taken: Any = harness.interleave(ours, plain, pairs)
    yield Row(name, [(a.whole, b.whole) for a, b in taken], target)
    yield Row(
        "  our work before and after, against the cell's own",
        [(a.own, a.whole - a.own) for a, _ in taken],
    )
    if saved := max(a.saved for a, _ in taken):
        yield Row("  saved output, against 1 MB", [(saved / 1e6, 1.0)], 1.0, "MB")


def resnet(nb: Notebook) -> Iterator[Row]:
    nb.run(RESNET)
    for name, step, target in (("clean", CLEAN, 1.10), ("with one fault", FAULTY, 1.10)):
        yield from paired(
            f"ResNet50 training step, {name}",
            lambda step=step: nb.run("%%tfcheck" + step + RUN, fails=step is FAULTY),
            lambda step=step: nb.run(step + RUN, fails=step is FAULTY),
            target,
            pairs=9,
        )
    assert [f.rule for f in tfdebug_ext.last_report().findings] == ["unsupported-op"]
    trace = CLEAN + "step.get_concrete_function(images, labels);"
    tracing = nb.run(trace).whole
    nb.run("%%tfcheck" + trace)
    explorer = list(nb.session.results.values())[-1].atlas.explorer(0)
    folding = explorer.start()
    first = [part.id for part in explorer.view(folding).parts if part.state == "folded"]
    opened = []
    for part in first:  # Each statement, and then the largest box in it, three levels down.
        state = folding
        for _ in range(3):
            state = explorer.open(state, part)
            opened.append(nb.seconds(functools.partial(explorer.view, state)))
            inner = [shown for shown in state.view(explorer.outline).closed() if shown.is_folded]
            inner = [s for s in inner if explorer.members(part)[0] in s.members[0].upward()]
            if not inner:
                break
            part = explorer.id_of(*max(inner, key=lambda s: len([*s.inside()])).members)
    yield Row("Opening its slowest box, against tracing it", [(max(opened), tracing)], 0.05)


def calls(nb: Notebook) -> Iterator[Row]:
    nb.run(SMALL + RESNET)
    nb.measure = harness.cpu_time  # These start no child, and listing children would be counted.
    for name, cell in (
        ("5,000 tiny calls beside a ResNet50", CALLS),
        ("model.fit, 768 steps", FIT),
    ):
        yield from paired(
            f"{name}, under %tfcheck on",
            lambda cell=cell: nb.watched(cell),
            lambda cell=cell: nb.run(cell),
            1.05,
            pairs=25,
        )
    nb.measure = nb.seconds


def hooks(nb: Notebook) -> Iterator[Row]:
    """Short turns, which see through the noise that hides a few per cent of a whole cell."""
    from tfdebug_ext.analysis import bindings
    from tfdebug_ext.runtime.probe.watch import Watch
    from tfdebug_ext.runtime.probe.watch_values import Wishes
    from tfdebug_ext.runtime.replay.rehearsal import Scope

    nb.run(SMALL)
    wishes = Wishes(bindings, Scope({}, dict), lambda words: None)
    call = functools.partial(nb.shell.user_ns["tiny"], nb.shell.user_ns["one"])

    def turn(watched: bool) -> float:
        watch = Watch(nb.session.cells.locate, wishes)
        if watched:
            watch.start(None, None, retrace=False)
        harness.cpu_time(call, 300)  # A function's first calls are looked at more closely.
        seconds = harness.cpu_time(call, 62)
        watch.stop()
        return seconds

    taken = harness.interleave(lambda: turn(True), lambda: turn(False), pairs=60)
    yield Row("One call of a tiny function, under the hooks", taken, 1.05)


def idle(nb: Notebook) -> Iterator[Row]:
    """The notebook is filled and emptied by moving one name, so the two sides can take turns."""
    nb.run(SMALL + FILLERS)
    nb.run("%tfcheck on")
    names, nb.measure = nb.shell.user_ns, harness.cpu_time  # Listing children takes as long.

    def turn(contents: object) -> float:
        names["contents"] = contents
        return harness.cpu_time(lambda: nb.shell.run_cell("x = 1", store_history=True), 5)

    for filler, size in (
        ("objects", 200_000),
        ("objects", 2_000_000),
        ("models", 20),
        ("models", 200),
    ):
        full = names[filler](size)
        taken = harness.interleave(lambda full=full: turn(full), lambda: turn(None), pairs=9)
        yield Row(f"`x = 1` among {size:,} {filler}, against none", taken, 2)
    names["contents"], nb.measure = None, nb.seconds
    nb.run("%tfcheck off")


def first(nb: Notebook) -> Iterator[Row]:
    """By the wall's clock, from the end of a failed cell."""
    from tfdebug_ext.runtime.targets.worker_client import WORKER

    nb.run(SMALL)
    publisher, taken = nb.shell.display_pub, []
    publish, shown = publisher.publish, list[float]()

    def timed(data: dict[str, str], **options: Any) -> None:
        if "error[" in data.get("text/plain", ""):
            shown.append(time.perf_counter())
        publish(data, **options)

    publisher.publish = timed
    for _ in range(3):
        WORKER.stop()
        shown.clear()
        nb.run("%%tfcheck" + REFUSED, fails=True)
        ended = nb.shell.user_ns["ended"]
        taken.append((shown[0] - ended, shown[-1] - ended))
    publisher.publish = publish
    yield Row("First XLA failure to its finding, against the whole report", taken, 0.2)


def scale(nb: Notebook) -> Iterator[Row]:
    nb.run(SMALL)
    nb.run("%%tfcheck" + OPS.format(size=100))
    for noun, cell, size in (("ops", OPS, 150_000), ("traces", TRACES, 1_000)):
        large, small = ("%%tfcheck" + cell.format(size=n) for n in (size, size // 10))
        for what, measure, unit, pairs in (
            ("time", nb.seconds, "s", 3),
            ("peak memory", nb.megabytes, "MB", 1),
        ):
            nb.measure = measure
            taken = harness.interleave(
                lambda c=large: nb.run(c).own, lambda c=small: nb.run(c).own, pairs
            )
            yield Row(f"Our {what} for {size:,} {noun}, against a tenth", taken, 12, unit)
    nb.measure = nb.seconds


def rows() -> Iterator[Row]:
    logging.getLogger("tensorflow").disabled = True  # It warns of every retracing.
    nb = Notebook()
    for group in (first, hooks, calls, idle, scale, resnet):
        if group.__name__ in (sys.argv[1:] or [group.__name__]):
            yield from group(nb)


if __name__ == "__main__":
    harness.main(rows)
