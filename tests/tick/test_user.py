"""A job's `user` gains nothing from cronlock being root."""

import os
import pwd
import tempfile
from pathlib import Path

import pytest

from tests.site import BOTH_LOCKS, Site, job

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
NOBODY, THIRD_USER = pwd.getpwnam("nobody").pw_uid, 4321
SECRET = "SECRET=only-for-root\n"


@pytest.fixture
def site():
    """`own` is the user's folder, `third` is another user's, and only root can open `closed`."""
    with tempfile.TemporaryDirectory() as root, Site(Path(root)) as made:
        os.chmod(root, 0o755)
        made.settings["defaults"] = {"user": "nobody"}
        for name, owner, mode in [("own", NOBODY, 0o755), ("third", THIRD_USER, 0o755), ("closed", 0, 0o700)]:
            (made.folder / name).mkdir(mode)
            os.chown(made.folder / name, owner, -1)
        (made.folder / "closed/secret").write_text(SECRET)
        (made.folder / "closed/secret").chmod(0o600)
        yield made


def ways_to_the_secret(site):
    app = site.folder
    for place in ("own", "third"):
        (app / place / "link").symlink_to(app / "closed/secret")
        (app / place / "folder").symlink_to("../closed")
        (app / place / "hard").hardlink_to(app / "closed/secret")
        os.mkfifo(app / place / "fifo")
    (app / "roots-link").symlink_to("own/link")
    names = ("link", "folder/secret", "hard", "fifo")
    return ["roots-link", *(f"{place}/{name}" for place in ("own", "third") for name in names)]


def test_output_cannot_be_steered_to_roots_files(site):
    paths = [*ways_to_the_secret(site), "own/folder/new", "own/folder/deep/new"]
    site.write(*(job(path, "echo words", output={"path": path, "append": False}) for path in paths))
    result = site.cronlock("run")
    assert (site.read("closed/secret"), os.listdir(site.folder / "closed")) == (SECRET, ["secret"])
    assert result.out.count("words") == result.err.count("cannot write to") == len(paths)


def test_env_file_cannot_be_steered_to_roots_files(site):
    (site.folder / "own/environ").symlink_to("/proc/self/environ")
    paths = [*ways_to_the_secret(site), "own/environ"]
    site.write(*(job(path, "env", env_file=path) for path in paths))
    result = site.tick()
    assert "only-for-root" not in result.err
    assert ["cannot read" in (record["reason"] or "") for record in result.records] == [True] * len(paths)


def test_cwd_cannot_be_steered_behind_a_closed_folder(site):
    (site.folder / "closed/open").mkdir()
    (site.folder / "own/work").symlink_to("../closed/open")
    site.write(job("steered", "pwd", cwd="own/work"), job("chosen by root", "pwd", cwd="closed/open"))
    steered, chosen = site.tick().records
    assert (steered["exit_code"], chosen["exit_code"]) == (126, 0)
    assert "Permission denied" in steered["reason"]


def test_files_that_the_user_cannot_steer_are_opened_by_root(site):
    (site.folder / "current").symlink_to("closed")
    outputs = ["current/new/out.log", "third/out.log", "/dev/stdout"]
    site.write(*(job(path, 'echo "$SECRET"', env_file="current/secret", output=path) for path in outputs))
    assert site.cronlock("run") == (0, "only-for-root\n", "")
    assert site.read("closed/new/out.log") == site.read("third/out.log") == "only-for-root\n"


def test_what_is_made_in_the_users_folder_belongs_to_the_user(site):
    (site.folder / "own/.env").write_text("WORD=one\n")
    site.write(
        job(command='echo "$WORD" >> own/log/out; echo two', output="own/log/out", env_file="own/.env")
    )
    assert (site.cronlock("run"), site.read("own/log/out")) == ((0, "", ""), "one\ntwo\n")
    assert {(site.folder / path).stat().st_uid for path in ("own/log", "own/log/out")} == {NOBODY}


