"""Stands in for the `crontab` program and for /etc, so that no test sees the real ones."""

import subprocess

from cronlock.crontab.lines import split_input

# Shell built-ins and cat only: the tests' PATH has no real crontab to fall back on.
STAND_IN = """#!/bin/sh
folder=${0%/*}
if [ -e "$folder/fail$1" ]; then /bin/cat "$folder/fail$1" >&2; exit 1; fi
case $1 in
  -l) [ -e "$folder/table" ] || { echo "no crontab for someone" >&2; exit 1; }; /bin/cat "$folder/table" ;;
  -) /bin/cat > "$folder/table"; echo >> "$folder/writes" ;;
  *) exit 9 ;;
esac
"""
OTHER_ETC = """import sys
if "install" in sys.orig_argv:
    import cronlock.crontab.system
    cronlock.crontab.system.ETC = {!r}
"""


class StandIn:
    def __init__(self, site):
        self.folder = folder = site.root / "bin"
        self.file = folder / "table"
        folder.mkdir()
        (folder / "crontab").write_text(STAND_IN)
        (folder / "crontab").chmod(0o755)
        self.etc = site.root / "etc"
        (self.etc / "cron.d").mkdir(parents=True)
        (folder / "sitecustomize.py").write_text(OTHER_ETC.format(str(self.etc)))
        site.variables |= {"PATH": folder, "PYTHONPATH": folder}

    @property
    def text(self):
        return self.file.read_text()

    @property
    def writes(self):
        path = self.folder / "writes"
        return len(path.read_text()) if path.exists() else 0

    def fail(self, argument, message):
        (self.folder / f"fail{argument}").write_text(message)

    def run_as_cron(self, home):
        *_, text = self.text.splitlines()[-1].split(" ", 5)
        command, stdin = split_input(text)
        assert not stdin
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(home), "TEST_SITE": str(home)}
        subprocess.run(["/bin/sh", "-c", command], env=environment, cwd=home, check=True, timeout=100)
