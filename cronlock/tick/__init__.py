"""Decides, acquires and runs the slots that are due. Start at `Runner._tick` in `runner.py`."""
