"""Rights and capacity for dynalite, which has neither: a request is passed on, or refused as by DynamoDB."""

import http.client
import json
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.servers.base import HOST


class Gate(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, target_port, allowed=(), code="AccessDeniedException"):
        super().__init__((HOST, 0), _Request)
        self.port = self.server_address[1]
        self.target_port, self.allowed, self.code = target_port, allowed, code
        # So many reads are answered as by a throttled table, with every key left unread.
        self.reads_to_put_off = 0

    def admits(self, action, request):
        return action in self.allowed

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Throttle(Gate):
    """A table with so many write units a second, and one second's worth to spare.

    A write costs a unit for each KB of the larger of the old and the new item, even if its condition fails.
    """

    def __init__(self, target_port, units_a_second):
        super().__init__(target_port, code="ProvisionedThroughputExceededException")
        self.written, self.throttled = [], 0
        self._rate = self._units = units_a_second
        self._counted_at = time.monotonic()
        self._sizes = {}
        self._turn = threading.Lock()

    def admits(self, action, request):
        if action not in ("PutItem", "DeleteItem"):
            return True
        item = request.get("Item") or request["Key"]
        key = item["cronlock_key"]["S"]
        size = sum(len(name) + len(*value.values()) for name, value in item.items())
        with self._turn:
            now = time.monotonic()
            self._units = min(self._rate, self._units + (now - self._counted_at) * self._rate)
            self._counted_at = now
            if self._units < 1:
                self.throttled += 1
                return False
            self._units -= -(-max(size, self._sizes.get(key, 0)) // 1024)
            self._sizes[key] = size
            self.written.append(key)
            return True


class _Request(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        action = self.headers["X-Amz-Target"].partition(".")[2]
        if action == "BatchGetItem" and self.server.reads_to_put_off:
            self.server.reads_to_put_off -= 1
            unread = {"Responses": {}, "UnprocessedKeys": json.loads(request)["RequestItems"]}
            status, body = 200, json.dumps(unread).encode()
        elif self.server.admits(action, json.loads(request)):
            with closing(http.client.HTTPConnection(HOST, self.server.target_port)) as target:
                target.request("POST", "/", request, dict(self.headers))
                reply = target.getresponse()
                status, body = reply.status, reply.read()
        else:
            refusal = {"__type": self.server.code, "message": f"not authorized to perform: dynamodb:{action}"}
            status, body = 400, json.dumps(refusal).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
