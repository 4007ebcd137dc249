"""Secrets are masked wherever output is kept, sent or shown, and nowhere else."""

import json
import random
import shlex
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronlock.processes.masking import Masker, patterns_for
from tests.servers import wait_until
from tests.site import WAIT, job
from tests.tick.test_notices import mailbox  # noqa: F401
from tests.web.support import View, due_once

TOKEN = "t0ken-of-the-api"
WITH_TOKEN = {"env": {"API_TOKEN": TOKEN}}


def masked(secrets, chunks):
    masker = Masker(patterns_for(frozenset(secrets)))
    return b"".join(map(masker.mask, chunks)) + masker.finish()


def excerpt(site, **options):
    [record] = site.tick(**options).records
    return record["output"]


def log_of(site):
    path = site.state() / "logs/job.log"
    return path.read_text() if path.exists() else ""


def test_a_job_that_fails_under_set_x_gives_no_secret_away(site, redis, mailbox):  # noqa: F811
    password = "pass/w0rd+of-redis"
    redis.call("ACL", "SETUSER", "masked", "on", f">{password}", "~*", "+@all")
    site.using(redis)
    site.variables["CRONLOCK_BACKEND"] = redis.url.replace("://", f"://masked:{quote(password, safe='')}@")
    command = 'set -x; : "$CRONLOCK_BACKEND" "Bearer $API_TOKEN"; exit 3'
    keys = {
        "store_output": "always",
        "email": "a@example.test",
        "on_failure": 'cp "$CRONLOCK_OUTPUT_FILE" hook',
    }
    site.write(
        job(command=command, **keys, **WITH_TOKEN, **due_once()[0]), alerts=[{"command": "cat > alert"}]
    )

    printed = site.cronlock("run").err
    assert TOKEN in printed and "w0rd" in printed
    site.cronlock("timeline", "--html", "timeline.html")
    places = {
        "history": site.cronlock("history", "--json").out,
        "logs": site.cronlock("logs", "job").out,
        "alert": site.read("alert"),
        "hook": site.read("hook"),
        "mail": mailbox.mails[0].get_content(),
        "page": View(site).get("/jobs/job").body,
        "timeline": site.read("timeline.html"),
    }
    for place, text in places.items():
        assert "Bearer ***" in text and "masked:***@" in text, place
        assert TOKEN not in text and "w0rd" not in text, place
    redis.call("ACL", "DELUSER", "masked")


def test_what_counts_as_a_secret(site):
    (site.folder / "secrets").write_text("ANY=from-the-file\nSHORT=short\nDB=mysql://me:inside-a-url@db")
    secret = {
        "PGPASSWORD": "by-its-name",
        "stripe_key": "lower-case-name",
        "GITHUB": "ghp_" + "a" * 36,
        "SIGNER": "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADAN\n-----END PRIVATE KEY-----",
    }
    around = {
        "DATABASE_URL": "postgres://me:in%2Fa-login@db/shop",
        "CONNECT": "host=db password=in-an-option",
    }
    plain = {"PASSWORD_FILE": "/run/password", "MONKEY": "bananas", "REGION": "eu-west-1"}
    hidden = ["from-the-file", "inside-a-url", "by-its-name", "lower-case-name", secret["GITHUB"]]
    hidden += ["MIIEvQIBADAN", "in/a-login", "in%2Fa-login", "in-an-option", "mail-password"]
    hidden += ["0f3a-ping", "XoXoHook", "AAbotToken"]
    shown = [
        "short",
        "CRONLOCK_JOB",
        "services",
        "nightly-backup",
        "127.0.0.1",
        str(site.folder),
        *plain.values(),
    ]
    site.write(
        job(command=f"echo {shlex.join(hidden + shown)}; false", env=secret | around | plain),
        job("other", cron="0 0 1 1 *", ping="http://127.0.0.1:9/0f3a-ping/nightly-backup/${CRONLOCK_JOB}"),
        secrets_file="secrets",
        smtp="smtp://me:mail-password@127.0.0.1:9",
        alerts=[
            {"webhook": "http://127.0.0.1:9/services/XoXoHook", "jobs": "other"},
            {"apprise": "json://127.0.0.1:9/AAbotToken", "jobs": "other"},
        ],
    )
    assert excerpt(site).split() == ["***"] * len(hidden) + shown


def test_output_is_masked_before_it_is_cut(site):
    site.write(job(command='printf "$API_TOKEN%2040s" .; false', **WITH_TOKEN))
    assert excerpt(site).split() == ["***", "."]


def test_the_jobs_own_file_stays_as_printed(site):
    site.write(job(command='echo "$API_TOKEN"; false', output="own.log", **WITH_TOKEN))
    assert (excerpt(site), site.read("own.log")) == ("***\n", f"{TOKEN}\n")


def test_a_reason_that_quotes_output_is_masked(site):
    site.write(job(when='echo "$API_TOKEN"; exit 127', **WITH_TOKEN))
    assert site.tick().records[0]["reason"].endswith("127. ***")


def test_a_background_log_masks_a_secret_that_comes_in_two_reads_and_loses_no_end(site):
    command = f"printf 'one {TOKEN[:9]}'; {WAIT}; printf '{TOKEN[9:]} two t0k'"
    site.write(job(command=command, run_in_background=True, **WITH_TOKEN))
    site.tick()
    assert wait_until(lambda: log_of(site), "the first read") == "one "
    site.let_go()
    site.wait_until_quiet()
    assert log_of(site) == "one *** two t0k"


def test_what_a_process_that_was_left_running_prints_is_masked(site):
    site.write(job(command=f'({WAIT}; cat loud; echo "$API_TOKEN") &', **WITH_TOKEN))
    (site.folder / "loud").write_text(f"{TOKEN} " * 20_000)
    site.tick()
    site.let_go()
    site.wait_until_quiet()
    assert log_of(site) == "*** " * 20_000 + "***\n"


@pytest.mark.parametrize(
    "spelling", ["it's a/b+ü", "it%27s%20a%2Fb%2B%C3%BC", "it%27s+a%2fb%2b%c3%bc", "it'\\''s a/b+ü"]
)
def test_a_secret_is_masked_in_each_spelling(spelling):
    assert masked(["it's a/b+ü"], [f"<{spelling}>".encode()]) == b"<***>"


def test_a_secret_is_masked_in_json_and_however_long_it_is():
    assert masked(['say "ü"'], [json.dumps('say "ü"').encode()]) == b'"***"'
    long = random.Random(0).randbytes(20_000).hex()
    assert set(masked([long], [long[:20_001].encode(), long[20_001:].encode()])) == set(b"*")


NESTED = ["abcdef", "abcdefghij", "xxabcdefxx", "secret-s", "secret"]


@given(st.lists(st.sampled_from([*NESTED, "abcde", "xx", "\n", "." * 20_000]), max_size=8), st.data())
def test_it_does_not_matter_where_the_chunks_end(words, data):
    text = " ".join(words).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=12)))
    chunks = [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    assert masked(NESTED, chunks).decode() == " ".join("***" if word in NESTED else word for word in words)


def test_what_is_held_back_does_not_grow():
    masker = Masker(patterns_for(frozenset(["aaaaaaa"])))
    assert all(masker.mask(b"a" * 1000) for _ in range(50)) and len(masker.finish()) < 20
