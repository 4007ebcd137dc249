"""What happens under the locks, and what follows once they are released."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from cronlock.notices.notify import ping_start
from cronlock.records.journal import OUTPUT_BYTES
from cronlock.records.run import Outcome, Run
from cronlock.running.execution import Ending, Execution
from cronlock.running.launch import Launch
from cronlock.running.output import FileOutput, LogOutput, Output, log_path, own_streams
from cronlock.schedule.job import Job

_KEPT_FOR_HOOKS = 64 * 1024
# Could not be run, or died of a signal.
_NO_ANSWER = {126, 127, *range(129, 160)}
Warn = Callable[[str], None]


class Refusal(NamedTuple):
    key: str
    reason: str
    # The command hung, crashed or was not found. That must not pass for a quiet "no".
    is_broken: bool = False


def refusal(execution: Execution, warn: Warn) -> Refusal | None:
    """Which of `when` and `unless` holds the job back, and why."""
    job = execution.job
    for name, command, wanted in [("when", job.when, True), ("unless", job.unless, False)]:
        if command:
            with closing(FileOutput(os.devnull, True, 200, warn)) as output:
                ending = execution.hook(command, output, {})
            reason = f"'{name}' {ending.in_words()}"
            if ending.trouble or ending.status in _NO_ANSWER:
                warn(f"skipped: {reason}. {output.tail}".strip())
                return Refusal(name, reason, is_broken=True)
            if ending.is_success != wanted:
                return Refusal(name, reason)
    return None


def open_output(job: Job, launch: Launch, stdout: int | None, warn: Warn) -> Output:
    """`stdout` is where a foreground job's goes. It is None if nobody reads this process's streams."""
    keep = _KEPT_FOR_HOOKS if job.email or job.has_later_hooks else OUTPUT_BYTES
    if job.output:
        try:
            return FileOutput(job.output.path, job.output.append, keep, warn)
        except OSError as error:
            warn(f"cannot write to {job.output.path} ({error.strerror}), so it runs without 'output'")
    if job.run_in_background or stdout is None:
        return LogOutput(log_path(job.name), keep, warn)
    return Output(own_streams(stdout), log_path(job.name), keep, warn)


def perform(
    execution: Execution, run: Run, output: Output | None, on_start: Callable[[int], None], warn: Warn
) -> None:
    """Run `before` and the command, and put the result in `run`."""
    job, began = execution.job, time.monotonic()
    if job.before or job.ping:
        on_start(os.getpid())
    ping_start(job, warn)
    if job.before and not (before := execution.hook(job.before, output, {})).is_success:
        ending = Ending(None, trouble=f"'before' {before.in_words()}")
    else:
        run.attempts = 1
        ending = execution.attempt(run.attempts, output, on_start)
        while not ending.is_success and run.attempts <= job.retries and execution.rest(job.retry_delay):
            run.attempts += 1
            ending = execution.attempt(run.attempts, output, on_start)
    run.seconds, run.exit_code = round(time.monotonic() - began, 3), ending.status
    run.reason = ending.trouble or execution.halted_because or run.reason
    run.outcome = Outcome.SUCCEEDED
    if not ending.is_success:
        run.outcome = Outcome.TIMED_OUT if ending.timed_out else Outcome.FAILED
        run.output = output.tail[-OUTPUT_BYTES:] if output and output.size and job.store_output else None


def run_hooks(execution: Execution, run: Run, output: Output, warn: Warn) -> None:
    job = execution.job
    first = (
        ("on_success", job.on_success) if run.outcome == Outcome.SUCCEEDED else ("on_failure", job.on_failure)
    )
    if hooks := [(name, command) for name, command in [first, ("after", job.after)] if command]:
        with _file_with(output.tail, execution.launch) as path:
            variables = {
                "CRONLOCK_OUTCOME": run.outcome,
                "CRONLOCK_EXIT_CODE": str(1 if run.exit_code is None else run.exit_code),
                "CRONLOCK_DURATION": str(run.seconds),
                "CRONLOCK_OUTPUT_FILE": path,
            }
            for name, command in hooks:
                if not (ending := execution.hook(command, output, variables)).is_success:
                    warn(f"'{name}' {ending.in_words()}")


@contextmanager
def _file_with(text: str, launch: Launch) -> Iterator[str]:
    import tempfile

    # A hook may move or remove the file, so it gets a folder around it.
    with tempfile.TemporaryDirectory(prefix="cronlock-", ignore_cleanup_errors=True) as folder:
        with open(path := os.path.join(folder, "output"), "w", encoding="utf-8") as file:
            file.write(text)
        if launch.user:
            for owned in (path, folder):
                os.chown(owned, launch.user.pw_uid, launch.user.pw_gid)
        yield path
