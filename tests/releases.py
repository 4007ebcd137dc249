"""The pytest plugin that hands out earlier releases, taken from git."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.servers.fixtures import missing

COMMITS = {"0.1.0": "8c9ad3f", "0.2.0": "bbe9808", "0.3.0": "cbb4c91"}
LAST_RELEASE = "0.3.0"


class Release:
    def __init__(self, version, folder):
        self.version = version
        self.folder = folder

    def server(self, name="old", clock=None):
        """The options under which a site's command is this release."""
        folders = [self.folder]
        if clock:
            folders.append(clock.env["PYTHONPATH"])
        return {"server": name, "env": {"PYTHONPATH": os.pathsep.join(map(str, folders))}}


def unpack(version, folder):
    return Release(version, unpack_commit(COMMITS[version], folder))


def unpack_commit(commit, folder):
    archive = ["git", "-C", Path(__file__).parents[1], "archive", commit, "cronlock"]
    try:
        files = subprocess.run(archive, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        missing(f"git cannot find the commit {commit}. Try git fetch --unshallow")
    subprocess.run(["tar", "-x", "-C", folder], input=files, check=True)
    return folder


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Each `Release` by its version."""
    return {version: unpack(version, tmp_path_factory.mktemp("release")) for version in COMMITS}
