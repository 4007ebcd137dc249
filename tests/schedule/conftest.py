import json
from pathlib import Path
from textwrap import dedent

import pytest

from cronlock.errors import Invalid
from cronlock.schedule.load import load


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Loads text as ./schedule.yaml, in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    def read(text, backend=None):
        Path("schedule.yaml").write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip().encode())
        return load("schedule.yaml", backend)

    return read


@pytest.fixture
def refusal(read):
    """The message with which the whole file is refused."""

    def refusal(text):
        with pytest.raises(Invalid) as caught:
            read(text)
        return str(caught.value)

    return refusal


@pytest.fixture
def jobs(read):
    """Loads these jobs, with these defaults."""

    def jobs(*entries, **defaults):
        document = {"pools": {"db": 2}, "defaults": {"command": "x", **defaults}, "jobs": entries}
        return read(json.dumps(document), backend="local")

    return jobs
