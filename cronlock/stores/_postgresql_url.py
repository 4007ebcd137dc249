"""From a PostgreSQL URL, as libpq or a framework writes it, to libpq's settings."""

import os
import ssl

from psycopg import pq

from cronlock.errors import Invalid
from cronlock.stores._url import POOL_OPTIONS, Url, parse_url

_DEFAULT_PORT = 5432
_EXAMPLE = "postgresql://user:password@host:5432/database"
_SCHEMES = ["postgresql", "postgres", "postgis", "pgsql"]
_IGNORED = [*POOL_OPTIONS, "pgbouncer", "supa", "prepared_statements", "statement_cache_size"]
_SSLMODES = {"no-verify": "require", "false": "disable", "0": "disable"}
# Where libpq looks for CAs if no file is named.
_USERS_OWN_CAS = "~/.postgresql/root.crt"


def parse(text: str) -> Url:
    of_libpq = {option.keyword.decode() for option in pq.Conninfo.get_defaults()} - {"replication"}
    spellings = {"ssl": "sslmode", "currentschema": "schema"}
    return parse_url(
        text, _EXAMPLE, _SCHEMES, [*of_libpq, "schema"], _IGNORED, spellings, any_driver=True, bare_port=True
    )


def libpq_settings(url: Url) -> dict[str, str]:
    """What to connect with. As in libpq, an option overrides the same part of the URL."""
    settings = {
        "host": ",".join(host for host, _ in url.hosts),
        "user": url.user,
        "password": url.password,
        **url.options,
    }
    settings.pop("schema", None)
    _set_database(settings, url)
    _set_ports(settings, url)
    _require_primary(settings)
    _set_tls(settings)
    return {name: value for name, value in settings.items() if value}


def _set_database(settings: dict[str, str], url: Url) -> None:
    is_left_to_service = "service" in settings and not url.path.strip("/")
    if not is_left_to_service and not settings.get("dbname"):
        settings["dbname"] = url.database()


def _set_ports(settings: dict[str, str], url: Url) -> None:
    """Spell out even the default port: PGPORT must not lead one server to another database than the rest."""
    ports = [port for _, port in url.hosts]
    has_host_without_service = bool(settings["host"]) and "service" not in settings
    if any(ports) or has_host_without_service:
        spelled = [str(port or _DEFAULT_PORT) for port in ports]
        settings.setdefault("port", ",".join(spelled) or str(_DEFAULT_PORT))


def _require_primary(settings: dict[str, str]) -> None:
    has_several_hosts = "," in settings["host"]
    wanted = settings.setdefault("target_session_attrs", "read-write" if has_several_hosts else "any")
    if wanted in ("read-only", "standby", "prefer-standby"):
        raise Invalid(
            f"the backend URL has target_session_attrs={wanted}, but locks need the primary. Remove it"
        )


def _set_tls(settings: dict[str, str]) -> None:
    mode = settings.get("sslmode", "")
    if mode.lower() in ("true", "1"):
        settings["sslmode"] = "verify-full"
        if "PGSSLROOTCERT" not in os.environ and not os.path.exists(os.path.expanduser(_USERS_OWN_CAS)):
            settings.setdefault("sslrootcert", "system")
    elif mode:
        settings["sslmode"] = _SSLMODES.get(mode.lower(), mode)
    if settings.get("sslrootcert") != "system":
        return
    # Anyone can get a certificate from a public CA, so only the name in it proves anything.
    settings.setdefault("sslmode", "verify-full")
    if settings["sslmode"] != "verify-full":
        raise Invalid("the backend URL has sslrootcert=system, which needs sslmode=verify-full")
    # The OpenSSL that comes with psycopg does not know where this system keeps its CAs. Python's does.
    if "SSL_CERT_DIR" not in os.environ:
        settings["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
