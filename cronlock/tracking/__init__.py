"""Reads and writes slot records, for the rules in `slots`. Start at `refresh.py`."""
