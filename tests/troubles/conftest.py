import pytest

pytest.register_assert_rewrite("tests.troubles.support")

from tests.tracking.conftest import cron, redis_cron  # noqa: E402

__all__ = ["cron", "redis_cron"]
