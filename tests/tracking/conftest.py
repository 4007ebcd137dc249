import pytest

from tests.tracking.support import Cron


@pytest.fixture
def cron(site, chat, moved_clock):
    """On the file store, whose keys expire as the clock is moved."""
    return Cron(site, moved_clock)


@pytest.fixture
def redis_cron(redis_fleet, cron):
    """On Redis, where a running job keeps its lease however far the clock is moved."""
    return cron
