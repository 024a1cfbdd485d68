import gc
import inspect
import logging
import subprocess
from collections import defaultdict
from itertools import count

import pytest

from .support import Worker, free_port, need


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Spread each file over a parallel run, so that tests that compute overlap those that wait."""
    if not hasattr(config, "workerinput"):
        return
    files = defaultdict(list)
    for item in items:
        files[item.path].append(item)
    place = {item: n / len(tests) for tests in files.values() for n, item in enumerate(tests)}
    items.sort(key=place.get)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through every module and test


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Call tests beside pytest-twisted's reactor, not inside it, so that they can block on it."""
    names = inspect.signature(pyfuncitem.obj).parameters
    pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names})
    return True


@pytest.fixture(autouse=True)
def _own_folder_and_log(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SCRAPY_SETTINGS_MODULE", raising=False)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    caplog.set_level(logging.INFO)
    yield
    tracebacks = [record for record in caplog.get_records("call") if record.exc_info]
    assert not tracebacks, tracebacks[0].getMessage()


@pytest.fixture
def site(robots_site):
    return robots_site


@pytest.fixture
def worker(tmp_path):
    workers, numbers = [], count()

    def spawn(urls, **options):
        workers.append(Worker(tmp_path, f"worker{next(numbers)}", urls, **options))
        return workers[-1]

    yield spawn
    for each in workers:
        each.kill()


class RedisServer:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def start(self, *options):
        command = [need("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port)]
        self.process = subprocess.Popen(
            [*command, "--save", "", *options], cwd=self.folder, stdout=subprocess.PIPE, text=True
        )
        assert any("Ready to accept" in line for line in self.process.stdout)

    def stop(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path)
    server.start()
    yield server
    if server.process.returncode is None:
        server.stop()


@pytest.fixture(params=["sqlite", "redis"])
def shared_store(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("redis_server").url
