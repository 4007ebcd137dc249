"""URLs that need a verified certificate although they do not say so. The server may have none."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

from cronlock.schedule.destinations import needs_verified_tls
from cronlock.schedule.lint.keys import Warnings
from cronlock.schedule.lint.places import Places
from cronlock.schedule.settings import Schedule


def tls_warnings(schedule: Schedule, places: Places) -> Warnings:
    smtp = schedule.smtp.geturl() if schedule.smtp else ""
    backend = schedule.backend if schedule.backend_is_given else ""
    if schedule.file_only:  # A URL with a ${VAR} is then only a stand-in.
        smtp = places.text_at_top("smtp")
        backend = places.text_at_top("backend") if schedule.backend_is_from_file else backend
    if _verifies_only_for_its_login(smtp):
        cure = "Write smtp+starttls:// and the port if the server has that, or else add ?verify=false"
        yield "smtp", f"with a login, no mail is sent without verified TLS. {cure}"
    if _verifies_without_named_ca(backend):
        cure = "Add sslrootcert=system for a public CA, or sslrootcert=PATH for a private one"
        yield "backend", f"ssl=true verifies the certificate, but the URL names no CA. {cure}"


def _verifies_only_for_its_login(smtp: str) -> bool:
    with suppress(ValueError):  # Loading has not seen the text around a ${VAR}.
        url = urlsplit(smtp)
        return url.scheme == "smtp" and needs_verified_tls(url)
    return False


def _verifies_without_named_ca(backend: str) -> bool:
    has_ssl_true = re.match(r"(?i)(postg|pgsql).*[?&]ssl(mode)?=(true|1)(&|$)", backend)
    return bool(has_ssl_true) and "sslrootcert=" not in backend.lower()
