"""The pytest plugin that hands out servers."""

import os
from contextlib import ExitStack

import pytest

from tests.servers import MAIN_KINDS, SERVERS, MissingProgram, Proxy


def kinds(*names):
    """Parameters that keep the tests of one kind in one process, so that its server starts once."""
    return [pytest.param(name, id=name, marks=pytest.mark.xdist_group(name)) for name in names]


def pytest_addoption(parser):
    parser.addoption("--every-backend", action="store_true", help="Ignore the mark `usually_on`.")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "usually_on(*kinds): without --every-backend, leave out the other kinds"
    )


def pytest_collection_modifyitems(config, items):
    """Every scenario on every backend would take more than fifteen minutes on a slow machine."""

    def is_left_out(item):
        mark = item.get_closest_marker("usually_on")
        return mark and item.callspec.params["backend"] not in mark.args

    if not config.getoption("every_backend"):
        config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
        items[:] = [item for item in items if not is_left_out(item)]


def missing(program):
    """Under CI a missing program must not pass for a working backend."""
    (pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip)(str(program))


def _start(stack, kind, **options):
    try:
        return stack.enter_context(SERVERS[kind](**options))
    except MissingProgram as error:
        return missing(error)


def _with_its_environment(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture(scope="session")
def shared_server():
    """`shared_server(kind)`: this process's one server of that kind."""
    started = {}
    with ExitStack() as stack:

        def get(kind):
            if kind not in started:
                started[kind] = _start(stack, kind)
            return started[kind]

        yield get


@pytest.fixture(params=kinds(*MAIN_KINDS))
def backend(request, shared_server, monkeypatch):
    """Each main kind in turn. For others: `parametrize("backend", kinds("file", "redis"), indirect=True)`."""
    return _with_its_environment(shared_server(request.param), monkeypatch)


@pytest.fixture
def redis(shared_server):
    return shared_server("redis")


@pytest.fixture
def own_server(monkeypatch):
    """`own_server(kind)`: a running server for this test alone, to stop, start or misconfigure."""
    with ExitStack() as stack:
        yield lambda kind, **options: _with_its_environment(_start(stack, kind, **options), monkeypatch)


@pytest.fixture
def proxy_to():
    """`proxy_to(server, delay=0)`: a `Proxy` for this test, whose `url` leads to the server through it."""
    with ExitStack() as stack:

        def start(server, delay=0):
            proxy = stack.enter_context(Proxy(server.port, delay))
            proxy.url = server.url_through(proxy)
            return proxy

        yield start
