"""A real IPython shell with real TensorFlow, in a process of its own.

Each process is forked from a server that has imported TensorFlow but never started its runtime,
so a fresh notebook costs milliseconds.
"""

import contextlib
import io
import logging
import multiprocessing
import os
import signal
import textwrap
from dataclasses import dataclass

from support import workers

import tfdebug_ext

CELL_SECONDS = 300
CONTEXT = multiprocessing.get_context("forkserver")
# The server finds modules from the working directory, which is the repository's root.
CONTEXT.set_forkserver_preload(["tests.support.preload"])


@dataclass
class Ran:
    output: str
    error: str | None
    report: object

    @property
    def alarms(self):
        return [f for f in self.report.findings if f.severity != "info"]

    @property
    def rules(self):
        return [finding.rule for finding in self.alarms]


def _serve(connection, folder):
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    workers.fork_ahead()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    os.chdir(folder)
    os.environ["IPYTHONDIR"] = folder
    config = Config(HistoryManager={"hist_file": ":memory:"})
    shell = InteractiveShell.instance(colors="nocolor", config=config)
    faults = io.StringIO()
    logging.getLogger("tfdebug_ext").addHandler(logging.StreamHandler(faults))
    logging.getLogger("tfdebug_ext").setLevel(logging.DEBUG)
    while (request := connection.recv()) is not None:
        verb, text = request
        with contextlib.redirect_stdout(io.StringIO()) as output:
            if verb == "value":
                connection.send(eval(text, shell.user_ns))
                continue
            if verb == "load":
                shell.run_line_magic("load_ext", "tfdebug_ext")
                connection.send(None)
                continue
            result = shell.run_cell(text, store_history=True, cell_id=verb or None)
        error = result.error_before_exec or result.error_in_exec
        report = tfdebug_ext.last_report()
        described = None if error is None else f"{type(error).__name__}: {error}"
        connection.send((Ran(output.getvalue(), described, report), faults.getvalue()))
        faults.truncate(faults.seek(0))


class Notebook:
    def __init__(self, folder, load=True):
        self._connection, theirs = CONTEXT.Pipe()
        self._process = CONTEXT.Process(target=_serve, args=(theirs, str(folder)))
        self._process.start()
        theirs.close()
        self.cells = []
        self.expects_faults = False
        if load:
            self._ask("load", "")

    def _ask(self, verb, text):
        self._connection.send((verb, text))
        assert self._connection.poll(CELL_SECONDS), "the cell did not finish"
        return self._connection.recv()

    def attempt(self, source, cell_id=""):
        """Run a cell that may fail. A fault in tfcheck itself fails the test."""
        source = textwrap.dedent(source).strip("\n") if source.startswith("\n ") else source
        self.cells.append(source)
        ran, faults = self._ask(cell_id, source)
        assert self.expects_faults or not faults, faults
        return ran

    def run(self, source, cell_id=""):
        ran = self.attempt(source, cell_id)
        assert ran.error is None, ran.output
        return ran

    def check(self, source, flags=""):
        return self.attempt(f"%%tfcheck {flags}".rstrip() + "\n" + textwrap.dedent(source).strip())

    def value(self, expression):
        return self._ask("value", expression)

    def close(self):
        with contextlib.suppress(OSError):
            self._connection.send(None)
        self._process.join(10)
        self._process.kill()
