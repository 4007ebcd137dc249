import pytest

from tests.tracking.support import Cron


@pytest.fixture
def cron(site, moved_clock):
    return Cron(site, moved_clock)
