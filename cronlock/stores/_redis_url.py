"""What a Redis or Valkey URL says."""

from typing import Any

from cronlock.errors import Invalid
from cronlock.stores._redis_node import Login
from cronlock.stores._url import FLAGS, POOL_OPTIONS, Address, parse_url

# This hash tag keeps every key in one hash slot, so that a cluster is used like a single server.
CLUSTER_PREFIX = "{cronlock}"
TLS_FILES = ["ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"]

_EXAMPLES = {
    "": "redis://:password@host:6379/0",
    "unix": "redis+unix://:password@/run/redis.sock?db=0",
    "sentinel": "redis+sentinel://:password@host1:26379,host2:26379/mymaster/0",
    "cluster": "redis+cluster://:password@host1:6379,host2:6379",
}
_SCHEMES = ["redis", "rediss", "redis+unix"]
_SCHEMES += ["redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster"]
_OTHER_SCHEMES = {"unix": "redis+unix", "redis+socket": "redis+unix"}
_OPTIONS = {
    "": ["db", "ssl"],
    "unix": ["db"],
    "sentinel": ["db", "ssl", "sentinel_username", "sentinel_password"],
    "cluster": ["ssl"],
}
_TLS_OPTIONS = [*TLS_FILES, "ssl_password", "ssl_ciphers", "ssl_cert_reqs", "ssl_check_hostname"]
_IGNORED = [*POOL_OPTIONS, "socket_connect_timeout", "socket_keepalive", "health_check_interval"]
_IGNORED += ["retry_on_timeout", "decode_responses", "protocol", "client_name", "family"]
# For a client, "optional" is the same as "required": a server always sends its certificate.
_CERT_REQS = {"required": "required", "none": "none", "optional": "required"}
_CERT_REQS |= {f"cert_{word}": meaning for word, meaning in _CERT_REQS.items()}


class RedisUrl:
    def __init__(self, text: str) -> None:
        scheme, _, rest = text.partition("://")
        scheme = scheme.lower().replace("valkey", "redis")
        scheme = _OTHER_SCHEMES.get(scheme, scheme)
        # "unix", "sentinel" or "cluster". It is empty for one address that is reached over TCP.
        self.topology = scheme.partition("+")[2]
        options = ["replicas", "username", "password", *_OPTIONS.get(self.topology, []), *_TLS_OPTIONS]
        example = _EXAMPLES.get(self.topology, "")
        self.parts = parse_url(f"{scheme}://{rest}", example, _SCHEMES, options, _IGNORED)
        # How many replicas must confirm each write.
        self.replicas = self._whole_number(self.parts.options.get("replicas", "0"), "replicas")
        self.tls = self._tls_settings()
        self.addresses = self._addresses()
        # The service is the name under which sentinels know the primary.
        self.service, database = self._service_and_database()
        self.login = self._login(database)

    def _addresses(self) -> list[Address]:
        if self.topology == "unix":
            return []
        if self.topology == "sentinel":
            return self.parts.addresses(26379)
        if self.topology == "cluster":
            return self.parts.addresses(6379)
        return [self.parts.address(6379)]

    def _service_and_database(self) -> tuple[str, str]:
        """What the path says of these two. Either may be empty."""
        path = self.parts.path.strip("/")
        if self.topology == "unix":
            if self.parts.hosts or not path:
                raise self.parts.malformed("needs the socket's absolute path, and no host")
            return "", ""
        if self.topology == "sentinel":
            service, _, database = path.partition("/")
            if not service:
                raise self.parts.malformed("lacks the name under which the sentinels know the primary")
            return service, database
        return "", path

    def _login(self, database_in_path: str) -> Login:
        url = self.parts
        if database_in_path and "db" in url.options:
            raise url.malformed("names its database twice")
        database = self._whole_number(database_in_path or url.options.get("db", "0"), "the database")
        if self.topology == "cluster" and database != 0:
            raise url.malformed("names a database, but a cluster has only database 0")
        user = url.user or url.options.get("username")
        password = url.password or url.options.get("password")
        return Login(user, password, database)

    def _uses_tls(self) -> bool:
        by_scheme = self.parts.scheme.startswith("rediss")
        if "ssl" not in self.parts.options:
            return by_scheme
        by_option = self.parts.choice("ssl", FLAGS)
        if by_scheme and not by_option:
            raise Invalid("the backend URL asks for TLS with rediss://, and turns it off with 'ssl'")
        return by_option

    def _tls_settings(self) -> dict[str, Any] | None:
        """redis-py's settings for TLS. None if the URL does not use it."""
        url = self.parts
        settings: dict[str, Any] = {name: url.options[name] for name in _TLS_OPTIONS if name in url.options}
        if not self._uses_tls():
            if settings:
                raise Invalid(
                    f"the backend URL has the option '{next(iter(settings))}', but does not use TLS. "
                    "Start it with rediss://"
                )
            return None
        if "ssl_cert_reqs" in settings:
            settings["ssl_cert_reqs"] = url.choice("ssl_cert_reqs", _CERT_REQS)
        if "ssl_check_hostname" in settings:
            settings["ssl_check_hostname"] = url.choice("ssl_check_hostname", FLAGS)
        if "ssl_ca_certs" in settings or "ssl_ca_path" in settings:
            import ssl

            # From 3.13 on, Python refuses a CA that lacks optional fields, as `openssl req -x509` makes it.
            settings["ssl_exclude_verify_flags"] = [ssl.VERIFY_X509_STRICT]
        return settings

    def _whole_number(self, text: str, what: str) -> int:
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise self.parts.malformed(f"needs a whole number for {what}")
        return int(text)
