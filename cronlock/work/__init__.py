"""`cronlock work`: ticks without cron."""
