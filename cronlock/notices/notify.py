"""Pings and mail. Each is bounded in time, and its failure is only a warning."""

from collections.abc import Callable
from urllib.parse import SplitResult

from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.text import iso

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
        from cronlock.notices.deadline import PartlyRefused
        from cronlock.notices.mail import send_mail

        subject = f"cronlock: {run.job} {run.outcome.replace('_', ' ')} on {run.server}"
        facts = f"{run.job}: {run.in_words()}\nServer: {run.server}\nSlot: {iso(run.slot)}\nRun: {run.run_id}"
        body, sender = f"{facts}\n\n{tail or '(no output)'}", email.from_[0] if email.from_ else None
        seconds = _time_limit(job)
        if trouble := send_mail(
            email.to, subject, body, sender=sender, smtp=smtp, seconds=seconds, warn=warn
        ):
            outcome = "did not reach everyone" if isinstance(trouble, PartlyRefused) else "was not sent"
            warn(f"its mail {outcome}: {trouble}")


def _below(url: SplitResult | None, name: str) -> SplitResult | None:
    return url._replace(path=f"{url.path.rstrip('/')}/{name}") if url else None


def _ping(job: Job, url: SplitResult | None, warn: Warn) -> None:
    if url:
        from cronlock.notices.ping import send_ping

        # The path, the query and the login are all secrets.
        if trouble := send_ping(url, _time_limit(job)):
            warn(f"its ping to {url.netloc.rpartition('@')[2]} failed: {trouble}")


def _time_limit(job: Job) -> float:
    return min(job.hook_timeout, _LONGEST_WAIT)
