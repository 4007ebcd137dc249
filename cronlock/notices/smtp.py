"""Hands one mail to the server that the schedule's `smtp` names."""

import smtplib
import ssl
from base64 import b64encode
from collections.abc import Callable
from contextlib import closing, suppress
from email.message import EmailMessage
from ipaddress import ip_address
from urllib.parse import SplitResult, unquote_to_bytes

from cronlock.notices.deadline import PartlyRefused

_PORTS = {"smtp": 25, "smtps": 465, "smtp+starttls": 587}
# The server's codes during a login.
_GO_ON = 334
_LOGGED_IN = 235
Warn = Callable[[str], None]


def send_by_smtp(message: EmailMessage, url: SplitResult, seconds: float, warn: Warn) -> str | None:
    """Send the message. Returns what the server refused, or None. Errors of the network are raised."""
    host = url.hostname
    try:
        with closing(_connect(url, seconds, warn)) as server:
            if url.username:
                _log_in(server, unquote_to_bytes(url.username), unquote_to_bytes(url.password or ""))
            refused = server.send_message(message)
            with suppress(OSError):  # The server has the mail.
                server.quit()
    except smtplib.SMTPAuthenticationError:
        return f"{host} refused the login. Check the user and the password in 'smtp'"
    except smtplib.SMTPNotSupportedError as error:
        return f"{host} lacks something that this mail needs: {error}"
    except smtplib.SMTPResponseException as error:
        return f"{host} answered with code {error.smtp_code}"
    except smtplib.SMTPRecipientsRefused as error:
        return f"{host} refused {', '.join(error.recipients)}"
    except smtplib.SMTPServerDisconnected as error:
        if isinstance(error.__context__, TimeoutError):
            raise
        return f"{host} closed the connection. Check the port in 'smtp': 465 needs smtps://"
    return PartlyRefused(f"{host} refused {', '.join(refused)}") if refused else None


def _connect(url: SplitResult, seconds: float, warn: Warn) -> smtplib.SMTP:
    host = url.hostname or ""
    port = url.port or _PORTS[url.scheme]
    tls = ssl.create_default_context()
    if url.scheme == "smtps":
        return smtplib.SMTP_SSL(host, port, timeout=seconds, context=tls)

    def connect() -> smtplib.SMTP:
        return smtplib.SMTP(host, port, timeout=seconds)

    if url.scheme == "smtp+starttls":
        server = connect()
        server.starttls(context=tls)
        return server
    server, weakness = _connect_with_best_tls(connect, tls, has_password=bool(url.username))
    if weakness and url.username and not _is_on_this_machine(server):
        warn(f"the mail password goes to {host} {weakness}. Use smtp+starttls:// or smtps:// to forbid that")
    return server


def _connect_with_best_tls(
    connect: Callable[[], smtplib.SMTP], tls: ssl.SSLContext, has_password: bool
) -> tuple[smtplib.SMTP, str | None]:
    """For smtp://, which takes what it can get. Also returns how a password would be exposed, if it would."""
    server = connect()
    server.ehlo_or_helo_if_needed()
    if not server.has_extn("starttls"):
        return server, "in clear text, because that server offers no STARTTLS"
    try:
        server.starttls(context=tls)
    except ssl.SSLCertVerificationError:
        # Many relays sign their own certificate. smtp:// allows clear text, and this is no worse.
        server.close()
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
        server = connect()
        server.starttls(context=tls)
        return server, "although its certificate cannot be verified"
    except (ssl.SSLError, smtplib.SMTPResponseException):
        if has_password:
            raise
        server.close()  # Its TLS is broken or too old, and there is no password to protect.
        return connect(), None
    return server, None


def _is_on_this_machine(server: smtplib.SMTP) -> bool:
    if not server.sock:
        return False
    return ip_address(server.sock.getpeername()[0]).is_loopback


def _log_in(server: smtplib.SMTP, user: bytes, password: bytes) -> None:
    if (user + password).isascii():
        server.login(user.decode(), password.decode())
        return
    # smtplib takes only ASCII, but the protocol carries UTF-8 (RFC 4616).
    server.ehlo_or_helo_if_needed()
    if "PLAIN" in server.esmtp_features.get("auth", "").upper().split():
        mechanism = "PLAIN"
        answers = [b"\0%s\0%s" % (user, password)]
    else:
        mechanism = "LOGIN"
        answers = [user, password]
    code, reply = server.docmd("AUTH", mechanism)
    for answer in answers:
        if code == _GO_ON:
            code, reply = server.docmd(b64encode(answer).decode())
    if code != _LOGGED_IN:
        raise smtplib.SMTPAuthenticationError(code, reply)
