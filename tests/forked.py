"""Real processes that start at once: each is forked from one that has imported the slow libraries, but not ours.

A test of what is imported, or of the interpreter's own end needs a new interpreter instead.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
from contextlib import contextmanager
from multiprocessing import forkserver
from pathlib import Path
from tempfile import NamedTemporaryFile
from unittest.mock import patch

_AT_IMPORT = {"PYTHONPATH": str(Path(__file__).parents[1]), "HF_HUB_OFFLINE": "1"}
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["tests.slow_imports"])


def _main(arguments, environment, outputs):
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    for stream, output in outputs.items():
        number = {"stdout": 1, "stderr": 2}[stream]
        os.dup2(os.open(output, os.O_WRONLY) if isinstance(output, str) else output.fileno(), number)
        setattr(sys, stream, os.fdopen(number, "w", buffering=1, encoding="utf-8", closefd=False))
    how, what, *rest = arguments
    sys.argv = [how, *rest]
    if how == "-m":
        runpy.run_module(what, run_name="__main__", alter_sys=True)
    else:
        exec(what, {"__name__": "__main__"})


class _Forked:
    """With the methods of `subprocess.Popen` that tests use."""

    def __init__(self, arguments, variables, outputs):
        # The first test to need it may be in any folder, and the hub reads its variable only once.
        with patch.dict(os.environ, _AT_IMPORT):
            forkserver.ensure_running()
        job = list(map(str, arguments)), {**os.environ, **variables}, outputs
        self._process = _PROCESSES.Process(target=_main, args=job)
        self._process.start()
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self._process.exitcode


def run(*arguments, **variables):
    """As `subprocess.run` of Python with `-m` or `-c`."""
    with NamedTemporaryFile("w+", encoding="utf-8") as out, NamedTemporaryFile("w+", encoding="utf-8") as err:
        process = _Forked(arguments, variables, {"stdout": out.name, "stderr": err.name})
        try:
            status = process.wait(600)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, status, out.read(), err.read())


def on_two_ranks(script, *arguments):
    """Under `torchrun`, on loopback."""
    launcher = "--nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"
    return run(
        "-m", "torch.distributed.run", *launcher.split(), "--start-method=fork", "--run-path", script, *arguments
    )


@contextmanager
def running(arguments, stream, new_interpreter=False, **variables):
    """The process, and the text of one of its streams: "stdout" or "stderr"."""
    if new_interpreter:
        command, environment = [sys.executable, *map(str, arguments)], {**os.environ, **variables}
        process = subprocess.Popen(command, text=True, env=environment, **{stream: subprocess.PIPE})
        printed = getattr(process, stream)
    else:
        reading, writing = _PROCESSES.Pipe(duplex=False)
        with reading, writing:
            process = _Forked(arguments, variables, {stream: writing})
            printed = os.fdopen(os.dup(reading.fileno()), encoding="utf-8")
    with printed:
        try:
            yield process, printed
        finally:
            process.kill()
            process.wait()
