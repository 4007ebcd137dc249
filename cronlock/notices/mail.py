"""Sends one mail. Imported only when there is one to send."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from email.message import EmailMessage
from email.policy import default
from email.utils import formatdate, make_msgid
from urllib.parse import SplitResult

from cronlock.notices.deadline import PartlyRefused, trouble_within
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
    warn: Callable[[str], None],
) -> str | None:
    """What went wrong. It raises nothing, and takes about `seconds` at most. No `smtp` means sendmail."""

    def send() -> str | None:
        # sendmail knows a better default for the sender.
        shown_sender = sender or (f"cronlock@{os.uname().nodename}" if smtp else None)
        message = _compose(recipients, subject, body, shown_sender)
        if smtp:
            return send_by_smtp(message, smtp, seconds, warn)
        return _by_sendmail(message, recipients, sender, seconds)

    return trouble_within(seconds, send)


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
    message.set_content(without_sequences(body).replace("\0", "").encode(errors="replace").decode())
    return message


def _by_sendmail(message: EmailMessage, to: Sequence[str], sender: str | None, seconds: float) -> str | None:
    # Cron's PATH leaves out the folders where it usually is.
    program = shutil.which("sendmail", path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/usr/lib")
    if not program:
        return "this server has no sendmail. Install one, or give the schedule an 'smtp' URL"
    command, quiet = [program, "-i", *(["-f", sender] if sender else [])], subprocess.DEVNULL
    mail, deadline, refused = bytes(message), time.monotonic() + seconds, dict[str, int]()
    # One by one, because an exit status cannot say which addresses got the mail.
    for address in to:
        try:
            left = deadline - time.monotonic()
            done = subprocess.run([*command, address], input=mail, stdout=quiet, stderr=quiet, timeout=left)
        except subprocess.TimeoutExpired:
            raise TimeoutError from None
        if done.returncode:
            refused[address] = done.returncode
    if not refused:
        return None
    trouble = f"sendmail ended with exit status {max(refused.values())}"
    return trouble if refused.keys() == set(to) else PartlyRefused(f"{trouble} for {', '.join(refused)}")
