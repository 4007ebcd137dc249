"""One mail about a run. Imported only when a job sends one."""

import os
import shutil
import smtplib
import ssl
import subprocess
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from urllib.parse import SplitResult, unquote

from cronlock.records.run import Run
from cronlock.schedule.destinations import Email
from cronlock.text import iso, printable

_PORTS = {"smtp": 25, "smtps": 465, "smtp+starttls": 587}


def send_mail(email: Email, run: Run, tail: str, smtp: SplitResult | None, seconds: float) -> str | None:
    """What went wrong."""
    host = os.uname().nodename
    subject = f"cronlock: {run.job} {run.outcome.replace('_', ' ')} on {run.server}"
    message = EmailMessage()
    # The mail library decodes =?...?= in what it is given, and that could spell a line break.
    message["Subject"] = printable(subject).replace("=?", "= ?")
    message["To"] = ", ".join(email.to)
    if email.from_ or smtp:  # sendmail knows a better default.
        message["From"] = email.from_[0] if email.from_ else f"cronlock@{host}"
    message["Date"] = formatdate()
    message["Message-ID"] = make_msgid(domain=host)
    message["Auto-Submitted"] = "auto-generated"
    facts = f"{run.job}: {run.in_words()}\nServer: {run.server}\nSlot: {iso(run.slot)}\nRun: {run.run_id}"
    message.set_content(f"{facts}\n\n{tail.replace(chr(0), '') or '(no output)'}")
    return _by_smtp(message, smtp, seconds) if smtp else _by_sendmail(message, email.to, seconds)


def _by_smtp(message: EmailMessage, url: SplitResult, seconds: float) -> str | None:
    host, port = url.hostname or "", url.port or _PORTS[url.scheme]
    try:
        with (
            smtplib.SMTP_SSL(host, port, timeout=seconds, context=ssl.create_default_context())
            if url.scheme == "smtps"
            else smtplib.SMTP(host, port, timeout=seconds)
        ) as server:
            if url.scheme == "smtp+starttls":
                server.starttls(context=ssl.create_default_context())
            if url.username:
                server.login(unquote(url.username), unquote(url.password or ""))
            refused = server.send_message(message)
    except smtplib.SMTPAuthenticationError:
        return f"{host} refused the login. Check the user and the password in 'smtp'"
    except smtplib.SMTPNotSupportedError:
        return f"{host} does not offer what the URL asks for. A login usually needs smtp+starttls://"
    except smtplib.SMTPResponseException as error:
        return f"{host} answered with code {error.smtp_code}"
    except smtplib.SMTPRecipientsRefused as error:
        refused = error.recipients
    return f"{host} refused {', '.join(refused)}" if refused else None


def _by_sendmail(message: EmailMessage, to: tuple[str, ...], seconds: float) -> str | None:
    # Cron's PATH leaves out the folders where it usually is.
    program = shutil.which("sendmail", path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/usr/lib")
    if not program:
        return "this server has no sendmail. Install one, or give the schedule an 'smtp' URL"
    quiet = subprocess.DEVNULL
    done = subprocess.run(
        [program, "-i", *to], input=bytes(message), stdout=quiet, stderr=quiet, timeout=seconds
    )
    return f"sendmail ended with exit status {done.returncode}" if done.returncode else None
