"""Runs the web view until the process is told to end."""

import logging
import signal
import socket

from flask import Flask
from waitress.server import create_server


def serve(app: Flask, listening: socket.socket) -> None:
    # It warns whenever a request has to wait for a thread, as is normal while the backend is being read.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(
        app,
        sockets=[listening],
        threads=8,
        # Each browser keeps up to six connections open.
        connection_limit=500,
        channel_timeout=30,
        # Well above the application's own limit, whose refusal is a proper page.
        max_request_body_size=1024 * 1024,
        ident="cronlock",
    )
    # waitress shuts down on KeyboardInterrupt.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    server.run()
