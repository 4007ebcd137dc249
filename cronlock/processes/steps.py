"""What happens under the locks, and what follows once they are released."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cronlock.notices.notify import ping_start
from cronlock.processes.execution import Ending, Execution
from cronlock.processes.files import open_file
from cronlock.processes.launch import Launch
from cronlock.processes.output import Destination, File, Log, Output, Reader, discarded_output
from cronlock.processes.streams import STDERR, STDOUT, OwnStream, own_stream
from cronlock.records.run import OUTPUT_BYTES, Outcome, Run
from cronlock.schedule.job import Job

_KEPT_FOR_HOOKS = 64 * 1024
# The exit statuses of a command that could not be run, or died of a signal.
_NO_ANSWER = {126, 127, *range(129, 160)}
Warn = Callable[[str], None]


class Refusal(NamedTuple):
    """Why a job's `when` or `unless`, named by `key`, holds it back."""

    key: str
    reason: str
    # The command hung, crashed or was not found. That must not pass for a quiet "no".
    is_broken: bool = False


def check_conditions(execution: Execution) -> Refusal | None:
    """Run `when` and `unless`. Returns the first that holds the job back, and why."""
    job = execution.job
    for key, command, must_succeed in [("when", job.when, True), ("unless", job.unless, False)]:
        if not command:
            continue
        output = discarded_output(execution.launch.secret_patterns)
        ending = execution.hook(command, output, {})
        reason = f"'{key}' {ending.in_words()}"
        if ending.trouble or ending.status in _NO_ANSWER:
            last_words = output.tail if job.store_output else ""  # The reason goes into the history.
            return Refusal(key, f"{reason}. {last_words}".strip(" .\n"), is_broken=True)
        if ending.is_success != must_succeed:
            return Refusal(key, reason)
    return None


def open_output(
    job: Job,
    launch: Launch,
    stdout: int | None,
    warn: Warn,
    readers: Sequence[Reader] = (),
    printer: Reader | None = None,
) -> Output:
    """Open the places that a run's output goes to.

    `stdout` is where a foreground job's goes. It is None if nobody reads this process's streams.

    `readers` get the output masked. A `printer` prints it on stdout in place of the job. The job then keeps
    the pace of whoever reads that, and its two streams are told apart wherever else they go.
    """
    for_stdout: Destination | OwnStream
    for_stderr: Destination | OwnStream
    if file := _open_output_file(job, launch, warn):
        for_stdout = for_stderr = file
    elif job.run_in_background or stdout is None:
        for_stdout = for_stderr = Destination()
        readers = [*readers, Log(job.name, warn).add]
    else:
        for_stdout = own_stream(stdout)
        for_stderr = own_stream(STDERR)
    if printer and isinstance(for_stdout, OwnStream):
        for_stdout = for_stderr = Destination()
    by_stream = {"stdout": for_stdout}
    # Only one pipe for both keeps the exact order of their lines, and only two tell which is stderr.
    needs_stderr_for_excerpt = job.store_output and not file
    if printer or needs_stderr_for_excerpt or for_stderr is not for_stdout:
        by_stream["stderr"] = for_stderr
    keep = _KEPT_FOR_HOOKS if job.email or job.has_later_hooks else OUTPUT_BYTES
    return Output(job.name, by_stream, keep, warn, launch.secret_patterns, readers, printer)


def _open_output_file(job: Job, launch: Launch, warn: Warn) -> File | OwnStream | None:
    if not job.output:
        return None
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    if not job.output.append:
        flags |= os.O_TRUNC
    try:
        file = File(open_file(job.output.path, flags, launch.user, warn))
    except OSError as error:
        warn(f"cannot write to {job.output.path} ({error.strerror}), so it runs without 'output'")
        return None
    for descriptor in (STDOUT, STDERR):  # As with `output: /dev/stdout`.
        if not file.never_stalls and os.path.sameopenfile(file.descriptor, descriptor):
            file.close()
            return own_stream(descriptor)
    return file


def perform(
    execution: Execution, run: Run, output: Output | None, on_start: Callable[[int], None], warn: Warn
) -> None:
    """Run `before` and the command, and put the result in `run`."""
    job = execution.job
    began = time.monotonic()
    if job.before or job.ping:
        on_start(os.getpid())
    ping_start(job, run, warn)
    ending = _run_before(execution, output)
    if ending is None:
        ending = _run_with_retries(execution, run, output, on_start)

    run.seconds = round(time.monotonic() - began, 3)
    run.exit_code = ending.status
    run.cpu_seconds = execution.cpu_seconds
    run.max_rss = execution.max_rss
    run.reason = ending.trouble or execution.halted_because or run.reason
    if ending.is_success:
        run.outcome = Outcome.SUCCEEDED
    else:
        run.outcome = Outcome.TIMED_OUT if ending.timed_out else Outcome.FAILED
        run.output = _output_for_history(job, output)
        if not ending.timed_out:
            run.reason = run.reason or ending.signal_in_words()


def _run_before(execution: Execution, output: Output | None) -> Ending | None:
    """Run the job's `before`. If that fails, returns the ending that it gives the whole run."""
    if not execution.job.before:
        return None
    ending = execution.hook(execution.job.before, output, {})
    if ending.is_success:
        return None
    return Ending(None, trouble=f"'before' {ending.in_words()}")


def _run_with_retries(
    execution: Execution, run: Run, output: Output | None, on_start: Callable[[int], None]
) -> Ending:
    """Returns the ending of the last attempt."""
    run.attempts = 1
    ending = execution.attempt(run.attempts, output, on_start)
    for delay in _retry_delays(execution.job):
        if ending.is_success or not execution.wait_before_retry(delay):
            break
        run.attempts += 1
        ending = execution.attempt(run.attempts, output, on_start)
    return ending


def _retry_delays(job: Job) -> Iterator[float]:
    """The delay before each retry. The last that the job names is repeated."""
    delays = job.retry_delay or (0,)
    for retry in range(job.retries):
        yield delays[min(retry, len(delays) - 1)]


def _output_for_history(job: Job, output: Output | None) -> str | None:
    if output and output.size and job.store_output:
        return output.excerpt[-OUTPUT_BYTES:]
    return None


def run_hooks(execution: Execution, run: Run, output: Output, warn: Warn) -> None:
    """Run `on_success` or `on_failure`, and then `after`. `warn` gets each that fails."""
    hooks = _hooks_for(execution.job, run)
    if not hooks:
        return
    from cronlock.processes.hook_file import file_for_hooks

    with file_for_hooks(output.tail, execution, warn) as path:
        variables = {
            "CRONLOCK_OUTCOME": run.outcome,
            "CRONLOCK_EXIT_CODE": str(1 if run.exit_code is None else run.exit_code),
            "CRONLOCK_DURATION": str(run.seconds),
            "CRONLOCK_OUTPUT_FILE": path,
        }
        for key, command in hooks.items():
            ending = execution.hook(command, output, variables)
            if not ending.is_success:
                warn(f"'{key}' {ending.in_words()}")


def _hooks_for(job: Job, run: Run) -> dict[str, Sequence[str]]:
    """The commands that follow this run, by their keys and in their order."""
    if run.outcome == Outcome.SUCCEEDED:
        hooks = {"on_success": job.on_success, "after": job.after}
    else:
        hooks = {"on_failure": job.on_failure, "after": job.after}
    return {key: command for key, command in hooks.items() if command}
