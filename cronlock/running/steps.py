"""What happens under the locks, and what follows once they are released."""

import os
import time
from collections.abc import Callable, Sequence
from itertools import chain, cycle, islice
from typing import NamedTuple

from cronlock.notices.notify import ping_start
from cronlock.records.run import OUTPUT_BYTES, Outcome, Run
from cronlock.running.execution import Ending, Execution
from cronlock.running.files import open_file
from cronlock.running.launch import Launch
from cronlock.running.output import Destination, File, Log, Output, Reader, discarded_output
from cronlock.running.streams import STDERR, STDOUT, OwnStream, own_stream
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


def refusal(execution: Execution) -> Refusal | None:
    """Which of `when` and `unless` holds the job back, and why."""
    job = execution.job
    for name, command, wanted in [("when", job.when, True), ("unless", job.unless, False)]:
        if command:
            output = discarded_output()
            ending = execution.hook(command, output, {})
            reason = f"'{name}' {ending.in_words()}"
            if ending.trouble or ending.status in _NO_ANSWER:
                last_words = output.tail if job.store_output else ""  # The reason goes into the history.
                return Refusal(name, f"{reason}. {last_words}".strip(" .\n"), is_broken=True)
            if ending.is_success != wanted:
                return Refusal(name, reason)
    return None


def open_output(
    job: Job,
    launch: Launch,
    stdout: int | None,
    warn: Warn,
    readers: Sequence[Reader] = (),
    to_own_streams: bool = True,
) -> Output:
    """`stdout` is where a foreground job's goes. It is None if nobody reads this process's streams.

    Without `to_own_streams`, one of the `readers` prints the output on stdout instead. The job then keeps the
    pace of whoever reads that, and its two streams are told apart wherever else they go.
    """
    destinations: list[Destination | OwnStream]
    if file := _open_output_file(job, launch, warn):
        destinations = [file]
    elif job.run_in_background or stdout is None:
        destinations = [Log(job.name)]
    else:
        destinations = [own_stream(stdout), own_stream(STDERR)]
    first, second = destinations[0], destinations[-1]
    if not to_own_streams and isinstance(first, OwnStream):
        first = second = Destination()
    # One pipe for both streams keeps their lines in order.
    by_stream = {"stdout": first} | ({} if first is second and to_own_streams else {"stderr": second})
    keep = _KEPT_FOR_HOOKS if job.email or job.has_later_hooks else OUTPUT_BYTES
    return Output(job.name, by_stream, keep, warn, readers, readers_print=not to_own_streams)


def _open_output_file(job: Job, launch: Launch, warn: Warn) -> File | OwnStream | None:
    if not job.output:
        return None
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if job.output.append else os.O_TRUNC)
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
    job, began = execution.job, time.monotonic()
    if job.before or job.ping:
        on_start(os.getpid())
    ping_start(job, warn)
    if job.before and not (before := execution.hook(job.before, output, {})).is_success:
        ending = Ending(None, trouble=f"'before' {before.in_words()}")
    else:
        run.attempts = 1
        ending = execution.attempt(run.attempts, output, on_start)
        for delay in islice(chain(job.retry_delay, cycle(job.retry_delay[-1:] or [0])), job.retries):
            if ending.is_success or not execution.rest(delay):
                break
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
        from cronlock.running.hook_file import file_for_hooks

        with file_for_hooks(output.tail, execution, warn) as path:
            variables = {
                "CRONLOCK_OUTCOME": run.outcome,
                "CRONLOCK_EXIT_CODE": str(1 if run.exit_code is None else run.exit_code),
                "CRONLOCK_DURATION": str(run.seconds),
                "CRONLOCK_OUTPUT_FILE": path,
            }
            for name, command in hooks:
                if not (ending := execution.hook(command, output, variables)).is_success:
                    warn(f"'{name}' {ending.in_words()}")
