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
Warn = Callable[[str], None]


def send_by_smtp(message: EmailMessage, url: SplitResult, seconds: float, warn: Warn) -> str | None:
    """What went wrong."""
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
    host, port, verified = url.hostname or "", url.port or _PORTS[url.scheme], ssl.create_default_context()
    if url.scheme == "smtps":
        return smtplib.SMTP_SSL(host, port, timeout=seconds, context=verified)
    server, weakness = smtplib.SMTP(host, port, timeout=seconds), None
    server.ehlo_or_helo_if_needed()
    if url.scheme == "smtp+starttls":
        server.starttls(context=verified)
    elif not server.has_extn("starttls"):
        weakness = "in clear text, because that server offers no STARTTLS"
    else:
        try:
            server.starttls(context=verified)
        except ssl.SSLCertVerificationError:
            # Many relays sign their own certificate. smtp:// allows clear text, and this is no worse.
            server.close()
            verified.check_hostname, verified.verify_mode = False, ssl.CERT_NONE
            server = smtplib.SMTP(host, port, timeout=seconds)
            server.starttls(context=verified)
            weakness = "although its certificate cannot be verified"
        except (ssl.SSLError, smtplib.SMTPResponseException):
            if url.username:
                raise
            server.close()  # Its TLS is broken or too old, and there is no password to protect.
            server = smtplib.SMTP(host, port, timeout=seconds)
    if weakness and url.username and not _is_on_this_machine(server):
        warn(f"the mail password goes to {host} {weakness}. Use smtp+starttls:// or smtps:// to forbid that")
    return server


def _is_on_this_machine(server: smtplib.SMTP) -> bool:
    return bool(server.sock and ip_address(server.sock.getpeername()[0]).is_loopback)


def _log_in(server: smtplib.SMTP, user: bytes, password: bytes) -> None:
    if (user + password).isascii():
        server.login(user.decode(), password.decode())
        return
    # smtplib takes only ASCII, but the protocol carries UTF-8 (RFC 4616).
    server.ehlo_or_helo_if_needed()
    is_plain = "PLAIN" in server.esmtp_features.get("auth", "").upper().split()
    code, reply = server.docmd("AUTH", "PLAIN" if is_plain else "LOGIN")
    for answer in [b"\0%s\0%s" % (user, password)] if is_plain else [user, password]:
        if code == 334:
            code, reply = server.docmd(b64encode(answer).decode())
    if code != 235:
        raise smtplib.SMTPAuthenticationError(code, reply)
