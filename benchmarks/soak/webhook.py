"""The receiver of a soak's alerts."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.servers.base import HOST


@contextmanager
def webhook(record):
    """Yields its URL. Each schedule adds its name to that."""

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            with suppress(OSError, ValueError):  # The sender was killed.
                super().handle()

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            record.note("alert", body=body, sender=self.path.strip("/"))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.1]).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
