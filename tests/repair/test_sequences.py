"""After any actions, the kernel is as it was, or as a fresh run of its text leaves it."""

import random

import pytest
from support.editing import click, fix

IMPORTS = "import keras, numpy as np, tensorflow as tf"
SETUP = """
import collections, types
class Agent:
    def __init__(self):
        self.steps, self.memory = 0, collections.deque(maxlen=50)
def make_counter():
    count = 0
    def counter(by=0):
        nonlocal count
        count += by
        return count
    return counter
w, rng, counter, agent = tf.Variable(0.0), np.random.default_rng(0), make_counter(), Agent()
data, config, log, total, seen = {"x": np.ones(2)}, types.SimpleNamespace(n=0), [], 0, set()
batches, made, unrelated = iter(range(999)), [], 0
dense = keras.layers.Dense(1, kernel_initializer="ones")
dense.build((1, 1))
model = {"dense": dense, "optimizer": keras.optimizers.Adam(0.1)}
open("log.txt", "w").close()
"""
AMOUNT = "def amount():\n    return {} * 1"
KINDS = {
    "w": ("w.assign_add(float(n))", "float(w)"),
    "rng": ("rng.random(n)", "rng.bit_generator.state['state']['state']"),
    "counter": ("counter(n)", "counter()"),
    "agent": ("agent.steps += n; agent.memory.append(n)", "agent.steps, list(agent.memory)"),
    "data": ("data['x'] *= n + 1", "data['x'].tolist()"),
    "config": ("config.n += n", "config.n"),
    "log": ("log.append(n)", "list(log)"),
    "total": ("total = total + n", "total"),
    "seen": ("seen.add((len(seen), n))", "sorted(seen)"),
    "model": (
        "model['optimizer'].apply([tf.fill((1, 1), float(n))], [model['dense'].kernel])",
        "[v.numpy().tolist() for v in (dense.kernel, *model['optimizer'].variables)]",
    ),
    "batches": ("[next(batches) for _ in range(n)]", "batches.__length_hint__()"),
    "file": ("open('log.txt', 'a').write('x' * n)", "open('log.txt').read()"),
    "unrelated": ("unrelated += n", "unrelated"),
}
STATE = "{" + ", ".join(f"{kind!r}: ({read})" for kind, (_, read) in KINDS.items()) + "}"


def work(kinds, amount):
    return "\n".join([f"n = {amount}", *(KINDS[kind][0] for kind in kinds), "pass"])


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence(seed, new_notebook):
    draw, nb, plain = random.Random(seed), new_notebook(), new_notebook(load=False)

    def fresh(history):
        plain.run(IMPORTS + SETUP.replace("log.txt", "plain.txt"))
        for kinds, amount in history:
            plain.run(work(kinds, amount).replace("log.txt", "plain.txt"))
        return plain.value(STATE.replace("log.txt", "plain.txt"))

    nb.run(IMPORTS + SETUP)
    history, base, factor, checked, applied, outcomes = [], 0, 1, None, None, set()
    for _ in range(45):
        before = nb.value(STATE)
        action = draw.choice(["run", "train", "edit", "apply", "apply", "undo", "undo"])
        if action == "edit" or not base:
            base, factor, checked, applied = base + 1, 1, None, None
            nb.run(AMOUNT.format(base), cell_id="amount")
        elif action == "run" and factor == 1:
            kinds, fails = draw.sample(list(KINDS)[:-1], 3), draw.random() < 0.3
            checked, breaks = len(history), draw.random() < 0.25
            cell = work(kinds, "amount()") + "\nraise KeyError" * fails
            new = " * 2 * missing" if breaks else " * 2"
            fix(nb, cell, {f"return {base} * 1": f"return {base}{new}"}, flags="")
            history.append((kinds, base))
        elif action == "train":
            history.append((draw.sample(list(KINDS), 2), 5))
            nb.run(work(*history[-1]))
        elif action == "apply" and checked is not None and factor == 1:
            said = click(nb)
            if "Not applied" in said or "taken back" in said:
                outcomes.add("refused")
                assert nb.value(f"{STATE}, amount()") == (before, base), said
            else:
                outcomes.add("applied")
                factor, applied = 2, (checked, len(history))
                history[checked] = (history[checked][0], 2 * base)
        elif action == "undo" and applied:
            nb.run("%tfcheck undo")
            (index, since), factor, applied = applied, 1, None
            kinds = history[index][0]
            later = {kind for kinds, _ in history[since:] for kind in kinds}
            history[index] = ([kind for kind in kinds if kind not in later], base)
            if spared := [kind for kind in kinds if kind in later]:
                history.insert(index, (spared, 2 * base))
                checked = None
            assert nb.value("amount()") == base
        if nb.value(STATE) != before or action == "undo":
            assert nb.value(STATE) == fresh(history), (action, nb.cells[-3:])
    assert outcomes
