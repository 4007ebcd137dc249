"""Pings and mail. Each is bounded in time, and its failure does not fail the run."""

from collections.abc import Callable
from urllib.parse import SplitResult

from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.text import iso

_LONGEST_WAIT = 10.0
Warn = Callable[[str], None]


def ping_start(job: Job, run: Run, warn: Warn) -> None:
    if job.ping:
        _ping(job, job.ping.before or _healthcheck(job.ping.healthcheck, "start", run), warn)


def notify_end(job: Job, run: Run, tail: str, smtp: SplitResult | None, warn: Warn) -> None:
    """Send the pings and the mail that the job asks for after this run. `tail` is the end of its output."""
    _ping_end(job, run, warn)
    _mail_end(job, run, tail, smtp, warn)


def _ping_end(job: Job, run: Run, warn: Warn) -> None:
    if not job.ping:
        return
    if run.outcome == Outcome.SUCCEEDED:
        _ping(job, _healthcheck(job.ping.healthcheck, "0", run), warn)
        _ping(job, job.ping.on_success, warn)
    else:
        _ping(job, _healthcheck(job.ping.healthcheck, str(run.exit_code or 1), run), warn, _failure_text(run))
        _ping(job, job.ping.on_failure, warn)
    _ping(job, job.ping.after, warn)


def _mail_end(job: Job, run: Run, tail: str, smtp: SplitResult | None, warn: Warn) -> None:
    email = job.email
    if not email or not _calls_for_mail(email.on, run, tail):
        return
    from cronlock.notices.deadline import PartlyRefused
    from cronlock.notices.mail import send_mail

    subject = f"cronlock: {run.job} {run.outcome.replace('_', ' ')} on {run.server}"
    facts = f"{run.job}: {run.in_words()}\nServer: {run.server}\nSlot: {iso(run.slot)}\nRun: {run.run_id}"
    body = f"{facts}\n\n{tail or '(no output)'}"
    sender = email.from_[0] if email.from_ else None
    trouble = send_mail(email.to, subject, body, sender=sender, smtp=smtp, seconds=_time_limit(job))
    if isinstance(trouble, PartlyRefused):
        warn(f"its mail did not reach everyone: {trouble}")
    elif trouble:
        warn(f"its mail was not sent: {trouble}")


def _calls_for_mail(on: str, run: Run, tail: str) -> bool:
    if on == "failure":
        return run.outcome != Outcome.SUCCEEDED
    if on == "output":
        return bool(tail)
    return on == "always"


def _healthcheck(url: SplitResult | None, name: str, run: Run) -> SplitResult | None:
    """The URL with one more name at the end of its path, and the run's id, which pairs a start and an end."""
    if not url:
        return None
    from uuid import UUID

    options = [option for option in url.query.split("&") if option and not option.startswith("rid=")]
    options.append(f"rid={UUID(run.run_id)}")
    return url._replace(path=f"{url.path.rstrip('/')}/{name}", query="&".join(options))


def _failure_text(run: Run) -> str:
    return f"{run.job} {run.in_words()}, on {run.server}\n\n{run.output or ''}"


def _ping(job: Job, url: SplitResult | None, warn: Warn, text: str | None = None) -> None:
    if not url:
        return
    from cronlock.notices.ping import send_ping

    if trouble := send_ping(url, _time_limit(job), text):
        # The path, the query and the login are all secrets.
        _login, _, host = url.netloc.rpartition("@")
        warn(f"its ping to {host} failed: {trouble}")


def _time_limit(job: Job) -> float:
    return min(job.hook_timeout, _LONGEST_WAIT)
