"""The lines of a log format, from real commands."""

import json
import subprocess
import sys

from cronlock.processes.log_format import LONGEST_LINE

# Each argument after the format is a job's command. They run at the same time.
SCRIPT = """
import sys
from cronlock.cli.progress import Progress
from cronlock.records.run import Run
from cronlock.processes import steps
from cronlock.processes.execution import Execution
from cronlock.processes.launch import Launch
from cronlock.schedule.job import Job
from cronlock.threads import in_thread

def run_job(name, command):
    job = Job({"name": name, "command": ("/bin/sh", "-c", command)})
    run, launch = Run(name, 0), Launch(None, {})
    output = steps.open_output(job, launch, 1, print, printer=progress.output_reader(run))
    steps.perform(Execution(job, launch), run, output, lambda _: None, print)
    progress.finished(run)

progress = Progress(verbose=False, stamped=True, log_format=sys.argv[1])
for thread in [in_thread(lambda job=job: run_job(*job)) for job in zip("abc", sys.argv[2:])]:
    thread.join()
progress.close()
"""


def lines_of(*arguments):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *arguments], capture_output=True, text=True, timeout=100
    )
    assert done.stderr == ""
    return done.stdout.splitlines()


def test_json_lines_of_two_jobs_stay_whole_and_between_their_events():
    endless = r"head -c 40000 /dev/zero | tr '\0' x >&2; printf '\377' >&2"
    events = list(map(json.loads, lines_of("json", "seq 30000", "seq 30000", endless)))
    for name in "abc":
        started, *output, ended = [event for event in events if event["job"] == name]
        assert set(started) == {"time", "event", "job", "slot", "run_id"}
        assert (started["event"], ended["event"], ended["exit_code"]) == ("started", "ended", 0)
        assert {event["stream"] for event in output} == {"stderr" if name == "c" else "stdout"}
        lines = [event["line"] for event in output]
        if name == "c":
            assert ("".join(lines), max(map(len, lines))) == ("x" * 40000 + "\ufffd", LONGEST_LINE)
        else:
            assert lines == list(map(str, range(1, 30001)))


def test_text_lines_name_their_job_and_cannot_steer_a_terminal():
    lines = [line.split(" ", 1)[1] for line in lines_of("text", r"printf 'one\r\n\n\033[2Jtwo\b'")]
    assert lines[:4] == [
        "a: started for 1970-01-01T00:00:00Z",
        "a stdout: one",
        "a stdout: ",
        r"a stdout: two\x08",
    ]
    assert len(lines) == 5 and lines[4].startswith("a: succeeded in")


def test_json_keeps_quotes_backslashes_and_tabs():
    written = 'say "hi"\tC:\\new'
    events = map(json.loads, lines_of("json", f"printf '%s\\n' '{written}' '{written}'"))
    assert [event["line"] for event in events if event["event"] == "output"] == [written] * 2
