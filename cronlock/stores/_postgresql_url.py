"""From a PostgreSQL URL, as libpq or a framework writes it, to libpq's settings."""

import os
import ssl

from psycopg import pq

from cronlock.errors import Invalid
from cronlock.stores._url import POOL_OPTIONS, Url, parse_url

_EXAMPLE = "postgresql://user:password@host:5432/database"
_SCHEMES = ["postgresql", "postgres", "postgis", "pgsql"]
_IGNORED = [*POOL_OPTIONS, "pgbouncer", "supa", "prepared_statements", "statement_cache_size"]
_SSLMODES = {"true": "require", "1": "require", "no-verify": "require", "false": "disable", "0": "disable"}


def parse(text: str) -> Url:
    of_libpq = {option.keyword.decode() for option in pq.Conninfo.get_defaults()} - {"replication"}
    spellings = {"ssl": "sslmode", "currentschema": "schema"}
    return parse_url(
        text, _EXAMPLE, _SCHEMES, [*of_libpq, "schema"], _IGNORED, spellings, any_driver=True, bare_port=True
    )


def libpq_settings(url: Url) -> dict[str, str]:
    """As in libpq, an option overrides the same part of the URL."""
    settings = {
        "host": ",".join(host for host, _ in url.hosts),
        "user": url.user,
        "password": url.password,
        **url.options,
    }
    settings.pop("schema", None)
    if "service" not in settings or url.path.strip("/"):
        settings["dbname"] = settings.get("dbname") or url.database()
    # PGPORT must not lead one server to another database than the rest.
    if any(port for _, port in url.hosts) or (settings["host"] and "service" not in settings):
        settings.setdefault("port", ",".join(str(port or 5432) for _, port in url.hosts) or "5432")
    wanted = settings.setdefault("target_session_attrs", "read-write" if "," in settings["host"] else "any")
    if wanted in ("read-only", "standby", "prefer-standby"):
        raise Invalid(
            f"the backend URL has target_session_attrs={wanted}, but locks need the primary. Remove it"
        )
    if mode := settings.get("sslmode"):
        settings["sslmode"] = _SSLMODES.get(mode.lower(), mode)
    if settings.get("sslrootcert") == "system":
        # Anyone can get a certificate from a public CA, so only the name in it proves anything.
        if settings.setdefault("sslmode", "verify-full") != "verify-full":
            raise Invalid("the backend URL has sslrootcert=system, which needs sslmode=verify-full")
        # The OpenSSL that comes with psycopg does not know where this system keeps its CAs. Python's does.
        if "SSL_CERT_DIR" not in os.environ:
            settings["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
    return {name: value for name, value in settings.items() if value}
