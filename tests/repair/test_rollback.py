"""The fixed cell starts from where the first run started."""

from support.editing import fix


def test_counters_containers_arrays_and_new_optimizer_slots_are_put_back(nb):
    nb.run("""
        class Trainer(tf.Module):
            def __init__(self):
                self.steps, self.log, self.best = 0, [], {}
        trainer, history, epoch = Trainer(), {"loss": []}, 0
        pixels, counts = np.full(2, 8.0), np.zeros(2)
        class Flat(keras.optimizers.schedules.LearningRateSchedule):
            def __call__(self, step):
                return 0.5
        w, optimizer = tf.Variable(1.0), keras.optimizers.SGD(Flat(), momentum=0.5)
        def tick():
            global epoch
            epoch += 1
    """)
    cell = """
        pixels = pixels / 2
        counts[0] += 1
        tick()
        trainer.steps += 1
        trainer.log.append(1)
        trainer.best[len(trainer.best)] = 1
        history["loss"].append(1)
        optimizer.apply([tf.constant(1.0)], [w])
        raise KeyError
    """
    ran = fix(nb, cell, {"raise KeyError": "pass"})
    assert ran.error is None, ran.output
    assert nb.value("pixels[0], counts[0], epoch, float(w)") == (4, 1, 1, 0.5)
    assert nb.value("trainer.steps, len(trainer.log), len(trainer.best)") == (1, 1, 1)
    assert nb.value("history, int(optimizer.iterations)") == ({"loss": [1]}, 1)


def test_the_dead_tensors_of_earlier_traces_are_cleared(nb):
    nb.run("""
        import functools
        class Lazy:
            def __init__(self):
                self.window = None
        lazy, cache, seen = Lazy(), {"kept": 1}, [2]
        ones = functools.lru_cache(lambda n: tf.ones(n))
        @tf.function
        def leak():
            lazy.window = lazy.extra = cache["dead"] = ones(2)
            seen.append(lazy.window)
        leak()
    """)
    ran = fix(nb, "raise KeyError", {"raise KeyError": "total = float(sum(ones(2)))"})
    assert "Cleared the dead graph tensors in" in ran.output
    assert nb.value("vars(lazy), cache, seen, total") == ({"window": None}, {"kept": 1}, [2], 2)


def test_what_is_past_the_limit_is_named(nb):
    nb.run("rows = [0] * 100_001")
    ran = fix(nb, "rows.append(1)\nraise KeyError", {"raise KeyError": "pass"})
    assert "goes on from there: `rows`" in ran.output
    assert nb.value("len(rows)") == 100_003


def test_what_a_failed_trace_half_built_works_afterwards(nb):
    nb.run("""
        net = keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones")])
        w, optimizer = tf.Variable(1.0), keras.optimizers.Adam(0.5)
    """)
    cell = """
        @tf.function
        def step(x):
            optimizer.apply([tf.reduce_sum(net(x))], [w])
            raise KeyError
        step(tf.ones((1, 2)))
    """
    ran = fix(nb, cell, {"raise KeyError": "pass"})
    assert ran.error is None, ran.output
    assert nb.value("round(float(w), 3), float(net(tf.ones((1, 2)))[0, 0])") == (0.5, 2)


def test_a_replaced_function_stays_reachable_without_its_graphs(nb):
    cell = "f = tf.function(lambda x: x + 0)\nf(1), f(2)"
    fix(nb, cell, {"+ 0": "- 0"})
    nb.run("import tfdebug_ext\nold = tfdebug_ext.replaced()['f']")
    assert nb.value("old is f, len(old._function_cache), int(old(3))") == (False, 0, 3)


def test_an_overwritten_weight_and_an_optimizer_that_was_refused_its_slots(nb):
    nb.run("""
        class Count(keras.Metric):
            def __init__(self):
                super().__init__()
                self.count = self.add_weight(shape=(), initializer="zeros")
            def update_state(self):
                self.count += 1.0
        count, w = Count(), tf.Variable(1.0)
        first, second = keras.optimizers.Adam(0.5), keras.optimizers.Adam(0.25)
        @tf.function
        def step(optimizer):
            optimizer.apply([tf.constant(1.0)], [w])
    """)
    cell = "tf.function(count.update_state)()\nstep(first)\nstep(second)"
    changes = {
        "self.count += 1.0": "self.count.assign_add(1.0)",
        "step(first)": "step(first)\nsecond.build([w])",
    }
    ran = fix(nb, cell, changes)
    assert ran.error is None, ran.output
    assert nb.value("float(count.count), round(float(w), 3)") == (1, 0.25)
