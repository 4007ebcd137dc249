"""Single Redis servers: plain, with TLS, on a Unix socket, and with an ACL user."""

import os
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.servers.base import HOST, Process, Server, find_program

# `scripts/test --more-servers` sets OTHER_SERVER.
PROGRAM = "valkey-server" if os.environ.get("OTHER_SERVER") == "valkey" else "redis-server"
# Without fsync, the log still survives a killed process.
DATA_SETTINGS = ['save ""', "appendonly yes", "appendfsync no", "repl-diskless-sync-delay 0"]


class RedisProcess(Process):
    def __init__(self, server, settings, arguments=(), **client_options):
        self.port = server.reserve_port()
        self.address = f"{HOST}:{self.port}"
        self._client_options = client_options
        folder = server.folder / str(self.port)
        folder.mkdir()
        config = folder / "redis.conf"
        config.write_text("\n".join([f"bind {HOST}", f"port {self.port}", *settings, ""]))
        super().__init__([find_program(PROGRAM), config, *arguments], folder / "log", self._answers)

    def client(self):
        options = {"protocol": 2, "decode_responses": True, "socket_timeout": 10, **self._client_options}
        return redis.Redis(HOST, self.port, retry=Retry(NoBackoff(), 0), **options)

    def call(self, *command):
        """The raw reply to one command."""
        with self.client() as client:
            client.response_callbacks.clear()
            return client.execute_command(*command)

    def info(self):
        with self.client() as client:
            return client.info()

    def _answers(self):
        try:
            return self.call("PING")
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False


class Redis(Server):
    kind = "redis"

    def __init__(self, settings=()):
        """`settings` are further lines for redis.conf."""
        super().__init__()
        self._settings = settings

    def prepare(self):
        self._prepare_primary()
        self.url = f"redis://{self.primary.address}/0"

    def _prepare_primary(self, *settings, **client_options):
        self.primary = RedisProcess(self, [*DATA_SETTINGS, *settings, *self._settings], **client_options)
        self.processes = [self.primary]
        self.port = self.primary.port

    def client(self):
        """A redis-py client with every right."""
        return self.primary.client()

    def call(self, *command):
        return self.primary.call(*command)

    def flush(self):
        self.call("FLUSHALL")


class RedisTls(Redis):
    kind = "rediss"

    def __init__(self, settings=(), certified_name=HOST):
        super().__init__(settings)
        self._certified_name = certified_name

    def prepare(self):
        import trustme

        authority = trustme.CA()
        self.ca_file, certificate = self.folder / "ca.pem", self.folder / "server.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert(self._certified_name).private_key_and_cert_chain_pem.write_to_path(certificate)
        port = self.reserve_port()
        files = [f'tls-cert-file "{certificate}"', f'tls-key-file "{certificate}"']
        files += [f'tls-ca-cert-file "{self.ca_file}"', f"cluster-port {self.reserve_port()}"]
        self._prepare_primary(f"tls-port {port}", "tls-auth-clients no", *files)
        self.port = port
        self.url = f"rediss://{HOST}:{port}/0?ssl_ca_certs={quote(str(self.ca_file))}"


class RedisUnix(Redis):
    kind = "redis-unix"
    can_be_proxied = False

    def prepare(self):
        path = self.folder / "redis.sock"
        self._prepare_primary(f'unixsocket "{path}"')
        self.url = f"redis+unix://{quote(str(path))}?db=2"


class RedisAcl(Redis):
    """The user has only the commands that the locks need."""

    kind = "redis-acl"
    password = "s3cret/with#odd@signs"

    def prepare(self):
        rights = "~* +get +mget +set +del +pexpire +eval +select +wait"
        user = f"user scheduler on >{self.password} {rights}"
        self._prepare_primary("requirepass admin-secret", user, password="admin-secret")
        self.url = f"redis://scheduler:{quote(self.password, safe='')}@{self.primary.address}/1"
