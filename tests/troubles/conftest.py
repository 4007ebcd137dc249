from tests.tracking.conftest import cron, redis_cron

__all__ = ["cron", "redis_cron"]
