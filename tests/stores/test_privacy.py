"""Who can read a local store, and where root's writes go when another user can change its folder."""

import hashlib
import os
import pwd
import stat

import pytest

from cronlock.stores import Write
from tests.stores.support import as_nobody, refusal
from tests.stores.test_local import give_to_nobody, only_root

URLS = {"file": "file://{}", "sqlite": "sqlite://{}/locks.db"}
both_stores = pytest.mark.parametrize("url", URLS.values(), ids=URLS)


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def base(own_server):
    """A folder that every user can enter."""
    folder = own_server("file").folder
    folder.chmod(0o755)
    return folder


@pytest.fixture
def home(base):
    (base / "home").mkdir()
    give_to_nobody(base / "home")
    return base / "home"


@pytest.fixture
def roots(base):
    (base / "roots").mkdir(0o700)
    return base / "roots"


def link_as_nobody(link, target):
    link.symlink_to(target)
    os.lchown(link, pwd.getpwnam("nobody").pw_uid, -1)


def modes_under(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")}


@both_stores
def test_every_folder_and_file_that_a_store_makes_is_private(tmp_path, connect, key, url):
    store = connect(url.format(tmp_path / "state" / "cronlock" / "locks"))
    store.add(key, "mine", 60)
    store.sweep()
    assert modes_under(tmp_path) == {0o700, 0o600}


@both_stores
def test_the_same_holds_for_a_user_other_than_root(request, key, url):
    if os.geteuid() != 0:
        pytest.skip("only root can act as two users")
    home = request.getfixturevalue("home")
    assert as_nobody(url.format(home / "state" / "locks"), lambda store: store.add(key, "mine", 60))
    assert modes_under(home) == {0o700, 0o600}


def test_a_new_database_in_an_ordinary_folder_is_private(base, connect, key):
    connect(f"sqlite://{base}/locks.db").add(key, "mine", 60)
    assert modes_under(base) == {0o600}


@only_root
@both_stores
@pytest.mark.parametrize("mode", [0o2770, 0o770])
def test_a_folder_that_a_group_shares_works_for_each_member(base, connect, key, url, mode):
    (shared := base / "shared").mkdir()
    os.chown(shared, 0, pwd.getpwnam("nobody").pw_gid)
    shared.chmod(mode)
    store = connect(url.format(shared))
    assert store.add(key, "root's", 60)
    assert as_nobody(url.format(shared), lambda store: store.replace(key, "root's", "nobody's", 60))
    assert store.read([key]) == ["nobody's"]


@only_root
@both_stores
def test_root_follows_a_users_link_only_to_that_users_own_folder(home, roots, connect, key, url):
    link_as_nobody(home / "elsewhere", roots)
    for path in [home / "elsewhere", home / "elsewhere" / "locks"]:
        assert "does not follow the link" in refusal(connect(url.format(path)).add, key, "mine", 60)
    assert not list(roots.iterdir())

    (home / "release").mkdir()
    give_to_nobody(home / "release")
    link_as_nobody(home / "current", "release")
    assert connect(url.format(home / "current" / "locks")).add(key, "mine", 60)
    assert connect(url.format(home / "release" / "locks")).read([key]) == ["mine"]


@only_root
@both_stores
def test_root_follows_its_own_links(base, roots, connect, key, url):
    (base / "link").symlink_to("roots")
    assert connect(url.format(base / "link")).add(key, "mine", 60)
    assert connect(url.format(roots)).read([key]) == ["mine"]


@only_root
def test_links_among_the_files_of_a_store_lead_root_nowhere(home, roots, connect, key):
    (theirs := roots / "file").write_text("root's")
    before = theirs.stat()
    name = f"{hashlib.sha256(key.encode()).hexdigest()}.cronlock"
    for link in [name, f"{name}.new", "last-sweep", "locks.db"]:
        link_as_nobody(home / link, theirs)
    store = connect(f"file://{home}")
    assert name in refusal(store.add, key, "mine", 60)
    (home / name).unlink()
    assert store.add(key, "mine", 60)
    store.sweep()
    assert "does not follow" in refusal(connect(f"sqlite://{home}/locks.db").add, key, "mine", 60)
    assert (theirs.stat(), list(roots.iterdir())) == (before, [theirs])


@only_root
@pytest.mark.parametrize("owner", ["root", "nobody"])
def test_sqlites_journal_stays_in_its_folder_when_the_path_changes(home, roots, connect, key, owner):
    (state := home / "state").mkdir()
    if owner == "nobody":
        give_to_nobody(state)
    store = connect(f"sqlite://{state}/locks.db")
    store.add(key, "mine", 60)
    # The same file is found under the new path, so SQLite does not notice the change.
    os.link(state / "locks.db", roots / "locks.db")
    (roots / "locks.db-journal").write_text("root's")
    state.rename(home / "moved")
    link_as_nobody(state, roots)

    assert store.write([[Write(key, "mine", "new", 60), Write(f"{key}2", None, "new", 60)]]) == [2]
    assert (roots / "locks.db-journal").read_text() == "root's"


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("locks", 0o755, 0o700),
        ("locks", 0o2775, 0o2770),
        ("locks", 0o750, 0o750),
        ("locks", 0o1777, 0o1777),
        ("named", 0o755, 0o755),
    ],
)
def test_a_default_store_that_everybody_can_read_is_closed(
    tmp_path, monkeypatch, connect, key, name, before, after
):
    monkeypatch.setenv("CRONLOCK_STATE_DIR", str(tmp_path))
    (folder := tmp_path / name).mkdir()
    folder.chmod(before)
    assert connect(f"file://{folder}").add(key, "mine", 60)
    assert stat.S_IMODE(folder.stat().st_mode) == after
