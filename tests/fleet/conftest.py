import pytest

pytest.register_assert_rewrite("tests.tracking.support")

from tests.tracking.support import Cron  # noqa: E402


@pytest.fixture
def cron(site, moved_clock):
    return Cron(site, moved_clock)
