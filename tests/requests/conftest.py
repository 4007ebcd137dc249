from tests.tracking.conftest import cron, redis_cron  # noqa: F401
