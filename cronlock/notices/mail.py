"""Sends one mail. Imported only when there is one to send."""

import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from email.message import EmailMessage
from email.policy import default
from email.utils import formatdate, make_msgid
from urllib.parse import SplitResult

from cronlock.notices.deadline import PartlyRefused, send_within
from cronlock.notices.smtp import send_by_smtp
from cronlock.text import printable, without_sequences


def send_mail(
    recipients: Sequence[str],
    subject: str,
    body: str,
    *,
    sender: str | None = None,
    smtp: SplitResult | None,
    seconds: float,
) -> str | None:
    """Send through `smtp`, or without it through sendmail. Returns what went wrong, or None.

    It raises nothing, and takes about `seconds` at most.
    """

    def send() -> str | None:
        if smtp:
            message = _compose(recipients, subject, body, sender or f"cronlock@{os.uname().nodename}")
            return send_by_smtp(message, smtp, seconds)
        # sendmail knows a better default for the sender.
        message = _compose(recipients, subject, body, sender)
        return _by_sendmail(message, recipients, sender, seconds)

    return send_within(seconds, send)


def _compose(recipients: Sequence[str], subject: str, body: str, sender: str | None) -> EmailMessage:
    # Every server and every sendmail takes seven bits, with no extension to ask for.
    message = EmailMessage(default.clone(cte_type="7bit"))
    # The mail library decodes =?...?= in what it is given, and that could spell a line break.
    message["Subject"] = printable(subject).replace("=?", "= ?")
    message["To"] = ", ".join(recipients)
    if sender:
        message["From"] = sender
    message["Date"] = formatdate()
    message["Message-ID"] = make_msgid(domain=os.uname().nodename)
    message["Auto-Submitted"] = "auto-generated"
    text = without_sequences(body).replace("\0", "")
    message.set_content(text.encode(errors="replace").decode())  # Without lone surrogates.
    return message


def _by_sendmail(message: EmailMessage, to: Sequence[str], sender: str | None, seconds: float) -> str | None:
    # Cron's PATH leaves out the folders where it usually is.
    program = shutil.which("sendmail", path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/usr/lib")
    if not program:
        return "this server has no sendmail. Install one, or give the schedule an 'smtp' URL"
    command = [program, "-i"]
    if sender:
        command += ["-f", sender]
    mail = bytes(message)
    deadline = time.monotonic() + seconds
    refused: dict[str, int] = {}
    # One by one, because an exit status cannot say which addresses got the mail.
    for address in to:
        status = _run_sendmail([*command, address], mail, deadline - time.monotonic())
        if status != 0:
            refused[address] = status
    if not refused:
        return None
    trouble = f"sendmail ended with exit status {max(refused.values())}"
    if set(refused) == set(to):
        return trouble
    deferred = [address for address, status in refused.items() if status == os.EX_TEMPFAIL]
    return PartlyRefused(f"{trouble} for {', '.join(refused)}", deferred)


def _run_sendmail(command: list[str], mail: bytes, seconds: float) -> int:
    quiet = subprocess.DEVNULL
    try:
        return subprocess.run(command, input=mail, stdout=quiet, stderr=quiet, timeout=seconds).returncode
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
