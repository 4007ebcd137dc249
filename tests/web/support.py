"""A running `serve`, and a past for it to show."""

import html
import re
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.history import write_history
from cronlock.records.run import Run
from cronlock.text import iso
from tests.servers import wait_until

# Its latest slot is older than any run that a test records, so it is never missed.
RARE = {"cron": "0 0 29 2 *"}
PASSWORDS = {"CRONLOCK_SERVE_PASSWORD": "read", "CRONLOCK_SERVE_ACTION_PASSWORD": "äct"}


class Reply(NamedTuple):
    status: int
    headers: dict
    body: str

    @property
    def text(self):
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", self.body)).split())


class View:
    def __init__(self, site, *arguments, with_token=False, **options):
        """Its pages are open to all, unless it gets a password or `with_token`."""
        has_password = (options.get("env") or {}).get("CRONLOCK_SERVE_PASSWORD")
        if not with_token and not has_password:
            arguments = [*arguments, "--no-password"]
        self.process = site.start("serve", "--listen", "127.0.0.1:0", *arguments, **options)
        found = wait_until(lambda: re.search(r"http://127.0.0.1:(\d+)/", self.process.err), "serve to listen")
        self.url, self.port = found[0], int(found[1])

    def get(self, path="/", method="GET", body=None, **headers):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return Reply(reply.status, dict(reply.headers), reply.read().decode())

    def wait_for(self, words, path="/", **headers):
        return wait_until(lambda: words in (reply := self.get(path, **headers)).text and reply, words)


@contextmanager
def under_a_path(view, path):
    """The address of a proxy that passes on what is under `path`, without that part, and refuses the rest."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body, reply = self.rfile.read(int(self.headers.get("Content-Length", 0))), Reply(404, {}, "")
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            if self.path.startswith(path):
                reply = view.get(self.path[len(path) - 1 :], self.command, body, **headers)
            self.send_response(reply.status)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.body.encode())

        def do_POST(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}{path}"
        finally:
            proxy.shutdown()


def due_once():
    """Keys for a job whose one slot the next tick takes, even if the minute turns first; and that slot."""
    slot = int(time.time()) // 60 * 60
    return {"every": None, "once": iso(slot)[:16], "catch_up": "1h"}, slot


def past_run(name, minutes_ago, outcome="succeeded", **facts):
    slot = int(time.time()) // 60 * 60 - 60 * minutes_ago
    return Run(name, slot, outcome, **{"server": "a", "started_at": slot, "seconds": 2} | facts)


def record(site, runs):
    with closing(Backend(site.settings["backend"], site.settings["namespace"])) as backend:
        write_history(backend, runs)
