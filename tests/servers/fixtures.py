"""The pytest plugin that hands out servers."""

import os
from contextlib import ExitStack

import pytest

from tests.servers import MAIN_KINDS, QUICK_KINDS, SERVERS, MissingProgram, Proxy


def kinds(*names):
    """Parameters that keep the tests of one kind in one process, so that its server starts once."""
    return [pytest.param(name, id=name, marks=pytest.mark.xdist_group(name)) for name in names]


def pytest_addoption(parser):
    parser.addoption("--every-backend", action="store_true", help="Ignore the mark `usually_on`.")
    parser.addoption("--quick", action="store_true", help="Only the tests on Redis and files.")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "usually_on(*kinds): without --every-backend, leave out the other kinds"
    )


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if _is_left_out(item)])
    items[:] = [item for item in items if not _is_left_out(item)]


def _is_left_out(item):
    if item.config.getoption("quick") and not _is_quick(item):
        return True
    # Every scenario on every backend would take more than fifteen minutes on a slow machine.
    usual = item.get_closest_marker("usually_on")
    if usual is None or item.config.getoption("every_backend"):
        return False
    return item.callspec.params["backend"] not in usual.args


def _is_quick(item):
    if item.get_closest_marker("slow") or "browser" in item.fixturenames:
        return False
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    named = [parameters[name] for name in ("backend", "kind") if name in parameters]
    return not any(kind in SERVERS and kind not in QUICK_KINDS for kind in named)


def missing(program):
    """Under CI a missing program must not pass for a working backend."""
    (pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip)(str(program))


def _start(config, stack, kind, **options):
    if config.getoption("quick") and kind not in QUICK_KINDS:
        pytest.skip(f"--quick starts no {kind}")
    try:
        return stack.enter_context(SERVERS[kind](**options))
    except MissingProgram as error:
        return missing(error)


def _with_its_environment(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture(scope="session")
def shared_server(pytestconfig):
    """`shared_server(kind)`: this process's one server of that kind."""
    started = {}
    with ExitStack() as stack:

        def get(kind):
            if kind not in started:
                started[kind] = _start(pytestconfig, stack, kind)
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
def own_server(pytestconfig, monkeypatch):
    """`own_server(kind)`: a running server for this test alone, to stop, start or misconfigure."""
    with ExitStack() as stack:

        def start(kind, **options):
            return _with_its_environment(_start(pytestconfig, stack, kind, **options), monkeypatch)

        yield start


@pytest.fixture
def proxy_to():
    """`proxy_to(server, delay=0)`: a `Proxy` for this test, whose `url` leads to the server through it."""
    with ExitStack() as stack:

        def start(server, delay=0):
            proxy = stack.enter_context(Proxy(server.port, delay))
            proxy.url = server.url_through(proxy)
            return proxy

        yield start
