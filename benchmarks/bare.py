"""The installed command, and an environment as bare as cron's."""

import sys
from pathlib import Path

CRONLOCK = str(Path(sys.executable).with_name("cronlock"))


def environment(folder, server):
    return {
        "PATH": "/usr/bin:/bin",
        "HOME": str(folder / "home"),
        "CRONLOCK_SERVER": server,
        "CRONLOCK_STATE_DIR": str(folder / f"state-{server}"),
    }
