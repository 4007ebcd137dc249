"""Debian's Chromium, which can reach nothing but loopback."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from tests.servers.fixtures import missing


@contextmanager
def chromium(home, keeps_pages=False):
    """With `keeps_pages`, it has the back/forward cache, which Playwright turns off."""
    program = shutil.which("chromium") or missing("chromium is not installed")
    quiet = ["--disable-background-networking", "--disable-component-update", "--no-pings"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program,
            args=[*quiet, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
            ignore_default_args=["--disable-back-forward-cache"] if keeps_pages else [],
            env={"HOME": str(home), "PATH": "/usr/bin:/bin"},
        )


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("home")) as launched:
        yield launched
