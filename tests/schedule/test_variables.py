"""${VAR} and dotenv files."""

import re
from pathlib import Path

import pytest

from cronlock.errors import Invalid
from cronlock.schedule.env_file import parse_env_file


def test_variables_are_filled_in_only_in_urls_and_the_namespace(read, monkeypatch):
    monkeypatch.setenv("WORD", "shop")
    schedule = read("""
        backend: redis://${WORD}.internal/0
        namespace: ${WORD}-${WORD}
        smtp: smtp://${WORD}
        jobs:
          - name: ${WORD}
            command: echo ${WORD}
            every: day
            env:
              A: ${WORD}
            ping: https://${WORD}/${WORD}
    """)
    assert (schedule.backend, schedule.namespace) == ("redis://shop.internal/0", "shop-shop")
    [job] = schedule.jobs
    assert (schedule.smtp.hostname, job.ping.healthcheck.geturl()) == ("shop", "https://shop/shop")
    assert (job.name, job.command[-1], job.env["A"]) == ("${WORD}", "echo ${WORD}", "${WORD}")
    assert schedule.variables_used == {"WORD"}


def test_the_env_file_wins_over_the_process(read, monkeypatch):
    monkeypatch.setenv("BOTH", "process")
    monkeypatch.setenv("OUTER", "outer")
    Path(".env").write_text("BOTH=file-${OUTER}\n")
    schedule = read("namespace: ${BOTH}\nenv_file: .env\njobs: []")
    assert (schedule.namespace, schedule.variables) == ("file-outer", {"BOTH": "file-outer"})
    assert schedule.variables_used == {"BOTH", "OUTER"}


def test_a_variable_in_a_login_is_percent_encoded_and_one_elsewhere_is_not(read, monkeypatch):
    monkeypatch.setenv("PASSWORD", "p@ss/w:rd#%${X}")
    monkeypatch.setenv("HOST", "cache:6380/1")
    monkeypatch.setenv("URL", "redis://:a%40b@cache")
    backend = read("backend: redis://:${PASSWORD}@${HOST}\njobs: []").backend
    assert backend == "redis://:p%40ss%2Fw%3Ard%23%25%24%7BX%7D@cache:6380/1"
    assert read("backend: ${URL}\njobs: []").backend == "redis://:a%40b@cache"


def test_an_overridden_backend_needs_none_of_its_variables(read):
    assert read("backend: ${NOT_SET_ANYWHERE}\njobs: []", "file:///locks").backend == "file:///locks"


def test_a_dotenv_file_is_read_as_a_shell_would():
    lines = [
        "\ufeff# comment",
        "export A=1",
        "B = two words # comment",
        'C="${A} ${OUTER}',
        'more"',
        "D='pa${A}$#'",
        "E=${MISSING:-fallback}${MISSING}",
        "F=",
        "G=$A",
    ]
    values = parse_env_file(".env", "\r\n".join(lines).encode(), {"OUTER": "out", "A": "hidden"})
    assert list(values.values()) == ["1", "two words", "1 out\nmore", "pa${A}$#", "fallback", "", "$A"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"A=1\n\n\nhunter2\n", "line 4 of .env is not NAME=value"),
        (b'A=1\nB="hunter2\n', "line 2 of .env"),
        (b"A: hunter2\n", "line 1 of .env"),
        (b"A=hunter2\xff", "not UTF-8"),
        ("A=hunter2".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_bad_dotenv_file_is_refused_without_showing_it(data, said):
    with pytest.raises(Invalid, match=re.escape(said)) as caught:
        parse_env_file(".env", data)
    assert "hunter2" not in str(caught.value)
