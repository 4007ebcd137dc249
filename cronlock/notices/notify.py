"""Pings and mail. Each is bounded in time, and its failure is only a warning."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from urllib.parse import SplitResult

from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.text import duration

_LONGEST_WAIT = 10.0
Warn = Callable[[str], None]


def ping_start(job: Job, warn: Warn) -> None:
    if job.ping:
        _ping(job, job.ping.before or _below(job.ping.healthcheck, "start"), warn)


def notify_end(job: Job, run: Run, tail: str, smtp: SplitResult | None, warn: Warn) -> None:
    succeeded = run.outcome == Outcome.SUCCEEDED
    if ping := job.ping:
        status = _below(ping.healthcheck, "0" if succeeded else str(run.exit_code or 1))
        for url in [status, ping.on_success if succeeded else ping.on_failure, ping.after]:
            _ping(job, url, warn)
    if (email := job.email) and {"failure": not succeeded, "output": bool(tail), "always": True}[email.on]:
        from cronlock.notices.mail import send_mail

        if trouble := _bounded(job, lambda seconds: send_mail(email, run, tail, smtp, seconds)):
            warn(f"its mail was not sent: {trouble}")


def _below(url: SplitResult | None, name: str) -> SplitResult | None:
    return url._replace(path=f"{url.path.rstrip('/')}/{name}") if url else None


def _ping(job: Job, url: SplitResult | None, warn: Warn) -> None:
    if url:
        from cronlock.notices.ping import send_ping

        # The path, the query and the login are all secrets.
        if trouble := _bounded(job, lambda seconds: send_ping(url, seconds)):
            warn(f"its ping to {url.netloc.rpartition('@')[2]} failed: {trouble}")


def _bounded(job: Job, send: Callable[[float], str | None]) -> str | None:
    """What went wrong. A socket's timeout would cover neither the name lookup nor a reply that drips."""
    seconds = min(job.hook_timeout, _LONGEST_WAIT)
    result: SimpleQueue[str | None] = SimpleQueue()

    def work() -> None:
        try:
            result.put(send(seconds))
        except Exception as error:
            # Only the system's own words: a library's may quote the URL.
            result.put(getattr(error, "strerror", None) or type(error).__name__)

    threading.Thread(target=work, daemon=True).start()
    try:
        return result.get(timeout=seconds + 0.5)
    except Empty:
        return f"no answer in {duration(seconds)}"
