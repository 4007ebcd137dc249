from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests.forks import ForkServer
from tests.site import Site

pytest_plugins = ["tests.servers.fixtures", "tests.clock", "tests.chat", "tests.releases"]
pytest.register_assert_rewrite("tests.tracking.support", "tests.troubles.support")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--real-starts", action="store_true", help="Start Python anew for every command.")


@pytest.fixture(scope="session")
def fork_server():
    with closing(ForkServer()) as server:
        yield server


@pytest.fixture
def forks(request):
    """What `Site` forks its commands from, or None if this test needs real starts."""
    if request.config.getoption("real_starts") or request.node.get_closest_marker("real_start"):
        return None
    return request.getfixturevalue("fork_server")


@pytest.fixture
def site(tmp_path, forks):
    """A folder with a schedule, whose servers share a file store unless the test names another."""
    with Site(tmp_path, forks) as made:
        yield made


@pytest.fixture
def fleet(site, backend):
    """The same on each backend in turn."""
    return site.using(backend)


@pytest.fixture
def redis_fleet(site, redis):
    return site.using(redis)