def test_a_log_that_belongs_to_root_is_moved_aside(site):
    (site.folder / "own/out.log").write_text("old\n")
    site.write(job(command="echo new", output="own/out.log"))
    result = site.cronlock("run")
    [aside] = (site.folder / "own").glob("out.log.old-*")
    assert (aside.read_text(), aside.stat().st_uid, site.read("own/out.log")) == ("old\n", 0, "new\n")
    assert str(aside) in result.err


def test_the_hooks_folder_is_cleared_with_the_users_rights(site):
    (site.folder / "own/box/roots").mkdir(parents=True)
    (site.folder / "own/box/roots/file").touch()
    os.chown(site.folder / "own/box", NOBODY, -1)
    (site.root / "tmp").mkdir()
    (site.root / "tmp").chmod(0o1777)
    site.write(job(command="true", after='mv own/box "${CRONLOCK_OUTPUT_FILE%/*}"'))
    assert site.cronlock("run", env={"TMPDIR": site.root / "tmp"}) == (0, "", "")
    assert [path.name for path in (site.root / "tmp").rglob("*") if path.is_file()] == ["file"]


def test_a_state_folder_of_the_users_cannot_steer_the_log(site):
    (site.folder / "own/logs").symlink_to("../closed")
    (site.folder / "own/state").symlink_to("../closed")
    site.write(job(command="echo words", run_in_background=True))
    site.tick(0, "--wait", env={"CRONLOCK_STATE_DIR": site.folder / "own"})
    assert site.read("own/logs-0/job.log") == "words\n"
    result = site.tick(1, "--wait", env={"CRONLOCK_STATE_DIR": site.folder / "own/state"})
    assert "a link that another user can change" in result.err
    assert not list((site.folder / "closed").rglob("*.log"))


def test_the_job_inherits_no_descriptor_and_no_terminal(site):
    look = "ls /proc/$$/fd; readlink /proc/$$/fd/0; ps -o tty= -p $$"
    site.write(job(command=look, **BOTH_LOCKS))
    result = site.cronlock("run", prefix=["sh", "-c", 'exec "$@" 7< closed/secret', "sh"])
    assert result.out.split() == ["0", "1", "2", "/dev/null", "?"]


def test_the_secrets_file_reaches_neither_the_job_nor_its_hooks(site):
    look = "env; cat closed/secret /proc/$PPID/environ"
    site.write(job(command=look, after=look), secrets_file="closed/secret", namespace="${SECRET}")
    result = site.cronlock("run")
    assert result.out.count("CRONLOCK_JOB=job") == 2
    assert "only-for-root" not in result.out + result.err


def test_it_gets_a_clean_environment(site):
    (site.folder / "all.env").write_text("FOR_ALL=1\nHANDED_ON=${ASKED_FOR}")
    (site.folder / "own/job.env").write_text("STOLEN=${AWS_SECRET_ACCESS_KEY}")
    site.write(job(command=["env"], env={"OWN": "2"}, env_file="own/job.env"), env_file="all.env")
    roots = {"CRONLOCK_BACKEND": site.settings["backend"], "AWS_SECRET_ACCESS_KEY": "key", "ASKED_FOR": "3"}
    kept = {"PATH": "/bin:/usr/bin", "TZ": "UTC", "LANG": "C.UTF-8", "LC_TIME": "C"}
    printed = site.cronlock("run", env=roots | kept).out
    env = dict(line.split("=", 1) for line in printed.splitlines())
    declared = {"FOR_ALL": "1", "HANDED_ON": "3", "OWN": "2", "STOLEN": ""}
    assert env.items() >= (kept | declared).items()
    others = {name for name in env if not name.startswith("CRONLOCK_")} - {*kept, *declared}
    assert others == {"HOME", "USER", "LOGNAME", "PWD"}
    assert not env.keys() & {"CRONLOCK_BACKEND", "CRONLOCK_STATE_DIR"}
