"""`work --log-format`, as a container's log shows it."""

import json
import re

import pytest

from cronlock.processes.log_format import harmless
from tests.servers import wait_until
from tests.site import job

LINES = 3000
# Each job waits for the other, and then writes every line in two halves.
TALK = f"""touch $CRONLOCK_JOB; until [ -e front ] && [ -e back ]; do sleep 0.01; done
for n in $(seq {LINES}); do printf %s $CRONLOCK_JOB; echo " $n"; done; echo "$CRONLOCK_JOB done" >&2
touch $CRONLOCK_JOB-done; exec sleep 100"""


def as_json(line):
    event = json.loads(line)
    return event["job"], event.get("stream"), event.get("line", event["event"])


def as_text(line):
    name, stream, words = re.fullmatch(r"[-0-9T:]{19}Z (\w+)(?: (stdout|stderr))?: (.*)", line).groups()
    return name, stream, words if stream else "started" if words.startswith("started") else "ended"


@pytest.mark.parametrize(("log_format", "parse"), [("json", as_json), ("text", as_text)])
def test_each_line_names_its_job_and_lines_of_two_jobs_never_mix(site, log_format, parse):
    keys = {"every": "1 second", "without_overlapping": True}
    site.write(
        job("front", TALK, **keys), job("back", TALK, run_in_background=True, store_output="always", **keys)
    )
    worker = site.start("work", "--log-format", log_format)
    wait_until(lambda: len(list(site.folder.glob("*-done"))) == 2, "both jobs to have written")
    worker.terminate()
    events = list(map(parse, worker.finish().out.splitlines()))
    for name in ("front", "back"):
        own = [(stream, words) for job_name, stream, words in events if job_name == name]
        assert (own[0], own[-1]) == ((None, "started"), (None, "ended"))
        assert [words for stream, words in own if stream == "stdout"] == [
            f"{name} {number + 1}" for number in range(LINES)
        ]
        assert [words for stream, words in own if stream == "stderr"] == [f"{name} done"]


def test_a_job_that_cannot_start_has_an_end_too(site):
    site.write(job(every="1 second", cwd="missing"))
    worker = site.start("work", "--log-format", "json")
    event = json.loads(wait_until(lambda: worker.out.rpartition("\n")[0], "a line").splitlines()[0])
    assert (event["event"], event["outcome"]) == ("ended", "failed")


def test_only_what_could_steer_a_terminal_is_spelt_out():
    assert harmless("10\xa0EUR") == "10\xa0EUR"
    assert harmless("\x1b[2J it's \"C:\\temp\\'\"") == "\\x1b[2J it's \"C:\\temp\\'\""
