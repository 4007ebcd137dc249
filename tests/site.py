"""Runs the real command in cron's bare environment, as any number of servers."""

import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import yaml

from cronlock.stores import open_store
from tests.forks import can_fork
from tests.servers import wait_until

CRONLOCK = str(Path(sys.executable).with_name("cronlock"))

# Commands for jobs. `Site.runs` reads what they write, and HOLD goes on until `Site.let_go`.
LOG = 'echo "$CRONLOCK_JOB $CRONLOCK_SLOT $CRONLOCK_SERVER $$" >> runs'
WAIT = 'until [ -e go ] || [ -e "go-$$" ]; do sleep 0.1; done'
HOLD = f"{LOG}; {WAIT}"
BOTH_LOCKS = {"on_one_server": True, "without_overlapping": True}


def minute(number):
    """A time for --at, this many minutes after a Monday's noon."""
    return f"2026-03-02T{12 + number // 60}:{number % 60:02}:00Z"


def job(name="job", command=LOG, **keys):
    return {"name": name, "command": command, **({} if "cron" in keys else {"every": "minute"}), **keys}


def is_alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    return False


class Logged(NamedTuple):
    job: str
    slot: str
    server: str
    pid: int


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def outcomes(self):
        return [record["outcome"] for record in self.records]


class Running:
    """A command whose output so far can be read while it runs. It also has the attributes of its process."""

    def __init__(self, command, folder, start=subprocess.Popen, **options):
        self._files = [folder / f"{uuid.uuid4().hex}.{name}" for name in ("out", "err")]
        with open(os.devnull) as nothing, self._files[0].open("ab") as out, self._files[1].open("ab") as err:
            self._process = start(command, stdin=nothing, stdout=out, stderr=err, **options)

    def __getattr__(self, name):
        return getattr(self._process, name)

    @property
    def out(self):
        return self._files[0].read_text(errors="replace")

    @property
    def err(self):
        return self._files[1].read_text(errors="replace")

    def finish(self):
        return Result(self.wait(200), self.out, self.err)

    def ask_to_end(self):
        """Sends SIGTERM, and returns once the process has taken it and all its threads sleep again."""

        def has_taken_it():
            with suppress(FileNotFoundError, ProcessLookupError):  # A thread may end meanwhile.
                threads = [path.read_text() for path in Path(f"/proc/{self.pid}/task").glob("*/status")]
                return all("\nState:\tS" in each and f"\nShdPnd:\t{0:016}" in each for each in threads)

        self.terminate()
        wait_until(has_taken_it, "the process to take the signal")


class Site:
    def __init__(self, root, forks=None):
        """With a `ForkServer`, a command is forked from it wherever that is as good as a real start."""
        self.root = root
        self._forks = forks
        self.folder = root / "app"
        self.folder.mkdir()
        self.path = self.folder / "schedule.yaml"
        self.settings = {"backend": f"file://{root}/locks", "namespace": uuid.uuid4().hex}
        self.variables = {}
        self._started = []

    def using(self, server):
        self.server = server
        self.settings["backend"] = server.url
        self.variables.update(server.env)
        return self

    def write(self, *jobs, **settings):
        """A setting that is None is left out."""
        document = {**self.settings, **settings, "jobs": list(jobs)}
        given = {name: value for name, value in document.items() if value is not None}
        self.write_text(yaml.safe_dump(given, sort_keys=False))

    def write_text(self, text):
        draft = self.path.with_suffix(".new")
        draft.write_text(text)
        draft.replace(self.path)

    def state(self, server="a"):
        return self.root / f"state-{server}"

    def environment(self, server="a", env=None):
        base = {"PATH": "/usr/bin:/bin", "HOME": str(self.root / "home"), "TEST_SITE": str(self.root)}
        own = {"CRONLOCK_SERVER": server, "CRONLOCK_STATE_DIR": str(self.state(server))}
        merged = base | own | self.variables | (env or {})
        return {name: str(value) for name, value in merged.items() if value is not None}

    def cronlock(self, *arguments, server="a", env=None, input="", prefix=(), **options):
        """Run to the end, reading the output through pipes as cron does."""
        command = [*prefix, CRONLOCK, *map(str, arguments)]
        env = self.environment(server, env)
        common = {"cwd": options.pop("cwd", self.folder), "env": env, "input": input, "timeout": 200}
        if not options and self._can_fork(command, env, input):
            done = self._forks.run(command, **common)
        else:
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", **common, **options
            )
        assert "Traceback" not in done.stderr, done.stderr
        return Result(done.returncode, done.stdout, done.stderr)

    def on_terminal(self, *arguments):
        """What the command shows on a terminal. It must fit the terminal's buffer."""
        ours, theirs = os.openpty()
        with open(ours, "rb", buffering=0) as screen:
            command, streams = [CRONLOCK, *arguments], {"stdin": theirs, "stdout": theirs, "stderr": theirs}
            subprocess.run(command, cwd=self.folder, env=self.environment(), timeout=200, **streams)
            os.close(theirs)
            return screen.read(4096).decode()

    def start(self, *arguments, server="a", env=None, prefix=()):
        command = [*prefix, CRONLOCK, *map(str, arguments)]
        env = self.environment(server, env)
        start = self._forks.start if self._can_fork(command, env) else subprocess.Popen
        self._started.append(Running(command, self.root, start, cwd=self.folder, env=env))
        return self._started[-1]

    def _can_fork(self, command, env, input=""):
        has_prefix = command[0] != CRONLOCK
        return self._forks is not None and not has_prefix and can_fork(command, env, input)

    def tick(self, number=0, *arguments, **options):
        return self.cronlock("run", "--json", "--at", minute(number), *arguments, **options)

    def start_tick(self, number=0, *arguments, **options):
        return self.start("run", "--json", "--at", minute(number), *arguments, **options)

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def runs(self):
        lines = (line.rsplit(" ", 3) for line in self.read("runs").splitlines())
        return [Logged(name, slot, server, int(pid)) for name, slot, server, pid in lines]

    def wait_for_runs(self, how_many):
        wait_until(lambda: len(self.runs()) >= how_many, f"{how_many} runs to start")
        return self.runs()

    def let_go(self, run=None):
        (self.folder / (f"go-{run.pid}" if run else "go")).touch()

    def stored(self, kind, *parts):
        """A value, read straight from the store."""
        with closing(open_store(self.settings["backend"])) as store:
            return store.read([":".join(["cronlock:1", self.settings["namespace"], kind, *parts])])[0]

    def lease_holder(self, name="job"):
        return json.loads(self.stored("lease", name) or "{}").get("server")

    def descendants(self):
        """The processes that this site started, detached ones too. Needs Linux."""
        mark, found = f"TEST_SITE={self.root}\0".encode(), []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if mark in path.read_bytes():
                    found.append(int(path.parent.name))
        return found

    def wait_until_quiet(self):
        wait_until(lambda: not self.descendants(), "every process to end")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.let_go()
        for process in self._started:
            process.kill()
            process.wait()
        while pids := self.descendants():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
