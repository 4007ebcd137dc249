from tests.accounts.conftest import cron, redis_cron  # noqa: F401
