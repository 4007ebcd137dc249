"""Steps the wall clock of the processes under test, through libfaketime."""

import time
from datetime import datetime
from pathlib import Path

import pytest

from tests.servers.fixtures import missing


class MovedClock:
    def __init__(self, folder):
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        if not library:
            missing("faketime is not installed")
        self._file = folder / "clock"
        self.offset = 0
        self.move(0)
        self.env = {
            "LD_PRELOAD": library,
            "FAKETIME_TIMESTAMP_FILE": self._file,
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }

    def move(self, seconds):
        self.offset += seconds
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{self.offset:+.3f}\n")
        draft.replace(self._file)

    def set(self, instant):
        """The clock runs on from this ISO 8601 time."""
        self.move(datetime.fromisoformat(instant).timestamp() - time.time() - self.offset)


@pytest.fixture
def moved_clock(tmp_path):
    return MovedClock(tmp_path)
