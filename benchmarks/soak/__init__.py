"""Races real runners under faults. `__main__` has the method, and `checker` the rules."""
