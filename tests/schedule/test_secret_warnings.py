"""`check` finds what a clean environment and verified TLS would break."""

import pytest

from tests.site import job

BOTH_WAYS = pytest.mark.parametrize("options", [[], ["--file-only"]])


def warnings(site, *options):
    found = site.cronlock("check", "--json", *options, env={"PW": "hunter2"}).json
    assert found["errors"] == [] and "hunter2" not in str(found)
    return found["warnings"]


@BOTH_WAYS
def test_a_variable_that_a_job_with_a_user_does_not_get_is_named(site, options):
    fine = [
        'echo "$HOME $PATH $LC_ALL $CRONLOCK_SLOT $OWN $1 $$"',
        "awk '{print $NF}' \\$ESCAPED",
        'DAY=1; for f in *; do read -r A B; echo "$DAY $f $B"; done',
        ". ./settings; echo $FROM_SETTINGS",
    ]
    jobs = [job(f"fine-{n}", command, user="nobody", env={"OWN": "1"}) for n, command in enumerate(fine)]
    needy = job("needy", "echo \"it's ${BUCKET}, isn't it\"", user="nobody", after="echo $CRONLOCK_BACKEND")
    site.write(*jobs, job("as-root", "echo $BUCKET"), needy)
    in_command, in_hook = warnings(site, *options)
    assert "'needy': command: a job with 'user' does not get $BUCKET" in in_command
    assert "$CRONLOCK_BACKEND" in in_hook


def test_so_is_one_that_its_env_file_asks_for(site):
    (site.folder / "job.env").write_text("A=1\nB=${A}${HOME}\nPW=${PW}")
    site.write(job(command="echo $B", user="root", env_file="job.env"), job("other", env_file="job.env"))
    [warning] = warnings(site)
    assert "'job': env_file: a job with 'user' does not get $PW" in warning
    assert warnings(site, "--file-only") == []


@BOTH_WAYS
def test_a_mail_login_that_needs_verified_tls_without_saying_so(site, options):
    site.write(job(), smtp="smtp://me:${PW}@mail.example.test")
    [warning] = warnings(site, *options)
    assert "smtp: with a login, no mail is sent without verified TLS" in warning
    for rest in ["me:${PW}@mail.example.test?verify=false", "me:${PW}@localhost", "mail.example.test"]:
        site.write(job(), smtp=f"smtp://{rest}")
        assert warnings(site, *options) == []


def test_verify_is_true_or_false(site):
    site.write(job(), smtp="smtp://localhost?verify=flase")
    assert "'verify' must be true or false" in site.cronlock("check").err


@BOTH_WAYS
def test_ssl_true_on_postgresql_without_a_ca(site, options):
    url = "postgresql://me:${PW}@127.0.0.1:9/db?ssl=true"
    site.write(job(on_one_server=True), backend=url)
    [warning] = warnings(site, *options)
    assert "backend: ssl=true verifies the certificate" in warning
    site.write(job(on_one_server=True), backend=f"{url}&sslrootcert=system")
    assert warnings(site, *options) == []
