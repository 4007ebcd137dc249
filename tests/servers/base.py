"""What every test server shares: a temporary folder, loopback ports, and the processes it started."""

import atexit
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

HOST = "127.0.0.1"


class MissingProgram(Exception):
    pass


def find_program(name, *more_folders):
    folders = [os.environ.get("PATH", os.defpath), "/usr/sbin", "/usr/local/sbin", *map(str, more_folders)]
    path = shutil.which(name, path=os.pathsep.join(folders))
    if not path:
        raise MissingProgram(f"{name} is not installed")
    return path


def wait_until(condition, what, seconds=60, ignoring=()):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + seconds
    last = None
    while time.monotonic() < deadline:
        began = time.monotonic()
        try:
            if last := condition():
                return last
        except ignoring as error:
            last = error
        # A condition that starts the command would otherwise keep a whole core busy.
        time.sleep(min(0.02 + 3 * (time.monotonic() - began), 0.5))
    raise TimeoutError(f"waited {seconds} s for {what}; last seen: {last!r}")


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Process:
    """A program that can be killed and started again."""

    def __init__(self, command, log, ready, stop_signal=signal.SIGKILL, **popen_options):
        self.command = [str(word) for word in command]
        self.log = log
        self._ready = ready
        self._stop_signal = stop_signal
        self._popen_options = popen_options
        self._popen = None

    @property
    def running(self):
        return self._popen is not None and self._popen.poll() is None

    def launch(self):
        if not self.running:
            with self.log.open("ab") as log:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                self._popen = subprocess.Popen(
                    self.command, cwd=self.log.parent, **streams, **self._popen_options
                )

    def wait_until_ready(self):
        wait_until(lambda: not self.running or self._ready(), self.command[0])
        if not self.running:
            raise RuntimeError(f"{self.command[0]} ended at once:\n{self.log.read_text()[-2000:]}")

    def send_signal(self, number):
        self._popen.send_signal(number)

    def stop(self):
        if self.running:
            self.send_signal(self._stop_signal)
            self.send_signal(signal.SIGCONT)
            self._popen.wait()


class Server:
    """A store for tests. `with SomeServer() as server:` starts it, and afterwards leaves nothing behind."""

    kind = None
    url = None
    port = None
    can_be_proxied = True

    def __init__(self):
        self.env = {}
        self.processes = []
        self.folder = None
        self._reservations = []
        self._owner = os.getpid()

    def prepare(self):
        """Make the data folder, and set `url`, `port` and `processes`."""
        raise NotImplementedError

    def initialise(self):
        """Finish the set-up, after the first start."""

    def flush(self):
        """Forget every key."""
        raise NotImplementedError

    def start(self):
        """Start whatever is not running, on the same ports and data."""
        for process in self.processes:
            process.launch()
        for process in self.processes:
            process.wait_until_ready()

    def stop(self):
        """End the server as a crash would."""
        for process in self.processes:
            process.stop()

    def restart_with(self, *arguments):
        self.stop()
        self.processes[0].command += arguments
        self.start()

    def write_private(self, name, content):
        """A file that only the server's user can read."""
        file, folder = self.folder / name, self.folder.stat()
        file.touch(0o600)
        file.write_bytes(content)
        os.chown(file, folder.st_uid, folder.st_gid)
        return file

    def url_through(self, proxy):
        """The URL that leads here through `Proxy(self.port)`."""
        if not self.can_be_proxied:
            raise ValueError(f"{self.kind} cannot be reached through a TCP proxy")
        return self.url.replace(f"{HOST}:{self.port}", f"{HOST}:{proxy.port}")

    def unprivileged_user(self):
        """Options for `Popen`, for programs that refuse to run as root. That user gets the folder."""
        if os.geteuid() != 0:
            return {}
        nobody = pwd.getpwnam("nobody")
        os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def run(self, command, user):
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **user)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")

    def reserve_port(self):
        # Below the ports of outgoing connections, so that none takes it while the server is stopped.
        # Holding its UDP twin keeps other test processes from choosing it too.
        while True:
            port = random.SystemRandom().randrange(12000, 26000)
            twin = socket.socket(type=socket.SOCK_DGRAM)
            try:
                twin.bind((HOST, port))
                with socket.socket() as probe:
                    probe.bind((HOST, port))
            except OSError:
                twin.close()
            else:
                self._reservations.append(twin)
                return port

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="cronlock-"))
        atexit.register(self.close)
        try:
            self.prepare()
            self.start()
            self.initialise()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        if os.getpid() != self._owner:  # A forked child that exits must leave the server to its parent.
            return
        atexit.unregister(self.close)
        self.stop()
        for reservation in self._reservations:
            reservation.close()
        shutil.rmtree(self.folder, ignore_errors=True)
