"""Steps the wall clock of the processes under test.

Not with libfaketime: under it, Python's `time.sleep` fails unless the monotonic clock moves too.
"""

import time
from datetime import datetime

import pytest

_AT_START_UP = """
import os, time

def moved(real=time.time):
    with open(os.path.join(os.path.dirname(__file__), "offset")) as file:
        return real() + float(file.read())

time.time = moved
"""


class MovedClock:
    def __init__(self, folder):
        folder.mkdir()
        self.start_up_file = folder / "sitecustomize.py"
        self.start_up_file.write_text(_AT_START_UP)
        self._file = folder / "offset"
        self.env = {"PYTHONPATH": folder}
        self.offset = 0
        self.move(0)

    def move(self, seconds):
        self.offset += seconds
        draft = self._file.with_suffix(".new")
        draft.write_text(str(self.offset))
        draft.replace(self._file)

    def set(self, instant):
        """The clock runs on from this ISO 8601 time."""
        self.move(datetime.fromisoformat(instant).timestamp() - time.time() - self.offset)


@pytest.fixture
def moved_clock(tmp_path):
    return MovedClock(tmp_path / "clock")
