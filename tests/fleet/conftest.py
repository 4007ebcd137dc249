import pytest

pytest.register_assert_rewrite("tests.accounts.support")

from tests.accounts.support import Cron  # noqa: E402


@pytest.fixture
def cron(site, moved_clock):
    return Cron(site, moved_clock)
