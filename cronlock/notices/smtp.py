"""Hands one mail to the server that the schedule's `smtp` names."""

import smtplib
import ssl
from base64 import b64encode
from contextlib import closing, suppress
from email.message import EmailMessage
from urllib.parse import SplitResult, unquote_to_bytes

from cronlock.notices.deadline import PartlyRefused
from cronlock.schedule.destinations import needs_verified_tls

_PORTS = {"smtp": 25, "smtps": 465, "smtp+starttls": 587}
# The server's codes during a login.
_GO_ON = 334
_LOGGED_IN = 235
# These codes ask the sender to come again, as greylisting does (RFC 5321, 4.2.1).
_TEMPORARY = range(400, 500)


class _NoStartTls(Exception):
    """The server does not offer it, and the URL needs it."""


def send_by_smtp(message: EmailMessage, url: SplitResult, seconds: float) -> str | None:
    """Send the message. Returns what the server refused, or None. Errors of the network are raised."""
    host = url.hostname
    try:
        with closing(_connect(url, seconds)) as server:
            if url.username:
                _log_in(server, unquote_to_bytes(url.username), unquote_to_bytes(url.password or ""))
            refused = server.send_message(message)
            with suppress(OSError):  # The server has the mail.
                server.quit()
    except ssl.SSLCertVerificationError as error:
        return (
            f"the certificate of {host} is not trusted (CERTIFICATE_VERIFY_FAILED: {error.verify_message}). "
            "Name its CA's file in SSL_CERT_FILE, or add ?verify=false to 'smtp'"
        )
    except _NoStartTls:
        return (
            f"{host} offers no STARTTLS. Use a port that does, or allow clear text in 'smtp' with "
            "smtp:// and ?verify=false"
        )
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
    if not refused:
        return None
    deferred = [address for address, (code, _) in refused.items() if code in _TEMPORARY]
    return PartlyRefused(f"{host} refused {', '.join(refused)}", deferred)


def _connect(url: SplitResult, seconds: float) -> smtplib.SMTP:
    host = url.hostname or ""
    port = url.port or _PORTS[url.scheme]
    tls = _tls_context(verify=needs_verified_tls(url))
    if url.scheme == "smtps":
        return smtplib.SMTP_SSL(host, port, timeout=seconds, context=tls)

    needs_tls = url.scheme == "smtp+starttls" or needs_verified_tls(url)
    server = smtplib.SMTP(host, port, timeout=seconds)
    try:
        server.starttls(context=tls)
    except smtplib.SMTPNotSupportedError:
        if needs_tls:
            server.close()
            raise _NoStartTls from None
    except (ssl.SSLError, smtplib.SMTPResponseException):
        server.close()
        if needs_tls or url.username:
            raise
        # Its TLS is broken or too old, and there is no password to protect.
        return smtplib.SMTP(host, port, timeout=seconds)
    return server


def _tls_context(verify: bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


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
