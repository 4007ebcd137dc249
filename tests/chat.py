"""A webhook on loopback, for the tests of alerts."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.servers import wait_until

SECRET = "5ecret-t0ken"
HANG = 0


class Chat(ThreadingHTTPServer):
    """A webhook. It answers with `status`, and keeps what it has taken in `messages`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.messages, self.requests = 200, [], []
        self.pings = []
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/{SECRET}"
        self.closing = threading.Event()

    @property
    def events(self):
        return [message["event"] for message in self.messages]

    def wait_for(self, how_many):
        wait_until(lambda: len(self.messages) >= how_many, f"{how_many} alerts")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if self.headers["Content-Type"].startswith("text/plain"):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()
            return
        chat, status = self.server, self.server.status
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        chat.requests.append(self.headers["Content-Type"])
        if status == HANG:
            chat.closing.wait()
            return
        chat.messages += [body] * (status == 200)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def do_GET(self):
        self.server.pings.append(self.path)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def chat(site):
    """The site's schedule sends every alert to it."""
    with Chat() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        site.settings["alerts"] = [{"webhook": server.url}]
        yield server
        server.closing.set()
        server.shutdown()
