"""Rights in front of dynalite, which has none: a request is passed on, or refused in DynamoDB's words."""

import http.client
import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.servers.base import HOST


class Gate(ThreadingHTTPServer):
    def __init__(self, target_port, allowed=(), code="AccessDeniedException"):
        super().__init__((HOST, 0), _Request)
        self.port = self.server_address[1]
        self.target_port, self.allowed, self.code = target_port, allowed, code
        # So many reads are answered as by a throttled table, with every key left unread.
        self.reads_to_put_off = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Request(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        action = self.headers["X-Amz-Target"].partition(".")[2]
        if action == "BatchGetItem" and self.server.reads_to_put_off:
            self.server.reads_to_put_off -= 1
            unread = {"Responses": {}, "UnprocessedKeys": json.loads(request)["RequestItems"]}
            status, body = 200, json.dumps(unread).encode()
        elif action in self.server.allowed:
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
