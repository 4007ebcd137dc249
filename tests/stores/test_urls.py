"""Opening a store: what a URL may look like, and what it costs. Nothing here connects."""

import subprocess
import sys

import pytest

from cronlock.errors import Invalid
from cronlock.stores import open_store, password_in

DRIVERS = {"redis", "hiredis", "pymemcache", "psycopg", "pymysql", "botocore", "sqlite3"}
LOGIN = "me:s3cret@127.0.0.1"


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("url", "cure"),
    [
        (LOGIN, "must start with one of"),
        (f"mongodb://{LOGIN}", "postgresql://"),
        (f"_base://{LOGIN}", "must start with one of"),
        (f"redis+ring://{LOGIN}", "redis+cluster://"),
        ("redis://:s3cret/more@127.0.0.1", "%2F"),
        ("redis://:s3cret#more@127.0.0.1", "%23"),
        ("mysql://me:s3cret?more@127.0.0.1/shop", "%3F"),
        ("redis://me:s3cret", "a host or a port"),
        (f"redis://{LOGIN}:70000", "a host or a port"),
        (f"redis://{LOGIN}/abc", "whole number for the database"),
        (f"redis://{LOGIN}/1?db=2", "database twice"),
        (f"redis://{LOGIN}?replicas=-1", "whole number for replicas"),
        (f"redis://{LOGIN}?replica=1", "Did you mean 'replicas'?"),
        (f"redis://{LOGIN}?ssl_ca_certs=/ca.pem", "Start it with rediss://"),
        (f"rediss://{LOGIN}?ssl_cert_reqs=maybe", "one of required, none"),
        (f"redis://{LOGIN},127.0.0.2", "several hosts"),
        ("redis://:s3cret@", "names no host"),
        ("redis+unix://:s3cret@run/redis.sock", "absolute path"),
        (f"redis+sentinel://{LOGIN}", "lacks the name"),
        ("redis+sentinel://127.0.0.1/main?sentinel_password=a&s3cret", "unknown option."),
        (f"redis+cluster://{LOGIN}/1", "only database 0"),
        (f"memcached://{LOGIN}", "takes neither"),
        ("memcached://127.0.0.1,127.0.0.2", "several hosts"),
        (f"postgresql://{LOGIN}", "name of a database"),
        (f"postgresql://{LOGIN}/shop%00", "NUL"),
        (f"postgresql://{LOGIN}/shop?target_session_attrs=standby", "locks need the primary"),
        (f"postgresql://{LOGIN}/shop?sslrootcert=system&sslmode=require", "needs sslmode=verify-full"),
        (f"postgresql://{LOGIN}/shop?sslaccept=strict", "unknown option 'sslaccept'"),
        (f"postgresql://{LOGIN}/shop?ssl=true&sslmode=disable", "once, with a value"),
        (f"mysql://{LOGIN}/shop?ssl-mode=VERIFY_CA", "add ssl_ca="),
        (f"mysql://{LOGIN}/shop?ssl-mode=DISABLED&ssl_ca=/ca.pem", "turns TLS off"),
        (f"mysql://{LOGIN}/shop?ssl-mode=yes", "one of disabled"),
        (f"mysql://{LOGIN}/shop?autocommit=false", "unknown option 'autocommit'"),
        (f"rediss://{LOGIN}?ssl=false", "turns it off"),
        ("redis://:s3cret@:6379", "a host or a port"),
        (f"postgresql://{LOGIN}/shop?sslmode=", "once, with a value"),
        (f"mysql://{LOGIN}/a/b", "name of a database"),
        ("dynamodb://key:s3cret@locks", "AWS keys come from"),
        ("dynamodb://x", "table's name"),
        ("dynamodb://locks?endpoint=127.0.0.1", "http://"),
        ("file://relative/path", "three slashes"),
        ("sqlite://locks.db", "three slashes"),
        ("sqlite:///locks.db?password=s3cret", "takes no options"),
    ],
)
def test_a_malformed_url_gets_its_cure_without_the_password(url, cure):
    with pytest.raises(Invalid) as refused:
        open_store(url)
    assert cure in str(refused.value)
    assert "s3cret" not in str(refused.value)


@pytest.mark.parametrize(
    ("url", "driver", "extra"),
    [
        (f"postgres://{LOGIN}/shop", "psycopg", "postgresql"),
        (f"mariadb://{LOGIN}/shop", "pymysql", "mysql"),
        ("dynamodb://locks", "botocore", "dynamodb"),
    ],
)
def test_a_missing_driver_names_the_extra_to_install(monkeypatch, url, driver, extra):
    for name in [driver, *(name for name in sys.modules if name.startswith(f"{driver}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"cronlock.stores.{extra}", raising=False)
    with pytest.raises(Invalid) as refused:
        open_store(url)
    assert f"pip install '.[{extra}]'" in str(refused.value)
    assert "s3cret" not in str(refused.value)


@pytest.mark.parametrize(
    ("url", "drivers"),
    [
        ("file://{folder}/locks", []),
        ("sqlite://{folder}/locks.db", ["sqlite3"]),
        ("redis://127.0.0.1", ["hiredis"]),
        ("rediss://127.0.0.1", ["hiredis", "redis"]),
        ("memcached://127.0.0.1", ["pymemcache"]),
        ("postgresql://127.0.0.1/shop", ["psycopg"]),
        ("mysql://127.0.0.1/shop", ["pymysql"]),
        ("dynamodb://locks", ["botocore"]),
    ],
)
def test_opening_a_store_imports_only_its_own_driver_and_touches_nothing(tmp_path, url, drivers):
    loaded = python(f"""
import sys
def forbid(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(forbid)
from cronlock.stores import open_store
open_store({url.format(folder=tmp_path)!r})
print(*sys.modules)""")
    assert sorted(DRIVERS.intersection(loaded.split())) == drivers
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("url", "password"),
    [
        (f"postgresql+psycopg://{LOGIN}/shop", "s3cret"),
        ("redis://:s3%2Fcret@host", "s3/cret"),
        ("redis://:s3/cr@et@host", "s3/cr@et"),
        ("postgresql://me@host/shop?sslmode=require&password=s3%26cret", "s3&cret"),
        ("redis+sentinel://host/main?sentinel_password=s3cret", "s3cret"),
        ("postgresql://me@host:5432/shop?passfile=/etc/pgpass", None),
        ("redis://host:6379", None),
        ("file:///srv/a:b@c", None),
        ("", None),
    ],
)
def test_the_password_in_a_url_is_found(url, password):
    assert password_in(url) == password
