"""Starts Python programs by forking an interpreter that has already imported Scrapy.

Importing Scrapy costs more than a small crawl does. The add-on is not imported beforehand, so a
program imports it in the order that a user's would, and it ends as any interpreter does.
"""

import atexit
import gc
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import cycle
from multiprocessing.connection import Connection, Pipe

# Forks share their parent's hash seed, so programs that follow each other get different parents.
_turns = cycle(range(2))


def start_python(arguments, folder, stdout, stderr, input=b"", fresh=False):
    """Run `python *arguments` in a new session, appending its output to these files.

    Return a `Popen`, or what stands in for one. A `fresh` interpreter is not forked.
    """
    arguments = list(map(str, arguments))
    if fresh or sys.platform != "linux" or "COVERAGE_PROCESS_CONFIG" in os.environ:
        with _pipe(input) as source, open(stdout, "a") as output, open(stderr, "a") as errors:
            streams = {"stdin": source, "stdout": output, "stderr": errors}
            command = [sys.executable, *arguments]
            return subprocess.Popen(command, cwd=folder, start_new_session=True, **streams)
    # Python and its libraries read some variables only once, so each environment has its parents.
    environment = frozenset(each for each in os.environ.items() if each[0] != "PYTEST_CURRENT_TEST")
    paths = [os.path.abspath(path) for path in (folder, stdout, stderr)]
    return _Fork(_parent(environment, next(_turns)), arguments, input, *paths)


def _pipe(data):
    """Return a pipe to read `data` from, which must fit into the pipe's buffer."""
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    return open(reading)


class _Parent:
    def __init__(self, environment):
        self._lock, (self._connection, theirs) = threading.Lock(), Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, __file__, str(theirs.fileno())],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
        atexit.register(self._close)

    def ask(self, *message):
        with self._lock:
            self._connection.send(message)
            return self._connection.recv()

    def _close(self):
        self._process.kill()
        self._process.wait()


@cache
def _parent(environment, turn):
    return _Parent(dict(environment))


class _Fork:
    def __init__(self, parent, arguments, *details):
        self._parent, self.args, self.returncode = parent, arguments, None
        self.pid = parent.ask("start", arguments, *details)

    def poll(self):
        if self.returncode is None:
            self.returncode = self._parent.ask("poll", self.pid)
        return self.returncode

    def wait(self, timeout=float("inf")):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.02)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _import_scrapy():
    from scrapy.settings import default_settings

    components = [
        *default_settings.DOWNLOADER_MIDDLEWARES_BASE,
        *default_settings.SPIDER_MIDDLEWARES_BASE,
        *default_settings.EXTENSIONS_BASE,
        *default_settings.DOWNLOAD_HANDLERS_BASE.values(),
    ]
    others = ["scrapy.cmdline", "scrapy.core.scheduler", "scrapy.core.downloader.handlers._aiohttp"]
    for name in [*(path.rpartition(".")[0] for path in components), *others]:
        with suppress(ImportError):  # not every release of Scrapy has each
            import_module(name)
    assert "twisted.internet.reactor" not in sys.modules
    gc.freeze()


def _serve(connection):
    """Answer the tests' questions. Only a fork returns, with what it is to run."""
    with connection:
        while True:
            try:
                question, *details = connection.recv()
            except EOFError:
                sys.exit()
            if question == "poll":
                ended, status = os.waitpid(details[0], os.WNOHANG)
                connection.send(os.waitstatus_to_exitcode(status) if ended else None)
                continue
            # The answer waits until the fork has its session and its files.
            ready, announce = os.pipe()
            if not (pid := os.fork()):
                _set_up_fork(*details[1:])
            os.close(announce)
            if pid:
                os.read(ready, 1)
            os.close(ready)
            if not pid:
                return details[0]
            connection.send(pid)


def _set_up_fork(input, folder, stdout, stderr):
    os.setsid()
    os.chdir(folder)
    with _pipe(input) as source, open(stdout, "a") as output, open(stderr, "a") as errors:
        for number, stream in enumerate((source, output, errors)):
            os.dup2(stream.fileno(), number)


def _run(arguments):
    if arguments[0] == "-m":
        sys.argv, sys.path[0] = arguments[1:], os.getcwd()
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = arguments, os.path.dirname(arguments[0])
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    _import_scrapy()
    _run(_serve(Connection(int(sys.argv[1]))))
