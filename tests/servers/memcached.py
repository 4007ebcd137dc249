import os
from contextlib import closing

from pymemcache.client.base import Client

from tests.servers.base import HOST, Process, Server, accepts_connections, find_program


class Memcached(Server):
    kind = "memcached"

    def __init__(self, arguments=("-M",)):
        super().__init__()
        self._arguments = arguments

    def prepare(self):
        self.port = self.reserve_port()
        self.url = f"memcached://{HOST}:{self.port}"
        command = [find_program("memcached"), "-l", HOST, "-p", self.port, "-U", 0, "-t", 2, *self._arguments]
        command += ["-u", "root"] if os.geteuid() == 0 else []
        self.processes = [Process(command, self.folder / "log", lambda: accepts_connections(self.port))]

    def client(self):
        return closing(Client((HOST, self.port), default_noreply=False, timeout=10))

    def flush(self):
        with self.client() as client:
            client.flush_all()
