"""The cause and the cure of what goes wrong with Redis."""

from hiredis import ProtocolError

from cronlock.errors import BackendError, BackendUnavailable
from cronlock.stores._connected import (
    bad_tls_file,
    full,
    is_about_a_tls_file,
    login_refused,
    read_only,
    unreachable,
    untrusted,
)
from cronlock.stores._redis_node import ErrorReply
from cronlock.stores._redis_url import CLUSTER_PREFIX, TLS_FILES, RedisUrl

_RIGHTS = "+get +mget +set +del +pexpire +eval +wait +info"
_CLUSTER_RIGHTS = "+cluster|slots +asking"
_FAILOVER_CODES = {"READONLY", "MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "UNBLOCKED"}


def explain(error: Exception, url: RedisUrl) -> BackendError:
    said = url.parts.redact(error)
    if isinstance(error, ErrorReply):
        return _explain_reply(error, said, url)
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return untrusted(said, "ssl_ca_certs")
    if is_about_a_tls_file(said):
        return bad_tls_file(said, TLS_FILES)
    if isinstance(error, ProtocolError):
        return BackendError(f"the answer is not Redis's ({said}). Check the URL's host and port")
    if url.topology == "unix" or "refused" in said:
        return unreachable(said)
    # A server that expects TLS just hangs up, and one that does not just stays silent.
    if url.tls is None:
        return BackendUnavailable(f"{unreachable(said)}. If it expects TLS, start the URL with rediss://")
    return BackendUnavailable(f"{unreachable(said)}. If that port has no TLS, start the URL with redis://")


def _explain_reply(error: ErrorReply, said: str, url: RedisUrl) -> BackendError:
    code = error.code
    if error.is_about_login:
        return login_refused(said)
    if code in _FAILOVER_CODES and url.topology in ("sentinel", "cluster"):
        return BackendUnavailable(f"no primary takes writes ({said}). A failover may be under way")
    if code in ("READONLY", "MASTERDOWN"):
        return read_only(said)
    if code in ("MOVED", "ASK"):
        return BackendError("the server is part of a cluster. Start the URL with redis+cluster://")
    if code == "OOM" or "OOM command not allowed" in str(error):
        return full(said, "Raise maxmemory, or remove keys")
    if code == "NOPERM" or "can't run this command" in said or "ACL failure in script" in said:
        return _lacks_right(said, url)
    if code == "NOREPLICAS" or "NOREPLICAS" in said:
        return BackendUnavailable(
            f"Redis takes no writes while it has too few replicas ({said}). "
            "Bring the replicas back, or lower its min-replicas-to-write"
        )
    if error.is_temporary:
        return BackendUnavailable(f"Redis is not ready ({said})")
    return BackendError(f"Redis refused ({said}). Check the URL's scheme and database, and its log")


def _lacks_right(said: str, url: RedisUrl) -> BackendError:
    if url.topology == "cluster":
        rights = f"~{CLUSTER_PREFIX}cronlock:* {_RIGHTS} {_CLUSTER_RIGHTS}"
    else:
        rights = f"~cronlock:* {_RIGHTS} +select"
    return BackendError(
        f"the user lacks a right ({said}). Have an administrator run this on every node:\n"
        f"ACL SETUSER {url.login.user or 'default'} {rights}"
    )
