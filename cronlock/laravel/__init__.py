"""Turning the scheduled events of a Laravel application into a schedule."""
