"""Debian's Chromium, which can reach nothing but loopback."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.servers.fixtures import missing


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or missing("chromium is not installed")
    quiet = ["--disable-background-networking", "--disable-component-update", "--no-pings"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program,
            args=[*quiet, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
            env={"HOME": str(tmp_path_factory.mktemp("home")), "PATH": "/usr/bin:/bin"},
        )
