import uuid
from contextlib import ExitStack, closing

import pytest

from cronlock.stores import open_store
from tests.servers import SERVERS
from tests.servers.mysql import Mysql
from tests.stores.support import LONG_TIMEOUT

collect_ignore = [] if SERVERS["mysql"] is Mysql else ["test_only_mysql.py"]


@pytest.fixture(autouse=True)
def _no_real_home(tmp_path, monkeypatch):
    # Drivers look there for logins and settings.
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(closing(open_store(url, **options)))


@pytest.fixture
def store(backend, connect):
    return connect(backend.url, timeout=LONG_TIMEOUT)


@pytest.fixture
def key():
    return f"test:{uuid.uuid4().hex}"
