"""Pagers through Apprise, whose addresses are turned to a server on loopback."""

import json
import socket
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from uuid import uuid4

import pytest

from cronlock.alerts.outbox import Outbox
from cronlock.backend.client import Backend
from cronlock.commands.test_alerts import command as send_sample
from cronlock.records.incidents import News, change_alert_records
from cronlock.schedule.load import load
from tests.site import BOTH_LOCKS, job

FAILED, RECOVERED = News(), News("recovered", "has recovered")
# The URL, the field with the key, and the field and value that resolve an incident.
PAGERS = [
    ("pagerduty://route@key", "dedup_key", "event_action", "resolve"),
    ("pagerduty://route@key?action=map&dedup=shop", "dedup_key", "event_action", "resolve"),
    ("splunk://route@key/shop", "entity_id", "message_type", "RECOVERY"),
    ("splunk://route@key?dedup=shop", "entity_id", "message_type", "RECOVERY"),
    ("victorops://route@key?action=critical", "entity_id", "message_type", "RECOVERY"),
    ("pagertree://int_0123456789", "id", "event_type", "resolve"),
    ("signl4://secret", "X-S4-ExternalID", "X-S4-Status", "resolved"),
    ("ilert://il1api0123456789", "alertKey", "eventType", "RESOLVE"),
    ("squadcast://0123456789abcdef", "event_id", "status", "resolve"),
    ("incidentio://source/token", "deduplication_key", "status", "resolved"),
    ("firehydrant://token", "idempotency_key", "status", "CLOSED"),
]


@pytest.fixture
def pager(monkeypatch):
    """It keeps each request as the JSON fields, with `path` and `login`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            fields = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.got.append(fields | {"path": self.path, "login": self.headers["Authorization"]})
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(b'{"requestId": "1"}')

        def log_message(self, *_):
            pass

    def only_loopback(host, *others, look_up=socket.getaddrinfo, **options):
        assert host == "127.0.0.1"
        return look_up(host, *others, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.status, url = [], 200, f"http://127.0.0.1:{server.server_port}/alerts"
        for name in ["pagerduty", "opsgenie", "jira", "squadcast"]:
            addresses = getattr(import_module(f"apprise.plugins.{name}"), f"{name.upper()}_API_LOOKUP")
            for region in addresses:
                monkeypatch.setitem(addresses, region, url)
        for name in ["Splunk", "PagerTree", "SIGNL4", "ILert", "IncidentIO", "FireHydrant", "Spike"]:
            monkeypatch.setattr(f"apprise.plugins.{name.lower()}.Notify{name}.notify_url", url)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def tell(site, url, news_by_job, minute=0, store=None):
    """Adds the news that is not None to the outbox, and sends. Returns the warnings."""
    site.write(job(), alerts=[{"apprise": url}])
    schedule, warnings = load(str(site.path)), []
    [alert] = schedule.alerts

    def posting(news):
        return lambda record: news and record.post(news, [alert.id])

    with closing(Backend(store or schedule.backend, schedule.namespace)) as backend:
        change_alert_records(backend, {name: posting(news) for name, news in news_by_job.items()}, [alert])
        Outbox(backend, schedule, alert, minute * 60, warnings.append).send(list(news_by_job))
    return warnings


@pytest.mark.parametrize(("url", "key", "action", "resolve"), PAGERS)
def test_a_recovery_resolves_the_incident_of_its_own_job(site, pager, url, key, action, resolve):
    assert tell(site, url, {"a b": FAILED, "a/b": FAILED}) + tell(site, url, {"a/b": RECOVERED}) == []
    first, second, end = pager.got
    assert first[key] != second[key] == end[key] and end[key].startswith("shop-") == ("shop" in url)
    assert [each.get(action) == resolve for each in pager.got] == [False, False, True]
    assert f"cronlock: [{site.settings['namespace']}] a b failed"[:60] in str(first)


@pytest.mark.parametrize(
    "url", ["opsgenie://key", "opsgenie://key?action=note&dedup=shop", "jira://key", "jira://key?dedup=shop"]
)
def test_opsgenie_and_jira_are_closed_by_alias(site, pager, url):
    tell(site, url, {"job": FAILED})
    pager.status = 500
    assert "HTTP status 500" in tell(site, url, {"job": RECOVERED})[0]
    opened, closed = pager.got
    assert closed["path"] == f"/alerts/{opened['alias']}/close?identifierType=alias"
    assert opened["alias"].startswith("shop-") == ("shop" in url)
    assert closed["login"] == opened["login"] == "GenieKey key"


def test_each_sample_makes_a_request_with_a_key_of_its_own(site, pager):
    site.write(job(), alerts=[{"apprise": "opsgenie://key"}])
    for _ in range(2):
        assert send_sample.main(["-c", str(site.path)], standalone_mode=False) == 0
    assert len({each["alias"] for each in pager.got}) == 2


def test_jobs_that_fail_together_can_recover_one_by_one(site, pager):
    url, names = "pagerduty://route@key", [f"job {number}" for number in range(62)]
    tell(site, url, dict.fromkeys(names, FAILED))
    assert len(pager.got) == 60
    tell(site, url, dict.fromkeys(names) | {"job 7": RECOVERED}, minute=1)
    *opened, end = [each["dedup_key"] for each in pager.got]
    assert len(set(opened)) == 62 and end == opened[7]


def test_the_schedule_each_server_and_each_namespace_have_keys_of_their_own(site, pager):
    url, local = "pagerduty://route@key", f"file://{site.root}/local"
    tell(site, url, {"": FAILED._replace(server="a")})
    for server in "ab":
        tell(site, url, {"": News("backend_error", server=server)}, store=local)
    tell(site, url, {"": RECOVERED._replace(server="b")}, store=local)
    tell(site, url, {"": RECOVERED._replace(server="b")})
    site.settings["namespace"] = "other"
    tell(site, url, {"": FAILED})
    keys = [each["dedup_key"] for each in pager.got]
    assert [keys.index(key) for key in keys] == [0, 1, 2, 2, 0, 5]


def test_a_pager_that_cannot_resolve_gets_no_recovery(site, pager):
    for news in (FAILED, RECOVERED, FAILED):
        assert tell(site, f"spike://{'a' * 32}", {"job": news}) == []
    assert ["failed" in each["message"] for each in pager.got] == [True, True]


def test_real_ticks_open_and_close_the_incidents_of_a_job_and_of_the_backend(site, pager, redis, proxy_to):
    proxy, alerts = proxy_to(redis), [{"apprise": f"goalert://127.0.0.1:{pager.server_port}/{uuid4()}"}]
    site.write(
        job(command="test -e fixed", **BOTH_LOCKS), alerts=alerts, backend=proxy.url, backend_timeout="2s"
    )
    site.tick(0)
    proxy.stall()
    site.tick(1)
    proxy.resume()
    (site.folder / "fixed").touch()
    site.tick(2)
    job_key, backend_key = (each["dedup"] for each in pager.got[:2])
    assert "-job-job-" in job_key and "-backend-a-" in backend_key
    assert {each["dedup"] for each in pager.got if each.get("action") == "close"} == {job_key, backend_key}
