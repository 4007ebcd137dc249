"""Runs the web view until the process is told to end."""

import logging
import signal
import socket

import waitress
from flask import Flask


def serve(app: Flask, listening: socket.socket) -> None:
    # It warns whenever a request has to wait for a thread, as is normal while the backend is being read.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = waitress.create_server(
        app,
        sockets=[listening],
        threads=8,
        # Each browser keeps up to six connections open.
        connection_limit=500,
        channel_timeout=30,
        max_request_body_size=1024,
        ident="cronlock",
    )
    # waitress shuts down on KeyboardInterrupt.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    server.run()
