"""What a bad file is told."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronlock.errors import Invalid
from cronlock.schedule.job import Job
from cronlock.schedule.lint import lint
from cronlock.schedule.settings import Settings

GOOD = "- {name: good, command: x, every: day}\n"
START = "jobs:\n- name: a\n  command: x\n"


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("onOneServer: true", "unknown key 'onOneServer'. Did you mean 'on_one_server'?"),
        ("without-overlaping: 1", "unknown key 'without-overlaping'. Did you mean 'without_overlapping'?"),
        ("nice: 10", "unknown key 'nice'. Write 'shell: [nice, -n, 10, sh, -c]'"),
        ("schedule: daily", "unknown key 'schedule'. Did you mean 'cron'?"),
        ("zzz: 1", "unknown key 'zzz'. All keys are in docs"),
        ("command: y", "the key 'command' stands twice"),
        ("on_one_server: maybe", "on_one_server 'maybe': expected true or false"),
        ("on_one_server:", "on_one_server: it has no value"),
        ("timeout: 30", "timeout '30': not a duration. Give a number with its unit"),
        ("timeout: 0s", "timeout '0s': too short"),
        ("without_overlapping: 0", "without_overlapping '0': expected true, false, a number of minutes"),
        ("retries: -1", "retries '-1': expected a whole number"),
        (
            "on_lock_lost: stpo",
            "on_lock_lost 'stpo': expected stop_if_needed, stop or continue. Did you mean 'stop'?",
        ),
        ("timezone: Tokyo", "timezone 'Tokyo': not a known time zone. Did you mean 'Asia/Tokyo'?"),
        ("hosts: []", "hosts: the list is empty"),
        ("user: [a]", "user: expected one value, not a list"),
        ("when: ! grep x", "when: YAML drops a word that starts with !"),
        ('when: "a\\0"', "when: it holds a NUL character"),
        ("when: []", "when: the list names no program"),
        ("env: [A=1]", "env: expected lines of 'key: value'"),
        ("env: {A: null}", "env: 'A': it has no value. For an empty one, write \"\""),
        ("output: {append: no}", "output: the key 'path' is missing"),
        ("ping: {on_sucess: x}", "ping: unknown key 'on_sucess'. Did you mean 'on_success'?"),
        ("ping: https://h/${NOT_SET_ANYWHERE}", "ping: the variable NOT_SET_ANYWHERE is not set"),
        ('email: "a@b\\nBcc: c@d"', "email 'a@b\\nBcc: c@d': 'a@b\\nBcc: c@d' is not a mail address"),
        ("cron: 61 * * * *", "cron '61 * * * *': '61' is not a valid minute. Use 0-59"),
        ("cron: 0 3 * * *\n  at: 4:00", "'cron' does not go with 'every', 'at' or 'days'"),
        ("at: 25:00\n  every: day", "at: '25:00' is not a time of day"),
        ("days: [1, 32]\n  every: month", "days: '32' is not a day of the month"),
        (
            "every: day at 04:02",
            "every 'day at 04:02': the time has a key of its own. Write 'every: day' and 'at: 04:02'",
        ),
        ("every: first sunday", "every 'first sunday': that is a day of the month"),
        ("every: firday", "every 'firday': not a known period. Did you mean 'friday'?"),
    ],
)
def test_a_bad_job_is_left_out_with_file_line_job_value_and_cure(read, lines, said):
    schedule = read(f"{START}  {lines}\n{GOOD}")
    [problem] = schedule.problems
    assert problem.startswith(f"schedule.yaml:4: job 'a': {said}")
    assert [job.name for job in schedule.jobs] == ["good"]
    assert schedule.broken_names == {"a"}


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ("{name: a, command: x}", "job 'a': it does not say when to run"),
        ("{name: a, every: day}", "job 'a': the key 'command' is missing"),
        ("{name: a, every: day, command: null}", "job 'a': command: it needs a value"),
        ("{command: x, every: day}", "a job without a name: the key 'name' is missing"),
        ('{name: "a\\e[2J"}', "job 'a\\x1b[2J': name 'a\\x1b[2J': a name is one line of printable text"),
        ("./backup.sh", "a job without a name: expected lines of 'key: value'"),
        ("{name: good, command: y, every: day}", "job 'good': the job on line 2 has this name too"),
    ],
)
def test_an_incomplete_or_repeated_job_is_left_out(read, job, said):
    schedule = read(f"jobs:\n{GOOD}- {job}")
    [problem] = schedule.problems
    assert problem.startswith(f"schedule.yaml:3: {said}")
    assert [job.command[-1] for job in schedule.jobs] == ["x"]


def test_a_mistake_in_a_merged_mapping_is_reported_on_its_own_line(read):
    [problem] = read(f"x-base: &base\n  every: firday\n{START}  <<: *base").problems
    assert problem.startswith("schedule.yaml:2: job 'a': every 'firday'")


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("", 1, "the key 'jobs' is missing"),
        ("job: []", 1, "Did you mean 'jobs'?"),
        (GOOD, 1, "Put the line 'jobs:' above it"),
        ("0 3 * * * backup", 1, "see `cronlock import`"),
        ("jobs:\n  a: {command: x}", 2, "Start each job with '- name: ...'"),
        ("jobs: []\njobs: []", 2, "the key 'jobs' stands twice"),
        ("jobs: []\n---\njobs: []", 3, "a second YAML document"),
        ("jobs: []\nlease: 2s", 2, "lease '2s': too short. Give at least 3s"),
        ("jobs: []\nbackend: mongodb://host", 2, "must start with one of"),
        ("jobs: []\nbackend: redis://${NOT_SET_ANYWHERE}", 2, "NOT_SET_ANYWHERE is not set"),
        ("jobs: []\nnamespace: ${A:-b}", 2, "write a variable as ${NAME}"),
        ("jobs: []\nenv_file: missing", 2, "missing: No such file"),
        ("jobs: []\ndefaults:\n  timeout: soon", 3, "defaults: timeout 'soon': not a duration"),
        ("jobs: []\ndefaults:\n  retries: 1\n  name: a", 4, "a name cannot be shared"),
        ("jobs: []\ndefaults:\n  retries: 1\n  cron: 61 * * * *", 4, "defaults: cron '61 * * * *'"),
        (f"{START}  cron: */5 * * * *", 4, "Put the cron expression in quotes"),
        (f"{START}  cron: * * * * *", 4, "Put the cron expression in quotes"),
        (f"{START}  cron: @daily", 4, "Put the cron expression in quotes"),
        (f"{START}  at: [:15, :45]", 4, "Put each minute in quotes"),
        (f"{START}\tevery: day", 4, "Indent with spaces"),
        (f"{START}  after: echo a: b", 4, "quote a value that holds ': '"),
        (f"{START}  after: 'open\n\n", 6, "starts on line 4"),
        (f"{START}  hosts: *web", 4, "If * is text, quote it"),
        ("timezone:\u00a0UTC\njobs: []", 2, "A no-break space follows a colon"),
        ("```yaml\njobs: []\n```", 1, "Remove the ``` lines"),
        ("jobs: &loop\n- *loop", 2, "no complete &anchor"),
        ("jobs: []\nx-a: &a {<<: *a}", 2, "no complete &anchor"),
        ("jobs: []\n# Größe, in Latin-1".encode("latin-1"), 2, "Save the file as UTF-8"),
    ],
)
def test_a_mistake_outside_the_jobs_stops_everything(refusal, text, line, said):
    message = refusal(text)
    assert message.startswith(f"schedule.yaml:{line}: ")
    assert said in message


@pytest.mark.parametrize(
    "text",
    [
        "jobs: []\nbackend: rdis://:hunter2@host",
        "jobs: []\nbackend: redis://:hunter2@${NOT_SET_ANYWHERE}",
        "jobs: []\nbackend: 'redis://:hunter2@host",
        "jobs: []\nbackend:redis://:hunter2@host",
        "jobs: []\ntimezone: UTC\n  backend:redis://:hunter2@host",
        "{jobs: [], backend:redis://:hunter2@host}",
        "jobs: []\nsmtp: smtp://me:hunter2@host:port",
        f"{START}  ping: htps://host/hunter2",
        f"{START}  ping: {{after: host/hunter2}}",
        f"{START}  after: ! mysql -phunter2",
        f"{START}  env: PASSWORD=hunter2",
        f"{START}  env: {{PASSWORD=hunter2}}",
        f"{START}  env: {{PASSWORD:hunter2}}",
    ],
)
def test_no_message_shows_a_password(read, text):
    try:
        [message] = read(text).problems
    except Invalid as error:
        message = str(error)
    assert "hunter2" not in message
    assert "when to run" not in message


def test_a_file_name_that_the_locale_cannot_spell_gets_a_message(site):
    site.path.write_bytes("env_file: größe.env\njobs: []".encode())
    result = site.cronlock("check", env={"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert (result.status, "env_file: cannot read" in result.err) == (2, True)


def test_only_the_first_of_very_many_problems_are_spelt_out(read):
    problems = read("jobs:\n" + "- {nme: a}\n" * 250).problems
    assert len(problems) == 201
    assert problems[-1] == "schedule.yaml: 50 more jobs have errors, and do not run"


def test_selecting_by_name_suggests_a_near_one_and_knows_the_broken_ones(read):
    schedule = read(f"{START}{GOOD}")
    assert [job.name for job in schedule.select(["a", "good"])] == ["good"]
    with pytest.raises(Invalid, match=r"no job named 'goood'\. Did you mean 'good'"):
        schedule.select(["goood"])


ODD_VALUES = [
    "",
    "~",
    "[]",
    "{}",
    "[[a]]",
    "{a: b}",
    "{[a]: b}",
    "{<<: a}",
    "[~]",
    "!!int 1",
    "'${'",
    "'~no/x'",
]
ODD_VALUES += ["9" * 5000, "\u0663", "'\u00b2'", "0", "1h", "true", "','", "/", "'http://['", "last", "local"]


@settings(max_examples=500)
@given(st.sampled_from([*Job.keys(), *Settings.keys(), "<<"]), st.sampled_from(ODD_VALUES))
def test_no_value_under_any_key_ends_in_a_traceback(read, key, value):
    if key in Settings.keys():  # noqa: SIM118
        text = f"{key}: {value}\n" + ("" if key == "jobs" else f"jobs:\n{GOOD}")
    else:
        text = f"defaults: {{command: x, every: day}}\njobs:\n- {key}: {value}\n" + "  name: a" * (
            key != "name"
        )
    with suppress(Invalid):
        lint(read(text), 0)
