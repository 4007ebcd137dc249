"""Only tick/services.py imports this name, and it makes no use of it."""

from cronlock.running.watchdog import Watchdog

Guard = Watchdog
