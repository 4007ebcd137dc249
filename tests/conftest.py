import pytest
from hypothesis import HealthCheck, settings

from tests.site import Site

pytest_plugins = ["tests.servers.fixtures", "tests.clock", "tests.chat"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def site(tmp_path):
    """A folder with a schedule, whose servers share a file store unless the test names another."""
    with Site(tmp_path) as made:
        yield made


@pytest.fixture
def fleet(site, backend):
    """The same on each backend in turn."""
    return site.using(backend)


@pytest.fixture
def redis_fleet(site, redis):
    return site.using(redis)
