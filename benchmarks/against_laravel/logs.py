"""What keeping logs costs, against the last commit that kept none; and finding one among many."""

import gzip
import json
import time
from contextlib import closing
from pathlib import Path

from benchmarks.against_laravel.jobs import due_jobs, idle_jobs, job
from benchmarks.against_laravel.masking import BLOCK, GIGABYTE, block_of_log
from benchmarks.against_laravel.measure import compare, compare_warm, fewer, require
from benchmarks.against_laravel.rows import figure_row, row, time_row
from benchmarks.bare import CRONLOCK
from cronlock.backend.client import Backend
from cronlock.logs.names import log_name
from cronlock.records.history import write_history
from cronlock.records.run import Outcome, Run, new_run_id
from cronlock.slots.timetable import tick_of
from cronlock.text import iso
from tests.releases import unpack_commit

_WITHOUT_LOGS = "53b1c96"
_FULL_HISTORY = 1000
_COPY_HISTORY = """
for _, key in ipairs(redis.call('KEYS', '*:runs:job-0*')) do
    for number = 1, ARGV[1] - 1 do
        redis.call('COPY', key, (key:gsub('job%-0', 'job-' .. number)))
    end
end"""


def _kept_logs(command):
    return list(Path(command.env["CRONLOCK_STATE_DIR"]).glob("runs/**/*.log.gz"))


def _now_and_before(sides, jobs, printed_bytes):
    """The same tick, by this checkout and by the earlier commit. Each has run once."""
    earlier = unpack_commit(_WITHOUT_LOGS, sides.new_folder())

    def verify(finished):
        require(finished.output_bytes, printed_bytes, "bytes")

    new, old = (
        sides.tick(jobs, len(jobs), namespace=name)._replace(verify=verify) for name in ("new", "old")
    )
    old = old._replace(env=old.env | {"PYTHONPATH": str(earlier)})
    for command, logs in [(new, len(jobs)), (old, 0)]:
        command.run()
        require(len(_kept_logs(command)), logs, "logs")
    return new, old


def one_line(sides, rounds):
    jobs = [each | {"command": f"echo line {number:03}"} for number, each in enumerate(due_jobs(100))]
    new, old = _now_and_before(sides, jobs, 9 * len(jobs))
    title = f"Time of 100 jobs that print one line each, against {_WITHOUT_LOGS}"
    yield time_row(title, compare(new, old, 3 * rounds), 1.15)


def loud(sides, rounds, size=GIGABYTE):
    block = sides.new_folder() / "block"
    block.write_text(block_of_log(["no secret"]))
    new, old = _now_and_before(sides, [job(0) | {"command": ["cat", *[str(block)] * (size // BLOCK)]}], size)
    kept = gzip.decompress(_kept_logs(new)[0].read_bytes())
    require(
        [kept[:100], kept[-100:]], [block.read_bytes()[:100], block.read_bytes()[-100:]], "the log's ends"
    )
    title = f"a job that prints {size // 10**6:,} MB"
    yield time_row(f"Time of {title}, against {_WITHOUT_LOGS}", compare_warm(new, old, fewer(rounds)), 2)
    yield figure_row("Its runner's memory", new.peak_mib(), "MiB", 100)


def _succeeded(name, slot):
    facts = {"seconds": 1 + slot % 7, "exit_code": 0, "pid": 1, "max_rss": 1 << 25, "has_log": True}
    return Run(name, slot, Outcome.SUCCEEDED, run_id=new_run_id(slot), started_at=slot, **facts)


def _with_logs(sides, count):
    """Returns an idle tick, and one job's runs. All have a log, and history has the latest."""
    namespace = f"logs-{count}"
    command = sides.tick(idle_jobs(100), 0, namespace=namespace)
    now = tick_of(time.time())
    runs = [_succeeded("job-0", slot) for slot in range(now - 20 * count, now, 20)]
    for run in runs:
        name = log_name(namespace, run.job, run.slot, run.run_id)
        path = Path(command.env["CRONLOCK_STATE_DIR"], "runs", name.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(f"words of {run.run_id}\n".encode()))
    with closing(Backend(sides.redis.url, namespace)) as backend:
        write_history(backend, runs[-_FULL_HISTORY:])
    return command, runs


def among_many(sides, rounds):
    many, few = (_with_logs(sides, count) for count in (100_000, 10))

    def finding(tick, runs, option):
        run = runs[len(runs) // 2]
        value = run.run_id if option == "--run" else iso(run.slot)
        return tick._replace(
            words=[CRONLOCK, "logs", run.job, option, value],
            verify=lambda done: require(done.output.count(f"words of {run.run_id}"), 1, "the run's line"),
        )

    for option in ("--run", "--at"):
        found = compare(finding(*many, option), finding(*few, option), rounds)
        yield time_row(f"Time of `logs {option}` among 100,000 logs, against ten", found, 2)
    found = compare(many[0], few[0], 3 * rounds)
    yield time_row("Time of an idle tick beside 100,000 logs, against ten", found, 1.1)


def summary(sides, rounds, jobs=1000):
    """Every job has an hourly run, and the summary also reads the period before its own."""
    command = sides.cronlock(due_jobs(jobs), "history", "--summary", "--json", "--since")
    now = tick_of(time.time())
    slots = range(now - 1800 - 3600 * (_FULL_HISTORY - 1), now, 3600)
    with closing(Backend(sides.redis.url, "default", patience=60)) as backend:
        write_history(backend, [_succeeded("job-0", slot) for slot in slots])
    # To write a million runs one by one would take minutes.
    sides.redis.call("EVAL", _COPY_HISTORY, 0, jobs)

    def covering(hours):
        def verify(finished):
            require([each["runs"] for each in json.loads(finished.output)], [hours] * jobs, "runs")

        return command._replace(words=[*command.words, f"{hours}h"], verify=verify)

    long, short = (covering(hours).measured() for hours in (500, 50))
    title = f"CPU time of `history --summary` of {jobs:,} jobs, over 500 runs each against 50"
    yield row(title, [long.cpu_seconds, short.cpu_seconds], "s", 10, peaks=[long.peak_mib, short.peak_mib])


CASES = {"log-lines": one_line, "log-gigabyte": loud, "log-search": among_many, "summary": summary}
