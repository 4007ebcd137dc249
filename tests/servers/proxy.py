"""A loopback TCP proxy that injects network faults and latency."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from queue import SimpleQueue

from tests.servers.base import HOST


class Proxy:
    """`with Proxy(server.port) as proxy:` and then connect to `server.url_through(proxy)`.

    `delay` is the seconds added to each round trip. Requests that are in flight together wait together.
    TCP's own handshake is not delayed. A new value applies to open connections only if they had a delay.
    """

    def __init__(self, target_port, delay=0):
        self.delay = delay
        self.dropped_replies = 0
        self.held_replies = 0
        self.connections = 0
        self.round_trips = 0
        self._awaiting_reply = False
        self._target_port = target_port
        self._stalled = False
        self._closed = False
        self._drop_marker = None
        self._hold_marker = None
        self._not_holding = threading.Event()
        self._sockets = set()
        self._guard = threading.Lock()
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def cut(self):
        """Break every open connection. New ones work."""
        with self._guard:
            _hang_up(*self._sockets)

    def stall(self):
        """Accept connections and requests, but pass nothing on, until `resume`."""
        self._stalled = True

    def resume(self):
        # The open connections have lost bytes, so they are of no more use.
        self.cut()
        self._stalled = False

    def drop_next_reply(self, containing=b""):
        """Pass on the next request that has these bytes, and break its connection when the reply comes."""
        self._drop_marker = containing

    @contextmanager
    def holding_replies(self, containing):
        """Pass on every request that has these bytes, but keep its reply back until the block ends."""
        self._not_holding.clear()
        self._hold_marker = containing
        try:
            yield
        finally:
            self._hold_marker = None
            self._not_holding.set()

    def close(self):
        if not self._closed:
            self._closed = True
            socket.create_connection((HOST, self.port)).close()  # Wakes `accept`.
            self._acceptor.join()
            self._listener.close()
            self.cut()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            if self._closed:
                client.close()
                return
            self.connections += 1
            threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket() as server, suppress(OSError):
            server.connect((HOST, self._target_port))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._guard:
                self._sockets |= {client, server}
            marks = threading.Event(), threading.Event()
            replies = threading.Thread(target=self._pass_replies, args=[server, client, *marks], daemon=True)
            replies.start()
            self._pass_requests(client, server, *marks)
            replies.join()
            with self._guard:
                self._sockets -= {client, server}

    def _pass_requests(self, client, server, doomed, held):
        with suppress(OSError), self._sender(server) as send:
            while data := client.recv(65536):
                if self._stalled:
                    continue
                with self._guard:
                    self.round_trips += not self._awaiting_reply
                    self._awaiting_reply = True
                    if self._drop_marker is not None and self._drop_marker in data:
                        self._drop_marker = None
                        doomed.set()
                if (marker := self._hold_marker) and marker in data:
                    held.set()
                send(data)
        _hang_up(client, server)

    @contextmanager
    def _sender(self, server):
        if not self.delay:
            yield server.sendall
            return
        on_the_way = SimpleQueue()

        def deliver():
            with suppress(OSError):
                for due, data in iter(on_the_way.get, None):
                    time.sleep(max(0, due - time.monotonic()))
                    server.sendall(data)

        deliverer = threading.Thread(target=deliver, daemon=True)
        deliverer.start()
        try:
            yield lambda data: on_the_way.put((time.monotonic() + self.delay, data))
        finally:
            on_the_way.put(None)
            deliverer.join()

    def _pass_replies(self, server, client, doomed, held):
        with suppress(OSError):
            while data := server.recv(65536):
                if doomed.is_set():
                    with self._guard:
                        self.dropped_replies += 1
                    break
                if held.is_set():
                    self.held_replies += 1
                    self._not_holding.wait()
                if not self._stalled:
                    self._awaiting_reply = False
                    client.sendall(data)
        _hang_up(client, server)


def _hang_up(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
