"""Crontabs: turning one into a schedule, and keeping cronlock's own line in one."""
