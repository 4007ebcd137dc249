"""Markdown tables, and the machine that their figures come from."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from tabulate import tabulate


def table(headers, rows):
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True)


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB, Linux {platform.release()}, Python {platform.python_version()}, "
        f"cronlock {version('cronlock')}"
    )
